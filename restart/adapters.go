package restart

import (
	"fmt"
	"time"
)

// BackOff is a strategy with the methods of github.com/cenkalti/backoff's
// BackOff interface. It is not safe for concurrent use.
type BackOff struct {
	strategy Strategy
	failures series
}

// NewBackOff returns a BackOff that has seen no failure, or an error if the
// strategy is invalid.
func NewBackOff(strategy Strategy) (*BackOff, error) {
	if err := validate(strategy); err != nil {
		return nil, fmt.Errorf("restart: %w", err)
	}
	b := &BackOff{strategy: strategy}
	b.Reset()
	return b, nil
}

// NextBackOff records a failure now and returns the delay before the next
// attempt, or -1 (backoff.Stop) if the strategy refuses one.
func (b *BackOff) NextBackOff() time.Duration {
	decision := b.failures.fail(time.Now())
	if !decision.Restart {
		b.failures.state = None{}.NewState() // A refusal is final.
		return -1
	}
	return decision.Delay
}

// Reset forgets all failures.
func (b *BackOff) Reset() {
	b.failures = series{state: b.strategy.NewState()}
}

// maxReplay bounds the work of one call to a function from DelayFunc.
const maxReplay = 1000

// DelayFunc returns a function, safe for concurrent use, that gives the delay
// after the nth failure in a row, as franz-go's kgo.RetryBackoffFn wants it. The
// first failure is 1, and lower numbers count as 1.
//
// Such a function cannot say "stop": past the strategy's limit it repeats the
// last delay, and a strategy that allows no restart at all is an error. Except
// for [Exponential], a delay is found by replaying the failures on a new state,
// and numbers above 1000 count as 1000.
func DelayFunc(strategy Strategy) (func(n int) time.Duration, error) {
	if err := validate(strategy); err != nil {
		return nil, fmt.Errorf("restart: %w", err)
	}
	if s, ok := strategy.(Exponential); ok {
		return func(n int) time.Duration {
			return s.jittered(s.backoff(count(min(max(n, 1), s.Attempts))))
		}, nil
	}
	if !strategy.NewState().Fail(time.Now()).Restart {
		return nil, fmt.Errorf("restart: strategy is %T%+[1]v, want one that allows a restart", strategy)
	}
	return func(n int) time.Duration { return replay(strategy, min(max(n, 1), maxReplay)) }, nil
}

// replay returns the last delay granted in a crash loop of n failures.
func replay(strategy Strategy, n int) (delay time.Duration) {
	failures := series{state: strategy.NewState()}
	start := time.Now()
	for range n {
		decision := failures.fail(start)
		if !decision.Restart {
			break
		}
		delay = decision.Delay
	}
	return delay
}
