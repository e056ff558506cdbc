package supervisor_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/failover/supervisor"
	"github.com/headrace/headrace/restart"
)

func doubling(attempts int) restart.Exponential {
	s := restart.DefaultExponential()
	s.Multiplier, s.Jitter, s.Attempts = 2, 0, attempts
	return s
}

func TestOnlyThePlanRestarts(t *testing.T) {
	for planner, bystander := range map[failover.Planner][]time.Duration{
		failover.Regional{}: {0},
		failover.Full{}:     {0, 3 * sec},
	} {
		scripted(t, func(t *testing.T, s *script) {
			s.config.Planner = planner
			s.Operator("a", 2)
			s.Operator("b", 2)
			s.Operator("c", 1)
			s.Connect("a", "b", failover.Pointwise, failover.Pipelined)
			s.Connect("b", "c", failover.AllToAll, failover.Blocking)
			s.does["a0#1"] = work(2*sec, errBoom)
			s.does["b0#1"] = func(ctx context.Context) error {
				<-ctx.Done()
				assert.EqualError(t, context.Cause(ctx), "a[0]: boom")
				return context.Cause(ctx)
			}
			require.NoError(t, s.run())
			s.started("a0 b0", 0, 3*sec)
			s.started("a1 b1", bystander...)
			s.started("c0", 13*sec)
			assert.Zero(t, s.job.Stats().Regions[2].Restarts)
			assert.Equal(t, []string{"a[0]: boom"}, s.failures())
		})
	}
}

func TestRestartWaitsForTheLaterOfBackOffAndStop(t *testing.T) {
	for stop, want := range map[time.Duration]time.Duration{300 * ms: 2 * sec, 5 * sec: 6 * sec} {
		scripted(t, func(t *testing.T, s *script) {
			s.pair(1, 1, failover.HybridFull)
			s.does["a0#1"] = work(sec, errBoom)
			s.does["b0#1"] = linger(stop, nil)
			require.NoError(t, s.run())
			s.started("a0 b0", 0, want)
		})
	}
}

func TestOverlappingRestartsBelongToTheLaterPlan(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		s.config.BudgetPerRegion = true
		s.pair(1, 1, failover.HybridSelective)
		s.Operator("p", 1)
		s.Connect("p", "b", failover.AllToAll, failover.HybridFull)
		s.does["b0#1"] = work(sec, errBoom)     // restarts a and b at 2 s
		s.does["p0#1"] = work(1500*ms, errBoom) // restarts all three at 2.5 s
		require.NoError(t, s.run())
		s.started("a0 b0 p0", 0, 2500*ms)
	})
}

func TestLaterPlanWaitsForAnAttemptThatAnEarlierOneCancelled(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		s.pair(2, 1, failover.HybridFull)
		s.does["a0#1"] = work(sec, errBoom)
		s.does["a1#1"] = work(3*sec, errBoom)
		s.does["b0#1"] = linger(7*sec, nil)
		require.NoError(t, s.run())
		s.started("a0 a1 b0", 0, 8*sec)
		assert.Equal(t, 1, s.restarts(), "the first restart was still pending")
	})
}

func TestStaleFailuresCostNothing(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		s.config.Strategy = restart.FixedDelay{Attempts: 1, Delay: sec}
		s.pair(1, 2, failover.Pipelined)
		s.does["a0#1"] = work(sec, errBoom)
		s.does["b0#1"] = linger(3*sec, errOther)
		s.does["b1#1"] = linger(sec, fmt.Errorf("reading: %w", context.Canceled))
		require.NoError(t, s.run())
		s.started("a0 b0 b1", 0, 4*sec)
		assert.Equal(t, []string{"a[0]: boom", "stale b[0]: other"}, s.failures())
		assert.Len(t, eventsOf[supervisor.RestartPlanned](s), 1)
	})
}

func TestSuccessOfACancelledTaskCompletesNothing(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		s.pair(1, 1, failover.Pipelined)
		s.Operator("c", 1)
		s.Connect("b", "c", failover.AllToAll, failover.Blocking)
		s.does["a0#1"] = work(sec, errBoom)
		s.does["b0#1"] = linger(100*ms, nil)
		require.NoError(t, s.run())
		s.started("c0", 12*sec)
	})
}

func TestPermanentErrorOfACancelledTaskEndsTheJob(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		s.pair(1, 1, failover.Pipelined)
		s.does["a0#1"] = work(sec, errBoom)
		s.does["b0#1"] = linger(100*ms, restart.Permanent(errOther))
		err := s.run()
		assert.EqualError(t, err, "a[0]: boom; then b[0]: other")
		assert.True(t, restart.IsPermanent(err))
		assert.Equal(t, 1100*ms, s.took)
	})
}

func TestOneOutageCostsOneAttempt(t *testing.T) {
	for name, strategy := range map[string]restart.Strategy{
		"fixed delay":  restart.FixedDelay{Attempts: 1, Delay: sec},
		"failure rate": restart.DefaultFailureRate(),
		"exponential":  doubling(1),
	} {
		t.Run(name, func(t *testing.T) {
			scripted(t, func(t *testing.T, s *script) {
				s.config.Strategy = strategy
				s.Operator("a", 6)
				for i := range 6 {
					s.does[fmt.Sprint("a", i, "#1")] = work(time.Duration(i+1)*100*ms, errBoom)
				}
				require.NoError(t, s.run())
				s.started("a0 a1 a2 a3 a4 a5", 0, 1100*ms)
				assert.Equal(t, 1, s.restarts())
				for i, e := range eventsOf[supervisor.RestartPlanned](s) {
					assert.Equal(t, sec-time.Duration(i)*100*ms, e.Delay)
					assert.Equal(t, i > 0, e.Merged)
				}
			})
		})
	}
}

func TestOutagesWithoutADelayCostOneAttemptEach(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		s.config.Strategy = restart.FixedDelay{Attempts: 2}
		s.Operator("a", 50)
		for i := range 50 {
			s.does[fmt.Sprint("a", i, "#1")] = work(sec, errBoom)
			s.does[fmt.Sprint("a", i, "#2")] = work(sec, errBoom)
		}
		require.NoError(t, s.run())
		assert.Equal(t, 2, s.restarts())
	})
}

func TestCrashLoopSpendsItsAttemptsWhileTheClockStandsStill(t *testing.T) {
	for _, strategy := range []restart.Strategy{restart.FixedDelay{Attempts: 3}, restart.FixedDelay{Attempts: 3, Delay: sec}, doubling(3)} {
		scripted(t, func(t *testing.T, s *script) {
			s.config.Strategy = strategy
			s.Operator("a", 1)
			for i := range 10 {
				s.does[fmt.Sprint("a0#", i)] = ignore(0, errBoom)
			}
			err := s.run()
			assert.EqualError(t, err, "gave up after attempt 4: a[0]: boom")
			assert.ErrorAs(t, err, new(*restart.GaveUpError))
			assert.Len(t, s.starts["a0"], 4)
		})
	}
}

func TestBudgetAndBackOffPerJobOrPerRegion(t *testing.T) {
	for _, perRegion := range []bool{false, true} {
		scripted(t, func(t *testing.T, s *script) {
			s.config.Strategy, s.config.BudgetPerRegion = doubling(2), perRegion
			s.Operator("a", 2)
			s.does["a0#1"] = work(sec, errBoom)
			s.does["a0#2"] = work(sec, errBoom)
			s.does["a1#1"] = work(6*sec, errOther)
			err := s.run()
			s.started("a0", 0, 2*sec, 5*sec)
			if perRegion {
				assert.NoError(t, err)
				s.started("a1", 0, 7*sec)
			} else {
				assert.ErrorIs(t, err, errOther)
			}
		})
	}
}

func TestRegionsThatFailTogetherKeepTheirOwnBackOff(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		s.config.Strategy, s.config.BudgetPerRegion = doubling(9), true
		s.Operator("a", 3)
		s.does["a0#1"] = work(sec, errBoom)
		s.does["a0#2"] = work(sec, errBoom)
		s.does["a1#1"] = work(3*sec, errBoom)
		// The hook holds the supervisor up while both failures arrive.
		s.does["a2#1"] = work(2900*ms, nil)
		var plans []int
		s.config.OnEvent = func(e supervisor.Event) {
			if e == (supervisor.RegionFinished{Region: 2, Attempt: 1}) {
				time.Sleep(200 * ms)
			} else if e, ok := e.(supervisor.RestartPlanned); ok {
				plans = append(plans, len(e.Plan.Tasks()))
			}
		}
		require.NoError(t, s.run())
		assert.Equal(t, []int{1, 2}, plans)
		s.started("a0", 0, 2*sec, 5100*ms)
		s.started("a1", 0, 4100*ms)
	})
}

func TestLostInputsAreRecoveredTogether(t *testing.T) {
	for name, reports := range map[string]map[string]action{
		"joined":      {"b0#1": work(sec, fmt.Errorf("opening: %w", errors.Join(lost(0, 0), lost(0, 2))))},
		"one is late": {"b0#1": work(sec, lost(0, 0)), "b1#1": linger(100*ms, lost(0, 2))},
	} {
		t.Run(name, func(t *testing.T) {
			scripted(t, func(t *testing.T, s *script) {
				s.pair(3, 2, failover.Blocking)
				s.does = reports
				require.NoError(t, s.run())
				s.started("a0 a2", 0, 12*sec)
				s.started("a1", 0)
				s.started("b0 b1", 10*sec, 22*sec)
				assert.Equal(t, 1, s.restarts())
				assert.Len(t, eventsOf[supervisor.PartitionLost](s), 2)
			})
		})
	}
}

func TestLossFromOutside(t *testing.T) {
	for name, c := range map[string]struct {
		at     time.Duration
		starts []time.Duration // of the producer
	}{
		"while it is written":        {2 * sec, []time.Duration{0, 3 * sec}},
		"before its consumer runs":   {7 * sec, []time.Duration{0, 8 * sec}},
		"while its consumer runs":    {15 * sec, []time.Duration{0, 16 * sec}},
		"after its consumer is done": {25 * sec, []time.Duration{0}},
	} {
		t.Run(name, func(t *testing.T) {
			scripted(t, func(t *testing.T, s *script) {
				s.pair(2, 1, failover.Blocking)
				s.Operator("c", 1)
				s.Connect("b", "c", failover.AllToAll, failover.Blocking)
				s.does["a0#1"] = work(5*sec, nil)
				report := func() { assert.NoError(t, s.job.Lose(failover.Partition{Edge: 0, Producer: 0})) }
				s.at[c.at], s.at[c.at+100*ms] = report, report
				require.NoError(t, s.run())
				s.started("a0", c.starts...)
				s.started("a1", 0)
				assert.Equal(t, len(c.starts)-1, s.restarts())
			})
		})
	}
}

func TestLossIsRememberedUntilTheProducerRestarts(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		s.pair(1, 1, failover.Blocking)
		s.Operator("c", 1)
		s.Connect("b", "c", failover.AllToAll, failover.Blocking)
		s.at[21*sec] = func() { assert.NoError(t, s.job.Lose(failover.Partition{Edge: 0})) }
		s.does["c0#1"] = work(2*sec, lost(1, 0))
		s.does["b0#2"] = work(sec, errBoom)
		require.NoError(t, s.run())
		s.started("a0", 0, 23*sec)
		s.started("b0", 10*sec, 33*sec, 35*sec)
		s.started("c0", 20*sec, 45*sec)

		var reasons []string
		for _, reason := range eventsOf[supervisor.RestartPlanned](s)[0].Plan.Reasons() {
			reasons = append(reasons, reason.String())
		}
		assert.Equal(t, []string{"c[0] failed", "b[0] is needed by c[0]", "a[0] is needed by b[0]"}, reasons)
	})
}

func TestFailureFromOutsideRestartsEverything(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		s.pair(2, 1, failover.Blocking)
		s.does["a0#1"] = work(sec, nil)
		s.at[2*sec] = func() { s.job.Fail(errBoom) }
		s.at[2500*ms] = func() { s.job.Fail(nil) }
		s.at[15*sec] = func() { s.job.Fail(restart.Permanent(errOther)) }
		assert.ErrorIs(t, s.run(), errOther)
		s.started("a0 a1", 0, 3*sec)
		s.started("b0", 13*sec)
		assert.Equal(t, 1, s.restarts())
	})
}

type plannerFunc func(*failover.Graph, failover.Failure) (failover.Plan, error)

func (p plannerFunc) Plan(g *failover.Graph, f failover.Failure) (failover.Plan, error) {
	return p(g, f)
}

func TestBrokenPlannerEndsTheJob(t *testing.T) {
	for want, planErr := range map[string]error{"the planner left out a[0]": nil, "the planner failed: other": errOther} {
		scripted(t, func(t *testing.T, s *script) {
			s.config.Planner = plannerFunc(func(*failover.Graph, failover.Failure) (failover.Plan, error) { return failover.Plan{}, planErr })
			s.Operator("a", 2)
			s.does["a0#1"] = work(sec, errBoom)
			assert.EqualError(t, s.run(), "a[0]: boom; then "+want)
		})
	}
}
