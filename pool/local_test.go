package pool_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/buffer"
	"github.com/headrace/headrace/internal/invariants"
	"github.com/headrace/headrace/internal/segment"
	"github.com/headrace/headrace/pool"
)

// poolSizes lie on both sides of the sizes at which a pool searches differently.
var poolSizes = []int{1, 3, 16, 17, 64, 65, 200}

func TestEveryFreeBufferIsFound(t *testing.T) {
	for _, size := range poolSizes {
		local := open(t, newBudget(t, size), sized(size, size))
		release(take(t, local, size)...)
		held := take(t, local, size)
		for step := range 2 * size {
			i := step * 37 % size
			require.ErrorIs(t, tryErr(local), pool.ErrExhausted)
			held[i].Release()
			require.True(t, local.IsAvailable())
			held[i] = take(t, local, 1)[0]
			require.False(t, local.IsAvailable())
		}
	}
}

// Short runs, because a slot that has never been listed is the easiest to lose.
func TestNoOrderOfGetsAndReleasesLosesABuffer(t *testing.T) {
	for seed := range 300 {
		random, size := rand.New(rand.NewPCG(uint64(seed), 0)), []int{2, 3, 6, 20}[seed%4]
		local := open(t, newBudget(t, size), sized(size, size))
		held := take(t, local, size)
		for range 20 {
			if len(held) == size || len(held) > 0 && random.IntN(3) == 0 {
				i := len(held) - 1 - random.IntN(min(3, len(held)))
				held[i].Release()
				held = slices.Delete(held, i, i+1)
			} else {
				held = append(held, take(t, local, 1)...)
			}
		}
		local.Close()
		release(held...)
		require.Zero(t, local.Held(), "seed %d", seed)
	}
}

func TestAskingFindsAFreeBufferBehindManyHeldOnes(t *testing.T) {
	const size = 200
	local := open(t, newBudget(t, size), sized(size, size))
	release(take(t, local, size)...)
	held := take(t, local, size)
	for i := range held {
		held[i].Release()
		require.True(t, local.IsAvailable())
		require.Equal(t, size-1, local.Stats().InUse, "asking keeps nothing")
		held[i] = take(t, local, 1)[0]
	}
}

func TestOverdraftStartsOnlyAtThePoolsSize(t *testing.T) {
	local := open(t, newBudget(t, 10), borrowing(3, 2))
	take(t, local, 3) // each finds no free buffer at hand
	assert.Equal(t, pool.LocalStats{Size: 3, Held: 3, InUse: 3}, local.Stats())
	assert.Len(t, drain(t, local), 2)
	assert.Equal(t, pool.LocalStats{Size: 3, Held: 5, InUse: 5, Overdraft: 2, PeakOverdraft: 2}, local.Stats())
}

func TestStarvedPoolBelowItsSizeDoesNotBorrow(t *testing.T) {
	budget := newBudget(t, 4)
	take(t, open(t, budget, borrowing(1, 2)), 3)
	local := open(t, budget, borrowing(3, 5))
	assert.Len(t, drain(t, local), 1)
	assert.Zero(t, local.Stats().PeakOverdraft)
	local.Close()
}

func TestOverdraftIsRepaidFirstByAnyBuffer(t *testing.T) {
	for _, size := range poolSizes {
		budget := newBudget(t, size+5)
		local := open(t, budget, borrowing(size, 2))
		release(take(t, local, size)...) // so that the next are taken on the fast path
		held := take(t, local, size+2)
		for i, owed := range []int{1, 0} {
			held[i].Release()
			assert.Equal(t, owed, local.Stats().Overdraft)
			assert.Equal(t, size+owed, budget.Stats().Held)
			assert.False(t, local.IsAvailable())
		}
		held[2].Release()
		assert.True(t, local.IsAvailable())
		assert.Equal(t, size, local.Held())
	}
}

func TestOverdraftLeavesRequiredBuffersAlone(t *testing.T) {
	budget := newBudget(t, 11)
	greedy, modest := open(t, budget, borrowing(5, 20)), open(t, budget, sized(5, 5))
	assert.Len(t, drain(t, greedy), 6)

	release(take(t, modest, 5)...)
	budget.ReleaseIdle()
	assert.Empty(t, drain(t, greedy), "the guarantee outlasts the memory")
	assert.Len(t, drain(t, modest), 5)
}

func TestOptionalBuffersLeaveRequiredOnesAlone(t *testing.T) {
	budget := newBudget(t, 10)
	take(t, open(t, budget, borrowing(1, 4)), 5)
	flexible, fixed := open(t, budget, sized(1, 10)), open(t, budget, sized(3, 3))
	require.Equal(t, 6, flexible.Size())
	assert.Len(t, drain(t, flexible), 2)
	assert.Len(t, drain(t, fixed), 3)
}

func TestSubpartitionCapIsSoft(t *testing.T) {
	local := open(t, newBudget(t, 10), pool.LocalConfig{Share: share(10, 10), Subpartitions: 2, MaxPerSubpartition: 2})
	var held []buffer.Buffer
	for _, wantAvailable := range []bool{true, false, false} {
		b, err := local.GetFor(t.Context(), 0)
		require.NoError(t, err)
		held = append(held, b)
		assert.Equal(t, wantAvailable, local.IsAvailable())
		assert.Equal(t, wantAvailable, local.IsAvailableFor(0))
		assert.True(t, local.IsAvailableFor(1))
	}
	available, slice := local.Available(), held[1].Slice(0, 0)
	release(held[:2]...)
	assert.False(t, isReady(available), "a slice keeps the charge")
	slice.Release()
	assert.True(t, isReady(available))
}

func TestChargeEndsWithItsBuffer(t *testing.T) {
	local := open(t, newBudget(t, 2), pool.LocalConfig{Share: share(2, 2), Subpartitions: 1, MaxPerSubpartition: 1})
	b, err := local.TryGetFor(0)
	require.NoError(t, err)
	b.Release()
	release(drain(t, local)...) // the same segment among them, uncharged

	_, err = local.TryGetFor(0)
	require.NoError(t, err)
	assert.False(t, local.IsAvailableFor(0))
}

func TestBadSubpartitionTakesNothing(t *testing.T) {
	local := open(t, newBudget(t, 1), pool.LocalConfig{Share: share(1, 1), Subpartitions: 2, MaxPerSubpartition: 1})
	assert.Panics(t, func() { _, _ = local.TryGetFor(2) })
	assert.Panics(t, func() { _, _ = local.GetFor(t.Context(), -1) })
	assert.Zero(t, local.Held())
}

func TestShrinkingGivesUpIdleSegmentsAtOnceAndTheRestOnRelease(t *testing.T) {
	local := open(t, newBudget(t, 40), sized(1, 40))
	release(take(t, local, 40)...)
	held := take(t, local, 30)
	require.NoError(t, local.Resize(share(1, 2)))
	assert.Equal(t, pool.LocalStats{Size: 2, Held: 30, InUse: 30, Overdraft: 28}, local.Stats())
	for i, b := range held {
		b.Release()
		assert.Equal(t, max(2, 29-i), local.Held())
	}
}

func TestGrowingForgivesDebt(t *testing.T) {
	local := open(t, newBudget(t, 10), borrowing(2, 2))
	take(t, local, 4)
	available := local.Available()
	require.NoError(t, local.Resize(share(2, 5)))
	assert.Zero(t, local.Stats().Overdraft)
	assert.True(t, isReady(available))
}

func TestClosedPool(t *testing.T) {
	budget := newBudget(t, 4)
	local := open(t, budget, pool.LocalConfig{Share: share(2, 4), Subpartitions: 1, MaxPerSubpartition: 1})
	held := take(t, local, 3)
	release(held[1:]...)
	local.Close()
	local.Close()

	assert.ErrorIs(t, tryErr(local), pool.ErrClosed)
	_, err := local.GetFor(t.Context(), 0)
	assert.ErrorIs(t, err, pool.ErrClosed)
	assert.ErrorIs(t, local.Resize(share(1, 1)), pool.ErrClosed)
	assert.True(t, local.IsAvailable() && local.IsAvailableFor(0) && isReady(local.Available()))
	assert.Equal(t, pool.GlobalStats{SegmentSize: 64, Total: 4, Allocated: 3, Held: 1, PeakHeld: 3, InUse: 1}, budget.Stats())

	_, err = held[0].WriteString("still valid")
	assert.NoError(t, err)
	held[0].Release()
	assert.Zero(t, budget.Stats().Held)
}

func TestOrphanedMemoryNeverMeetsANewOwner(t *testing.T) {
	budget := newBudget(t, 1)
	local := open(t, budget, sized(1, 1))
	b := take(t, local, 1)[0]
	_, _ = b.WriteString("old")
	lent, available := b.Bytes(), local.Available()
	segment.Handle(b).Orphan()
	b.Release()
	assert.True(t, isReady(available))
	assert.Zero(t, budget.Stats().Allocated)

	_, _ = take(t, local, 1)[0].WriteString("new")
	assert.Equal(t, "old", string(lent))
}

func TestSteadyUseAllocatesNothing(t *testing.T) {
	if invariants.Enabled {
		t.Skip("leak tracing allocates")
	}
	const size = 100
	config := borrowing(size, 2)
	config.Subpartitions, config.MaxPerSubpartition, config.Notify = 1, 10, func() {}
	budget, ctx := newBudget(t, size+2), t.Context()
	local, held := open(t, budget, config), make([]buffer.Buffer, size+2)
	for name, use := range map[string]func(){
		"Get":    func() { b, _ := local.Get(ctx); b.Release() },
		"TryGet": func() { b, _ := local.TryGet(); b.Release() },
		"GetFor": func() { b, _ := local.GetFor(ctx, 0); b.Release() },
		"select": func() { <-local.Available() },
		"Stats":  func() { local.Stats() },
		"overdraft and refusal": func() {
			for i := range held {
				held[i], _ = local.TryGet()
			}
			if tryErr(local) == nil || local.IsAvailable() {
				t.Error("the pool is not exhausted")
			}
			release(held...)
		},
	} {
		assert.Zero(t, testing.AllocsPerRun(100, use), name)
	}
}
