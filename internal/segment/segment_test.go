package segment

import (
	"math"
	"sync"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/internal/invariants"
)

type recycled struct {
	charge uint32
	parked bool
}

type testHome struct {
	wantsBack bool
	heard     []recycled
}

func (h *testHome) WantsBack() bool { return h.wantsBack }

func (h *testHome) Recycle(_ *Slot, charge uint32, parked bool) {
	h.heard = append(h.heard, recycled{charge, parked})
}

func freeSlot(home Home) *Slot {
	s := NewSlot(&home, 0)
	s.Data = make([]byte, 64)
	s.Free()
	return s
}

func take(t *testing.T, s *Slot) Handle {
	t.Helper()
	handle, ok := s.Take()
	require.True(t, ok)
	return handle
}

func canTake(s *Slot) bool {
	_, ok := s.Take()
	return ok
}

func TestSlotFillsOneCacheLine(t *testing.T) {
	if unsafe.Sizeof(uintptr(0)) != 8 {
		t.Skip("holds on 64-bit targets")
	}
	assert.EqualValues(t, 64, unsafe.Sizeof(Slot{}))
}

func TestParkedSlotBelongsToItsHome(t *testing.T) {
	home := &testHome{}
	s := freeSlot(home)
	handle, _ := s.TakeOrWatch()
	require.Same(t, s, handle.Park())

	_, taken := s.TakeOrWatch()
	assert.False(t, taken || canTake(s) || s.FreeOrWatch() || s.Held())
	assert.PanicsWithValue(t, stalePanic, handle.Release)
	assert.Empty(t, home.heard)
	s.Lend().Release()
	assert.Len(t, home.heard, 1)
}

func TestUnwatchedReleaseTellsNobody(t *testing.T) {
	home := &testHome{wantsBack: true}
	s := freeSlot(home)
	require.True(t, s.FreeOrWatch())
	handle := take(t, s)
	assert.True(t, s.Held())
	assert.False(t, canTake(s))
	handle.Release()
	assert.Empty(t, home.heard)
	assert.True(t, canTake(s))
}

func TestWatchLastsForOneHolding(t *testing.T) {
	for name, watchedHolding := range map[string]func(*Slot) Handle{
		"taken watched": func(s *Slot) Handle { h, _ := s.TakeOrWatch(); return h },
		"TakeOrWatch":   func(s *Slot) Handle { h := take(t, s); s.TakeOrWatch(); return h },
		"FreeOrWatch":   func(s *Slot) Handle { h := take(t, s); s.FreeOrWatch(); return h },
	} {
		for _, wantsBack := range []bool{false, true} {
			home := &testHome{wantsBack: wantsBack}
			s := freeSlot(home)
			handle := watchedHolding(s)
			s.Charge = 7
			handle.Retain()
			handle.Release()
			assert.Empty(t, home.heard, name)
			handle.Release()
			if wantsBack {
				assert.False(t, canTake(s), name)
				s.Free()
			}
			take(t, s).Release()
			assert.Equal(t, []recycled{{7, wantsBack}}, home.heard, name)
		}
	}
}

func TestOrphanEndsParkedWithoutMemory(t *testing.T) {
	home := &testHome{}
	s := freeSlot(home)
	handle, memory := take(t, s), s.Data[:64]
	handle.Orphan()
	handle.Release()
	assert.Equal(t, []recycled{{0, true}}, home.heard)
	assert.Nil(t, s.Data)
	assert.Equal(t, make([]byte, 64), memory, "its user may still read it")
	assert.PanicsWithValue(t, stalePanic, handle.Orphan)
}

func TestGenerationWraps(t *testing.T) {
	for _, isWatched := range []bool{false, true} {
		s := freeSlot(&testHome{})
		s.state.Store(math.MaxUint64 &^ holdingMask)
		last := take(t, s)
		if isWatched {
			s.FreeOrWatch()
		}
		last.Release()
		first := take(t, s)
		assert.PanicsWithValue(t, stalePanic, last.Release)
		assert.NotPanics(t, first.Release)
	}
}

func TestReferencesDoNotSpillIntoTheGeneration(t *testing.T) {
	s := freeSlot(&testHome{})
	handle := take(t, s)
	s.state.Add(referenceMask - 2*reference)
	handle.Retain()
	assert.PanicsWithValue(t, "headrace: too many references to one buffer", handle.Retain)
	assert.Same(t, s, handle.Slot())
}

func TestOneHolderAtATime(t *testing.T) {
	s := freeSlot(&testHome{})
	var group sync.WaitGroup
	var holdings [4]int
	total := 0 // guarded by the slot alone
	for i := range holdings {
		group.Go(func() {
			for range 20000 {
				if handle, ok := s.Take(); ok {
					total++
					holdings[i]++
					handle.Release()
				}
			}
		})
	}
	group.Wait()
	assert.Equal(t, holdings[0]+holdings[1]+holdings[2]+holdings[3], total)
	assert.EqualValues(t, total, s.state.Load()/generation)
}

func TestTaker(t *testing.T) {
	s := freeSlot(&testHome{})
	take(t, s)
	if invariants.Enabled {
		assert.Contains(t, s.Taker(), "segment.TestTaker\n\t")
	} else {
		assert.Empty(t, s.Taker())
	}
}
