package pool

import (
	"fmt"
	"math"

	"github.com/headrace/headrace/internal/segment"
)

// This file moves segments between the budget and its pools, under ledger.mu.

func (l *ledger) grants(p *Local, ask petition) bool {
	stock, senior := &l.stock, 0
	if ask.rank == rankRequired && stock.free >= ask.segments && stock.isShort() {
		if p.seniority >= l.tooJunior {
			return false
		}
		for e := l.pools.Front(); e != nil; e = e.Next() {
			if other := e.Value.(*Local); other.seniority < p.seniority {
				senior += other.standing.claim()
			}
		}
		if senior >= stock.free {
			l.tooJunior = p.seniority
		}
	}
	return stock.grants(ask, senior)
}

// addClaim puts p's claim on the books, or takes it off with a sign of -1.
func (l *ledger) addClaim(p *Local, sign int) {
	l.stock.claims += sign * p.standing.claim()
	l.tooJunior = math.MaxUint64
}

// hopeless returns an error if p should not wait for so many segments at once.
func (l *ledger) hopeless(p *Local, segments int) error {
	if p.closed.Load() {
		return ErrClosed
	}
	if most := min(p.standing.most(), int64(l.total)); int64(segments) > most {
		return fmt.Errorf("%w: %d buffers at once, from a pool that can hold %d", ErrTooLarge, segments, most)
	}
	return l.shortage(p, segments)
}

// consider returns nil if p may have what it asks for now. If only the budget
// is in the way, it calls in what other pools can spare, and lists p to be
// notified when that may have changed.
func (l *ledger) consider(p *Local, ask petition) error {
	switch {
	case p.closed.Load():
		return ErrClosed
	case p.queued.Load():
		return ErrExhausted
	case l.grants(p, ask):
		return nil
	case ask.rank >= rankOverdraft:
		return ErrExhausted
	}
	l.setLevel(min(ask.loan, l.stock.level))
	l.sweep(p, ask.rank)
	if l.grants(p, ask) {
		l.recomputeLevel()
		return nil
	}
	if p.wanted == 0 || ask.segments < p.wanted {
		p.wanted, l.lineMoves = ask.segments, true
		l.join(p)
	}
	if l.isOverdue(p, ask) {
		return ErrRequestTimeout
	}
	return ErrExhausted
}

// give moves segments that have been granted to p.
func (l *ledger) give(p *Local, segments int) {
	for range min(segments, p.standing.owned+segments-p.standing.limit) {
		p.account.Borrow() // for its peak
	}
	l.promise(p, 0)
	l.addOwned(p, segments)
	l.endWithholding(p)
	l.unsweep(p)
}

func (l *ledger) addOwned(p *Local, delta int) {
	l.addClaim(p, -1)
	p.standing.owned += delta
	l.addClaim(p, +1)
	owned, limit := p.standing.owned, p.standing.limit
	p.owned.Store(int32(owned))
	l.stock.free -= delta
	l.peak = max(l.peak, l.total-l.stock.free)
	if max(0, owned-limit) != p.account.Owed() {
		p.account.Rebase(owned, limit)
	}
	l.listIfLender(p)
	l.dismissIfDrained(p)
	l.lineMoves = true
}

// furnish returns a parked slot for a segment that p was given. It may still need memory.
func (l *ledger) furnish(p *Local) *segment.Slot {
	slot := p.slots.vacant((*home)(p))
	if last := len(l.idle) - 1; last >= 0 {
		slot.Data, l.idle[last] = l.idle[last], nil
		l.idle = l.idle[:last]
	}
	return slot
}

func (l *ledger) allocate(slot *segment.Slot) {
	if slot.Data == nil {
		slot.Data = make([]byte, l.config.SegmentSize)
	}
}

// dropExcess frees the idle memory that leases and charges have taken the place of.
func (l *ledger) dropExcess() {
	if keep := max(0, l.stock.free-l.stock.charged); keep < len(l.idle) {
		clear(l.idle[keep:])
		l.idle = l.idle[:keep]
	}
}

// retire moves the segment of a parked slot back to the budget.
func (l *ledger) retire(p *Local, slot *segment.Slot) {
	if slot.Data != nil && !l.closed {
		l.idle = append(l.idle, slot.Data)
	}
	p.slots.vacate(slot)
	l.addOwned(p, -1)
}

// reclaim retires one of p's free slots. If there is none, it leaves every held
// slot watched.
func (l *ledger) reclaim(p *Local) bool {
	handle, ok := p.slots.claim(0)
	if ok {
		l.retire(p, handle.Park())
		// Whoever looked just now found the slot taken, or a debt, and went to wait.
		l.notifyLater(p)
	}
	return ok
}

// trim retires p's free slots until it owns no more than keep.
func (l *ledger) trim(p *Local, keep int) {
	for more := true; more && p.Held() > keep; {
		more = l.reclaim(p)
	}
}

// settle pays what p owes with its free slots. Later releases pay the rest.
func (l *ledger) settle(p *Local) {
	for more := true; more && p.owes(); {
		more = l.reclaim(p)
	}
}

// owes reports, without a lock, whether p's segments go back to the budget as
// they come free: for its overdraft, to be saved up for its own first waiter, or
// because another pool waits that has borrowed less.
func (p *Local) owes() bool {
	loan := p.owned.Load() - p.size.Load()
	return p.queued.Load() || loan > 0 && (p.account.Owed() > 0 || loan > p.ledger.level.Load())
}
