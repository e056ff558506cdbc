package pool

import (
	"sync/atomic"

	"github.com/headrace/headrace/internal/segment"
)

// A tray collects parked slots without a lock, for a blocked call that needs many
// more of its pool's own. Only the release that fills it has to tell the ledger.
type tray struct {
	// top has the room that is left, and the index of the last slot plus one. Each
	// slot's Charge links to the one before. A tray with no room takes nothing.
	top atomic.Uint64
}

// put reports whether the tray took the slot.
func (t *tray) put(slot *segment.Slot) bool {
	for top := t.top.Load(); top>>32 > 0; top = t.top.Load() {
		slot.Charge = uint32(top)
		if t.top.CompareAndSwap(top, (top>>32-1)<<32|uint64(slot.Index+1)) {
			return true
		}
	}
	return false
}

// open lets an empty tray take so many slots.
func (t *tray) open(room int) { t.top.Store(uint64(room) << 32) }

// emptyTray saves what is in p's tray, and leaves it no room. It runs under ledger.mu.
func (l *ledger) emptyTray(p *Local) {
	if p.tray.top.Load() == 0 {
		return
	}
	next := uint32(p.tray.top.Swap(0))
	for slots := p.slots.table.Load().slots; next > 0; next = slots[next-1].Charge {
		p.saved = append(p.saved, slots[next-1])
	}
}
