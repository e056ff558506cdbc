package supervisor

import (
	"fmt"
	"time"

	"github.com/headrace/headrace/failover"
)

// outage gathers the failures of one turn of the loop. They share one plan: a
// plan each would cost failures times consumers when a wide stage fails at once.
type outage struct {
	cause    error     // the first failure, or nil if there was none
	due      time.Time // the earliest end of a back-off
	tasks    []failover.Task
	wholeJob bool
	charged  []*budget // those that spent an attempt
	allDone  map[failover.Span]bool
}

func (o *outage) add(err error, due time.Time) {
	if o.cause == nil {
		o.cause, o.due = err, due
	} else if due.Before(o.due) {
		o.due = due
	}
}

// joinRestartOf adds a failure to the outage at no cost, because a region that
// has already been retired found it.
func (l *loop) joinRestartOf(r failover.Region, err error) {
	if owner := l.regions[r].owner; owner != nil {
		l.outage.add(err, owner.due)
	} // else the region failed in this very turn, and is in the outage
}

// pendingRestart releases its regions once it has nothing left to wait for.
type pendingRestart struct {
	regions []failover.Region
	due     time.Time
	waits   int // for the back-off, and for each attempt that has yet to stop
}

// failOver plans the outage, if any, and carries the plan out.
func (l *loop) failOver() {
	o := l.outage
	l.outage = outage{}
	if o.cause == nil || l.err != nil {
		return
	}
	planner := l.config.Planner
	if o.wholeJob {
		planner = failover.Full{}
	}
	failure := failover.Failure{
		Tasks:      o.tasks,
		NotStarted: func(t failover.Task) bool { return l.ledger.state(l.graph.RegionOf(t)) == Waiting },
	}
	if len(l.lost) > 0 {
		failure.Lost = func(p failover.Partition) bool { return l.lost[p] }
	}
	plan, err := planner.Plan(l.graph, failure)
	if err != nil {
		l.end(fmt.Errorf("%w; then the planner failed: %w", o.cause, err))
		return
	}

	pending := &pendingRestart{due: o.due, waits: 1}
	for _, t := range plan.Tasks() {
		if r := l.graph.RegionOf(t); l.regions[r].owner != pending && l.ledger.state(r) != Waiting {
			l.retire(r, o.cause)
			l.own(pending, r)
		}
	}
	for _, t := range o.tasks {
		if l.regions[l.graph.RegionOf(t)].owner != pending {
			l.end(fmt.Errorf("%w; then the planner left out %s", o.cause, l.graph.Name(t)))
			return
		}
	}
	for _, b := range o.charged {
		b.restart = pending
	}
	emit(l, RestartPlanned{Cause: o.cause, Plan: plan, Delay: max(time.Until(o.due), 0), Merged: len(o.charged) == 0})
	l.awaitBackOff(pending)
}

// retire voids all that a region's attempt has done, and cancels it.
func (l *loop) retire(r failover.Region, cause error) {
	switch l.ledger.state(r) {
	case Restarting:
		return
	case Finished:
		l.finished--
	}
	l.ledger.enter(r, Restarting)
	l.cancelAttempt(r, cause)
	for t := range l.graph.Tasks(r) {
		l.inputs.setProgress(t, idle)
	}
	for _, p := range l.regions[r].lost {
		delete(l.lost, p)
	}
	l.regions[r].lost = nil
}

// own hands a region to a restart. Any earlier one still waits for the region
// to stop, but no longer starts it.
func (l *loop) own(pending *pendingRestart, r failover.Region) {
	pending.regions = append(pending.regions, r)
	l.regions[r].owner = pending
	if a := l.regions[r].attempt; a != nil {
		a.awaited = append(a.awaited, pending)
		pending.waits++
	}
}

func (l *loop) awaitBackOff(pending *pendingRestart) {
	if delay := time.Until(pending.due); delay > 0 {
		l.after(delay, func() { l.advance(pending) })
	} else {
		l.advance(pending)
	}
}

// advance ends one of a restart's waits.
func (l *loop) advance(pending *pendingRestart) {
	if pending.waits--; pending.waits > 0 || l.err != nil {
		return
	}
	l.tick++
	l.lastRelease = l.tick
	for _, r := range pending.regions {
		region := &l.regions[r]
		switch {
		case region.owner != pending:
		case region.due.After(pending.due):
			// Another region's shorter back-off does not cut this one's.
			rest := &pendingRestart{due: region.due, waits: 1}
			l.own(rest, r)
			l.awaitBackOff(rest)
		default:
			region.owner, region.releasedAt = nil, l.tick
			l.ledger.enter(r, Waiting)
			l.mayStart(r)
		}
	}
	pending.regions = nil
}
