package pool

import (
	"bytes"
	"context"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/buffer"
	"github.com/headrace/headrace/internal/segment"
	"github.com/headrace/headrace/internal/signal"
)

// These tests force orders of events that a race hits too rarely.

// interleave stops call where it takes the budget's lock, runs meanwhile, and
// lets call finish.
func interleave(t *testing.T, g *ledger, call, meanwhile func()) {
	done := make(chan struct{})
	defer func() { <-done }()
	g.mu.Lock()
	defer g.mu.Unlock()
	go func() { defer close(done); call() }()
	stacks := make([]byte, 1<<20)
	for !bytes.Contains(stacks[:runtime.Stack(stacks, true)], []byte("[sync.Mutex.Lock")) {
		require.False(t, signal.Poll(done), "the call took no lock")
		runtime.Gosched()
	}
	meanwhile()
}

func smallBudget(t *testing.T, segments int64) *Global {
	g, err := NewGlobal(Config{Memory: segments * 64, SegmentSize: 64})
	require.NoError(t, err)
	return g
}

func poolInUse(t *testing.T, g *Global, config LocalConfig, buffers int) (*Local, []buffer.Buffer) {
	p, err := g.NewLocal(config)
	require.NoError(t, err)
	held := make([]buffer.Buffer, buffers)
	for i := range held {
		held[i], err = p.TryGet()
		require.NoError(t, err)
	}
	return p, held
}

// starvedPool has one buffer, and another pool has overdrawn its optional one.
func starvedPool(t *testing.T) (*Local, buffer.Buffer) {
	g := smallBudget(t, 3)
	poolInUse(t, g, DefaultLocalConfig(Share{1, 1}), 2)
	p, held := poolInUse(t, g, LocalConfig{Share: Share{1, 2}}, 1)
	return p, held[0]
}

func TestReleaseJustBeforeGetWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		p, b := starvedPool(t)
		var err error
		interleave(t, p.ledger, func() { _, err = p.Get(ctx) }, b.Release)
		assert.NoError(t, err)
	})
}

func TestReleaseJustBeforeAvailableWaits(t *testing.T) {
	p, b := starvedPool(t)
	var available <-chan struct{}
	interleave(t, p.ledger, func() { available = p.Available() }, b.Release)
	assert.True(t, signal.Poll(available))
}

// No later release may come to repay this overdraft.
func TestReleasesJustBeforeAnOverdraft(t *testing.T) {
	p, held := poolInUse(t, smallBudget(t, 3), DefaultLocalConfig(Share{2, 2}), 2)
	var err error
	interleave(t, p.ledger, func() { _, err = p.TryGet() }, func() {
		held[0].Release()
		held[1].Release()
	})
	assert.NoError(t, err)
	assert.Zero(t, p.Stats().Overdraft)
	assert.True(t, p.IsAvailable())
}

func TestGetCannotSnatchARepayment(t *testing.T) {
	p, held := poolInUse(t, smallBudget(t, 2), LocalConfig{Share: Share{1, 1}, Overdraft: 1}, 2)
	interleave(t, p.ledger, held[0].Release, func() {
		_, err := p.TryGet()
		assert.ErrorIs(t, err, ErrExhausted)
	})
	assert.Equal(t, 1, p.Held())
}

func TestCloseBetweenTheTwoStepsOfARelease(t *testing.T) {
	p, held := poolInUse(t, smallBudget(t, 1), LocalConfig{Share: Share{1, 1}}, 1)
	slot := segment.Handle(held[0]).Park()
	slot.Free()
	p.Close()
	require.Equal(t, 1, p.Held(), "the slot is not listed yet")
	(*home)(p).Recycle(slot, 0, false)
	assert.Zero(t, p.Held())
}

func TestSmallPoolWithFreeBuffersWatchesNoSlot(t *testing.T) {
	for size := 2; size <= fewSlots; size++ {
		p, held := poolInUse(t, smallBudget(t, int64(size)), LocalConfig{Share: Share{size, size}}, size)
		for _, b := range held {
			b.Release()
		}
		held = held[:0]
		for round := range 10 * size {
			require.True(t, p.IsAvailable())
			b, err := p.TryGet()
			require.NoError(t, err)
			held = append(held, b)
			for slot := range p.slots.held() {
				_, watched := slot.Peek()
				require.False(t, watched, "size %d, round %d", size, round)
			}
			if i := round * 7 % size; len(held) == size {
				held[i].Release()
				held = slices.Delete(held, i, i+1)
			}
		}
	}
}
