package pool

import (
	"fmt"

	"github.com/headrace/headrace/internal/segment"
)

// This file moves segments between the budget and its pools, under ledger.mu.

// hopeless returns an error if p should not wait for so many segments at once.
func (l *ledger) hopeless(p *Local, segments int) error {
	if p.closed.Load() {
		return ErrClosed
	}
	if most := min(p.standing.most(), int64(l.total-p.standing.cached)); int64(segments) > most {
		return fmt.Errorf("%w: %d segments at once, from a pool that can hold %d; raise its Share.Max or Ceiling, or the budget", ErrTooLarge, segments, most)
	}
	return l.shortage(p, segments+p.standing.cached)
}

// give moves the segments of a granted petition to p.
func (l *ledger) give(p *Local, ask petition) {
	if ask.segments == 0 {
		return
	}
	s := &p.standing
	for range min(ask.segments, s.owned+ask.segments-s.limit) {
		p.account.Borrow() // for its peak
	}
	if ask.rank == rankSole && l.line.isBehind(p) {
		s.skipped += ask.segments - s.backed
		l.stock.skipped += ask.segments - s.backed
	}
	l.endPromise(p)
	l.addOwned(p, ask.segments)
	l.endWithholding(p)
	l.unsweep(p)
}

func (l *ledger) addOwned(p *Local, delta int) {
	s := &p.standing
	s.owned += delta
	p.owned.Store(int32(s.owned))
	l.stock.free -= delta
	l.peak = max(l.peak, l.total-l.stock.free)
	if max(0, s.owned-s.limit) != p.account.Owed() {
		p.account.Rebase(s.owned, s.limit)
	}
	if returned := s.skipped - max(0, s.owned-s.Required); returned > 0 {
		s.skipped -= returned
		l.stock.skipped -= returned
	}
	if min(s.owned, s.owned-delta) < s.Required || l.short.first != nil {
		l.cover(p)
	}
	l.line.touch(p)
	l.rankDebtor(p)
	l.dismissIfDrained(p)
}

// furnish returns a parked slot for a segment that p owns. It may still need memory.
func (l *ledger) furnish(p *Local) *segment.Slot {
	slot := p.slots.vacant(&p.home)
	if len(l.idle) > 0 {
		slot.Data = pop(&l.idle)
	}
	return slot
}

func (l *ledger) allocate(slot *segment.Slot) {
	if slot.Data == nil {
		slot.Data = make([]byte, 0, l.config.SegmentSize)
	}
}

// dropExcess frees the idle memory that leases and charges have taken the place of.
func (l *ledger) dropExcess() {
	if keep := max(0, l.stock.free-l.stock.charged); keep < len(l.idle) {
		clear(l.idle[keep:])
		l.idle = l.idle[:keep]
	}
}

// strip moves the memory of a parked slot to the budget.
func (l *ledger) strip(p *Local, slot *segment.Slot) {
	if slot.Data != nil && !l.closed {
		l.idle = append(l.idle, slot.Data)
	}
	p.slots.vacate(slot)
}

// countIdle counts, up to most, the segments that p owns and does not use. If it
// finds fewer, it leaves every held slot watched.
func (l *ledger) countIdle(p *Local, most int) int {
	l.emptyTray(p)
	idle := min(len(p.saved)+p.unleased(), most)
	if idle == most || p.queued.Load() {
		return idle
	}
	free, hid := p.slots.countFree(most - idle)
	if hid {
		l.notifyLater(p)
	}
	return min(idle+free, p.standing.owned)
}

// trim moves p's idle segments to the budget until it owns no more than keep, and
// reports whether there were enough. If not, it leaves every held slot watched.
func (l *ledger) trim(p *Local, keep int) bool {
	most, moved := p.standing.owned-keep, 0
	for ; moved < most; moved++ {
		if !l.takeRoom(p) {
			if !l.save(p, 1) {
				break
			}
			l.strip(p, pop(&p.saved))
		}
	}
	if moved > 0 {
		l.addOwned(p, -moved)
		l.notifyLater(p) // whoever looked just now found a segment taken, or a debt, and went to wait
	}
	return moved >= most
}

func (l *ledger) reclaim(p *Local) bool { return l.trim(p, p.standing.owned-1) }

// settle pays what p owes with its idle segments, and saves the others if a call
// is blocked. Later releases do the rest.
func (l *ledger) settle(p *Local) {
	for more := true; more && p.owes(); {
		more = l.reclaim(p)
	}
	if p.queued.Load() {
		l.save(p, Unlimited)
	}
}

// owes reports, without a lock, whether p's segments go back to the budget as they
// come free: for its overdraft, or because another pool waits that has borrowed less.
func (p *Local) owes() bool {
	loan := p.owned.Load() - p.size.Load()
	return loan > 0 && (p.account.Owed() > 0 || loan > p.ledger.level.Load())
}
