package segment

import "github.com/headrace/headrace/internal/invariants"

// A Shelf keeps slots for one goroutine between uses, with no atomic write. To
// everybody else they stay held, and only laps make the last user's handles stale.
// The zero Shelf keeps nothing.
type Shelf struct {
	kept  uint
	slots []*Slot
	home  *Home
	// missed counts, up to a limit, the slots that Put could not keep. A goroutine that
	// only takes has none, and its handles stay quick to release elsewhere.
	missed int
}

// Equip gives an empty shelf room for so many of home's slots.
func (f *Shelf) Equip(home *Home, size int) {
	const line = 8 // pointers on each side, so that no other goroutine writes near
	f.slots, f.home, f.missed = make([]*Slot, size+2*line)[line:][:size], home, size
}

// Size returns the number of slots that the shelf can keep.
func (f *Shelf) Size() int { return len(f.slots) }

// Wants reports whether more slots are likely to come back through Put.
func (f *Shelf) Wants() bool { return f.missed > 0 }

// Expect returns a handle that Put can keep, in place of one that was just taken and
// has no copy. Its flag keeps Release off the CAS that ignores laps.
func (f *Shelf) Expect(h Handle) Handle {
	f.missed--
	return Handle{h.slot, h.token | watched}
}

// Put is Release. It keeps the slot if the handle came from a shelf and is the only
// reference, and nobody watches.
func (f *Shelf) Put(h Handle) {
	inlined(func() {
		s := h.slot
		if h.token&watched == 0 || f.kept >= uint(len(f.slots)) || s.state.Load()+s.laps+watched != h.token || s.home != f.home {
			f.release(h)
			return
		}
		f.slots[f.kept] = s
		f.kept++
		s.laps += generation
		if invariants.Enabled {
			poison(s.Data[:cap(s.Data)])
		}
	})
}

func (f *Shelf) release(h Handle) {
	h.Release()
	f.missed = min(f.missed+1, max(len(f.slots), 1))
	// Whoever waits has watched every held slot, so one tells for all.
	if f.kept > 0 && f.slots[f.kept-1].state.Load()&watched != 0 {
		f.Drain()
	}
}

// Take starts the next use of a kept slot, unless somebody watches it.
func (f *Shelf) Take() (Handle, bool) {
	if top := f.kept - 1; top < uint(len(f.slots)) {
		s := f.slots[top]
		if state := s.state.Load(); state&watched == 0 {
			f.kept = top
			s.Data = s.Data[:0]
			if invariants.Enabled {
				s.traceTaker()
			}
			return Handle{s, state + s.laps + watched}, true
		}
	}
	return Handle{}, false
}

// Drain releases the kept slots.
func (f *Shelf) Drain() {
	for f.kept > 0 {
		f.kept--
		s := f.slots[f.kept]
		Handle{s, s.state.Load() + s.laps}.releaseSlow()
	}
}
