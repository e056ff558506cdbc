package restart_test

import (
	"math"
	"math/big"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/restart"
)

func seeded() *rand.Rand { return rand.New(rand.NewPCG(1, 2)) }

func TestBackoffDoesNotOverflow(t *testing.T) {
	for _, multiplier := range []float64{1.5, 2, 1e100, math.MaxFloat64, math.Inf(1)} {
		for _, limit := range []time.Duration{time.Minute, math.MaxInt64} {
			for _, initial := range []time.Duration{time.Nanosecond, time.Second} {
				s := exponential(func(s *restart.Exponential) { s.Initial, s.Max, s.Multiplier = initial, limit, multiplier })
				delays := crashLoop(s, 10_000)
				require.Len(t, delays, 10_000)
				late := delays[200:]
				require.Greater(t, slices.Min(late), limit/100*89, "%+v", s)
				require.LessOrEqual(t, slices.Max(late), limit, "%+v", s)
			}
		}
	}
}

func TestFullJitterAtTheLongestDuration(t *testing.T) {
	s := exponential(func(s *restart.Exponential) { s.Initial, s.Max, s.Jitter = math.MaxInt64, math.MaxInt64, 1 })
	delays := crashLoop(s, 1000)
	require.GreaterOrEqual(t, slices.Min(delays), time.Duration(0))
	require.Less(t, slices.Min(delays), s.Max/10)
	require.Greater(t, slices.Max(delays), s.Max/10*9)
}

func TestJitterIsEven(t *testing.T) {
	s := restart.DefaultExponential()
	for _, test := range []struct {
		attempt   int
		low, high time.Duration
	}{
		{1, 900 * time.Millisecond, 1100 * time.Millisecond},
		{11, 51_898_500 * time.Microsecond, time.Minute}, // 57.665 s, cut by the maximum
		{20, 54 * time.Second, time.Minute},
	} {
		var tenths [10]int
		for range 5000 {
			delay := crashLoop(s, test.attempt)[test.attempt-1]
			require.True(t, delay >= test.low && delay <= test.high, "attempt %d waits %v", test.attempt, delay)
			tenths[(delay-test.low)*10/(test.high-test.low+1)]++
		}
		for _, n := range tenths {
			require.InDelta(t, 500, n, 150, "attempt %d: %v", test.attempt, tenths) // seven standard deviations
		}
	}
}

func TestBackoffBelowAMillisecond(t *testing.T) {
	s := exponential(func(s *restart.Exponential) {
		s.Initial, s.Max, s.Jitter = 100*time.Microsecond, 300*time.Microsecond, 0
	})
	require.Equal(t, []time.Duration{100_000, 150_000, 225_000, 300_000, 300_000}, crashLoop(s, 5))
}

func TestBackoffUsesACorrectlyRoundedPower(t *testing.T) {
	random := seeded()
	for range 200 {
		// Backoffs of 2^54 ns and more show every bit of the power.
		s := doubling(restart.Unlimited)
		s.Initial, s.Max, s.Multiplier = 1<<54, math.MaxInt64, 1+float64(1+random.IntN(200))/1000
		exact := big.NewFloat(1).SetPrec(2048)
		for _, delay := range crashLoop(s, 30) {
			rounded, _ := exact.Float64()
			require.Equal(t, time.Duration(float64(s.Initial)*rounded), delay, "multiplier %v", s.Multiplier)
			exact.Mul(exact, big.NewFloat(s.Multiplier))
		}
	}
}

func TestResetCountsFromTheRestart(t *testing.T) {
	s := doubling(restart.Unlimited)
	for healthy, want := range map[time.Duration]time.Duration{s.ResetAfter - 1: s.Max, s.ResetAfter: s.Initial} {
		state, now := s.NewState(), epoch
		for range 10 {
			now = now.Add(time.Second)
			now = now.Add(state.Fail(now).Delay)
		}
		require.Equal(t, want, state.Fail(now.Add(healthy)).Delay)
	}
}
