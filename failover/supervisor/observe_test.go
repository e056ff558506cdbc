package supervisor_test

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/failover/supervisor"
	"github.com/headrace/headrace/internal/logtest"
)

func TestStatsWhileTheJobRuns(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		s.pair(2, 1, failover.Blocking)
		s.does["b0#1"] = work(sec, lost(0, 0))
		expect := func(want string) func() {
			return func() { assert.Equal(t, want, fmt.Sprint(s.job.Stats())) }
		}
		s.at[sec] = expect("{0 [{running 0 0s} {running 0 0s} {waiting 0 0s}]}")
		s.at[11500*ms] = expect("{1 [{restarting 1 500ms} {finished 0 0s} {restarting 1 500ms}]}")
		s.at[15*sec] = expect("{1 [{running 1 1s} {finished 0 0s} {waiting 1 4s}]}")
		require.NoError(t, s.run())
		expect("{1 [{finished 1 1s} {finished 0 0s} {finished 1 11s}]}")()
	})
}

func TestHookMayCallTheJob(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		s.Operator("a", 1)
		s.config.OnEvent = func(e supervisor.Event) {
			if e == (supervisor.RegionFinished{Attempt: 1}) {
				assert.Equal(t, supervisor.Finished, s.job.Stats().Regions[0].State)
				s.job.Fail(errBoom)
			}
		}
		require.NoError(t, s.run())
		s.started("a0", 0, 11*sec)
	})
}

func TestLog(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		out := logtest.Capture(t)
		s.config.OnEvent = supervisor.Log(slog.Default())
		s.pair(1, 1, failover.Blocking)
		s.does["b0#1"] = work(sec, lost(0, 0))
		s.does["a0#2"] = ignore(100*sec, nil)
		s.at[13*sec] = func() { s.job.Fail(errBoom) }
		require.Error(t, s.run())
		// Region 1 may start before region 0 has been torn down.
		assert.ElementsMatch(t, strings.Split(`level=DEBUG msg="region started" region=0 attempt=1
level=DEBUG msg="region finished" region=0 attempt=1
level=DEBUG msg="region started" region=1 attempt=1
level=WARN msg=failure error="b[0]: the partition of producer 0 on edge 0 is lost" stale=false
level=WARN msg="partition lost" edge=0 producer=0
level=INFO msg="restart planned" tasks=2 delay=1s merged=false
level=DEBUG msg="region restarts" region=1 reason="b[0] failed"
level=DEBUG msg="region restarts" region=0 reason="a[0] is needed by b[0]"
level=DEBUG msg="region started" region=0 attempt=2
level=WARN msg=failure error="the job was reported as failed: boom" stale=false
level=INFO msg="restart planned" tasks=2 delay=1s merged=false
level=DEBUG msg="region restarts" region=0 reason="the whole job restarts"
level=DEBUG msg="region restarts" region=1 reason="the whole job restarts"
level=ERROR msg="region ignores cancellation" region=0 attempt=2 running=a[0]
`, "\n"), strings.Split(out.String(), "\n"))
		time.Sleep(100 * sec)
	})
}

func TestTroubleIsLoggedOnlyWithoutAHook(t *testing.T) {
	for hooked, want := range map[bool]string{true: "", false: `level=WARN msg=failure error="a[0]: boom" stale=false
level=INFO msg="restart planned" tasks=1 delay=1s merged=false
level=DEBUG msg="region restarts" region=0 reason="a[0] failed"
`} {
		scripted(t, func(t *testing.T, s *script) {
			out := logtest.Capture(t)
			if !hooked {
				s.config.OnEvent = nil
			}
			s.Operator("a", 1)
			s.does["a0#1"] = work(sec, errBoom)
			require.NoError(t, s.run())
			assert.Equal(t, want, out.String())
		})
	}
}

func TestPlannerMayCallTheJob(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		s.Operator("a", 1)
		s.does["a0#1"] = work(sec, errBoom)
		s.config.Planner = plannerFunc(func(g *failover.Graph, f failover.Failure) (failover.Plan, error) {
			assert.Len(t, s.job.Stats().Regions, 1)
			return failover.Full{}.Plan(g, f)
		})
		require.NoError(t, s.run())
	})
}

func TestAttemptsAreNumberedAfterPriorOnes(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		s.Operator("a", 1)
		s.config.PriorAttempts = 7
		s.does["a0#8"] = work(sec, errBoom)
		require.NoError(t, s.run())
		assert.Equal(t, []supervisor.RegionStarted{{Attempt: 8}, {Attempt: 9}}, eventsOf[supervisor.RegionStarted](s))
		assert.Equal(t, sec, s.job.Stats().Regions[0].Downtime)
	})
}
