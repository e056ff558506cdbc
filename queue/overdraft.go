package queue

import (
	"time"

	"github.com/headrace/headrace/pool"
)

// A consumer may put into the next queue before it acknowledges. All of the budget
// can then be held by records that wait for an empty queue, which waits for them.
// So every queue is entitled to hold its largest record whatever its neighbours do,
// and as a last resort it takes that beyond the budget.

// keepTime is how long the charge outlasts the need. Meanwhile borrowers get that
// much less, so the sum falls back within the budget, and records do not stall.
const keepTime = 5 * time.Second

// An overdraft is a queue's memory beyond the budget. It changes under both locks,
// but for repay. Invariant: used <= charge.Size() <= the cost of the largest record.
type overdraft struct {
	charge pool.Lease
	used   int64
	kept   bool // the charge may be used again
	expiry *time.Timer
}

// held returns the cost of the records that will leave without any new memory.
func (c *core) held() int64 { return c.costOf(c.unacked()) + c.costOf(c.in.reserved) - c.in.partial }

func (c *core) isEntitledTo(need int64) bool {
	return c.queued().records == 0 && max(c.held(), c.overdraft.used)+need <= c.cost(c.maxSize)
}

// overdraw answers a request that the pool has refused.
func (c *core) overdraw(have room, size int, probing bool) (room, error) {
	o, need := &c.overdraft, c.need(have, size)
	if !c.isEntitledTo(need) {
		return room{}, ErrWouldBlock
	}
	if !o.kept || o.used+need > o.charge.Size() {
		if !c.stallFor(need) {
			return room{}, ErrWouldBlock
		}
		grown := c.budget.Charge(max(o.charge.Size(), o.used+need))
		o.charge.Release()
		o.charge, o.kept = grown, true
		setTimer(&o.expiry, keepTime, c.expireOverdraft)
	}
	c.watch.end()
	if probing {
		return room{}, nil
	}
	o.used += need
	have.overdrawn = true
	return c.store.place(have, size, fromOverdraft)
}

func (c *core) expireOverdraft() {
	c.lock()
	defer c.unlock()
	c.overdraft.lapse()
}

func (o *overdraft) lapse() {
	stopTimer(o.expiry)
	o.kept = false
	o.repay(0)
}

// repay needs only the consumers' lock.
func (o *overdraft) repay(bytes int64) {
	if o.used -= bytes; !o.kept {
		o.charge.Shrink(o.charge.Size() - o.used)
	}
}
