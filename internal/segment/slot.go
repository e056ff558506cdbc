// Package segment holds the state word that decides who owns a segment of
// memory. Package buffer gives it a public face, and package pool hands it out.
package segment

import (
	"sync/atomic"

	"github.com/headrace/headrace/internal/invariants"
)

// The state word, from the top: 40 bits of generation, 22 of references, two flags.
const (
	watched    = 1 << 0 // the last release must call Home.Recycle
	orphaned   = 1 << 1 // the memory must not be used again
	reference  = 1 << 2
	generation = 1 << 24

	referenceMask = generation - reference
	holdingMask   = generation - 1
)

// Home is the pool that a slot belongs to for life.
type Home interface {
	// WantsBack reports whether a watched holding should end in parked.
	WantsBack() bool
	// Recycle hears that a watched holding has ended. If the slot is not parked, it
	// is free, and may have a new holder already.
	Recycle(s *Slot, charge uint32, parked bool)
}

// A Slot is a place for one segment. It is in one of three states:
//
//	free    no references, no flags  anybody may take it with one CAS
//	held    references               its holders own Data
//	parked  no references, watched   its Home alone owns it, with or without memory
//
// Invariants:
//   - The CAS that drops the last reference also advances the generation, so
//     every handle on that holding is stale from the same instant.
//   - Flags are set only on a held slot and last until the holding ends.
//   - An unwatched holding ends in free, and tells nobody. A watched one calls
//     Home, and ends in parked if Home wants that or the memory is orphaned.
//   - A handle is valid while its generation is the state's plus laps. Laps are 0
//     outside the holdings of shelf.go, and the last release adds them to the state.
//
// There is no free list: its head would cost a third atomic operation and be a
// cache line that all cores fight over. A Slot fills one line on 64-bit targets.
type Slot struct {
	state atomic.Uint64
	laps  uint64 // in generations
	home  *Home
	// Data has the length that its holder has written, and the segment's capacity.
	Data []byte
	// Index is the slot's place in its pool.
	Index uint32
	// Charge is the subpartition that the holding counts against, plus one.
	// While the slot is parked, it is Home's to use.
	Charge uint32
	taker  atomic.Pointer[stack]
}

// NewSlot returns a parked slot without memory.
func NewSlot(home *Home, index uint32) *Slot {
	s := &Slot{home: home, Index: index}
	s.state.Store(watched)
	return s
}

// Take starts an unwatched holding if the slot is free.
func (s *Slot) Take() (Handle, bool) {
	state := s.state.Load()
	if state&holdingMask != 0 || !s.state.CompareAndSwap(state, state+reference) {
		return Handle{}, false
	}
	return s.begin(state + reference), true
}

// TakeOrWatch starts a watched holding if the slot is free, and otherwise makes
// sure that Home hears when it comes free.
func (s *Slot) TakeOrWatch() (Handle, bool) {
	for {
		state, free := s.watchUnlessFree()
		if !free {
			return Handle{}, false
		}
		if s.state.CompareAndSwap(state, state+reference+watched) {
			return s.begin(state + reference + watched), true
		}
	}
}

// FreeOrWatch reports whether the slot is free, and otherwise makes sure that
// Home hears when it comes free.
func (s *Slot) FreeOrWatch() bool {
	_, free := s.watchUnlessFree()
	return free
}

func (s *Slot) watchUnlessFree() (state uint64, free bool) {
	for {
		state = s.state.Load()
		if state&holdingMask == 0 {
			return state, true
		}
		if state&watched != 0 || s.state.CompareAndSwap(state, state|watched) {
			return state, false
		}
	}
}

// Lend starts a watched holding of a parked slot.
func (s *Slot) Lend() Handle { return s.begin(s.state.Add(reference)) }

// Free gives a parked slot to whoever takes it first.
func (s *Slot) Free() { s.state.Add(^uint64(watched - 1)) }

// Peek reports whether Take would succeed, and if not, whether Home will hear when it would.
func (s *Slot) Peek() (isFree, isWatched bool) {
	state := s.state.Load()
	return state&holdingMask == 0, state&watched != 0
}

// Held reports whether the slot has references.
func (s *Slot) Held() bool { return s.state.Load()&referenceMask != 0 }

func (s *Slot) begin(state uint64) Handle {
	s.Data, s.Charge = s.Data[:0], 0
	if invariants.Enabled {
		s.traceTaker()
	}
	return Handle{s, state}
}
