package restart_test

import (
	"math"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/restart"
)

func TestBackOffCountsEveryCall(t *testing.T) {
	b, err := restart.NewBackOff(doubling(3))
	require.NoError(t, err)
	for range 2 {
		for _, want := range []time.Duration{time.Second, 2 * time.Second, 4 * time.Second, -1, -1} {
			require.Equal(t, want, b.NextBackOff())
		}
		b.Reset()
	}
}

func TestNegativeDelayDoesNotMeanStop(t *testing.T) {
	b, err := restart.NewBackOff(schedule{-1})
	require.NoError(t, err)
	require.Zero(t, b.NextBackOff())
}

func TestDelayFunc(t *testing.T) {
	numbers := []int{math.MinInt, 0, 1, 2, 3, 4, math.MaxInt}
	for _, test := range []struct {
		strategy restart.Strategy
		seconds  []float64
	}{
		{doubling(restart.Unlimited), []float64{1, 1, 1, 2, 4, 8, 60}},
		{restart.Merge(doubling(restart.Unlimited)), []float64{1, 1, 1, 2, 4, 8, 60}},
		{doubling(3), []float64{1, 1, 1, 2, 4, 4, 4}},
		{restart.Merge(doubling(3)), []float64{1, 1, 1, 2, 4, 4, 4}},
		{restart.DefaultFixedDelay(), []float64{1, 1, 1, 1, 1, 1, 1}},
		{restart.DefaultFailureRate(), []float64{1, 1, 1, 1, 1, 1, 1}},
		{schedule{5 * time.Second, 3 * time.Second}, []float64{5, 5, 5, 3, 3, 3, 3}},
	} {
		delay, err := restart.DelayFunc(test.strategy)
		require.NoError(t, err)
		var callers sync.WaitGroup
		for i, n := range numbers {
			callers.Go(func() { assert.Equal(t, test.seconds[i], delay(n).Seconds(), "%+v, failure %d", test.strategy, n) })
		}
		callers.Wait()
	}
}

func TestDelayFuncKeepsJitter(t *testing.T) {
	delay, err := restart.DelayFunc(restart.DefaultExponential())
	require.NoError(t, err)
	seen := map[time.Duration]bool{}
	for range 100 {
		seen[delay(10_000)] = true
	}
	require.Greater(t, len(seen), 90)
}

func TestAdaptersRefuseUnusableStrategies(t *testing.T) {
	_, err := restart.NewBackOff(restart.FixedDelay{Delay: -time.Second})
	require.EqualError(t, err, "restart: FixedDelay.Delay is -1s, want 0 or more")
	_, err = restart.DelayFunc(restart.Exponential{})
	require.ErrorContains(t, err, "Exponential.Initial is 0s")
	_, err = restart.DelayFunc(restart.None{})
	require.EqualError(t, err, "restart: strategy is restart.None{}, want one that allows a restart")
}
