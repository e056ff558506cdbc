package conformance

import (
	"encoding/json"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/restart"
)

type restartVector struct {
	Kind, Name, Error string
	Config            map[string]string
	Failures          []recordedFailure
	Bounds            [][3]int64 // attempt, lowest and highest delay in ms
}

type recordedFailure struct {
	at       time.Duration
	decision restart.Decision
}

func (f *recordedFailure) UnmarshalJSON(data []byte) error {
	var (
		at, delay        int64
		fresh, restarted bool
	)
	err := json.Unmarshal(data, &[]any{&at, &fresh, &restarted, &delay})
	f.at = time.Duration(at) * time.Millisecond
	f.decision = restart.Decision{Restart: restarted, Delay: time.Duration(delay) * time.Millisecond, Merged: !fresh}
	return err
}

func TestRestart(t *testing.T) {
	outcomes := newTally(t)
	for _, vector := range readVectors[restartVector](t, "restart.jsonl") {
		t.Run(vector.Name, func(t *testing.T) { outcomes[checkRestart(t, vector)]++ })
	}
}

func checkRestart(t *testing.T, vector restartVector) string {
	settings, err := loadKeys(vector.Config)
	strategy := settings.Restart
	if vector.Error != "" {
		if err != nil {
			return matched
		}
		if vector.Config[strategyKey] == "fallback" {
			require.Equal(t, restart.None{}, strategy)
			return fallbackRule
		}
		return checkWhereFlinkThrows(t, strategy)
	}
	require.NoError(t, err)
	if vector.Kind == "jitter" {
		return checkJitterBounds(t, strategy.(restart.Exponential), vector.Bounds)
	}
	require.Equal(t, "sequence", vector.Kind)
	require.NotEmpty(t, vector.Failures)

	outcome, state, start := matched, strategy.NewState(), time.Now()
	for i, failure := range vector.Failures {
		want := failure.decision
		if i > 0 && failure.at < vector.Failures[i-1].at && want.Merged {
			outcome = "a clock that steps back does not lengthen a delay"
			want.Delay = vector.Failures[i-1].decision.Delay
		}
		require.Equal(t, want, state.Fail(start.Add(failure.at)), "failure %d, at %v", i+1, failure.at)
	}
	return outcome
}

// checkWhereFlinkThrows covers the settings that are in range and still crash Flink.
func checkWhereFlinkThrows(t *testing.T, strategy restart.Strategy) string {
	switch s := strategy.(type) {
	case restart.FailureRate:
		require.Equal(t, restart.Unlimited, s.MaxFailures, "Flink refuses %+v", s)
		for _, delay := range crashLoop(t, s, 1000) {
			require.Equal(t, s.Delay, delay)
		}
		return "an unlimited failure rate needs no memory"
	case restart.Exponential:
		require.InDelta(t, 1, s.Jitter, 0, "Flink refuses %+v", s)
		for _, delay := range crashLoop(t, s, 1000) {
			require.True(t, delay >= 0 && delay <= s.Max, "delay %v", delay)
		}
		return "full jitter does not overflow"
	default:
		require.Failf(t, "accepted a strategy that Flink refuses", "%#v", s)
		return ""
	}
}

// checkJitterBounds requires our delays to stay inside, and to reach both ends
// of, the range that we promise.
func checkJitterBounds(t *testing.T, s restart.Exponential, bounds [][3]int64) string {
	const loops, reach = 1000, 0.03 // An end is missed with probability 0.97^1000, or 6e-14.
	attempts := int(bounds[len(bounds)-1][0])
	var delays [loops][]time.Duration
	for i := range delays {
		delays[i] = crashLoop(t, s, attempts)
	}
	exact := s
	exact.Jitter = 0
	backoffs := crashLoop(t, exact, attempts)

	outcome := matched
	for _, bound := range bounds {
		attempt := bound[0]
		backoff := backoffs[attempt-1]
		spread := time.Duration(float64(backoff) * s.Jitter)
		low, high := backoff-spread, min(backoff+spread, s.Max)
		if backoff == s.Max || low < s.Initial {
			outcome = "jitter applies at the maximum and below the initial back-off"
		} else { // Flink draws whole milliseconds from the same range.
			require.Equal(t, bound[1], (low + time.Millisecond - 1).Milliseconds(), "attempt %d", attempt)
			require.Equal(t, bound[2], high.Milliseconds(), "attempt %d", attempt)
		}

		lowest, highest := time.Duration(math.MaxInt64), time.Duration(0)
		for _, loop := range delays {
			lowest, highest = min(lowest, loop[attempt-1]), max(highest, loop[attempt-1])
		}
		require.GreaterOrEqual(t, lowest, low, "attempt %d", attempt)
		require.LessOrEqual(t, highest, high, "attempt %d", attempt)
		require.InDelta(t, low, lowest, reach*float64(high-low), "attempt %d", attempt)
		require.InDelta(t, high, highest, reach*float64(high-low), "attempt %d", attempt)
	}
	return outcome
}

// crashLoop returns the delays of n failures, each just after the last restart.
func crashLoop(t *testing.T, strategy restart.Strategy, n int) []time.Duration {
	state, now := strategy.NewState(), time.Now()
	delays := make([]time.Duration, n)
	for i := range delays {
		decision := state.Fail(now)
		require.True(t, decision.Restart && !decision.Merged)
		delays[i] = decision.Delay
		now = now.Add(decision.Delay + time.Nanosecond)
	}
	return delays
}
