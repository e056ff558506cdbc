package restart_test

import (
	"log/slog"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/headrace/headrace/internal/invalid"
	"github.com/headrace/headrace/restart"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	goleak.VerifyTestMain(m)
}

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func exponential(change func(*restart.Exponential)) restart.Exponential {
	s := restart.DefaultExponential()
	change(&s)
	return s
}

// doubling waits exactly 1 s, 2 s, 4 s and so on, up to a minute.
func doubling(attempts int) restart.Exponential {
	return exponential(func(s *restart.Exponential) { s.Multiplier, s.Jitter, s.Attempts = 2, 0, attempts })
}

// crashLoop returns the delays granted to up to n failures, each just after the last restart.
func crashLoop(strategy restart.Strategy, n int) (delays []time.Duration) {
	state, now := strategy.NewState(), epoch
	for range n {
		decision := state.Fail(now)
		if !decision.Restart {
			break
		}
		delays = append(delays, decision.Delay)
		now = now.Add(decision.Delay).Add(time.Nanosecond)
	}
	return delays
}

func TestValidateNamesEveryBadField(t *testing.T) {
	for _, test := range []struct {
		strategy restart.Strategy
		fields   []string
	}{
		{restart.FixedDelay{Attempts: -1, Delay: -1}, []string{"FixedDelay.Attempts", "FixedDelay.Delay"}},
		{restart.FailureRate{Delay: -1}, []string{"FailureRate.MaxFailures", "FailureRate.Interval", "FailureRate.Delay"}},
		{restart.Exponential{Jitter: -0.1}, []string{
			"Exponential.Initial", "Exponential.Max", "Exponential.Multiplier",
			"Exponential.Jitter", "Exponential.ResetAfter", "Exponential.Attempts",
		}},
		{exponential(func(s *restart.Exponential) { s.Initial = s.Max + 1 }), []string{"Exponential.Initial"}},
		{exponential(func(s *restart.Exponential) { s.Max = 0 }), []string{"Exponential.Max"}},
		{exponential(func(s *restart.Exponential) { s.Multiplier = 1 }), []string{"Exponential.Multiplier"}},
		{exponential(func(s *restart.Exponential) { s.Multiplier = math.NaN() }), []string{"Exponential.Multiplier"}},
		{exponential(func(s *restart.Exponential) { s.Jitter = math.NaN() }), []string{"Exponential.Jitter"}},
		{restart.Merge(restart.FixedDelay{Delay: -1}), []string{"FixedDelay.Delay"}},
	} {
		var joined interface{ Unwrap() []error }
		require.ErrorAs(t, test.strategy.Validate(), &joined)
		var fields []string
		for _, err := range joined.Unwrap() {
			var field *invalid.FieldError
			require.ErrorAs(t, err, &field)
			fields = append(fields, field.Field)
		}
		require.Equal(t, test.fields, fields)
	}
}

func TestChoose(t *testing.T) {
	job, fallback := restart.DefaultFixedDelay(), restart.DefaultFailureRate()
	for _, checkpointing := range []bool{false, true} {
		require.Equal(t, job, restart.Choose(job, fallback, checkpointing))
		require.Equal(t, restart.None{}, restart.Choose(restart.None{}, fallback, checkpointing))
		require.Equal(t, fallback, restart.Choose(nil, fallback, checkpointing))
	}
	require.Equal(t, restart.DefaultExponential(), restart.Choose(nil, nil, true))
	require.Equal(t, restart.None{}, restart.Choose(nil, nil, false))
}

func TestOneOutageCostsOneAttempt(t *testing.T) {
	for _, strategy := range []restart.Strategy{
		doubling(3),
		restart.Merge(doubling(3)),
		restart.Merge(restart.FixedDelay{Attempts: 3, Delay: time.Second}),
		restart.Merge(restart.FailureRate{MaxFailures: 3, Interval: time.Hour, Delay: time.Second}),
	} {
		state := strategy.NewState()
		for region := range 6 {
			late := time.Duration(region) * 100 * time.Millisecond
			want := restart.Decision{Restart: true, Delay: time.Second - late, Merged: region > 0}
			require.Equal(t, want, state.Fail(epoch.Add(late)), "%+v", strategy)
		}
		for outage := 2; outage <= 4; outage++ {
			decision := state.Fail(epoch.Add(time.Duration(outage) * time.Minute))
			require.Equal(t, outage <= 3, decision.Restart, "%+v, outage %d", strategy, outage)
		}
	}
}

func TestMergeInventsNoRestart(t *testing.T) {
	state := restart.Merge(restart.None{}).NewState()
	require.Zero(t, state.Fail(time.Time{}))
	require.Zero(t, state.Fail(time.Time{}))
	require.ErrorContains(t, restart.Merge(nil).Validate(), "nil")
}

func TestFailureRateAgreesWithCountingAllFailures(t *testing.T) {
	random := seeded()
	for range 500 {
		s := restart.FailureRate{MaxFailures: 1 + random.IntN(6), Interval: time.Duration(1 + random.IntN(20))}
		state, now := s.NewState(), time.Duration(0)
		var history []time.Duration
		for allowed := true; allowed && len(history) < 200; {
			now += time.Duration(random.IntN(8))
			history = append(history, now)
			recent := 0
			for _, at := range history {
				if now-at <= s.Interval {
					recent++
				}
			}
			allowed = recent <= s.MaxFailures
			require.Equal(t, allowed, state.Fail(epoch.Add(now)).Restart, "%+v, failures at %v", s, history)
		}
	}
}

func TestUnlimitedFailureRateKeepsNoHistory(t *testing.T) {
	state := restart.FailureRate{MaxFailures: restart.Unlimited, Interval: time.Hour}.NewState()
	require.Zero(t, testing.AllocsPerRun(1, func() {
		for range 10_000 {
			state.Fail(epoch)
		}
	}))
}
