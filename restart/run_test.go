package restart_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/internal/logtest"
	"github.com/headrace/headrace/pool"
	"github.com/headrace/headrace/restart"
)

var errBroken = errors.New("broken")

func fail(context.Context) error { return errBroken }

func explode(context.Context) error {
	var table map[int]int
	table[0] = 1 //nolint:staticcheck // The panic is the point.
	return nil
}

func TestRunWaitsAndReports(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		started := map[int]time.Duration{}
		var events []restart.Event
		err := restart.Run(t.Context(), doubling(5), func(ctx context.Context) error {
			started[restart.Attempt(ctx)] = time.Since(start)
			if restart.Attempt(ctx) < 3 {
				return errBroken
			}
			return nil
		}, restart.OnRestart(func(e restart.Event) { events = append(events, e) }), restart.OnRestart(nil))

		require.NoError(t, err)
		require.Equal(t, map[int]time.Duration{1: 0, 2: time.Second, 3: 3 * time.Second}, started)
		require.Equal(t, []restart.Event{
			{Attempt: 1, Err: errBroken, Delay: time.Second},
			{Attempt: 2, Err: errBroken, Delay: 2 * time.Second},
		}, events)
		require.Zero(t, restart.Attempt(t.Context()))
	})
}

// On the fake clock each attempt fails at the very instant its restart was due.
func TestRunGivesUpWithTheCause(t *testing.T) {
	for strategy, attempts := range map[restart.Strategy]int{
		restart.None{}:                  1,
		restart.FixedDelay{Attempts: 2}: 3,
		doubling(3):                     4,
		restart.Merge(restart.FixedDelay{Attempts: 4}):                               5,
		restart.FailureRate{MaxFailures: 5, Interval: time.Hour, Delay: time.Second}: 6,
	} {
		synctest.Test(t, func(t *testing.T) {
			err := restart.Run(t.Context(), strategy, func(ctx context.Context) error {
				require.LessOrEqual(t, restart.Attempt(ctx), attempts)
				return errBroken
			})
			require.Equal(t, &restart.GaveUpError{Attempt: attempts, Err: errBroken}, err)
			require.ErrorIs(t, err, errBroken)
		})
	}
}

func TestRunResetsAfterAHealthyAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var delays []time.Duration
		err := restart.Run(t.Context(), doubling(2), func(ctx context.Context) error {
			if restart.Attempt(ctx) == 3 {
				time.Sleep(time.Hour)
			}
			return errBroken
		}, restart.OnRestart(func(e restart.Event) { delays = append(delays, e.Delay/time.Second) }))
		require.ErrorIs(t, err, errBroken)
		require.Equal(t, []time.Duration{1, 2, 1, 2}, delays)
	})
}

func TestRunCountsASlowHookTowardsTheDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		err := restart.Run(t.Context(), restart.DefaultFixedDelay(), fail,
			restart.OnRestart(func(restart.Event) { time.Sleep(300 * time.Millisecond) }))
		require.ErrorIs(t, err, errBroken)
		require.Equal(t, time.Second, time.Since(start))
	})
}

func TestPermanentErrorIsNotRetried(t *testing.T) {
	marked := restart.Permanent(errBroken)
	require.EqualError(t, marked, "broken")
	require.NoError(t, restart.Permanent(nil))
	for _, fn := range []func(context.Context) error{
		func(context.Context) error { return marked },
		func(context.Context) error { return fmt.Errorf("open: %w", marked) },
		func(context.Context) error { return errors.Join(context.Canceled, marked) },
		func(context.Context) error { panic(marked) },
	} {
		err := restart.Run(t.Context(), restart.FixedDelay{Attempts: 1}, fn,
			restart.OnRestart(func(restart.Event) { t.Error("restarted") }))
		require.ErrorIs(t, err, errBroken)
		require.True(t, restart.IsPermanent(err))
	}
}

func TestPanicKeepsItsStack(t *testing.T) {
	err := restart.Run(t.Context(), restart.FixedDelay{Attempts: 1}, explode)
	require.ErrorContains(t, err, "gave up after attempt 2: panic: assignment to entry in nil map")
	require.ErrorContains(t, err, "restart_test.explode")
	require.ErrorAs(t, err, new(*restart.PanicError))
	require.ErrorAs(t, err, new(runtime.Error))

	for _, value := range []any{nil, "text", 7} {
		err := restart.Call(t.Context(), func(context.Context) error { panic(value) })
		require.ErrorAs(t, err, new(*restart.PanicError))
	}
}

func TestStopDuringTheBackoffAfterAPanic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shutdown := errors.New("shutting down")
		ctx, cancel := context.WithCancelCause(t.Context())
		time.AfterFunc(time.Millisecond, func() { cancel(shutdown) })
		start, calls := time.Now(), 0
		err := restart.Run(ctx, restart.DefaultExponential(), func(ctx context.Context) error {
			calls++
			return explode(ctx)
		})
		require.Equal(t, time.Millisecond, time.Since(start))
		require.Equal(t, 1, calls)
		require.ErrorIs(t, err, context.Canceled)
		require.ErrorIs(t, err, shutdown)
		require.ErrorAs(t, err, new(*restart.PanicError))
	})
}

func TestStopDuringAnAttempt(t *testing.T) {
	for result, want := range map[error]string{
		context.Canceled: "context canceled",
		fmt.Errorf("fetch: %w", context.Canceled): "fetch: context canceled",
		errBroken: "context canceled; last failure: broken",
	} {
		ctx, cancel := context.WithCancel(t.Context())
		err := restart.Run(ctx, restart.FixedDelay{Attempts: 1}, func(context.Context) error {
			cancel()
			return result
		}, restart.OnRestart(func(restart.Event) { t.Error("announced a restart") }))
		require.EqualError(t, err, want)
		require.ErrorIs(t, err, context.Canceled)
	}
}

func TestSuccessOutranksALateStop(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	require.NoError(t, restart.Run(ctx, restart.None{}, func(context.Context) error {
		cancel()
		return nil
	}))
}

func TestAnotherContextsCancellationIsAFailure(t *testing.T) {
	err := restart.Run(t.Context(), restart.FixedDelay{Attempts: 1}, func(context.Context) error { return context.Canceled })
	require.Equal(t, &restart.GaveUpError{Attempt: 2, Err: context.Canceled}, err)
}

func TestRunDoesNotStart(t *testing.T) {
	never := func(context.Context) error {
		t.Error("started")
		return nil
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	require.Equal(t, context.Canceled, restart.Run(ctx, restart.None{}, never))
	require.ErrorContains(t, restart.Run(t.Context(), nil, never), "strategy is nil")
	require.EqualError(t, restart.Run(t.Context(), exponential(func(s *restart.Exponential) { s.Jitter = 1.5 }), never),
		"restart: Exponential.Jitter is 1.5, want 0 to 1")
}

func TestRefusedSettingIsNotRetried(t *testing.T) {
	calls := 0
	err := restart.Run(t.Context(), restart.FixedDelay{Attempts: 3}, func(context.Context) error {
		calls++
		return fmt.Errorf("setting up: %w", restart.FixedDelay{Attempts: -1}.Validate())
	})
	require.ErrorContains(t, err, "Attempts is -1")
	require.Equal(t, 1, calls)
}

func TestShortageIsPermanentOnlyPastTheWholeBudget(t *testing.T) {
	require.True(t, restart.IsPermanent(&pool.ShortageError{Needed: 17, Free: 16, Total: 16}))
	require.False(t, restart.IsPermanent(&pool.ShortageError{Needed: 16, Free: 3, Total: 16}))
}

func TestRunLogsOnlyWithoutAHook(t *testing.T) {
	out, once := logtest.Capture(t), restart.FixedDelay{Attempts: 1}
	require.Error(t, restart.Run(t.Context(), once, fail, restart.OnRestart(func(restart.Event) {})))
	require.Empty(t, out.String())
	require.Error(t, restart.Run(t.Context(), once, fail))
	require.Equal(t, "level=WARN msg=restarting attempt=1 delay=0s error=broken\n", out.String())
}
