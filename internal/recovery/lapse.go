package recovery

import (
	"fmt"

	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/restart"
)

// A lapse is a task's return of nil in the middle of a stream. It matters only if
// a neighbour fails for it: a sink may stop early once its writers have finished.
type lapse struct {
	task    failover.Task
	mistake Mistake
}

type lapser struct {
	region   failover.Region
	operator string
}

func (m *Machine) noteLapse(a *attempt, l lapse) {
	if a.cause == nil {
		a.lapses = append(a.lapses, l)
	} else if repeated := m.countLapse(a, l); repeated != nil {
		m.lateFailure(a, repeated)
	}
}

// blameLapse returns the failure to report for an attempt that is about to fail with f.
func (m *Machine) blameLapse(a *attempt, f *failure) *failure {
	if a.provoked = f.CutOff && f.Lost == nil; !a.provoked || a.lapses == nil {
		return f
	}
	for _, l := range a.lapses {
		if repeated := m.countLapse(a, l); repeated != nil {
			return repeated
		}
	}
	f.where.Err = fmt.Errorf("%w (%s %v)", f.where.Err, m.graph.Name(a.lapses[0].task), a.lapses[0].mistake)
	return f
}

// countLapse returns a permanent failure if the lapse has failed its attempt, and
// one of the same operator failed the attempt before. An operator's tasks share
// their code, and which of them returns first is chance.
func (m *Machine) countLapse(a *attempt, l lapse) *failure {
	if !a.provoked {
		return nil
	}
	operator, _ := m.graph.Locate(l.task)
	if last, lapsed := m.lapsedIn[lapser{a.region, operator}]; lapsed && last == a.number-1 {
		err := fmt.Errorf("%v in two attempts running, which no restart will cure", l.mistake)
		return m.taskFailure(a, l.task, &Fault{Err: restart.Permanent(err), Permanent: true})
	}
	if m.lapsedIn == nil {
		m.lapsedIn = map[lapser]int{}
	}
	m.lapsedIn[lapser{a.region, operator}] = a.number
	return nil
}
