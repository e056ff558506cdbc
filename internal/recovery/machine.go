package recovery

import (
	"time"

	"github.com/headrace/headrace/failover"
)

// A Machine follows one job. It is not safe for concurrent use, and the times
// that it is given must not decrease.
//
// After each Decide, these hold:
//   - A region has at most one attempt, and its attempts' numbers grow.
//   - A Running region has an attempt that is not cancelled. The attempt of a region
//     in any other state is cancelled, and has a deadline unless it is over.
//   - A Restarting region is owned by a restart that still waits for something.
//   - Only tasks of Running or Finished regions count as started or done, and only
//     their partitions as lost.
//   - Once the job is ending, no region is Waiting, Running or Restarting.
type Machine struct {
	graph  *failover.Graph
	config Config
	inputs *inputs
	books  books
	timers timers

	now     time.Time
	answers []Answer

	regions  []region
	ready    []failover.Region // may be able to start
	running  []bool            // by task
	live     int               // attempts that are not over
	finished int               // regions
	lost     map[failover.Partition]bool
	lostOf   map[failover.Region][]failover.Partition // the same, by their producers' regions
	lapsedIn map[lapser]int                           // the last attempt that a lapse failed
	placement

	allowance allowance // the job's
	// tick orders charges to allowances and releases of restarts, which a clock may not.
	tick, lastRelease int64
	highestAttempt    int
	unsaved           bool // History has changed since the last Save

	// What Tell and Expire leave for Decide.
	outage    outage
	cancelled []*attempt
	due       []*pendingRestart

	ending  *Fault // why the job is ending, if it is
	amended bool   // ending has been given a second error
	stuck   []string
}

type region struct {
	attempts  int        // the number of the last to start
	attempt   *attempt   // nil once it is over and its outcome known
	allowance *allowance // of its own, from its first failure

	owner      *pendingRestart // the latest one that includes the region
	due        *time.Time      // the end of the back-off for its own last failure, if any
	releasedAt int64           // the tick at which it last left a restart
}

// New returns a machine whose first Decide starts the regions that need no input.
// The config must be valid.
func New(graph *failover.Graph, config Config) *Machine {
	m := &Machine{
		graph:   graph,
		config:  config,
		books:   books{Ledger: NewLedger(graph), changed: make([]failover.Region, 0, graph.NumRegions())},
		regions: make([]region, graph.NumRegions()),
		ready:   make([]failover.Region, graph.NumRegions()),
		running: make([]bool, graph.NumTasks()),
	}
	for r := range m.regions {
		m.ready[r] = failover.Region(r)
	}
	if config.Place != nil {
		m.workerOf = make([]Worker, graph.NumTasks())
	}
	m.inputs = newInputs(graph, m.mayStart, m.proceed)
	m.resume(config.History)
	return m
}

// Tell takes in a report. It fails, and changes nothing, only if the report is
// malformed. Failures that are told before one Decide share one plan.
func (m *Machine) Tell(now time.Time, r Report) error {
	if err := r.check(m.graph); err != nil {
		return err
	}
	m.now = now
	switch r.Kind {
	case JobFailed:
		m.failJob(r.Fault)
	case JobStopped:
		m.end(r.Fault)
	case PartitionsLost:
		m.loseFromOutside(r.Fault.Lost)
	case WorkerLost:
		m.loseWorker(r.Worker, r.Fault)
	case WorkerLeaving:
		m.handOver(r.Worker)
	case WorkersChanged:
		m.offerUnplaced()
	default:
		m.tellPart(&r)
	}
	return nil
}

// IsUrgent is false for a success that starts nothing, which a driver may keep
// back until its next turn. Unlike the other methods, any goroutine can call it.
func (m *Machine) IsUrgent(r *Report) bool {
	switch {
	case r.Fault != nil || r.Mistake != 0 || m.inputs.awaited:
		return true
	case r.Kind == SetUpReturned:
		return r.Attempt > m.config.History.Attempts+1 // it ends a downtime
	}
	return r.Kind != TaskReturned
}

// Deadline returns when Expire next has something to do, if ever.
func (m *Machine) Deadline() (_ time.Time, ok bool) { return m.timers.next() }

// Expire ends the waits that were over by now. Every report that was made by then
// must have been told, or a task that stopped in time could be taken for stuck.
func (m *Machine) Expire(now time.Time) {
	m.now = now
	m.timers.fire(now)
}

// Decide acts on all that has been told: it asks the strategy and the planner,
// and cancels and starts attempts.
func (m *Machine) Decide(now time.Time) {
	m.now = now
	m.failOver()
	m.sendCancels()
	m.releaseDue()
	m.startReady() // last, so that no region starts on an input that is known to be void
	m.sendCancels()
	m.check()
}

// Answers returns what there is to do, lent until the next Tell, Expire or Decide.
// Only Emit and Proceed come of the first two, and a driver may take those before it decides.
func (m *Machine) Answers() []Answer {
	answers := m.answers
	m.answers = answers[:0]
	return answers
}

// Result reports, after a Decide, whether nothing runs or will, and with what
// outcome. A job that has succeeded can still be told of a failure, and go on.
func (m *Machine) Result() (ended bool, err error) {
	switch {
	case m.live > 0:
		return false, nil
	case m.ending == nil:
		return m.finished == len(m.regions), nil
	case len(m.stuck) > 0:
		return true, &StuckError{Names: m.stuck, Grace: m.config.Grace, Cause: m.ending.Err}
	}
	return true, m.ending.Err
}

// end stops the job for the first reason it is given.
func (m *Machine) end(reason *Fault) {
	if m.ending != nil {
		return
	}
	m.ending = reason
	for r := range failover.Region(len(m.regions)) {
		m.cancelAttempt(r, reason)
		if m.books.state(r) != Finished {
			m.books.enter(r, Stopped)
			m.books.up(r, m.now)
		}
	}
}

func (m *Machine) answer(a Answer) { m.answers = append(m.answers, a) }

func (m *Machine) emit(event Event) { m.answer(Answer{Kind: Emit, Event: event}) }
