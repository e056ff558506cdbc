package pool_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/buffer"
	"github.com/headrace/headrace/pool"
)

// start runs a call that must block, and returns the channel of its result.
func start(t *testing.T, call func() error) <-chan error {
	t.Helper()
	result := make(chan error, 1)
	go func() { result <- call() }()
	synctest.Wait()
	require.Empty(t, result, "the call did not wait")
	return result
}

func startGetN(ctx context.Context, t *testing.T, local *pool.Local, n int) ([]buffer.Buffer, <-chan error) {
	t.Helper()
	buffers := make([]buffer.Buffer, n)
	return buffers, start(t, func() error { return local.GetN(ctx, buffers) })
}

func requireResult(t *testing.T, result <-chan error, want error) {
	t.Helper()
	synctest.Wait()
	require.Len(t, result, 1, "the call still waits")
	require.ErrorIs(t, <-result, want)
}

func TestWaiterIsPassedOverOnlySoOften(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		local := open(t, newBudget(t, 1), sized(1, 1))
		held := take(t, local, 1)[0]
		w := startWaiter(t.Context(), t, local)
		for passed := 0; w.isWaiting(); passed++ {
			require.Less(t, passed, 10)
			held.Release()
			if b, err := local.TryGet(); err == nil {
				held = b
			}
		}
		w.requireResult(t, nil)
	})
}

func TestGoroutinesThatEachNeedMuchOfAPoolAllFinish(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget := newBudget(t, 400)
		local := open(t, budget, sized(1, 400))
		var group sync.WaitGroup
		for i := range 50 {
			group.Go(func() {
				buffers := make([]buffer.Buffer, 150+i)
				if assert.NoError(t, local.GetN(t.Context(), buffers)) {
					time.Sleep(time.Millisecond)
					release(buffers...)
				}
			})
		}
		group.Wait()
		assert.NoError(t, budget.Close())
	})
}

func TestTryGetNTakesAllOrNone(t *testing.T) {
	local := open(t, newBudget(t, 10), pool.LocalConfig{Share: share(2, 4), Overdraft: 1})
	held, buffers := take(t, local, 2), make([]buffer.Buffer, 4)
	require.ErrorIs(t, local.TryGetN(buffers), pool.ErrExhausted)
	assert.Equal(t, make([]buffer.Buffer, 4), buffers)
	assert.Equal(t, 2, local.Stats().InUse)
	assert.False(t, local.IsAvailableN(4))

	available := local.AvailableN(4)
	held[0].Release()
	assert.True(t, isReady(available))
	require.NoError(t, local.TryGetN(buffers))
	assert.Equal(t, 1, local.Stats().Overdraft)
	for _, b := range buffers {
		assert.Zero(t, b.Len())
	}
	release(append(buffers, held[1])...)
	require.NoError(t, local.TryGetN(buffers), "from idle segments")
	assert.Equal(t, 4, local.Stats().InUse)
	assert.NoError(t, local.TryGetN(nil))
}

func TestRequestThatCanNeverFitIsRefusedAtOnce(t *testing.T) {
	budget := newBudget(t, 10)
	local := open(t, budget, pool.LocalConfig{Share: share(1, 6), Overdraft: 1})
	take(t, local, 1)
	assert.EqualError(t, local.GetN(t.Context(), make([]buffer.Buffer, 8)),
		"request is too large: 8 segments at once, from a pool that can hold 7; raise its Share.Max or Ceiling, or the budget")
	_, err := local.Lease(t.Context(), 1<<62)
	assert.ErrorIs(t, err, pool.ErrTooLarge)
	assert.True(t, local.IsAvailableN(8), "so that a waiting task finds out")

	open(t, budget, sized(4, 4))
	assert.Equal(t, &pool.ShortageError{Needed: 7, Free: 6, Total: 10, SegmentSize: segmentSize},
		local.GetN(t.Context(), make([]buffer.Buffer, 7)))
}

func TestLargeRequestIsNotStarvedBySmallOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		local := open(t, newBudget(t, 4), sized(4, 4))
		held := take(t, local, 4)
		large, result := startGetN(t.Context(), t, local, 3)
		small := startWaiter(t.Context(), t, local)
		for _, b := range held[:2] {
			b.Release()
			require.ErrorIs(t, tryErr(local), pool.ErrExhausted)
			require.False(t, local.IsAvailable())
			require.True(t, small.isWaiting())
		}
		assert.Equal(t, 2, local.Stats().InUse, "the waiter holds no part")
		held[2].Release()
		requireResult(t, result, nil)
		large[0].Release()
		small.requireResult(t, nil)
	})
}

func TestWaiterThatLeavesTheLineLetsTheNextIn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget := newBudget(t, 4)
		local := open(t, budget, sized(4, 4))
		take(t, local, 2)
		ctx, cancel := context.WithCancel(t.Context())
		_, first := startGetN(ctx, t, local, 3)
		_, second := startGetN(t.Context(), t, local, 2)
		_, third := startGetN(t.Context(), t, local, 2)
		cancel()
		requireResult(t, first, context.Canceled)
		requireResult(t, second, nil)
		local.Close()
		requireResult(t, third, pool.ErrClosed)
	})
}

func TestWaiterFailsOnceNewcomersLeaveItTooLittle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget := newBudget(t, 4)
		local := open(t, budget, sized(1, 4))
		take(t, local, 1)
		_, result := startGetN(t.Context(), t, local, 4)
		open(t, budget, sized(1, 1))
		var shortage *pool.ShortageError
		require.ErrorAs(t, <-result, &shortage)
	})
}

// startImpatient returns a call of Get that has been passed over until it joined
// the line. It replaces the buffer that it uses for that.
func startImpatient(t *testing.T, local *pool.Local, held *buffer.Buffer) *waiter {
	t.Helper()
	for {
		w := startWaiter(t.Context(), t, local)
		for passed := 0; w.isWaiting(); passed++ {
			if passed == 8 {
				return w
			}
			held.Release()
			*held, _ = local.TryGet()
		}
		*held = w.buffer // it won a race, which is rare
	}
}

func TestAvailableNSeesThePoolGrow(t *testing.T) {
	local := open(t, newBudget(t, 10), sized(4, 4))
	take(t, local, 2)
	available := local.AvailableN(4)
	require.NoError(t, local.Resize(share(6, 6)))
	assert.True(t, isReady(available))
}

func TestWaitersAreServedByTheirOwnPoolsReleases(t *testing.T) {
	t.Run("while the headroom is in use", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			budget := defaultBudget(t, 32)
			local := open(t, budget, sized(1, 5))
			held := take(t, local, 5)
			drain(t, open(t, budget, borrower(1, 1)))
			take(t, open(t, budget, sized(2, 2)), 2)
			w := startImpatient(t, local, &held[0])
			held[0].Release()
			w.requireResult(t, nil)
		})
	})
	t.Run("beside a borrower", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			budget := newBudget(t, 10)
			local, greedy := open(t, budget, sized(1, 5)), open(t, budget, borrower(1, 1))
			held := take(t, local, 5)
			_, result := startGetN(t.Context(), t, local, 3)
			for _, b := range held[:3] {
				drain(t, greedy)
				b.Release()
			}
			requireResult(t, result, nil)
		})
	})
}

func TestRefusedRequestLeavesThePoolItsBuffers(t *testing.T) {
	budget, notified := newBudget(t, 10), 0
	config := sized(1, 5)
	config.Notify = func() { notified++ }
	local := warmPool(t, budget, config)
	take(t, local, 2)
	notified = 0
	require.ErrorIs(t, tryGetN(local, 4), pool.ErrExhausted)
	_, err := local.TryLease(4 * segmentSize)
	require.ErrorIs(t, err, pool.ErrExhausted)
	assert.Zero(t, notified, "an owner that asks again on each notice would spin")
	assert.Equal(t, 5, local.Held())
}

func TestLargeRequestOfAStarvedPoolTimesOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget := newBudget(t, 8)
		drain(t, open(t, budget, sized(1, 8)))
		_, result := startGetN(t.Context(), t, open(t, budget, sized(2, 4)), 3)
		assert.Equal(t, 1, budget.Stats().Starved)
		time.Sleep(requestTimeout)
		requireResult(t, result, pool.ErrRequestTimeout)
	})
}

func TestAvailableNLearnsThatItIsHopelessBehindASmallerOne(t *testing.T) {
	budget := newBudget(t, 6)
	local := open(t, budget, sized(1, 6))
	take(t, local, 5)
	small, large := local.AvailableN(2), local.AvailableN(6)
	open(t, budget, sized(1, 1))
	assert.False(t, isReady(small))
	assert.True(t, isReady(large))
}
