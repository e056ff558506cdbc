package pool

import (
	"context"
	"slices"

	"github.com/headrace/headrace/internal/segment"
	"github.com/headrace/headrace/internal/signal"
)

// This file serves requests in order. A pool's blocked calls wait in its own line.
// While there are any, all that it releases goes back to the budget and no other
// request of its own is granted, so nobody waits with a part in hand. The pools
// wait in the budget's line. A pool that was refused without blocking has a place
// there too, but no segments are saved up for it.

// An order is for buffers or for a lease, all or none.
type order struct {
	buffers int
	bytes   int64
}

// A waiter is a call that is blocked in line.
type waiter struct {
	order
	done chan struct{} // has room for one token

	// These are the answer.
	answered bool
	slots    []*segment.Slot
	err      error
}

// needs returns the segments that o takes on top of what p owns.
func (l *ledger) needs(p *Local, o order) int {
	if o.bytes == 0 {
		return o.buffers
	}
	return l.segments(p.leased.Load()+o.bytes) - p.leasedSegments
}

// place serves an order, in line if it has to wait. It appends the parked slots
// of the buffers to slots.
func (p *Local) place(ctx context.Context, o order, wait bool, slots []*segment.Slot) ([]*segment.Slot, error) {
	l := p.ledger
	l.mu.Lock()
	slots, err := l.tryOrder(p, o, slots)
	if !wait || err != ErrExhausted { //nolint:errorlint // never wrapped
		l.unlock()
		return slots, err
	}
	w := l.enqueue(p, o)
	l.unlock()

	cause := signal.Wait(ctx, w.done)
	l.mu.Lock()
	defer l.unlock()
	if slots, err = append(slots, w.slots...), w.err; !w.answered {
		l.dequeue(p, slices.Index(p.waiters, w))
		err = cause
	}
	signal.Poll(w.done)
	*w = waiter{done: w.done, slots: w.slots[:0]}
	l.spareWaiters = append(l.spareWaiters, w)
	return slots, err
}

// The rest of this file runs under ledger.mu.

func (l *ledger) tryOrder(p *Local, o order, slots []*segment.Slot) ([]*segment.Slot, error) {
	if err := l.hopeless(p, max(o.buffers, l.segments(o.bytes))); err != nil {
		return slots, err
	}
	for {
		segments := l.needs(p, o)
		l.trim(p, p.Held()-segments)
		if segments > 0 {
			if err := l.consider(p, p.standing.petition(segments)); err != nil {
				return slots, err
			}
		}
		if slots, ok := l.fill(p, o, segments, slots); ok {
			l.settle(p) // slots freed since the trim saw no debt, and no later release may come
			return slots, nil
		}
	}
}

// fill carries out an order whose segments are granted. It fails if the pool's
// leases have moved since those were counted.
func (l *ledger) fill(p *Local, o order, segments int, slots []*segment.Slot) ([]*segment.Slot, bool) {
	if o.bytes > 0 {
		leased := p.leased.Load()
		if l.segments(leased+o.bytes) != p.leasedSegments+segments || !p.leased.CompareAndSwap(leased, leased+o.bytes) {
			return slots, false
		}
		p.leasedSegments += segments
		l.leasedSegments += segments
	}
	l.give(p, segments)
	for range o.buffers {
		slots = append(slots, l.furnish(p))
	}
	l.dropExcess()
	return slots, true
}

func (l *ledger) enqueue(p *Local, o order) (w *waiter) {
	if last := len(l.spareWaiters) - 1; last >= 0 {
		w, l.spareWaiters = l.spareWaiters[last], l.spareWaiters[:last]
	} else {
		w = &waiter{done: make(chan struct{}, 1)}
	}
	w.order = o
	p.waiters = append(p.waiters, w)
	if len(p.waiters) == 1 {
		p.queued.Store(true)
		l.join(p)
		l.settle(p)
		l.lineMoves = true
	}
	return w
}

func (l *ledger) dequeue(p *Local, i int) {
	if p.waiters = slices.Delete(p.waiters, i, i+1); len(p.waiters) == 0 {
		p.queued.Store(false)
		p.wanted = min(p.wanted, p.standing.claim()) // whoever wants more is notified, and asks again
		l.notifyLater(p)
	}
	l.lineMoves = true
}

func (l *ledger) answer(p *Local, err error) {
	w := p.waiters[0]
	w.answered, w.err = true, err
	signal.Nudge(w.done)
	l.dequeue(p, 0)
}

func (l *ledger) join(p *Local) {
	if !p.inLine {
		p.inLine, l.line = true, append(l.line, p)
	}
}

// awaits returns what a pool in line waits for.
func (l *ledger) awaits(p *Local) petition {
	if len(p.waiters) > 0 {
		return p.standing.petition(l.needs(p, p.waiters[0].order))
	}
	return p.standing.petition(p.wanted)
}

// serveLine gives each pool one turn: those within their size in order of
// arrival, and then the borrowers, of which only the smallest loan can be granted.
func (l *ledger) serveLine() {
	l.stock.saving = false
	for _, p := range l.line {
		if ask := l.awaits(p); ask.rank < rankLoan && !l.serve(p, ask) {
			l.stock.saving = l.stock.saving || len(p.waiters) > 0 && ask.rank != rankRequired
		}
	}
	l.recomputeLevel()
	for _, p := range l.line {
		if ask := l.awaits(p); ask.rank >= rankLoan {
			l.serve(p, ask)
		}
	}
	l.line = slices.DeleteFunc(l.line, func(p *Local) bool {
		if p.inLine = len(p.waiters) > 0 || p.wanted > 0; !p.inLine {
			l.endWithholding(p)
		}
		return !p.inLine
	})
	l.recomputeLevel()
}

// serve reports whether the pool no longer waits for this.
func (l *ledger) serve(p *Local, ask petition) bool {
	if len(p.waiters) == 0 {
		return p.wanted == 0 || l.serveRefused(p, ask)
	}
	w := p.waiters[0]
	err := l.hopeless(p, max(w.buffers, l.segments(w.bytes)))
	switch {
	case err != nil:
	case ask.segments == 0 || l.grants(p, ask):
		var filled bool
		if w.slots, filled = l.fill(p, w.order, ask.segments, w.slots); !filled {
			l.lineMoves = true
			return false
		}
	case l.isOverdue(p, ask):
		err = ErrRequestTimeout
	default:
		return false
	}
	l.answer(p, err)
	return true
}

func (l *ledger) serveRefused(p *Local, ask petition) bool {
	switch {
	case ask.rank >= rankOverdraft || l.hopeless(p, ask.segments) != nil:
	case !l.grants(p, ask):
		l.isOverdue(p, ask)
		return false
	case l.borrowers > 0 && ask.rank != rankRequired:
		l.promise(p, ask.segments) // or a borrower would have them before p could come back
	}
	p.wanted, l.lineMoves = 0, true
	l.notifyLater(p)
	return true
}
