package checkpoint

import (
	"errors"
	"fmt"
	"time"

	"github.com/headrace/headrace/failover"
)

// A Tracker decides when checkpoints start, and when they are complete. It has no
// goroutine, clock or I/O, and is not safe for concurrent use. After any other
// call, and when the last decision's time has come, its driver calls Decide.
//
// It works region by region. A region's cut is the latest consistent set of states
// that its tasks have reported, and a checkpoint is every region's cut. These hold:
//   - A new attempt starts from its region's cut, whether or not that is saved yet. So
//     it never contradicts a checkpoint whose saving is under way, or failed in doubt.
//   - Nothing is committed but a cut that is saved.
//   - A region is in at most one round, and one checkpoint is being saved at a time.
//   - No checkpoint mixes states of two parallelisms.
type Tracker struct {
	graph     *failover.Graph
	config    Config
	edges     []Edge
	operators map[string]failover.Span // by operatorKey
	tasks     []task
	regions   []region

	cuts  []TaskState // by task
	saved []TaskState // by task, in the latest checkpoint; nil if that is of another parallelism, or there is none
	// rescaled has the states of a checkpoint of another parallelism, until one of this is saved.
	rescaled *rescaled

	lastID, lastCheckpointID uint64 // barriers and checkpoints share one series
	rounds                   []*round
	unsaved                  int // regions
	saving                   *Checkpoint
	saveFailures             int // in a row
	schedule

	orders []Order
	sweep  bool
	stats  Stats
}

type region struct {
	// batch is true if an edge of the region is not pipelined. No barrier crosses
	// such an edge, so its only cut is that at the end of the job.
	batch bool
	size  int

	attempt        int // the latest
	begun, running bool
	finished       int // tasks, in that attempt

	round    *round // that it is in, or nil
	missing  int    // reports for that round
	aligned  bool   // that round was requested of it
	failures int    // of rounds in a row
	wanted   uint64 // it owes an aligned cut with at least this ID

	cut, savedCut uint64   // their IDs, or 0
	done          bool     // every task in the cut has finished
	unsavedFrom   position // of the first cut since the saved one
}

func (r *region) isUnsaved() bool { return r.cut > r.savedCut }

// Stats is a snapshot of a tracker.
type Stats struct {
	// Completed counts the checkpoints saved in this run. Failed counts those that could
	// not be saved, and each region that declined one or took too long.
	Completed, Failed int
	// LastFailure is why the last one failed.
	LastFailure error
	// ID and Size are those of the latest complete checkpoint, even of an earlier run.
	ID   uint64
	Size int64
	// Duration is the time from the start of that checkpoint until it was saved.
	Duration time.Duration
}

// NewTracker returns a tracker for a job that resumes from a checkpoint, or starts
// afresh if that is nil. It fails with [ErrMismatch] if the job cannot resume.
func NewTracker(graph *failover.Graph, config Config, from *Checkpoint) (*Tracker, error) {
	if err := errors.Join(checkGraph(graph), config.Validate()); err != nil {
		return nil, err
	}
	t := &Tracker{
		graph: graph, config: config, edges: edgesOf(graph), operators: map[string]failover.Span{},
		tasks: make([]task, graph.NumTasks()), regions: make([]region, graph.NumRegions()), cuts: make([]TaskState, graph.NumTasks()),
	}
	for name, tasks := range graph.Operators() {
		t.operators[operatorKey(name)] = tasks
		for id := range tasks.Tasks() {
			t.cuts[id] = TaskState{Operator: name, Index: int(id - tasks.First)}
			t.regions[graph.RegionOf(id)].size++
			t.addLinks(id)
		}
	}
	if from == nil {
		return t, nil
	}
	if err := t.resume(from); err != nil {
		return nil, err
	}
	return t, nil
}

// Begin says that an attempt of a region is about to start, which ends any earlier
// one, and returns what its tasks start from. Its number must be higher than any
// that the region had before, and than any that an earlier run used.
func (t *Tracker) Begin(id failover.Region, attempt int) (Restore, error) {
	r := &t.regions[id]
	if attempt <= r.attempt {
		return Restore{}, reusedAttempt(id, attempt, r.attempt)
	}
	t.leaveRound(r)
	t.sweep = t.sweep || r.begun // what the last attempt left
	r.begun = true
	r.attempt, r.running, r.finished, r.failures = attempt, true, 0, 0
	restore := Restore{Rescaled: t.rescaled.covers(r) && r.cut == 0, States: map[string][]TaskState{}}
	for task := range t.graph.Tasks(id) {
		t.tasks[task].final, t.tasks[task].committed = nil, false
		if s := t.cuts[task]; restore.Rescaled {
			restore.States[s.Operator] = t.rescaled.states[s.Operator]
		} else if r.cut > 0 {
			restore.States[s.Operator] = append(restore.States[s.Operator], s)
		}
	}
	t.commit(id)
	t.noteIdle(r)
	return restore, nil
}

// Cancel says that an attempt is over, or has been told to stop, so that nothing
// waits for its tasks. What they report afterwards is ignored.
func (t *Tracker) Cancel(id failover.Region, attempt int) {
	if r := &t.regions[id]; attempt == r.attempt {
		r.running = false
		t.leaveRound(r)
	}
}

// Tell takes in a task's report, and keeps its blobs. It ignores one that is
// repeated, or comes too late. It fails only if the report is malformed.
func (t *Tracker) Tell(now time.Time, report Report) error {
	task, err := t.graph.Task(report.Operator, report.Index)
	if err != nil {
		return err
	}
	if report.Finished && (report.Declined != "" || len(report.InFlight) > 0) {
		return fmt.Errorf("checkpoint: %s reports that it has finished, and declines or has records in flight", t.graph.Name(task))
	}
	id := t.graph.RegionOf(task)
	switch r := &t.regions[id]; {
	case !r.running || report.Attempt != r.attempt || r.done:
	case report.Finished:
		t.finish(now, task, &report.TaskState)
	case r.round == nil || report.Barrier != r.round.id:
	case report.Declined != "":
		t.failRound(now, task, "declined it: "+report.Declined)
	case t.tasks[task].taken == nil:
		t.take(task, &report.TaskState)
		t.collect(now, id)
	}
	return nil
}

// End says that every region has succeeded for good. The final states of regions
// with blocking edges are then saved, and committed. It fails if a task has not
// reported that it has finished.
func (t *Tracker) End(now time.Time) error {
	for id, task := range t.tasks {
		if !t.regions[t.graph.RegionOf(failover.Task(id))].done && task.final == nil {
			return fmt.Errorf("checkpoint: the job cannot end, as %s has not reported its final state", t.graph.Name(failover.Task(id)))
		}
	}
	for i := range t.regions {
		if !t.regions[i].done {
			t.cutFinal(now, failover.Region(i))
		}
	}
	return nil
}

// Stats returns a snapshot.
func (t *Tracker) Stats() Stats { return t.stats }

func (t *Tracker) order(task failover.Task, o Order) {
	o.Operator, o.Index, o.Attempt = t.cuts[task].Operator, t.cuts[task].Index, t.regions[t.graph.RegionOf(task)].attempt
	t.orders = append(t.orders, o)
}
