package interop

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	backoff4 "github.com/cenkalti/backoff/v4"
	backoff5 "github.com/cenkalti/backoff/v5"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/restart"
)

var errDown = errors.New("down")

// doubling waits exactly initial, twice that, and so on.
func doubling(initial time.Duration, attempts int) restart.Exponential {
	s := restart.DefaultExponential()
	s.Initial, s.Multiplier, s.Jitter, s.Attempts = initial, 2, 0, attempts
	return s
}

type retryLoop func(t *testing.T, b *restart.BackOff, operation func() error) error

var retryLoops = map[string]retryLoop{
	"v4": func(_ *testing.T, b *restart.BackOff, operation func() error) error {
		return backoff4.Retry(operation, b)
	},
	"v4 ticker": func(_ *testing.T, b *restart.BackOff, operation func() error) (err error) {
		for range backoff4.NewTicker(b).C {
			err = operation()
		}
		return err
	},
	"v5": func(t *testing.T, b *restart.BackOff, operation func() error) error {
		_, err := backoff5.Retry(t.Context(), func() (any, error) { return nil, operation() }, backoff5.WithBackOff(b))
		return err
	},
}

func TestBackOffFollowsTheStrategy(t *testing.T) {
	for strategy, want := range map[restart.Strategy][]float64{
		restart.None{}:           {0},
		doubling(time.Second, 3): {0, 1, 3, 7},
		restart.FixedDelay{Attempts: 2, Delay: time.Second}:                            {0, 1, 2},
		restart.FailureRate{MaxFailures: 3, Interval: time.Minute, Delay: time.Second}: {0, 1, 2, 3},
	} {
		for name, retry := range retryLoops {
			synctest.Test(t, func(t *testing.T) {
				b, err := restart.NewBackOff(strategy)
				require.NoError(t, err)
				for range 2 { // Each loop begins with Reset.
					start := time.Now()
					var seconds []float64
					err := retry(t, b, func() error {
						seconds = append(seconds, time.Since(start).Seconds())
						return errDown
					})
					require.ErrorIs(t, err, errDown)
					require.Equal(t, want, seconds, "%s, %+v", name, strategy)
				}
			})
		}
	}
}

func TestBackOffResetsAfterAHealthyOperation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, err := restart.NewBackOff(doubling(time.Second, 2))
		require.NoError(t, err)
		var delays []float64
		_, err = backoff5.Retry(t.Context(), func() (any, error) {
			if len(delays) == 2 {
				time.Sleep(2 * time.Hour)
			}
			return nil, errDown
		}, backoff5.WithBackOff(b), backoff5.WithMaxElapsedTime(0),
			backoff5.WithNotify(func(_ error, delay time.Duration) { delays = append(delays, delay.Seconds()) }))
		require.ErrorIs(t, err, errDown)
		require.Equal(t, []float64{1, 2, 1, 2}, delays)
	})
}
