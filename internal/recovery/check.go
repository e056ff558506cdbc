package recovery

import (
	"fmt"

	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/internal/invariants"
)

// check asserts the invariants that the comment on Machine lists.
func (m *Machine) check() {
	if !invariants.Enabled {
		return
	}
	live, finished := 0, 0
	for r := range failover.Region(len(m.regions)) {
		if broken := m.brokenIn(r); broken != "" {
			panic(fmt.Sprintf("recovery: region %d is %v, and %s", r, m.books.state(r), broken))
		}
		if a := m.regions[r].attempt; a != nil && !a.over {
			live++
		}
		if m.books.state(r) == Finished {
			finished++
		}
	}
	if live != m.live || finished != m.finished {
		panic(fmt.Sprintf("recovery: counted %d live and %d finished, and there are %d and %d", m.live, m.finished, live, finished))
	}
}

func (m *Machine) brokenIn(r failover.Region) string {
	region, state := &m.regions[r], m.books.state(r)
	a := region.attempt
	switch {
	case region.attempts > m.highestAttempt:
		return "its attempt number would not be saved"
	case (state == Running) != (a != nil && a.cause == nil):
		return "its attempt disagrees"
	case a != nil && a.cause != nil && !a.over && a.timer == nil:
		return "its cancelled attempt has no deadline"
	case m.ending != nil && state != Stopped && state != Finished:
		return "the job is ending"
	case state == Restarting && (region.owner == nil || region.owner.waits == 0):
		return "nothing will start it"
	case state != Waiting && state != Restarting:
		return ""
	case m.lostOf[r] != nil:
		return "it has lost partitions"
	}
	for t := range m.graph.Tasks(r) {
		if m.inputs.tasks[t].progress != idle {
			return "a task of it counts as started"
		}
	}
	return ""
}
