package bench

import (
	"context"
	"errors"
	"testing"
	"time"

	backoff4 "github.com/cenkalti/backoff/v4"
	backoff5 "github.com/cenkalti/backoff/v5"

	"github.com/headrace/headrace/restart"
)

// One op is one decision, in crash loops of 12 failures: enough for the default
// back-off to reach its maximum.
func BenchmarkRestartDecision(b *testing.B) {
	const crashLoop = 12
	defaults := restart.DefaultExponential()
	for _, c := range []struct {
		name     string
		strategy restart.Strategy
	}{
		{"fixed/impl=headrace", restart.FixedDelay{Attempts: restart.Unlimited, Delay: time.Second}},
		{"rate/impl=headrace", restart.FailureRate{MaxFailures: 100, Interval: time.Minute, Delay: time.Second}},
		{"exponential/impl=headrace", defaults},
	} {
		b.Run(c.name, func(b *testing.B) {
			b.ReportAllocs()
			state, now := c.strategy.NewState(), time.Now()
			for i := 1; b.Loop(); i++ {
				if decision := state.Fail(now); !decision.Restart || decision.Merged {
					b.Fatalf("failure %d: %+v", i, decision)
				}
				if i%crashLoop == 0 {
					now = now.Add(2 * defaults.ResetAfter)
				} else {
					now = now.Add(2 * defaults.Max)
				}
			}
		})
	}

	adapter, err := restart.NewBackOff(defaults)
	if err != nil {
		b.Fatal(err)
	}
	for _, c := range []struct {
		name    string
		backOff backoff5.BackOff
	}{
		{"exponential/impl=headrace-backoff", adapter},
		{"exponential/impl=backoff-v4", backoff4.NewExponentialBackOff(
			backoff4.WithInitialInterval(defaults.Initial), backoff4.WithMaxInterval(defaults.Max),
			backoff4.WithMultiplier(defaults.Multiplier), backoff4.WithRandomizationFactor(defaults.Jitter))},
		{"exponential/impl=backoff-v5", &backoff5.ExponentialBackOff{
			InitialInterval: defaults.Initial, MaxInterval: defaults.Max,
			Multiplier: defaults.Multiplier, RandomizationFactor: defaults.Jitter,
		}},
	} {
		b.Run(c.name, func(b *testing.B) {
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				if i%crashLoop == 0 {
					c.backOff.Reset()
				}
				if c.backOff.NextBackOff() == backoff5.Stop {
					b.Fatal("gave up")
				}
			}
		})
	}
}

// One op is one whole retry loop, with no delay between its attempts.
func BenchmarkRestartRun(b *testing.B) {
	discardLogs(b)
	errDown := errors.New("down")
	for _, c := range []struct {
		name     string
		failures int
	}{{"success", 0}, {"3-failures", 3}} {
		var left int
		operation := func() error {
			if left--; left >= 0 {
				return errDown
			}
			return nil
		}
		var (
			strategy restart.Strategy = restart.FixedDelay{Attempts: restart.Unlimited}

			ctx         = b.Context()
			task        = func(context.Context) error { return operation() }
			operationV5 = func() (int, error) { return left, operation() }
		)
		for _, impl := range []struct {
			name string
			run  func() error
		}{
			{"headrace", func() error { return restart.Run(ctx, strategy, task) }},
			{"backoff-v4", func() error {
				return backoff4.Retry(operation, backoff4.WithContext(&backoff4.ZeroBackOff{}, ctx))
			}},
			{"backoff-v5", func() error {
				_, err := backoff5.Retry(ctx, operationV5, backoff5.WithBackOff(&backoff5.ZeroBackOff{}))
				return err
			}},
		} {
			b.Run(c.name+"/impl="+impl.name, func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					left = c.failures
					if err := impl.run(); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}
