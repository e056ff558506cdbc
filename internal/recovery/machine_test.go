package recovery_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/internal/recovery"
	"github.com/headrace/headrace/restart"
)

func strategy(s restart.Strategy) func(*recovery.Config) {
	return func(c *recovery.Config) { c.Strategy = s }
}

// shuffle is one region that runs on both workers.
func shuffle(t *testing.T, adjust ...func(*recovery.Config)) *script {
	s := newScript(t, 2, 2, failover.AllToAll, failover.Pipelined, adjust...)
	s.expect("save", "start 0#1@1", "start 0#1@2")
	s.setUp("0#1@1 0#1@2")
	return s
}

func TestAttemptEndsWhenAllItsPartsHave(t *testing.T) {
	s := shuffle(t)
	s.returned("0#1@1", 0, errBoom)
	s.expect("failed: a[0]: boom", "cancel 0#1@1: a[0]: boom", "cancel 0#1@2: a[0]: boom", "restart 4 tasks in 1s", "save")
	s.ended("0#1@1")
	s.after(sec)
	s.expect()
	s.now = s.now.Add(sec)
	s.ended("0#1@2")
	s.expect("save", "start 0#2@1", "start 0#2@2")

	s.finish("0#2@1")
	s.expect()
	assert.Equal(t, "false <nil>", s.result())
	s.now = s.now.Add(sec)
	s.finish("0#2@2")
	s.expect()
	assert.Equal(t, "true <nil>", s.result())
	assert.Equal(t, "{1 [{finished 1 3s}]}", s.stats(), "down until the last part was set up")
}

func TestRepeatedAndOutdatedReportsChangeNothing(t *testing.T) {
	s := shuffle(t, strategy(restart.FixedDelay{Attempts: 1}))
	s.returned("0#1@1", 0, errBoom)
	s.returned("0#1@1", 0, errBoom)
	s.ended("0#1@1 0#1@1 0#1@7 0#2@2")
	s.expect("failed: a[0]: boom", "cancel 0#1@2: a[0]: boom", "restart 4 tasks in 0s", "save")
	s.ended("0#1@2")
	s.expect("save", "start 0#2@1", "start 0#2@2")
	s.setUp("0#2@1 0#2@2")
	s.returned("0#1@2", 0, errBoom)
	s.report("0#2@1", recovery.Report{Kind: recovery.TaskReturned, Task: s.parts["0#2@2"][0], Fault: fault(errBoom)})
	s.finish("0#2@1 0#2@2")
	s.expect()
	assert.Equal(t, "true <nil>", s.result())
}

func TestMalformedReportsAreRefused(t *testing.T) {
	s := shuffle(t)
	for want, r := range map[string]recovery.Report{
		"no known kind":         {},
		"has no fault":          {Kind: recovery.JobStopped},
		"no region":             {Kind: recovery.PartEnded, PartID: recovery.PartID{Region: 1}},
		"no task of its region": {Kind: recovery.TaskReturned, Task: -1},
		"no edge 3":             {Kind: recovery.PartitionsLost, Fault: &recovery.Fault{Lost: []failover.Partition{{Edge: 3}}}},
	} {
		assert.ErrorContains(t, s.Tell(s.now, r), want)
	}
	s.expect()
}

func TestPartThatEndsWithoutItsTasksIsNoSuccess(t *testing.T) {
	s := shuffle(t, strategy(restart.None{}))
	s.finish("0#1@1")
	s.ended("0#1@2")
	s.expect("failed: tear-down of region 0: a part ended before its tasks had")
	assert.Contains(t, s.result(), "true gave up after attempt 1")
}

func TestStuckPartIsNamed(t *testing.T) {
	s := shuffle(t)
	s.tell(recovery.Report{Kind: recovery.JobStopped, Fault: fault(errBoom)})
	s.ended("0#1@1")
	s.returned("0#1@2", 0, nil)
	s.expect("cancel 0#1@2: boom")
	s.after(30 * sec)
	s.expect("RegionStuck{0 1 [b[1]]}")
	assert.Equal(t, "true b[1] did not stop within 30s of being cancelled by: boom", s.result())
}

func TestRootCauseInTheTurnOfGivingUpIsKept(t *testing.T) {
	s := shuffle(t, strategy(restart.None{}), func(c *recovery.Config) { c.CauseWait = 0 })
	s.returned("0#1@1", 1, brokenChannel{})
	s.returned("0#1@2", 0, errBoom)
	s.ended("0#1@1 0#1@2")
	s.expect("failed: b[0]: channel broken", "stale: a[1]: boom")
	assert.Equal(t, "true gave up after attempt 1: b[0]: channel broken; then a[1]: boom", s.result())
}

func TestLapseOnOneWorkerFailsANeighbourOnAnother(t *testing.T) {
	s := shuffle(t, strategy(restart.FixedDelay{Attempts: restart.Unlimited}))
	lapse := func(attempt, source int) {
		part := fmt.Sprintf("0#%d@%d", attempt, source+1)
		s.report(part, recovery.Report{Kind: recovery.TaskReturned, Task: failover.Task(source), Mistake: recovery.NoFinish})
		s.report(fmt.Sprintf("0#%d@2", attempt),
			recovery.Report{Kind: recovery.TaskReturned, Task: 3, Fault: &recovery.Fault{Err: errBoom, CutOff: true}})
		s.ended(fmt.Sprintf("0#%d@1 0#%[1]d@2", attempt))
	}
	lapse(1, 0)
	s.expect("failed: b[1]: boom (a[0] returned nil without calling Finish on its writer)", "restart 4 tasks in 0s", "save", "start 0#2@1", "start 0#2@2")
	s.setUp("0#2@1 0#2@2")
	lapse(2, 1)
	s.expect("failed: a[1]: returned nil without calling Finish on its writer in two attempts running, which no restart will cure")
	assert.Contains(t, s.result(), "true a[1]")
}

func TestBlockingInputFromAnotherPartOfTheRegion(t *testing.T) {
	var b failover.Builder
	b.Operator("a", 2)
	b.Operator("b", 1)
	b.Connect("a", "b", failover.AllToAll, failover.Pipelined)
	b.Connect("a", "b", failover.AllToAll, failover.Blocking)
	s := scriptOf(t, &b)
	s.expect("save", "start 0#1@1", "start 0#1@2")
	s.setUp("0#1@1 0#1@2")
	s.returned("0#1@1", 0, nil)
	s.expect()
	s.returned("0#1@2", 0, nil)
	s.expect("proceed 0#1@1: b[0]")
}

func TestFaultKeepsItsMeaningOverAConnection(t *testing.T) {
	lost := &failover.LostError{Partition: failover.Partition{Edge: 1, Producer: 2}}
	for _, err := range []error{errBoom, brokenChannel{}, restart.Permanent(errBoom), errors.Join(brokenChannel{}, lost, lost)} {
		here := fault(err)
		there := sent(t, here)
		require.EqualError(t, there.Err, err.Error())
		again := fault(there.Err) // as a task that returns the cause of its cancellation
		there.Err, again.Err = err, err
		assert.Equal(t, here, there)
		assert.Equal(t, here, again)
	}
	assert.Len(t, sent(t, fault(errors.New(strings.Repeat("x", 1<<20)))).Err.Error(), recovery.MaxText)
}

func TestNumbersAndSpendingOutliveALeader(t *testing.T) {
	doubling := restart.DefaultExponential()
	doubling.Multiplier, doubling.Jitter, doubling.Attempts = 2, 0, 2
	for name, c := range map[string]struct {
		strategy    restart.Strategy
		secondDelay string
	}{
		"fixed delay":  {restart.FixedDelay{Attempts: 2, Delay: sec}, "1s"},
		"failure rate": {restart.FailureRate{MaxFailures: 2, Interval: 100 * sec, Delay: sec}, "1s"},
		"exponential":  {doubling, "2s"},
	} {
		for _, perRegion := range []bool{false, true} {
			t.Run(fmt.Sprint(name, "/", perRegion), func(t *testing.T) {
				s := newScript(t, 1, 1, failover.Pointwise, failover.Pipelined, strategy(c.strategy), func(c *recovery.Config) { c.BudgetPerRegion = perRegion })
				fail := func(attempt int, then ...string) {
					part := fmt.Sprintf("0#%d@1", attempt)
					s.expect("save", "start "+part)
					s.report(part, recovery.Report{Kind: recovery.SetUpReturned, Fault: fault(errBoom)})
					s.ended(part)
					s.expect(append([]string{"failed: set-up of region 0: boom"}, then...)...)
				}
				fail(1, "restart 2 tasks in 1s", "save")
				s.elect()
				s.now = s.now.Add(-1000 * sec) // this leader's clock is behind
				fail(2, "restart 2 tasks in "+c.secondDelay, "save")
				s.elect()
				fail(3)
				assert.Equal(t, "true gave up after attempt 3: set-up of region 0: boom", s.result())
				assert.Equal(t, "{2 [{stopped 2 0s}]}", s.stats())
			})
		}
	}
}

func TestHealthyTimeUnderAnEarlierLeaderCounts(t *testing.T) {
	s := shuffle(t, strategy(restart.FailureRate{MaxFailures: 1, Interval: 100 * sec}))
	failJob := recovery.Report{Kind: recovery.JobFailed, Fault: fault(errBoom)}
	s.tell(failJob)
	s.finish("0#1@1 0#1@2")
	s.expect("failed: boom", "restart 4 tasks in 0s", "save", "start 0#2@1", "start 0#2@2")
	s.now = s.now.Add(101 * sec)
	s.elect()
	s.tell(failJob) // the death of the leader
	s.expect("failed: boom", "restart 4 tasks in 0s", "save", "start 0#3@1", "start 0#3@2")
}
