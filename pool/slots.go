package pool

import (
	"iter"
	"math/bits"
	"sync/atomic"
	"unsafe"

	"github.com/headrace/headrace/internal/segment"
)

const (
	hintBits = 6
	// probes is how many slots a get tries from its hint before it asks the bitmap.
	probes = 3
)

// slotSet is a pool's slots, with two lock-free ways to find a free one.
//
// A hint remembers where a goroutine last found one. That is right almost always
// and costs one CAS. A bitmap lists the slots that may be free, and is the
// complete answer. Invariants:
//   - A slot that is not listed is watched or parked, or somebody is between the
//     two steps of claim and will leave it so.
//   - Whoever frees a parked slot lists it afterwards, and then notifies waiters.
//
// So once claim has found nothing, every release reaches Recycle: no wake-up is
// lost and no debt stays unpaid, yet an undisturbed release is one CAS.
type slotSet struct {
	table   atomic.Pointer[slotTable]
	vacants []*segment.Slot // parked without memory; guarded by Global.mu
	_       [64]byte
	hints   [1 << hintBits]atomic.Uint32
	_       [64]byte
}

// slotTable is immutable. Its successor extends the same arrays.
type slotTable struct {
	slots  []*segment.Slot
	listed []*atomic.Uint64
}

// hint returns the calling goroutine's hint. Stacks lie apart, so the address of
// a local variable tells goroutines apart well enough, and costs nothing.
func (s *slotSet) hint() *atomic.Uint32 {
	var local byte
	stack := uint32(uintptr(unsafe.Pointer(&local)) >> 11)
	return &s.hints[stack*0x9E3779B1>>(32-hintBits)]
}

// takeNear takes a free slot, looking first at those just after the hint.
func (s *slotSet) takeNear(hint *atomic.Uint32) (segment.Handle, bool) {
	slots := s.table.Load().slots
	i := hint.Load()
	for range min(probes, len(slots)) {
		if i++; i >= uint32(len(slots)) {
			i = 0
		}
		if handle, ok := slots[i].Take(); ok {
			hint.Store(i)
			return handle, true
		}
	}
	handle, ok := s.claim(int(i / 64))
	if ok {
		hint.Store(handle.Slot().Index)
	}
	return handle, ok
}

// claim takes a listed free slot, watched, and unlists the held ones it passes.
func (s *slotSet) claim(firstWord int) (segment.Handle, bool) {
	table := s.table.Load()
	w := firstWord
	for range table.listed {
		if w >= len(table.listed) {
			w = 0
		}
		word := table.listed[w]
		for listed := word.Load(); listed != 0; listed &= listed - 1 {
			i := w*64 + bits.TrailingZeros64(listed)
			if i >= len(table.slots) {
				table = s.table.Load()
			}
			word.And(^(listed & -listed))
			if handle, ok := table.slots[i].TakeOrWatch(); ok {
				return handle, true
			}
		}
		w++
	}
	return segment.Handle{}, false
}

// anyFree reports whether a slot is free. If none is, all are left watched.
func (s *slotSet) anyFree() bool {
	for w, word := range s.table.Load().listed {
		for listed := word.Load(); listed != 0; listed &= listed - 1 {
			if s.table.Load().slots[w*64+bits.TrailingZeros64(listed)].FreeOrWatch() {
				return true
			}
		}
	}
	return false
}

// free offers a parked slot to getters.
func (s *slotSet) free(slot *segment.Slot) {
	slot.Free()
	s.table.Load().listed[slot.Index/64].Or(1 << (slot.Index % 64))
}

// vacant returns a parked slot without memory. The caller holds Global.mu.
func (s *slotSet) vacant(home segment.Home) *segment.Slot {
	if last := len(s.vacants) - 1; last >= 0 {
		slot := s.vacants[last]
		s.vacants = s.vacants[:last]
		return slot
	}
	table := *s.table.Load()
	slot := segment.NewSlot(home, uint32(len(table.slots)))
	if slot.Index%64 == 0 {
		table.listed = append(table.listed, new(atomic.Uint64))
	}
	table.slots = append(table.slots, slot)
	s.table.Store(&table)
	return slot
}

// vacate takes the memory out of a parked slot. The caller holds Global.mu.
func (s *slotSet) vacate(slot *segment.Slot) {
	slot.Data = nil
	s.vacants = append(s.vacants, slot)
}

func (s *slotSet) held() iter.Seq[*segment.Slot] {
	return func(yield func(*segment.Slot) bool) {
		for _, slot := range s.table.Load().slots {
			if slot.Held() && !yield(slot) {
				return
			}
		}
	}
}

func (s *slotSet) countHeld() (n int) {
	for range s.held() {
		n++
	}
	return n
}
