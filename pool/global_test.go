package pool_test

import (
	"runtime"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/buffer"
	"github.com/headrace/headrace/internal/invariants"
	"github.com/headrace/headrace/pool"
)

func TestShortageGivesItsFiguresAndChangesNothing(t *testing.T) {
	budget := newBudget(t, 20)
	local := open(t, budget, sized(4, 20))
	before := budget.Stats()

	_, err := budget.NewLocal(sized(17, 17))
	assert.Equal(t, &pool.ShortageError{Needed: 17, Free: 16, Total: 20, SegmentSize: 64}, err)
	assert.EqualError(t, err, "not enough network buffers: 17 needed, 16 free of 20; "+
		"raise pool.Config.Memory (taskmanager.memory.network.min) to at least 1344 bytes")
	assert.Equal(t, &pool.ShortageError{Needed: 21, Free: 20, Total: 20, SegmentSize: 64}, local.Resize(share(21, 21)))
	assert.Equal(t, before, budget.Stats())
	assert.Equal(t, 20, local.Size())

	advised := newBudget(t, 1344/segmentSize)
	open(t, advised, sized(4, 20))
	open(t, advised, sized(17, 17))
}

func TestSharesFollowCreateResizeAndClose(t *testing.T) {
	budget := newBudget(t, 20)
	first, second := open(t, budget, sized(2, 8)), open(t, budget, sized(2, 8))
	sizes := func() []int { return []int{first.Size(), second.Size()} }
	assert.Equal(t, []int{8, 8}, sizes())
	third := open(t, budget, sized(9, 9))
	assert.Equal(t, []int{5, 6}, sizes())
	require.NoError(t, third.Resize(share(16, 16)))
	assert.Equal(t, []int{2, 2}, sizes())
	third.Close()
	assert.Equal(t, []int{8, 8}, sizes())
}

func memoryOf(held []buffer.Buffer) (memory []weak.Pointer[byte]) {
	for _, b := range held {
		memory = append(memory, weak.Make(&b.Bytes()[:1][0]))
	}
	return memory
}

func countAlive[T any](pointers []weak.Pointer[T]) (alive int) {
	runtime.GC()
	for _, pointer := range pointers {
		if pointer.Value() != nil {
			alive++
		}
	}
	return alive
}

func TestMemoryOfABurstGoesBackToTheRuntime(t *testing.T) {
	budget := newBudget(t, 100)
	local, closed := open(t, budget, sized(50, 50)), open(t, budget, sized(50, 50))
	assert.Zero(t, budget.Stats().Allocated)

	held := append(take(t, local, 50), take(t, closed, 50)...)
	memory := memoryOf(held)
	release(held[2:]...)
	closed.Close()
	assert.Equal(t, 100, countAlive(memory))

	assert.EqualValues(t, 98*segmentSize, budget.ReleaseIdle())
	assert.Zero(t, budget.ReleaseIdle())
	assert.Equal(t, 2, countAlive(memory))
	assert.Equal(t, 2, budget.Stats().Allocated)

	held = append(held[:2], take(t, local, 48)...)
	memory = memoryOf(held)
	release(held[1:]...)
	require.Error(t, budget.Close())
	assert.Equal(t, 1, countAlive(memory))
	held[0].Release()
	assert.Zero(t, countAlive(memory))
	runtime.KeepAlive([]any{budget, local, closed, held})
}

func TestMemoryMovesBetweenPools(t *testing.T) {
	budget := newBudget(t, 100)
	seen := map[*byte]bool{}
	for range 20 {
		local := open(t, budget, sized(3, 3))
		for _, b := range take(t, local, 3) {
			seen[&b.Bytes()[:1][0]] = true
			b.Release()
		}
		local.Close()
	}
	assert.Len(t, seen, 3)
}

func TestClosedPoolsAreForgotten(t *testing.T) {
	for name, use := range map[string]func(*testing.T, *pool.Global) *pool.Local{
		"unused": func(t *testing.T, budget *pool.Global) *pool.Local {
			local := open(t, budget, sized(1, 4))
			local.Close()
			return local
		},
		"released after Close": func(t *testing.T, budget *pool.Global) *pool.Local {
			local := open(t, budget, sized(1, 4))
			held := drain(t, local)
			local.Close()
			release(held...)
			return local
		},
	} {
		for _, hoarded := range []int{0, 4} { // with 4, the pools starve
			synctest.Test(t, func(t *testing.T) {
				budget := newBudget(t, 4)
				take(t, open(t, budget, sized(1, 4)), hoarded)
				var pools []weak.Pointer[pool.Local]
				for range 50 {
					pools = append(pools, weak.Make(use(t, budget)))
				}
				time.Sleep(time.Nanosecond) // the runtime drops stopped timers lazily
				assert.Zero(t, countAlive(pools), "%s, %d hoarded", name, hoarded)
				runtime.KeepAlive(budget)
			})
		}
	}
}

func TestClosedBudget(t *testing.T) {
	budget := newBudget(t, 4)
	first, second := open(t, budget, sized(1, 4)), open(t, budget, sized(1, 4))
	release(drain(t, first)...)
	require.NoError(t, budget.Close())
	require.NoError(t, budget.Close())

	assert.Equal(t, pool.GlobalStats{SegmentSize: 64, Total: 4, PeakHeld: 2}, budget.Stats())
	assert.ErrorIs(t, tryErr(first), pool.ErrClosed)
	assert.ErrorIs(t, tryErr(second), pool.ErrClosed)
	assert.Zero(t, second.Size())
	_, err := budget.NewLocal(sized(1, 1))
	assert.ErrorIs(t, err, pool.ErrClosed)
}

func TestLeakReport(t *testing.T) {
	budget := newBudget(t, 5)
	first, second := open(t, budget, sized(4, 4)), open(t, budget, sized(1, 1))
	held := append(take(t, first, 4), drain(t, second)...)
	held[0].Release()
	second.Close()

	var leak *pool.LeakError
	require.ErrorAs(t, budget.Close(), &leak)
	assert.Equal(t, 4, leak.Buffers)
	if invariants.Enabled {
		require.Len(t, leak.Stacks, 2)
		assert.Contains(t, leak.Stacks[0], "pool_test.take\n")
		assert.Contains(t, leak.Stacks[1], "pool_test.drain\n")
		assert.Contains(t, leak.Stacks[1], "global_test.go:")
	} else {
		assert.Empty(t, leak.Stacks)
	}
	release(held[1:]...)
	assert.NoError(t, budget.Close())
}
