package pool

import "github.com/headrace/headrace/internal/segment"

// home keeps Recycle out of Local's public methods.
type home Local

// WantsBack keeps a slot that has to pay debt, or to serve a blocked call, from
// getters, which could otherwise put that off for ever.
func (h *home) WantsBack() bool { return h.queued.Load() || (*Local)(h).owes() }

func (p *Local) isSpokenFor() bool { return p.queued.Load() || p.owes() }

// isCalledOn reports whether the budget has to hear of p's releases.
func (p *Local) isCalledOn() bool { return p.owes() || p.swept.Load() || p.withheld.Load() }

// Recycle pays debt with the slot, saves it, or else lists it as free.
func (h *home) Recycle(slot *segment.Slot, charge uint32, parked bool) {
	p := (*Local)(h)
	// The pool may have come to owe since WantsBack, and passed this slot by.
	switch {
	case !parked:
		if p.slots.list(slot); p.queued.Load() || p.isCalledOn() {
			p.report(nil)
		}
	case slot.Data != nil && p.tray.put(slot):
		if p.isCalledOn() {
			p.report(nil)
		}
	default:
		p.report(slot)
	}
	if charge > 0 && p.charged[charge-1].Dec() == p.maxCharge-1 {
		p.atCap.Dec()
	}
	p.notify()
}

// report tells the ledger of a release, and hands it the slot if that was parked.
// The caller notifies p afterwards.
func (p *Local) report(parked *segment.Slot) {
	l := p.ledger
	l.mu.Lock()
	switch {
	case parked == nil:
		l.settle(p)
	case parked.Data == nil || p.owes():
		l.strip(p, parked)
		l.addOwned(p, -1)
	case p.queued.Load():
		p.saved = append(p.saved, parked)
	default:
		p.slots.free(parked)
	}
	if p.withheld.Load() { // the pool is making progress on what it has
		l.endWithholding(p)
		p.wanted = 0
	}
	l.unsweep(p)
	l.line.touch(p)
	l.unlock()
}
