package recovery

import (
	"fmt"
	"time"

	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/restart"
)

// outage gathers the failures of one turn. They share one plan: a plan each would
// cost failures times consumers when a wide stage fails at once.
type outage struct {
	charges  []charge
	tasks    []failover.Task
	wholeJob bool
	handOver *Fault // the cause, if no failure is
	stale    *Fault // the first that was no echo
	allDone  map[failover.Span]bool

	cause *Fault       // the first failure that is granted a restart
	due   time.Time    // the earliest end of a back-off
	spent []*allowance // those that spent an attempt
}

// A charge is a root cause that the strategy has yet to hear of.
type charge struct {
	fault  *Fault
	blamed failover.Region
}

func (o *outage) add(f *Fault, due time.Time) {
	if o.cause == nil {
		o.cause, o.due = f, due
	} else if due.Before(o.due) {
		o.due = due
	}
}

// pendingRestart releases its regions once it has nothing left to wait for.
type pendingRestart struct {
	regions  []failover.Region
	due      time.Time
	waits    int // for the back-off, and for each attempt that has yet to stop
	released bool
}

// failOver charges and plans the outage, if any, and carries the plan out.
func (m *Machine) failOver() {
	o := &m.outage
	for _, c := range o.charges {
		if m.ending == nil {
			m.charge(c)
		}
	}
	if o.cause == nil && o.handOver != nil {
		o.add(o.handOver, m.now)
	}
	if o.cause != nil && m.ending == nil {
		m.plan(o)
	}
	*o = outage{}
}

// charge ends the job unless the strategy grants a restart.
func (m *Machine) charge(c charge) {
	payer, releasedAt := &m.allowance, m.lastRelease
	if c.blamed != noRegion {
		region := &m.regions[c.blamed]
		if releasedAt = region.releasedAt; m.config.BudgetPerRegion {
			if region.allowance == nil {
				region.allowance = &allowance{}
			}
			payer = region.allowance
		}
	}
	m.tick++
	decision := payer.fail(m.config.Strategy, m.now, m.tick, releasedAt)
	if !decision.Restart {
		m.end(&Fault{Err: &restart.GaveUpError{Attempt: payer.spent + 1, Err: c.fault.Err}, Secondary: c.fault.Secondary})
		if m.outage.stale != nil {
			m.amend(m.outage.stale)
		}
		return
	}
	if !decision.Merged {
		m.outage.spent = append(m.outage.spent, payer)
		m.books.restarts++
	}
	if c.blamed != noRegion {
		m.regions[c.blamed].due = new(payer.due)
	}
	m.outage.add(c.fault, payer.due)
}

func (m *Machine) plan(o *outage) {
	planner := m.config.Planner
	if o.wholeJob {
		planner = failover.Full{}
	}
	failure := failover.Failure{
		Tasks:      o.tasks,
		NotStarted: func(t failover.Task) bool { return m.books.state(m.graph.RegionOf(t)) == Waiting },
	}
	if len(m.lost) > 0 {
		failure.Lost = func(p failover.Partition) bool { return m.lost[p] }
	}
	plan, err := planner.Plan(m.graph, failure)
	if err != nil {
		m.end(then(o.cause, fmt.Errorf("the planner failed: %w", err)))
		return
	}

	pending := &pendingRestart{due: o.due, waits: 1}
	for _, t := range plan.Tasks() {
		r := m.graph.RegionOf(t)
		if m.regions[r].owner == pending || m.books.state(r) == Waiting {
			continue
		}
		if m.retire(r, o.cause); m.regions[r].owner == nil {
			m.books.down(r, m.now)
		}
		m.own(pending, r)
	}
	for _, t := range o.tasks {
		if m.regions[m.graph.RegionOf(t)].owner != pending {
			m.end(then(o.cause, fmt.Errorf("the planner left out %s", m.graph.Name(t))))
			return
		}
	}
	for _, payer := range o.spent {
		payer.restart = pending
	}
	m.unsaved = true
	m.sendCancels()
	m.emit(RestartPlanned{Cause: o.cause.Err, Plan: plan, Delay: max(o.due.Sub(m.now), 0), Merged: o.spent == nil})
	m.awaitBackOff(pending)
}

// retire voids all that a region's attempt has done, and cancels it.
func (m *Machine) retire(r failover.Region, cause *Fault) {
	switch m.books.state(r) {
	case Restarting:
		return
	case Finished:
		m.finished--
	}
	m.books.enter(r, Restarting)
	m.cancelAttempt(r, cause)
	for t := range m.graph.Tasks(r) {
		m.inputs.setProgress(t, idle)
	}
	for _, p := range m.lostOf[r] {
		delete(m.lost, p)
	}
	delete(m.lostOf, r)
}

// own hands a region to a restart. Any earlier one still waits for the region
// to stop, but no longer starts it.
func (m *Machine) own(pending *pendingRestart, r failover.Region) {
	pending.regions = append(pending.regions, r)
	m.regions[r].owner = pending
	if a := m.regions[r].attempt; a != nil {
		a.awaited = append(a.awaited, pending)
		pending.waits++
	}
}

func (m *Machine) awaitBackOff(pending *pendingRestart) {
	if pending.due.After(m.now) {
		m.timers.set(pending.due, func() { m.advance(pending) })
	} else {
		m.advance(pending)
	}
}

// advance ends one of a restart's waits. The release is left to the end of the
// turn, so that the turn's failures can still join it.
func (m *Machine) advance(pending *pendingRestart) {
	if pending.waits--; pending.waits == 0 {
		m.due = append(m.due, pending)
	}
}

func (m *Machine) releaseDue() {
	for _, pending := range m.due {
		if m.ending == nil {
			m.release(pending)
		}
	}
	clear(m.due)
	m.due = m.due[:0]
}

func (m *Machine) release(pending *pendingRestart) {
	m.tick++
	m.lastRelease = m.tick
	for _, r := range pending.regions {
		region := &m.regions[r]
		switch {
		case region.owner != pending:
		case region.due != nil && region.due.After(m.now):
			// Another region's shorter back-off does not cut this one's.
			rest := &pendingRestart{due: *region.due, waits: 1}
			m.own(rest, r)
			m.awaitBackOff(rest)
		default:
			region.owner, region.releasedAt = nil, m.tick
			m.books.enter(r, Waiting)
			m.mayStart(r)
		}
	}
	pending.regions, pending.released = nil, true
}
