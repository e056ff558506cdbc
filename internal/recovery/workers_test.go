package recovery_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/internal/recovery"
	"github.com/headrace/headrace/restart"
)

var onceAtOnce = strategy(restart.FixedDelay{Attempts: 1})

func TestLostWorkerIsTheCauseOfItsSymptoms(t *testing.T) {
	s := shuffle(t, onceAtOnce)
	s.returned("0#1@1", 1, brokenChannel{})
	s.returned("0#1@1", 0, brokenChannel{})
	s.report("0#1@1", recovery.Report{Kind: recovery.TearDownFailed, Fault: fault(brokenChannel{})})
	s.ended("0#1@1")
	s.expect()
	s.now = s.now.Add(2 * sec)
	s.remove(2, recovery.WorkerLost)
	s.expect("failed: the lease ran out", "restart 4 tasks in 0s", "save", "start 0#2@1")

	s.returned("0#1@2", 0, restart.Permanent(errBoom)) // it was only frozen
	s.remove(2, recovery.WorkerLost)
	s.expect()
}

func TestLostWorkerCostsOneAttemptAndSparesOtherRegions(t *testing.T) {
	for _, perRegion := range []bool{false, true} {
		s := newScript(t, 4, 4, failover.Pointwise, failover.Pipelined, func(c *recovery.Config) { c.BudgetPerRegion = perRegion })
		s.expect("save", "start 0#1@1", "start 1#1@2", "start 2#1@1", "start 3#1@2")
		s.remove(2, recovery.WorkerLost)
		s.expect("failed: the lease ran out", "restart 4 tasks in 1s", "save")
		s.after(sec)
		s.expect("save", "start 1#2@1", "start 3#2@1")
		assert.Equal(t, "{1 [{running 0 0s} {running 1 1s} {running 0 0s} {running 1 1s}]}", s.stats())
	}
}

func TestWorkerThatIsLostWhileARestartWaitsForItCostsNoMore(t *testing.T) {
	s := newScript(t, 2, 2, failover.AllToAll, failover.HybridFull, onceAtOnce)
	s.expect("save", "start 0#1@1", "start 1#1@2")
	s.setUp("0#1@1 1#1@2")
	s.expect("start 2#1@1", "start 3#1@2")
	s.returned("0#1@1", 0, errBoom)
	s.ended("0#1@1")
	s.finish("2#1@1")
	s.expect("failed: a[0]: boom", "cancel 3#1@2: a[0]: boom", "restart 3 tasks in 0s", "save")
	s.now = s.now.Add(2 * sec)
	s.remove(2, recovery.WorkerLost)
	s.expect("failed: the lease ran out", "restart 3 tasks in 0s, free", "save", "start 0#2@1", "start 1#2@1")
}

// batch has run a[0] on worker 1 and a[1] on worker 2, and runs b[0] on worker 1.
func batch(t *testing.T, adjust ...func(*recovery.Config)) *script {
	s := newScript(t, 2, 1, failover.AllToAll, failover.Blocking, adjust...)
	s.expect("save", "start 0#1@1", "start 1#1@2")
	s.finish("0#1@1 1#1@2")
	s.expect("start 2#1@1")
	s.setUp("2#1@1")
	return s
}

func TestLostWorkerLosesItsPartitions(t *testing.T) {
	s := batch(t, onceAtOnce)
	assert.Equal(t, recovery.Location{Worker: 2, Attempt: 1}, s.Where(1))
	s.returned("2#1@1", 0, brokenChannel{})
	s.ended("2#1@1")
	s.expect() // in one process, no better cause could come now
	s.remove(2, recovery.WorkerLost)
	s.expect("PartitionLost{{0 1}}", "failed: the lease ran out", "restart 2 tasks in 0s", "save", "start 1#2@1")
	assert.Equal(t, recovery.Location{Worker: 1, Attempt: 2, Occupies: true}, s.Where(1))
	s.finish("1#2@1")
	s.expect("start 2#2@1")
}

func TestWorkerThatNothingNeedsIsLostForFree(t *testing.T) {
	s := batch(t, strategy(restart.None{}))
	s.returned("2#1@1", 0, nil)
	s.remove(2, recovery.WorkerLost)
	s.remove(9, recovery.WorkerLost)
	s.ended("2#1@1")
	s.expect("PartitionLost{{0 1}}")
	assert.Equal(t, "true <nil>", s.result())
}

func TestHandOverCostsNoAttemptAndNoDelay(t *testing.T) {
	const cause = ": a worker is handing its tasks over"
	s := shuffle(t, strategy(restart.None{}))
	s.remove(2, recovery.WorkerLeaving)
	s.expect("cancel 0#1@1"+cause, "cancel 0#1@2"+cause, "restart 4 tasks in 0s, free", "save")
	s.returned("0#1@1", 0, brokenChannel{})
	s.ended("0#1@1")
	s.expect()
	s.remove(2, recovery.WorkerLost) // it has exited, ahead of its last report
	s.expect("save", "start 0#2@1")
	assert.Equal(t, "{0 [{running 1 0s}]}", s.stats())

	s = batch(t, strategy(restart.None{}))
	s.remove(2, recovery.WorkerLeaving)
	s.expect("PartitionLost{{0 1}}", "cancel 2#1@1"+cause, "restart 2 tasks in 0s, free", "save")
}

func TestHandOverCutsNoBackOff(t *testing.T) {
	s := shuffle(t)
	s.remove(2, recovery.WorkerLeaving)
	s.tell(recovery.Report{Kind: recovery.JobFailed, Fault: fault(errBoom)})
	s.ended("0#1@1 0#1@2")
	s.expect("failed: boom", "restart 4 tasks in 1s", "save")
}

func TestRegionWaitsForWorkersAndSaysWhatItLacks(t *testing.T) {
	s := shuffle(t, onceAtOnce)
	s.needed = 3
	s.remove(2, recovery.WorkerLost)
	s.ended("0#1@1")
	s.expect("failed: the lease ran out", "restart 4 tasks in 0s", "save", "RegionUnplaced{0 1 of 3 workers}")
	s.tell(recovery.Report{Kind: recovery.WorkersChanged})
	s.expect()
	s.join(3)
	s.expect("RegionUnplaced{0 2 of 3 workers}")
	_, waitsForTime := s.Deadline()
	assert.False(t, waitsForTime)
	assert.Equal(t, "false <nil>", s.result())
	s.join(4)
	s.expect("save", "start 0#2@1", "start 0#2@3")
}

func TestEndOfAPartMakesRoom(t *testing.T) {
	var s *script
	s = newScript(t, 2, 2, failover.Pointwise, failover.Pipelined, func(c *recovery.Config) {
		c.Place = func(failover.Region) ([]recovery.Worker, error) {
			if s.Where(0).Occupies {
				return nil, errBoom
			}
			return []recovery.Worker{1, 1}, nil
		}
	})
	s.expect("save", "start 0#1@1", "RegionUnplaced{1 boom}")
	s.finish("0#1@1")
	s.expect("start 1#1@1")
}

func TestHopelessPlacementEndsTheJob(t *testing.T) {
	for want, err := range map[string]error{"boom": restart.Permanent(errBoom), "got 0 workers for 2 tasks": nil} {
		s := newScript(t, 1, 1, failover.Pointwise, failover.Pipelined, func(c *recovery.Config) {
			c.Place = func(failover.Region) ([]recovery.Worker, error) { return nil, err }
		})
		s.expect()
		assert.Equal(t, "true placing region 0: "+want, s.result())
	}
}
