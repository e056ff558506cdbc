package checkpoint

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/restart"
)

// script drives a tracker. A task is written as a0, and its state as the barrier
// that it reported, or "end".
type script struct {
	*Tracker
	t      *testing.T
	now    time.Time
	latest *Checkpoint // the last that was to be saved
}

// newScript begins the next attempt of every region. Checkpoints are 10 s apart.
func newScript(t *testing.T, graph string, from *Checkpoint, adjust ...func(*Config)) *script {
	config := DefaultConfig()
	config.Interval, config.Timeout, config.Tolerated = 10*sec, 25*sec, 1
	for _, f := range adjust {
		f(&config)
	}
	tracker, err := NewTracker(chain(t, graph), config, from)
	require.NoError(t, err)
	s := &script{Tracker: tracker, t: t, now: epoch}
	for r := range tracker.regions {
		s.begin(failover.Region(r))
	}
	return s
}

func (s *script) begin(r failover.Region) Restore {
	restore, err := s.Begin(r, s.regions[r].attempt+1)
	require.NoError(s.t, err)
	return sent(s.t, restore)
}

func (s *script) tell(tasks string, r Report) {
	for name := range strings.FieldsSeq(tasks) {
		r := r
		r.Operator, r.Index = name[:1], int(name[1]-'0')
		if task, _ := s.graph.Task(r.Operator, r.Index); r.Attempt == 0 {
			r.Attempt = s.regions[s.graph.RegionOf(task)].attempt
		}
		if r.State.Data = fmt.Append(nil, r.Barrier); r.Finished {
			r.State.Data = []byte("end")
		}
		require.NoError(s.t, s.Tell(s.now, sent(s.t, r)))
	}
}

func (s *script) report(tasks string, id uint64) {
	s.tell(tasks, Report{Barrier: id})
}

func (s *script) finish(tasks string, last uint64) {
	s.tell(tasks, Report{Barrier: last, Finished: true})
}

func (s *script) saved() { require.NoError(s.t, s.Saved(s.now, nil)) }

func describe(states []TaskState) (text string) {
	for _, s := range states {
		text += fmt.Sprintf(" %s%d=%s", s.Operator, s.Index, s.State.Data)
	}
	return text
}

// expect checks a decision. Orders in a row that differ only in their task share a line.
func (s *script) expect(want ...string) Decision {
	s.t.Helper()
	d := s.Decide(s.now)
	var got []string
	for _, o := range sent(s.t, d.Orders) {
		line := fmt.Sprint([]string{Trigger: "trigger ", Abort: "abort ", Commit: "commit ", Fail: "fail "}[o.Kind], o.ID)
		line += map[bool]string{true: " final"}[o.Final] + map[bool]string{true: " overtaking"}[o.Barrier(s.now) != exchange.Barrier{ID: o.ID}] + ":"
		if len(got) == 0 || !strings.HasPrefix(got[len(got)-1], line) {
			got = append(got, line)
		}
		got[len(got)-1] += fmt.Sprint(" ", o.Operator, o.Index)
	}
	if d.Save != nil {
		s.latest = d.Save
		got = append(got, fmt.Sprintf("save %d:%s", d.Save.ID, describe(d.Save.Tasks)))
	}
	require.Equal(s.t, want, got)
	return d
}

// after checks that nothing is to be done for d, and what is then.
func (s *script) after(d time.Duration, want ...string) Decision {
	s.t.Helper()
	until := s.now.Add(d)
	for next := s.expect().Next; next != until; next = s.expect().Next {
		require.True(s.t, next.After(s.now) && next.Before(until), "the next decision is at %v", next)
		s.now = next
	}
	s.now = until
	return s.expect(want...)
}

func TestCheckpointIsCommittedOnlyOnceItIsSaved(t *testing.T) {
	s := newScript(t, "a2 * b1", nil)
	s.after(10*sec, "trigger 1: a0 a1")
	s.report("a0 a0 a1", 1)
	s.report("b0", 7)
	s.expect()
	s.now = s.now.Add(sec)
	s.report("b0", 1)
	s.expect("save 1: a0=1 a1=1 b0=1")
	s.now = s.now.Add(sec)
	s.expect()
	s.saved()
	s.expect("commit 1: a0 a1 b0")
	assert.Equal(t, Stats{Completed: 1, ID: 1, Size: 3, Duration: 2 * sec}, s.Stats())
	s.after(8*sec, "trigger 2: a0 a1")
}

func TestPauseFollowsASlowCheckpoint(t *testing.T) {
	s := newScript(t, "a1", nil, func(c *Config) { c.Pause = 4 * sec })
	s.after(10*sec, "trigger 1: a0")
	s.now = s.now.Add(20 * sec)
	s.report("a0", 1)
	s.expect("save 1: a0=1")
	s.saved()
	s.expect("commit 1: a0")
	s.after(4*sec, "trigger 2: a0")
}

func TestFailuresInARowFailTheRegion(t *testing.T) {
	s := newScript(t, "a1 * b2", nil)
	decline := func(id uint64) { s.tell("b0", Report{TaskState{Barrier: id}, "no room"}) }
	s.after(10*sec, "trigger 1: a0")
	decline(1)
	assert.NotNil(t, s.expect("abort 1: a0").Sweep)
	assert.EqualError(t, s.Stats().LastFailure, "checkpoint 1 failed: b[0] declined it: no room")
	s.report("a0 b0 b1", 1)
	s.after(10*sec, "trigger 2: a0")
	s.report("a0 b0 b1", 2)
	s.expect("save 2: a0=2 b0=2 b1=2")
	s.saved()
	s.expect("commit 2: a0 b0 b1")

	s.after(10*sec, "trigger 3: a0")
	decline(3)
	s.expect("abort 3: a0")
	s.after(10*sec, "trigger 4: a0")
	s.report("a0 b0", 4)
	d := s.after(25*sec, "abort 4: a0", "fail 4: b1", "trigger 5: a0")
	assert.Equal(t, "checkpoint 4 failed: b[1] had not reported after 25s; that makes 2 in a row, which is more than checkpoint.Config.Tolerated", d.Orders[1].Reason)
}

func TestLateAndMalformedReports(t *testing.T) {
	s := newScript(t, "a1", nil)
	s.after(10*sec, "trigger 1: a0")
	s.Cancel(0, 1)
	s.report("a0", 1)
	s.expect()
	s.begin(0)
	s.after(10*sec, "trigger 2: a0")
	s.Cancel(0, 1)
	s.tell("a0", Report{Attempt: 1, Barrier: 2})
	s.tell("a0", Report{Attempt: 1, Finished: true})
	s.expect()
	s.report("a0", 2)
	s.expect("save 2: a0=2")

	assert.ErrorContains(t, s.Tell(s.now, Report{Operator: "x"}), `unknown operator "x"`)
	assert.Error(t, s.Tell(s.now, Report{Operator: "a", Finished: true, InFlight: map[string]Blob{"in": {}}}))
	_, err := s.Begin(0, 2)
	assert.True(t, restart.IsPermanent(err))
	assert.Zero(t, s.Stats().Failed)
}

func TestRestartingRegionHoldsNoOtherBack(t *testing.T) {
	s := newScript(t, "a2", nil)
	s.after(10*sec, "trigger 1: a0 a1")
	s.report("a0 a1", 1)
	s.expect("save 1: a0=1 a1=1")
	s.saved()
	s.expect("commit 1: a0 a1")
	s.after(10*sec, "trigger 2: a0 a1")
	s.report("a0", 2)
	s.expect()
	s.Cancel(1, 1)
	s.expect("save 2: a0=2 a1=1")
	s.saved()
	s.expect("commit 2: a0")
	s.after(10*sec, "trigger 3: a0")

	states, finished := s.begin(1).For("a", 1)
	assert.Equal(t, " a1=1", describe(states))
	assert.False(t, finished)
	s.expect("commit 1: a1")
}

func TestSlowRegionHoldsOthersBackForOneInterval(t *testing.T) {
	s := newScript(t, "a2", nil)
	s.after(10*sec, "trigger 1: a0 a1")
	s.report("a0", 1)
	s.after(10*sec, "save 1: a0=1 a1=")
	s.saved()
	s.expect("commit 1: a0", "trigger 2: a0")
	s.report("a0", 2)
	s.expect("save 2: a0=2 a1=")
	s.report("a1", 1)
	s.expect()
	s.saved()
	s.expect("commit 2: a0", "save 3: a0=2 a1=1")
	s.saved()
	s.expect("commit 1: a1")
}

// The store may have the checkpoint in spite of its error, so nothing may start from an older one.
func TestAttemptStartsFromACheckpointInDoubt(t *testing.T) {
	s := newScript(t, "a1", nil)
	s.after(10*sec, "trigger 1: a0")
	s.report("a0", 1)
	s.expect("save 1: a0=1")
	require.NoError(t, s.Saved(s.now, errBoom))
	assert.Equal(t, " a0=1", describe(s.begin(0).States["a"]))
	s.after(retryDelay, "save 2: a0=1")
	assert.ErrorIs(t, s.Saved(s.now, errBoom), errBoom)
	s.after(retryDelay, "save 3: a0=1")
	s.saved()
	s.expect("commit 1: a0")
}

func TestCheckpointsGoOnAfterTasksHaveFinished(t *testing.T) {
	s := newScript(t, "a2 * b1 * c1", nil)
	s.finish("a0", 0)
	s.after(10*sec, "trigger 1: a1")
	s.finish("a1", 0)
	s.expect("trigger 1: b0")
	s.report("b0 c0", 1)
	s.expect("save 1: a0=end a1=end b0=1 c0=1")
	s.saved()
	s.expect("commit 1 final: a0 a1", "commit 1: b0 c0")
	s.after(10*sec, "trigger 2: b0")

	_, finished := s.begin(0).For("a", 1)
	assert.True(t, finished)
	s.expect("commit 1 final: a0 a1", "commit 1: b0 c0")
	s.finish("c0 b0 a0 a1", 0)
	s.expect("save 3: a0=end a1=end b0=end c0=end")
	s.saved()
	s.expect("commit 3 final: b0 c0")

	s = newScript(t, "a2 * b1 * c1", s.latest)
	s.finish("a0 a1 b0 c0", 0)
	assert.Zero(t, s.expect("commit 3 final: a0 a1 b0 c0").Next)
	assert.NoError(t, s.End(s.now))
}

func TestFinalStateDoesNotStandForATaskThatPassedTheBarrierOn(t *testing.T) {
	s := newScript(t, "a1 * b1", nil)
	s.after(10*sec, "trigger 1: a0")
	s.finish("a0", 1)
	s.report("b0", 1)
	s.expect()
	s.report("a0", 1)
	s.expect("save 1: a0=1 b0=1")
}

func TestFinalStateDoesNotStandForATaskThatDroppedTheBarrier(t *testing.T) {
	s := newScript(t, "a1 * b1", nil)
	s.after(10*sec, "trigger 1: a0")
	s.report("a0", 1)
	s.finish("b0", 0)
	s.expect("abort 1: a0")
}

func TestRegionsOnBlockingEdgesCommitAtTheEnd(t *testing.T) {
	s := newScript(t, "a1 = b1 | c1 , d1", nil)
	s.finish("a0 b0", 0)
	s.Cancel(0, 1)
	s.after(10*sec, "trigger 1: d0")
	s.finish("c0 d0", 0)
	s.expect("save 2: a0= b0= c0= d0=end")
	s.saved()
	s.expect("commit 2 final: d0")
	assert.True(t, s.Reached(s.Request()))

	assert.Empty(t, s.begin(0).States, "its partition was lost")
	assert.ErrorContains(t, s.End(s.now), "a[0] has not reported its final state")
	s.finish("a0 b0", 0)
	require.NoError(t, s.End(s.now))
	id := s.Request()
	assert.False(t, s.Reached(id))
	s.expect("save 4: a0=end b0=end c0=end d0=end")
	s.saved()
	s.expect("commit 3 final: a0 b0", "commit 4 final: c0")
	assert.True(t, s.Reached(id))

	newScript(t, "a1 = b1 | c1 , d1", s.latest).expect("commit 3 final: a0 b0", "commit 4 final: c0", "commit 2 final: d0")
	s = newScript(t, "a1 = b1 | c2 , d1", s.latest)
	s.expect("commit 4 final: a0 b0 c0 c1 d0")
	assert.NoError(t, s.End(s.now))
	assert.True(t, s.Reached(s.Request()))
}

func TestCleanStopLeavesNothingInFlight(t *testing.T) {
	for _, adjust := range []func(*Config){func(c *Config) { c.Mode = exchange.Unaligned }, func(c *Config) { c.OvertakeAfter = sec }} {
		s := newScript(t, "a2", nil, adjust)
		s.after(10*sec, "trigger 1 overtaking: a0 a1")
		s.Cancel(1, 1)
		s.Suspend()
		id := s.Request()
		s.tell("a0", Report{Barrier: 1, InFlight: map[string]Blob{"in": {Data: []byte("x")}}})
		s.expect("trigger 2: a0", "save 1: a0=1 a1=")
		_, err := NewTracker(chain(t, "a3"), DefaultConfig(), s.latest)
		assert.ErrorIs(t, err, ErrMismatch)
		assert.ErrorContains(t, err, `changing the parallelism of "a" from 2 to 3 would lose; resume at the old parallelism, stop the job cleanly`)

		s.report("a0", 2)
		s.saved()
		s.expect("commit 1: a0", "save 2: a0=2 a1=")
		s.saved()
		s.expect("commit 2: a0")
		assert.True(t, s.Reached(id, 0))
		assert.False(t, s.Reached(id))
		s.begin(1)
		s.expect("trigger 3: a1")
		s.tell("a1", Report{TaskState{Barrier: 3}, "not now"})
		s.expect("abort 3: a1")
		s.after(retryDelay, "trigger 4: a1")
		s.report("a1", 4)
		s.expect("save 4: a0=2 a1=4")
		s.saved()
		assert.Zero(t, s.expect("commit 4: a1").Next)
		assert.True(t, s.Reached(id))
	}
}

func TestFirstCheckpointAtAnotherParallelismIsOfAllRegions(t *testing.T) {
	s := newScript(t, "a3 , b1 | c1", nil)
	s.after(10*sec, "trigger 1: a0 a1 a2")
	s.report("a0", 1)
	s.finish("a1", 0)
	s.Cancel(2, 1)
	s.expect("save 2: a0=1 a1=end a2= b0= c0=")

	s = newScript(t, "a2 , b1 | c1", s.latest)
	s.expect("commit 2: a0 a1")
	s.Request(0)
	s.expect("trigger 3: a0 a1")
	s.report("a0", 3)
	restore := s.begin(1)
	states, finished := restore.For("a", 1)
	assert.Equal(t, []any{true, " a0=1 a1=end a2=", false}, []any{restore.Rescaled, describe(states), finished})
	assert.Equal(t, " a0=3", describe(s.begin(0).States["a"]))
	assert.Equal(t, Restore{States: map[string][]TaskState{}}, s.begin(2))
	s.expect("commit 2: a1 a0", "trigger 4: a1")
	s.report("a1", 4)
	s.expect("save 4: a0=3 a1=4 b0= c0=")
}
