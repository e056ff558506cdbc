package pool

import "github.com/headrace/headrace/internal/segment"

// home keeps Recycle out of Local's public methods.
type home Local

// WantsBack keeps a slot that has to pay debt, or to serve a blocked call, from
// getters, which could otherwise put that off for ever.
func (h *home) WantsBack() bool { return (*Local)(h).isSpokenFor() }

func (p *Local) isSpokenFor() bool { return p.queued.Load() || p.owes() }

// reportsReleases tells whether the ledger has to hear of a release.
func (p *Local) reportsReleases() bool {
	return p.isSpokenFor() || p.swept.Load() || p.withholding.Load().isUnderWay()
}

// Recycle pays debt with the slot, saves it, or else lists it as free.
func (h *home) Recycle(slot *segment.Slot, charge uint32, parked bool) {
	p, l := (*Local)(h), h.ledger
	if !parked {
		p.slots.list(slot)
	}
	// The pool may have come to owe since WantsBack, and passed this slot by.
	if parked || p.reportsReleases() {
		l.mu.Lock()
		switch {
		case !parked:
			l.settle(p)
		case slot.Data == nil || p.owes():
			l.strip(p, slot)
			l.addOwned(p, -1)
		case p.queued.Load():
			p.saved = append(p.saved, slot)
		default:
			p.slots.free(slot)
		}
		l.noteRelease(p)
		l.unlock()
	}
	if charge > 0 && p.charged[charge-1].Dec() == p.maxCharge-1 {
		p.atCap.Dec()
	}
	p.notify()
}

// noteRelease runs under ledger.mu, and its caller notifies p afterwards.
func (l *ledger) noteRelease(p *Local) {
	if p.withholding.Load().isUnderWay() { // the pool is making progress on what it has
		l.endWithholding(p)
		p.wanted = 0
	}
	l.unsweep(p)
	l.line.touch(p)
}
