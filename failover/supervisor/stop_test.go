package supervisor_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/failover/supervisor"
	"github.com/headrace/headrace/restart"
)

func TestStopDuringTheBackOffAfterAPanic(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		s.config.Strategy = restart.FixedDelay{Attempts: 1, Delay: time.Hour}
		s.Operator("a", 2)
		s.does["a0#1"] = explode
		ctx, stop := context.WithCancelCause(t.Context())
		s.at[sec] = func() { stop(errOther) }
		err := s.runUntil(ctx)
		assert.ErrorIs(t, err, context.Canceled)
		assert.ErrorIs(t, err, errOther)
		assert.Equal(t, sec, s.took)
		time.Sleep(2 * time.Hour)
		s.started("a0 a1", 0)
		assert.Equal(t, supervisor.RegionStats{State: supervisor.Stopped, Restarts: 1, Downtime: sec}, s.job.Stats().Regions[0])
	})
}

func TestStopIsNoFailureAndNoSuccess(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		s.Operator("a", 2)
		s.does["a0#1"] = linger(2*sec, nil)
		s.setUp = func(r *supervisor.RegionAttempt) error {
			r.Defer(func() error { return ignore(sec, nil)(t.Context()) })
			return nil
		}
		ctx, stop := context.WithTimeout(t.Context(), sec)
		defer stop()
		assert.Equal(t, context.DeadlineExceeded, s.runUntil(ctx))
		assert.Equal(t, 4*sec, s.took, "Run waits for tasks and tear-downs")
		assert.Empty(t, s.failures())
	})
}

func TestStopWithACauseOfItsOwnIsNoFailure(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		s.Operator("a", 1)
		s.does["a0#1"] = func(ctx context.Context) error {
			<-ctx.Done()
			return context.Cause(ctx)
		}
		ctx, stop := context.WithCancelCause(t.Context())
		s.at[sec] = func() { stop(errOther) }
		assert.ErrorIs(t, s.runUntil(ctx), errOther)
		assert.Empty(t, s.failures())
	})
}

func TestNothingStartsUnderAnEndedContext(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		s.Operator("a", 1)
		ctx, stop := context.WithCancel(t.Context())
		stop()
		assert.Equal(t, context.Canceled, s.runUntil(ctx))
		assert.Empty(t, s.events)
	})
}

func TestGivingUpVoidsPendingRestartsAndWaitsForAllTasks(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		s.Operator("a", 3)
		s.does["a0#1"] = work(sec, errBoom)
		s.does["a1#1"] = work(1500*ms, restart.Permanent(errOther))
		s.does["a2#1"] = linger(5*sec, nil)
		assert.EqualError(t, s.run(), "a[1]: other")
		assert.Equal(t, 6500*ms, s.took)
		s.started("a0 a1 a2", 0)
		assert.Equal(t, supervisor.Stopped, s.job.Stats().Regions[0].State)
	})
}

func TestTaskThatIgnoresCancellationEndsTheJob(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		s.pair(1, 3, failover.Pipelined)
		s.Operator("c", 1)
		s.does["a0#1"] = work(sec, errBoom)
		s.does["b1#1"] = ignore(time.Hour, nil)
		s.does["c0#1"] = linger(sec, nil)
		tornDown := make(chan time.Duration, 2)
		s.setUp = func(r *supervisor.RegionAttempt) error {
			r.Defer(func() error { tornDown <- s.now(); return nil })
			return nil
		}
		err := s.run()
		assert.EqualError(t, err, "b[1] did not stop within 30s of being cancelled by: a[0]: boom")
		assert.ErrorIs(t, err, errBoom)
		assert.Equal(t, 32*sec, s.took)
		assert.Equal(t, []supervisor.RegionStuck{{Region: 0, Attempt: 1, Names: []string{"b[1]"}}}, eventsOf[supervisor.RegionStuck](s))
		assert.Equal(t, 32*sec, <-tornDown)
		assert.Equal(t, time.Hour, <-tornDown, "not while a task still runs")
		s.started("a0 b1", 0)
	})
}

func TestEverythingStuckIsNamed(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		s.Operator("a", 12)
		s.setUp = func(r *supervisor.RegionAttempt) error {
			hang := func() error { return ignore(time.Hour, nil)(t.Context()) }
			if r.Region == 0 {
				return hang()
			}
			r.Defer(hang)
			return nil
		}
		ctx, stop := context.WithTimeout(t.Context(), sec)
		defer stop()
		var stuck *supervisor.StuckError
		require.ErrorAs(t, s.runUntil(ctx), &stuck)
		assert.Equal(t, 31*sec, s.took)
		assert.Subset(t, stuck.Names, []string{"set-up of region 0", "tear-down of region 11"})
		assert.ErrorContains(t, stuck, " and 4 more did not stop")
		time.Sleep(2 * time.Hour)
		s.started("a0")
	})
}

func TestPermanentErrorIsReportedThoughTheJobIsStopping(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		s.Operator("a", 1)
		s.does["a0#1"] = linger(sec, restart.Permanent(errBoom))
		ctx, stop := context.WithTimeout(t.Context(), sec)
		defer stop()
		assert.EqualError(t, s.runUntil(ctx), "context deadline exceeded; then a[0]: boom")
	})
}

func TestSlowHookDoesNotMakeATaskStuck(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		s.pair(1, 1, failover.Pipelined)
		s.does["a0#1"] = work(sec, errBoom)
		s.does["b0#1"] = linger(20*sec, nil)
		s.config.OnEvent = func(supervisor.Event) { time.Sleep(time.Minute) }
		require.NoError(t, s.run())
	})
}
