package pool

import (
	"iter"
	"math/bits"
	"sync/atomic"
	"unsafe"

	"github.com/headrace/headrace/buffer"
	"github.com/headrace/headrace/internal/segment"
)

const (
	hintBits = 6
	// probes is how many slots a get tries from its hint before it asks the bitmap.
	probes = 4
	// fewSlots are quicker to look at every time than to unlist and list.
	fewSlots = 16
)

// slotSet is a pool's slots, with two lock-free ways to find a free one.
//
// A hint remembers where a goroutine last found one. That is right almost always
// and costs one CAS. The complete answer is the list of slots that may be free: a
// bitmap, and one recent entry that spares a nearly full pool the scan. Invariants:
//   - A slot that is not listed is watched or parked, or somebody in this file
//     is about to watch it, take it or list it.
//   - Whoever frees a watched or parked slot lists it afterwards, and then notifies waiters.
//
// So once claim has found nothing, every release reaches Recycle: no wake-up is
// lost and no debt stays unpaid, yet an undisturbed release is one CAS.
type slotSet struct {
	table    atomic.Pointer[slotTable]
	vacants  []*segment.Slot // parked without memory; guarded by ledger.mu
	parkWord int             // where park last found a slot; guarded likewise
	_        [56]byte
	hints    [1 << hintBits]hint
	_        [64]byte
	recent   atomic.Pointer[segment.Slot]
	_        [56]byte
}

type hint = atomic.Pointer[segment.Slot]

// slotTable is immutable. Its successor extends the same arrays.
type slotTable struct {
	slots  []*segment.Slot
	listed []*atomic.Uint64
}

var noSlots slotTable

// hint returns the calling goroutine's hint. Stacks lie apart, so the address of
// a local variable tells goroutines apart well enough, and costs nothing.
func (s *slotSet) hint() *hint {
	var local byte
	stack := uint32(uintptr(unsafe.Pointer(&local)) >> 11)
	return &s.hints[stack*0x9E3779B1>>(32-hintBits)]
}

// takeNear takes a free slot, looking first at those just after the hint.
//
// Moving the hint costs as much as taking a slot, so it moves when the probes
// are used up, and otherwise only now and then: often enough to part two
// goroutines that meet at one slot.
func (s *slotSet) takeNear(hint *hint) (segment.Handle, bool) {
	var i uint32
	if slot := hint.Load(); slot != nil {
		i = slot.Index
	}
	slots := s.table.Load().slots
	for probe := range min(probes, len(slots)) {
		if i++; i >= uint32(len(slots)) {
			i = 0
		}
		if handle, ok := slots[i].Take(); ok {
			if probe == probes-1 || handle.Occasional() {
				hint.Store(slots[i])
			}
			return handle, true
		}
	}
	handle, ok := s.claim(int(i / 64))
	if ok && (handle.Occasional() || s.nextIsListed(handle.Slot())) {
		hint.Store(handle.Slot())
	}
	return handle, ok
}

// nextIsListed reports whether slot seems to begin a run of free ones.
func (s *slotSet) nextIsListed(slot *segment.Slot) bool {
	word, bit := s.bit(slot)
	return word.Load()&(bit<<1) != 0
}

// claim takes a listed free slot, watched, and unlists the held ones it passes.
func (s *slotSet) claim(firstWord int) (segment.Handle, bool) {
	if slot := s.recent.Load(); slot != nil {
		if handle, ok := slot.TakeOrWatch(); ok {
			return handle, true
		}
	}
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
			if len(table.slots) > fewSlots {
				word.And(^(listed & -listed))
			}
			if handle, ok := table.slots[i].TakeOrWatch(); ok {
				return handle, true
			}
		}
		w++
	}
	return segment.Handle{}, false
}

// countFree counts free slots, up to most. If it finds fewer, all the others are left
// watched. If it hid a free slot for a moment, the caller must notify waiters.
func (s *slotSet) countFree(most int) (free int, hid bool) {
	recent := s.recent.Load()
	if recent != nil && recent.FreeOrWatch() {
		if free++; free == most {
			return free, false
		}
	} else {
		recent = nil
	}
	for w, word := range s.table.Load().listed {
		for listed := word.Load(); listed != 0; listed &= listed - 1 {
			slots := s.table.Load().slots
			slot, bit := slots[w*64+bits.TrailingZeros64(listed)], listed&-listed
			isFree := slot.FreeOrWatch()
			if !isFree && len(slots) > fewSlots {
				if word.And(^bit); slot.FreeOrWatch() {
					word.Or(bit)
					isFree, hid = true, true
				}
			}
			if isFree && slot != recent {
				if free++; free == most {
					return free, hid
				}
			}
		}
	}
	return free, hid
}

// takeAll fills buffers from the slots near the hint, or takes none. It looks before
// it takes, since putting slots back can notify, and a refusal must not.
func (s *slotSet) takeAll(buffers []buffer.Buffer) bool {
	slots, hint := s.table.Load().slots, s.hint()
	i, found := 0, 0
	if slot := hint.Load(); slot != nil {
		i = int(slot.Index)
	}
	first := -1
	for range min(len(slots), 4*len(buffers)+fewSlots) {
		if i >= len(slots) {
			i = 0
		}
		if free, _ := slots[i].Peek(); free {
			if found++; first < 0 {
				first = i
			}
			if found == len(buffers) {
				break
			}
		}
		i++
	}
	if found < len(buffers) {
		return false
	}
	taken := 0
	for i, left := first, len(slots); taken < len(buffers) && left > 0; i, left = i+1, left-1 {
		if i >= len(slots) {
			i = 0
		}
		if handle, ok := slots[i].Take(); ok {
			buffers[taken] = buffer.Buffer(handle)
			taken++
		}
	}
	if taken == len(buffers) {
		return true
	}
	for _, b := range buffers[:taken] {
		b.Release()
	}
	clear(buffers[:taken])
	return false
}

// freeNearHint looks where the next get will, and spares the slots on the way a
// watch, which would slow their release. One that has a watch ends the search.
func (s *slotSet) freeNearHint() bool {
	slot := s.hint().Load()
	for probe := 0; slot != nil && probe <= probes; probe++ {
		if free, watched := slot.Peek(); free || watched {
			return free
		}
		slots := s.table.Load().slots
		if next := int(slot.Index) + 1; next < len(slots) {
			slot = slots[next]
		} else {
			slot = slots[0]
		}
	}
	return false
}

// park takes a free slot out of use. If there is none, it leaves every held slot
// watched. The caller holds ledger.mu.
func (s *slotSet) park() *segment.Slot {
	handle, ok := s.claim(s.parkWord)
	if !ok {
		return nil
	}
	slot := handle.Park()
	s.parkWord = int(slot.Index / 64)
	return slot
}

// free gives a parked slot to whoever takes it first.
func (s *slotSet) free(slot *segment.Slot) {
	slot.Free()
	s.list(slot)
}

// list makes a slot that has come free known.
func (s *slotSet) list(slot *segment.Slot) {
	if word, bit := s.bit(slot); word.Load()&bit != 0 {
		return
	}
	if displaced := s.recent.Swap(slot); displaced != nil && displaced != slot && displaced.FreeOrWatch() {
		word, bit := s.bit(displaced)
		word.Or(bit)
	}
}

func (s *slotSet) bit(slot *segment.Slot) (*atomic.Uint64, uint64) {
	return s.table.Load().listed[slot.Index/64], 1 << (slot.Index % 64)
}

// vacant returns a parked slot without memory. The caller holds ledger.mu.
func (s *slotSet) vacant(home segment.Home) *segment.Slot {
	if len(s.vacants) > 0 {
		return pop(&s.vacants)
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

// vacate takes the memory out of a parked slot. The caller holds ledger.mu.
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
