package supervisor_test

import (
	"context"
	"fmt"
	"io/fs"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/failover/supervisor"
	"github.com/headrace/headrace/restart"
)

func TestRootCauseIsReportedThoughItsSymptomsComeFirst(t *testing.T) {
	for _, exchange := range []failover.Exchange{failover.Pipelined, failover.HybridFull} {
		scripted(t, func(t *testing.T, s *script) {
			s.config.Strategy = restart.None{}
			s.pair(1, 3, exchange)
			s.does["b0#1"] = work(sec, fmt.Errorf("reading: %w", brokenChannel{errBoom}))
			s.does["b1#1"] = work(1100*ms, brokenChannel{})
			s.does["b2#1"] = linger(0, errOther) // as from a socket closed on cancellation
			s.does["a0#1"] = ignore(1500*ms, errBoom)
			err := s.run()
			assert.EqualError(t, err, "gave up after attempt 1: a[0]: boom")
			assert.Equal(t, []string{"a[0]: boom", "stale b[2]: other"}, s.failures())

			var where *supervisor.AttemptError
			require.ErrorAs(t, err, &where)
			assert.Equal(t, []any{"a", 0, 1, errBoom}, []any{where.Operator, where.Index, where.Attempt, where.Err})
		})
	}
}

func TestSymptomWithoutARootCauseIsAFailure(t *testing.T) {
	for name, c := range map[string]struct {
		wait, neighbourTakes, restartAt time.Duration
	}{
		"after the wait":          {sec, 10 * sec, 3 * sec},
		"once no task is left":    {sec, 1200 * ms, 2200 * ms},
		"at once, without a wait": {0, 10 * sec, 2 * sec},
	} {
		t.Run(name, func(t *testing.T) {
			scripted(t, func(t *testing.T, s *script) {
				s.config.CauseWait = c.wait
				s.pair(1, 1, failover.Pipelined)
				s.does["a0#1"] = work(c.neighbourTakes, nil)
				s.does["b0#1"] = work(sec, brokenChannel{errBoom})
				require.NoError(t, s.run())
				s.started("a0 b0", 0, c.restartAt)
				assert.Equal(t, []string{"b[0]: channel broken: boom"}, s.failures())
			})
		})
	}
}

func TestSymptomInARegionThatHasEndedStillRestartsIt(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		s.pair(1, 1, failover.HybridFull)
		s.does["a0#1"] = work(sec, nil)
		s.does["b0#1"] = work(2*sec, brokenChannel{})
		require.NoError(t, s.run())
		s.started("b0", 0, 4*sec)
	})
}

func TestRootCauseThatComesAfterTheWaitIsStillInTheError(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		s.config.Strategy = restart.None{}
		s.pair(1, 1, failover.Pipelined)
		s.does["a0#1"] = linger(sec, errBoom)
		s.does["b0#1"] = work(sec, brokenChannel{})
		assert.ErrorIs(t, s.run(), errBoom)
	})
}

func TestPermanentMarkOnASymptomHolds(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		s.pair(1, 2, failover.Pipelined)
		s.does["b0#1"] = work(sec, brokenChannel{})
		s.does["b1#1"] = work(1100*ms, restart.Permanent(brokenChannel{errOther}))
		s.does["a0#1"] = work(1200*ms, errBoom)
		assert.EqualError(t, s.run(), "a[0]: boom; then b[1]: channel broken: other")
	})
}

type notSecondary struct{ error }

func (notSecondary) Secondary() bool { return false }

func TestThingsThatAreFailures(t *testing.T) {
	for want, do := range map[string]action{
		"a[0]: context canceled":          ignore(0, context.Canceled), // of some other context
		"a[0]: runtime.Goexit was called": func(context.Context) error { runtime.Goexit(); return nil },
		"a[0]: boom":                      ignore(0, notSecondary{errBoom}),
	} {
		scripted(t, func(t *testing.T, s *script) {
			s.pair(1, 1, failover.Pipelined)
			s.does["a0#1"] = do
			require.NoError(t, s.run())
			assert.Equal(t, []string{want}, s.failures())
			s.started("a0", 0, sec)
		})
	}
}

func explode(context.Context) error { panic("bang") }

func TestPanicIsAFailureWithItsStack(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		s.config.Strategy = restart.None{}
		s.Operator("a", 1)
		s.does["a0#1"] = explode
		var panicked *restart.PanicError
		require.ErrorAs(t, s.run(), &panicked)
		assert.Equal(t, "bang", panicked.Value)
		assert.Contains(t, string(panicked.Stack), "supervisor_test.explode")
	})
}

func TestUnknownLostPartitionIsAnError(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		s.pair(1, 1, failover.Blocking)
		s.does["b0#1"] = work(sec, lost(0, 7))
		assert.ErrorContains(t, s.run(), `operator "a" has no task 7`)
		assert.ErrorContains(t, s.job.Lose(failover.Partition{Edge: 3}), "no edge 3")
	})
}

func TestSymptomCostsNothingOnceItsCauseIsKnown(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		s.pair(1, 1, failover.Pipelined)
		s.does["b0#1"] = work(sec, brokenChannel{})
		s.does["a0#1"] = work(1500*ms, errBoom)
		require.NoError(t, s.run())
		s.started("a0 b0", 0, 2500*ms)
		assert.Equal(t, []string{"a[0]: boom"}, s.failures())
	})
}

func TestNilPointerAsAnErrorIsAFailure(t *testing.T) {
	for _, err := range []error{(*fs.PathError)(nil), (*supervisor.LostError)(nil), (*notSecondary)(nil)} {
		scripted(t, func(t *testing.T, s *script) {
			s.Operator("a", 1)
			s.does["a0#1"] = work(sec, err)
			require.NoError(t, s.run())
			s.started("a0", 0, 2*sec)
		})
	}
}

func TestLossInsideASymptomIsARootCause(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		s.pair(3, 1, failover.Blocking)
		s.Operator("c", 1)
		s.Connect("b", "c", failover.Pointwise, failover.Pipelined)
		s.does["b0#1"] = work(sec, brokenChannel{lost(0, 0)})
		s.does["c0#1"] = linger(100*ms, brokenChannel{lost(0, 2)})
		require.NoError(t, s.run())
		s.started("a0 a2", 0, 12*sec) // with no wait for a better cause
		s.started("a1", 0)
		assert.Equal(t, 1, s.restarts())
	})
}
