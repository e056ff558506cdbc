package pool_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/pool"
)

func TestNewcomerLeavesEarlierPoolsTheirRequiredBuffers(t *testing.T) {
	budget := newBudget(t, 8)
	quiet := open(t, budget, sized(2, 2))
	drain(t, open(t, budget, sized(2, 10)))
	newcomer := open(t, budget, sized(4, 4))
	assert.Empty(t, drain(t, newcomer))
	assert.Len(t, drain(t, quiet), 2)
}

func TestNewcomerGetsWhatOthersLeaveIdle(t *testing.T) {
	budget := newBudget(t, 12)
	warmPool(t, budget, sized(1, 3))
	drain(t, open(t, budget, borrowing(1, 8)))
	assert.Len(t, drain(t, open(t, budget, sized(3, 3))), 2)
}

func TestGuaranteeOutlivesItsPools(t *testing.T) {
	budget := newBudget(t, 10)
	region, err := budget.Guarantee(4)
	require.NoError(t, err)
	neighbour := open(t, budget, borrower(1, pool.Unlimited))
	for range 3 {
		a, b := open(t, region, sized(3, 3)), open(t, region, sized(1, 1))
		held := append(drain(t, a), drain(t, b)...)
		require.Len(t, held, 4)
		_, err = region.NewLocal(sized(1, 1))
		require.ErrorContains(t, err, "within a guarantee: not enough network buffers: 1 needed, 0 free of 4")
		a.Close()
		b.Close()
		release(held...)
		drain(t, neighbour)
		stats := budget.Stats()
		require.Equal(t, []int{5, 6, 1}, []int{stats.Required, stats.Held, stats.Pools})
	}

	last := open(t, region, sized(1, 1))
	held := take(t, last, 1)
	var leak *pool.LeakError
	require.ErrorAs(t, region.Close(), &leak)
	assert.Equal(t, 1, leak.Buffers, "the neighbour's are not its business")
	release(held...)
	assert.ErrorIs(t, tryErr(last), pool.ErrClosed)
	_, err = region.NewLocal(sized(1, 1))
	assert.ErrorIs(t, err, pool.ErrClosed)
	assert.Len(t, drain(t, neighbour), 4)

	_, err = budget.Guarantee(10)
	assert.Equal(t, &pool.ShortageError{Needed: 10, Free: 9, Total: 10, SegmentSize: segmentSize}, err)
}

func TestPoolOfAnOldGuaranteeIsNoNewcomer(t *testing.T) {
	budget := newBudget(t, 8)
	region, err := budget.Guarantee(2)
	require.NoError(t, err)
	drain(t, open(t, budget, sized(1, 8)))
	assert.Empty(t, drain(t, open(t, budget, sized(3, 3))))
	assert.Len(t, drain(t, open(t, region, sized(2, 2))), 2)
}

func TestGrowingPoolLeavesLaterPoolsTheirRequiredBuffers(t *testing.T) {
	budget := newBudget(t, 8)
	early, late := open(t, budget, sized(1, 1)), open(t, budget, sized(3, 3))
	drain(t, open(t, budget, sized(1, 8)))
	require.NoError(t, early.Resize(share(4, 4)))
	assert.Len(t, drain(t, early), 1)
	assert.Len(t, drain(t, late), 3)
}

func TestSuccessorIgnoresTheLeakOfAnotherGuarantee(t *testing.T) {
	budget := newBudget(t, 6)
	stuck, err := budget.Guarantee(2)
	require.NoError(t, err)
	region, err := budget.Guarantee(2)
	require.NoError(t, err)
	drain(t, open(t, budget, sized(1, 6)))
	leaky, attempt := open(t, stuck, sized(2, 2)), open(t, region, sized(2, 2))
	take(t, leaky, 2)
	held := take(t, attempt, 2)
	leaky.Close()
	attempt.Close()
	successor := open(t, region, sized(2, 2))
	release(held...)
	assert.Len(t, drain(t, successor), 2)
}

func TestNewcomerInAGuaranteeLeavesEarlierPoolsTheirRequiredBuffers(t *testing.T) {
	budget := newBudget(t, 6)
	take(t, open(t, budget, sized(1, 6)), 4)
	region, err := budget.Guarantee(4)
	require.NoError(t, err)
	early, late := open(t, region, sized(2, 2)), open(t, region, sized(2, 2))
	assert.Empty(t, drain(t, late))
	assert.Len(t, drain(t, early), 2)
}
