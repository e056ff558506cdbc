package checkpoint

import (
	"time"

	"github.com/headrace/headrace/exchange"
)

// An Order is for one attempt of one task. A task must get its orders in order,
// and those for an attempt that is over are dropped.
type Order struct {
	Kind     OrderKind
	Operator string
	Index    int
	Attempt  int
	// ID is that of the barrier.
	ID uint64

	Mode          exchange.Mode `json:",omitzero"`
	OvertakeAfter time.Duration `json:",omitzero"`
	Final         bool          `json:",omitzero"`
	Reason        string        `json:",omitzero"`
}

// OrderKind says what a task is to do.
type OrderKind uint8

const (
	// Trigger has the task take its state and send [Order.Barrier]. It goes to sources,
	// and to tasks whose producers have all finished. A task that has finished ignores it.
	Trigger OrderKind = iota + 1
	// Abort has a task that was triggered cancel the barrier at its writers.
	Abort
	// Commit says that the task's state at the barrier is durable, so the output up to
	// there can be published. It is repeated at the start of each attempt. If it is
	// Final, that was the task's final state, and no more orders follow.
	Commit
	// Fail has the task fail with the Reason, as its region cannot take checkpoints.
	Fail
)

// Barrier returns the barrier that a [Trigger] asks for, by the task's own clock.
func (o Order) Barrier(now time.Time) exchange.Barrier {
	barrier := exchange.Barrier{ID: o.ID, Mode: o.Mode}
	if o.OvertakeAfter > 0 {
		barrier.Deadline = now.Add(o.OvertakeAfter)
	}
	return barrier
}
