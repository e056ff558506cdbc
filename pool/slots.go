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
	recent   atomic.Pointer[segment.Slot] // the owner puts cold fields after it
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

// reach returns how many slots to try before the bitmap, which watches those it passes.
func reach(slots []*segment.Slot) int {
	if len(slots) <= fewSlots {
		return len(slots)
	}
	return probes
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
	watches := 0
	for probe := range reach(slots) {
		if i++; i >= uint32(len(slots)) {
			i = 0
		}
		if _, watched := slots[i].Peek(); watched {
			if watches++; watches > 1 && len(slots) > fewSlots {
				break // a search has been here, and found nothing
			}
		} else if handle, ok := slots[i].Take(); ok {
			if probe >= probes-1 || handle.Occasional() {
				hint.Store(slots[i])
			}
			return handle, true
		}
	}
	if watches == len(slots) {
		return segment.Handle{}, false
	}
	handle, ok := s.claim(int(i / 64))
	if ok && (handle.Occasional() || s.nextIsListed(handle.Slot())) {
		hint.Store(handle.Slot())
	}
	return handle, ok
}

// takeRecent takes the recent slot unwatched, which claim never does, and moves
// it to the bitmap, where it can stay so.
func (s *slotSet) takeRecent() (segment.Handle, bool) {
	slot := s.recent.Load()
	if slot == nil {
		return segment.Handle{}, false
	}
	handle, ok := slot.Take()
	if ok {
		word, bit := s.bit(slot)
		word.Or(bit)
		s.recent.CompareAndSwap(slot, nil)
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
	for from, to := min(firstWord, len(table.listed)), len(table.listed); to > 0; from, to = 0, from {
		for w := table.nextWord(from, to); w < to; w = table.nextWord(w+1, to) {
			word := table.listed[w]
			listed := word.Load()
			for slots := s.table.Load().slots; listed != 0; listed &= listed - 1 {
				slot := slots[w*64+bits.TrailingZeros64(listed)]
				if len(slots) > fewSlots {
					word.And(^(listed & -listed))
				}
				if _, watched := slot.Peek(); watched {
					continue
				}
				if handle, ok := slot.TakeOrWatch(); ok {
					return handle, true
				}
			}
		}
	}
	return segment.Handle{}, false
}

// nextWord returns the first word of the bitmap from from that is not empty, or to.
func (t *slotTable) nextWord(from, to int) int {
	words := t.listed[from:to]
	for len(words) > 1 && words[0].Load()|words[1].Load() == 0 {
		words = words[2:]
	}
	for len(words) > 0 && words[0].Load() == 0 {
		words = words[1:]
	}
	return to - len(words)
}

// countFree counts free slots, up to most. If it finds fewer, all the others are left
// watched. If it hid a free slot for a moment, a caller without the lock must
// report that, and any caller must notify waiters.
func (s *slotSet) countFree(most int) (free int, hid bool) {
	recent := s.recent.Load()
	if recent != nil && recent.FreeOrWatch() {
		if free++; free == most {
			return free, false
		}
	} else {
		recent = nil
	}
	table := s.table.Load()
	for w, to := table.nextWord(0, len(table.listed)), len(table.listed); w < to; w = table.nextWord(w+1, to) {
		word := table.listed[w]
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
	slots, hint, start := s.table.Load().slots, s.hint(), 0
	if slot := hint.Load(); slot != nil {
		start = int(slot.Index)
	}
	found, seen, reach := 0, 0, min(len(slots), 4*len(buffers)+fewSlots)
	for i := start; found < len(buffers); i, seen = i+1, seen+1 {
		if seen == reach {
			return false
		}
		if i >= len(slots) {
			i = 0
		}
		if free, _ := slots[i].Peek(); free {
			found++
		}
	}
	taken, i := 0, start
	for seen = 0; taken < len(buffers) && seen < reach; i, seen = i+1, seen+1 {
		if i >= len(slots) {
			i = 0
		}
		if handle, ok := slots[i].Take(); ok {
			buffers[taken] = buffer.Buffer(handle)
			taken++
		}
	}
	if seen > taken { // others use these slots too, so move on
		hint.Store(slots[i%len(slots)])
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
// watch, which would slow their release. If it finds none free, it also reports
// whether it has seen that every slot is watched.
func (s *slotSet) freeNearHint() (free, allWatched bool) {
	var i int
	if slot := s.hint().Load(); slot != nil {
		if free, _ := slot.Peek(); free {
			return true, false
		}
		i = int(slot.Index)
	}
	slots := s.table.Load().slots
	allWatched = len(slots) <= fewSlots
	for range reach(slots) {
		if i++; i >= len(slots) {
			i = 0
		}
		free, watched := slots[i].Peek()
		if free || watched && len(slots) > fewSlots {
			return free, false
		}
		allWatched = allWatched && watched
	}
	return false, allWatched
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
func (s *slotSet) vacant(home *segment.Home) *segment.Slot {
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
