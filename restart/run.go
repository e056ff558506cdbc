package restart

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"
)

// An Event describes a restart that [Run] or a [Group] is about to wait for.
type Event struct {
	// Attempt is the number of the attempt that failed. The first is 1.
	Attempt int
	// Err is its failure.
	Err error
	// Delay is the wait before the next attempt.
	Delay time.Duration
}

func (e Event) log(ctx context.Context, to *slog.Logger) {
	to.LogAttrs(ctx, slog.LevelWarn, "restarting", slog.Int("attempt", e.Attempt), slog.Duration("delay", e.Delay), slog.Any("error", e.Err))
}

// An Option changes how [Run] works.
type Option struct{ onRestart func(Event) }

// OnRestart has [Run] call hook, on the calling goroutine, before each wait for a
// restart. The failure that ends the run is returned, and not passed to hook.
// Without a hook, each restart is logged to [slog.Default] as a warning.
func OnRestart(hook func(Event)) Option { return Option{onRestart: hook} }

type attemptKey struct{}

// Attempt returns the number of the attempt of [Run] or of a [Group] that ctx
// belongs to, starting at 1. For any other context it returns 0.
func Attempt(ctx context.Context) int {
	attempt, _ := ctx.Value(attemptKey{}).(int)
	return attempt
}

// Run calls fn until it returns nil, and waits between attempts as the strategy
// decides. A panic in fn is a failure like any other: a [*PanicError]. Run starts
// no goroutine, so it stops only as promptly as fn heeds its context.
//
// Run returns
//   - a [*GaveUpError] that wraps the last failure, if the strategy refuses a restart;
//   - the failure itself, if it is marked [Permanent];
//   - an error that wraps ctx's error, its cause and the last failure, if ctx ends;
//   - an error that names the field, without calling fn, if the strategy is invalid.
func Run(ctx context.Context, strategy Strategy, fn func(context.Context) error, options ...Option) error {
	if err := validate(strategy); err != nil {
		return fmt.Errorf("restart: %w", err)
	}
	interrupted, err := retry(ctx, strategy, fn, func(e Event) { announce(ctx, e, options) })
	if interrupted {
		return stopped(ctx, err)
	}
	return err
}

// retry is the loop of Run and of each key of a Group. If the end of ctx
// interrupts it, err is the last failure, if there was one.
func retry(ctx context.Context, strategy Strategy, fn func(context.Context) error, onRestart func(Event)) (interrupted bool, err error) {
	var failures series
	for attempt := 1; ctx.Err() == nil; attempt++ {
		err = Call(context.WithValue(ctx, attemptKey{}, attempt), fn)
		if err == nil || IsPermanent(err) {
			return false, err
		}
		if ctx.Err() != nil {
			break
		}
		if failures.state == nil {
			failures.state = strategy.NewState()
		}
		failedAt := time.Now()
		decision := failures.fail(failedAt)
		if !decision.Restart {
			return false, &GaveUpError{Attempt: attempt, Err: err}
		}
		onRestart(Event{Attempt: attempt, Err: err, Delay: decision.Delay})
		if decision.Delay > 0 {
			sleep(ctx, decision.Delay-time.Since(failedAt))
		}
	}
	return true, err
}

func announce(ctx context.Context, e Event, options []Option) {
	told := false
	for _, option := range options {
		if option.onRestart != nil {
			option.onRestart(e)
			told = true
		}
	}
	if !told && slog.Default().Enabled(ctx, slog.LevelWarn) {
		e.log(ctx, slog.Default())
	}
}

func sleep(ctx context.Context, delay time.Duration) {
	select {
	case <-time.After(delay):
	case <-ctx.Done():
	}
}

// stopped joins why ctx ended with the last failure, if any, and says nothing twice.
func stopped(ctx context.Context, failure error) error {
	err := ctx.Err()
	if cause := context.Cause(ctx); errors.Is(cause, err) {
		err = cause
	} else {
		err = fmt.Errorf("%w: %w", err, cause)
	}
	switch {
	case failure == nil || errors.Is(err, failure):
		return err
	case errors.Is(failure, err):
		return failure
	default:
		return fmt.Errorf("%w; last failure: %w", err, failure)
	}
}
