package pool

import (
	"context"

	"github.com/headrace/headrace/buffer"
	"github.com/headrace/headrace/internal/segment"
	"github.com/headrace/headrace/internal/signal"
)

// This file serves requests that are all or none. A pool's blocked calls are served
// in order. While there are any, it saves all that it releases for the first, and
// grants no other request. Saved segments are idle, and can be called in or swept
// like any others, so nobody waits with a part in hand.

// An order is for buffers or for a lease.
type order struct {
	buffers int
	bytes   int64
}

func (l *ledger) sizeOf(o order) int { return o.buffers + l.segments(o.bytes) }

// A waiter is a blocked call.
type waiter struct {
	order
	link link[waiter]  // is in a chain until the call has been answered
	done chan struct{} // has room for one token

	// These are the answer.
	slots []*segment.Slot
	err   error
}

func (w *waiter) lend(buffers []buffer.Buffer) {
	for i := range len(w.slots) {
		buffers[i] = buffer.Buffer(pop(&w.slots).Lend())
	}
}

// order fills buffers, or leases bytes. It waits unless ctx is nil.
func (p *Local) order(ctx context.Context, buffers []buffer.Buffer, bytes int64) error {
	l, o := p.ledger, order{len(buffers), bytes}
	l.mu.Lock()
	err := l.tryOrder(p, o, ctx == nil)
	switch {
	case err == nil:
		for i := range buffers {
			buffers[i] = buffer.Buffer(pop(&p.saved).Lend())
		}
		l.restore(p)
	case ctx != nil && err == ErrExhausted: //nolint:errorlint // never wrapped
		err = p.block(ctx, o, buffers)
	}
	l.unlock()
	if err == nil {
		for _, b := range buffers {
			l.allocate(segment.Handle(b).Slot())
		}
	}
	return err
}

// The rest of this file runs under ledger.mu.

// block releases the lock while it waits.
func (p *Local) block(ctx context.Context, o order, buffers []buffer.Buffer) error {
	l := p.ledger
	w := l.enqueue(p, o)
	l.unlock()
	err := signal.Wait(ctx, w.done)
	if err == nil {
		w.lend(buffers) // which is too slow to do under the lock
	}
	l.mu.Lock()
	if w.link.in != nil {
		l.dequeue(p, w)
	} else {
		w.lend(buffers)
		err = w.err
	}
	signal.Poll(w.done)
	l.spareWaiters = append(l.spareWaiters, w)
	return err
}

func (l *ledger) tryOrder(p *Local, o order, final bool) error {
	if err := l.hopeless(p, l.sizeOf(o)); err != nil {
		return err
	}
	if p.queued.Load() {
		return ErrExhausted
	}
	segments, ask, ok := l.fill(p, o)
	switch {
	case ok:
		return nil
	case final:
		l.restore(p)
		return l.refuse(p, segments, ask)
	}
	return ErrExhausted
}

// fill carries out an order, and leaves the slots for its buffers in p.saved. If
// it cannot, it returns what the order waits for.
func (l *ledger) fill(p *Local, o order) (segments int, ask petition, ok bool) {
	for !ok { // calls without the lock can take what has been counted
		segments = o.buffers + l.segments(o.bytes-p.room.Load()&(l.bytes(1)-1))
		if ask, ok = l.obtain(p, segments, l.countIdle(p, segments)); !ok {
			return segments, ask, false
		}
		if o.buffers > 0 {
			ok = l.fillBuffers(p, o.buffers, ask)
		} else {
			ok = l.fillLease(p, o.bytes, ask)
		}
	}
	return segments, ask, true
}

func (l *ledger) fillBuffers(p *Local, buffers int, ask petition) bool {
	for own := buffers - ask.segments; !l.save(p, own); {
		if !l.takeRoom(p) {
			return false
		}
		p.saved = append(p.saved, l.furnish(p))
	}
	l.give(p, ask)
	for range ask.segments {
		p.saved = append(p.saved, l.furnish(p))
	}
	return true
}

// save parks free slots until p has saved so many, and reports whether it has.
func (l *ledger) save(p *Local, slots int) bool {
	if len(p.saved) < slots && p.queued.Load() {
		l.emptyTray(p)
	}
	for len(p.saved) < slots {
		slot := p.slots.park()
		if slot == nil {
			return false
		}
		p.saved = append(p.saved, slot)
	}
	return true
}

// restore frees what p has saved and no call waits for.
func (l *ledger) restore(p *Local) {
	if len(p.saved) > 0 {
		for len(p.saved) > 0 {
			slot := pop(&p.saved)
			l.allocate(slot)
			p.slots.free(slot)
		}
		l.unsweep(p)
		l.notifyLater(p)
	}
	l.settle(p) // slots freed before a gain saw no debt, and no later release may come
}

func (l *ledger) enqueue(p *Local, o order) (w *waiter) {
	if len(l.spareWaiters) > 0 {
		w = pop(&l.spareWaiters)
	} else {
		w = &waiter{done: make(chan struct{}, 1)}
	}
	w.order = o
	p.takePlace()
	if p.waiters.add(&w.link, w); !p.queued.Swap(true) {
		l.line.blocked++
		l.settle(p)
		l.line.touch(p)
	}
	return w
}

func (l *ledger) dequeue(p *Local, w *waiter) {
	if w.link.remove(); p.waiters.first == nil {
		l.emptyTray(p)
		p.queued.Store(false)
		l.line.blocked--
		l.restore(p)
		l.notifyLater(p)
	}
	l.line.touch(p)
}

// serveWaiter answers p's first blocked call, or lists p for it and returns false.
func (l *ledger) serveWaiter(p *Local) bool {
	w := p.waiters.front()
	if w.err = l.hopeless(p, l.sizeOf(w.order)); w.err == nil {
		switch segments, ask, ok := l.fill(p, w.order); {
		case ok:
			for range w.buffers {
				w.slots = append(w.slots, pop(&p.saved))
			}
			l.settle(p)
		case p.withholding.Load().isOverdue():
			w.err, p.wanted = ErrRequestTimeout, p.standing.Required // p stays in line, and so overdue
		default:
			l.enlist(p, l.sizeOf(w.order), ask)
			p.tray.open(p.standing.releasesInVain(ask, segments))
			return false
		}
	}
	signal.Nudge(w.done)
	l.dequeue(p, w)
	return true
}
