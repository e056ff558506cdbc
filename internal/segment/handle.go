package segment

import "github.com/headrace/headrace/internal/invariants"

const stalePanic = "headrace: buffer used after its last release"

// A Handle names one holding of a slot.
type Handle struct {
	slot  *Slot
	token uint64 // the state word when the holding began, with its laps
}

// Slot returns the slot, and panics if the holding has ended.
func (h Handle) Slot() *Slot {
	h.check(h.slot.state.Load())
	return h.slot
}

func (h Handle) check(state uint64) {
	if (state+h.slot.laps)^h.token >= generation {
		panic(stalePanic)
	}
}

// Occasional is true for one in sixteen holdings of each slot.
func (h Handle) Occasional() bool { return h.token/generation%16 == 0 }

// Retain adds a reference.
func (h Handle) Retain() {
	h.update(func(state uint64) uint64 {
		if state&referenceMask == referenceMask {
			panic("headrace: too many references to one buffer")
		}
		return state + reference
	})
}

// Orphan makes the pool forget the memory when the holding ends, so that a
// goroutine that still uses it can never meet a new owner. The budget is
// returned as usual.
func (h Handle) Orphan() {
	h.update(func(state uint64) uint64 { return state | orphaned | watched })
}

// OrphanIfHeld is Orphan for a caller without a reference of its own. It does nothing if the holding has ended.
func (h Handle) OrphanIfHeld() {
	for state := h.slot.state.Load(); state^h.token < generation; state = h.slot.state.Load() {
		if h.slot.state.CompareAndSwap(state, state|orphaned|watched) {
			return
		}
	}
}

// Park ends a watched holding that has one reference, without calling Home.
func (h Handle) Park() *Slot {
	h.slot.state.Add(generation - reference)
	return h.slot
}

func (h Handle) update(change func(uint64) uint64) {
	for {
		state := h.slot.state.Load()
		h.check(state)
		if h.slot.state.CompareAndSwap(state, change(state)) {
			return
		}
	}
}

// Release drops a reference.
func (h Handle) Release() {
	inlined(func() {
		// The CAS succeeds only if nothing has changed since an unwatched take.
		if invariants.Enabled || h.token&watched != 0 || !h.slot.state.CompareAndSwap(h.token, h.token+generation-reference) {
			h.releaseSlow()
		}
	})
}

// inlined lets its caller be inlined, since the compiler does not count the body of a function literal.
func inlined(f func()) { f() }

func (h Handle) releaseSlow() {
	s := h.slot
	for {
		state := s.state.Load()
		h.check(state)
		if state&referenceMask > reference {
			if s.state.CompareAndSwap(state, state-reference) {
				return
			}
			continue
		}
		if invariants.Enabled && state&orphaned == 0 {
			poison(s.Data[:cap(s.Data)])
		}
		charge, laps, next := s.Charge, s.laps, (h.token+generation)&^holdingMask
		parked := state&orphaned != 0 || state&watched != 0 && (*s.home).WantsBack()
		if parked {
			next |= watched
		}
		if laps != 0 {
			s.laps = 0
		}
		if s.state.CompareAndSwap(state, next) {
			if state&orphaned != 0 {
				s.Data = nil
			}
			if state&watched != 0 {
				(*s.home).Recycle(s, charge, parked)
			}
			return
		}
		if laps != 0 {
			s.laps = laps
		}
	}
}
