package pool_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/pool"
)

func lease(t *testing.T, local *pool.Local, bytes int64) *pool.Lease {
	t.Helper()
	l, err := local.TryLease(bytes)
	require.NoError(t, err)
	return &l
}

func TestLeasesAddUpToSegments(t *testing.T) {
	budget := newBudget(t, 3)
	local := warmPool(t, budget, sized(3, 3))
	a, b, empty := lease(t, local, 40), lease(t, local, 40), lease(t, local, 0)
	stats := budget.Stats()
	assert.Equal(t, []int64{80, 3, 1}, []int64{stats.Leased, int64(stats.Held), int64(stats.Allocated)}, "idle memory makes way")
	held := drain(t, local)
	assert.Len(t, held, 1)

	require.ErrorIs(t, a.TryGrow(49), pool.ErrExhausted)
	require.NoError(t, a.TryGrow(48))
	assert.EqualValues(t, 88, a.Size())
	a.Shrink(64)
	held = append(held, drain(t, local)...)
	assert.Len(t, held, 2)

	release(held...)
	a.Release()
	empty.Release()
	assert.EqualError(t, budget.Close(), "0 buffers and 40 leased bytes were not released")
	b.Release()
	assert.Zero(t, budget.Stats().Held)
	_, err := local.TryLease(1)
	assert.ErrorIs(t, err, pool.ErrClosed)
}

func TestMisuseOfALease(t *testing.T) {
	local := open(t, newBudget(t, 2), sized(2, 2))
	_, err := local.TryLease(-1)
	require.EqualError(t, err, "the size of a lease is -1, want 0 or more")
	l := lease(t, local, 10)
	twin := *l
	assert.Panics(t, func() { l.Shrink(11) })
	l.Release()
	assert.Panics(t, l.Release)
	assert.Panics(t, twin.Release)
	assert.Panics(t, func() { _ = l.TryGrow(1) })
	assert.Len(t, drain(t, local), 2, "the counts stay right")
	assert.NotPanics(t, new(pool.Lease).Release)
}

func TestLeaseWaitsForRoomInTheLastSegment(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		local := open(t, newBudget(t, 1), sized(1, 1))
		first := lease(t, local, 40)
		lease(t, local, 20)
		result := start(t, func() error { _, err := local.Lease(t.Context(), 30); return err })
		first.Release()
		requireResult(t, result, nil)
		assert.EqualValues(t, 50, local.Stats().Leased)
	})
}

func TestEndOfALeaseWakesAGet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		local := open(t, newBudget(t, 1), sized(1, 1))
		l := lease(t, local, 1)
		w := startWaiter(t.Context(), t, local)
		l.Release()
		w.requireResult(t, nil)
	})
}

func TestChargeHoldsBackOnlyOptionalBuffers(t *testing.T) {
	budget := newBudget(t, 10)
	local := warmPool(t, budget, sized(2, 10))
	local.Trim()
	require.Equal(t, 2, local.Held())
	charge := budget.Charge(5*segmentSize + 1)
	assert.Equal(t, 4, budget.Stats().Allocated)
	held := drain(t, local)
	assert.Len(t, held, 4)

	require.NoError(t, charge.TryGrow(1<<40))
	release(held...)
	budget.ReleaseIdle()
	assert.Len(t, drain(t, local), 2)
	available := local.Available()
	charge.Release()
	assert.True(t, isReady(available))
	assert.Zero(t, budget.Stats().Charged)
}

func TestSmallLeasesDoNotPassAWaiter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		local := open(t, newBudget(t, 2), sized(2, 2))
		first := lease(t, local, 1)
		_, result := startGetN(t.Context(), t, local, 2)
		_, err := local.TryLease(1)
		require.ErrorIs(t, err, pool.ErrExhausted)
		first.Release()
		requireResult(t, result, nil)
	})
}

func TestLeaseCanHaveThePoolsIdleSegments(t *testing.T) {
	budget := defaultBudget(t, 32)
	local := warmPool(t, budget, sized(1, 5))
	take(t, local, 3)
	drain(t, open(t, budget, borrower(1, 1)))
	take(t, open(t, budget, sized(2, 2)), 2)
	require.True(t, local.IsAvailableN(1))
	lease(t, local, segmentSize)
}

func TestChargeTakesOptionalSegmentsFromPools(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget := newBudget(t, 10)
		local := warmPool(t, budget, sized(2, 10))
		charge := budget.Charge(6 * segmentSize)
		assert.Equal(t, 4, budget.Stats().Allocated)
		assert.Len(t, drain(t, local), 4)
		charge.Release()

		held := drain(t, local)
		budget.Charge(6 * segmentSize)
		release(held...)
		time.Sleep(time.Second)
		assert.Equal(t, 4, budget.Stats().Allocated, "those in use follow when they are released")
	})
}
