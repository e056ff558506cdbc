package recovery

import (
	"fmt"

	"github.com/headrace/headrace/failover"
)

// A failure is a fault of an attempt, whose Err is now where.
type failure struct {
	Fault
	where AttemptError
}

func newFailure(fault *Fault, where AttemptError) *failure {
	f := &failure{*fault, where}
	f.where.Err, f.Err = fault.Err, &f.where
	return f
}

func (m *Machine) taskFailure(a *attempt, t failover.Task, fault *Fault) *failure {
	operator, index := m.graph.Locate(t)
	return newFailure(fault, AttemptError{Region: a.region, Attempt: a.number, Operator: operator, Index: index, graph: m.graph, task: t})
}

func (m *Machine) stepFailure(a *attempt, step string, fault *Fault) *failure {
	return newFailure(fault, AttemptError{Region: a.region, Attempt: a.number, step: step, task: m.firstTask(a.region)})
}

func (m *Machine) firstTask(r failover.Region) (first failover.Task) {
	for first = range m.graph.Tasks(r) {
		break
	}
	return first
}

// attemptFailed sorts an attempt's failure into stale, secondary or a root cause.
func (m *Machine) attemptFailed(a *attempt, f *failure) {
	switch {
	case a.cause != nil:
		m.lateFailure(a, f)
	case !f.Secondary || m.config.CauseWait == 0:
		m.failRegion(a, f)
	case a.symptom == nil:
		a.symptom = f
		a.timer = m.timers.set(m.now.Add(m.config.CauseWait), func() { m.failRegion(a, a.symptom) })
	case f.Permanent && !a.symptom.Permanent:
		a.symptom = f
	}
}

func (m *Machine) tearDownFailed(a *attempt, fault *Fault) {
	// A symptom came first, so the tear-down did not cause it. But a tear-down that
	// fails with a symptom of its own knows no better, and may yet hear of a lost worker.
	if a.symptom != nil && a.cause == nil && !fault.Secondary {
		m.failRegion(a, a.symptom)
	}
	m.attemptFailed(a, m.stepFailure(a, tearDownStep, fault))
}

func (m *Machine) failRegion(a *attempt, f *failure) {
	f = m.blameLapse(a, f)
	if !m.accuse(&f.Fault, a.region) {
		return
	}
	m.outage.tasks = append(m.outage.tasks, f.where.task)
	if m.loseReported(&f.Fault, f.where.task); m.ending == nil {
		m.retire(a.region, &f.Fault)
	}
}

func (m *Machine) saysNothingNew(late *Fault) bool {
	return late.Echo && (!late.Permanent || m.ending != nil)
}

// lateFailure handles a failure of a cancelled attempt. It costs no restart,
// but what it says about the job and its partitions still holds.
func (m *Machine) lateFailure(a *attempt, f *failure) {
	if m.saysNothingNew(&f.Fault) {
		return
	}
	m.emit(Failed{Err: f.Err, Stale: true})
	switch {
	case m.ending != nil:
		m.amend(&f.Fault)
	case f.Permanent:
		m.end(then(a.cause, f.Err))
	default:
		if m.outage.stale == nil {
			m.outage.stale = &f.Fault
		}
		// Without an owner, the region failed in this very turn and is in the outage.
		if owner := m.regions[a.region].owner; m.loseReported(&f.Fault, noTask) && owner != nil {
			m.outage.add(&f.Fault, owner.due)
		}
	}
}

// amend adds one later fault to the job's result, if it is the more telling.
func (m *Machine) amend(late *Fault) {
	if !m.amended && (late.Permanent || m.ending.Secondary) {
		m.ending, m.amended = then(m.ending, late.Err), true
	}
}

func then(first *Fault, second error) *Fault {
	return &Fault{Err: fmt.Errorf("%w; then %w", first.Err, second), Secondary: first.Secondary}
}

func (m *Machine) failJob(f *Fault) {
	if m.ending == nil && m.accuse(f, noRegion) {
		m.outage.wholeJob = true
	}
}

// noRegion is to blame for a failure that comes from outside.
const noRegion failover.Region = -1

// accuse ends the job if a root cause is permanent. Otherwise it returns true,
// and leaves the fault for Decide to charge.
func (m *Machine) accuse(f *Fault, blamed failover.Region) bool {
	m.emit(Failed{Err: f.Err})
	if f.Permanent {
		m.end(f)
		return false
	}
	m.outage.charges = append(m.outage.charges, charge{f, blamed})
	return true
}
