package pool_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/buffer"
	"github.com/headrace/headrace/pool"
)

func TestWaiterGetsIdleSegmentsOnceItsOwnAreBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget := newBudget(t, 10)
		local := open(t, budget, sized(1, 9))
		warmPool(t, budget, sized(1, 9))
		held := take(t, local, 1)
		_, result := startGetN(t.Context(), t, local, 8)
		release(held...)
		requireResult(t, result, nil)
	})
}

func TestSecondWaiterGetsIdleSegments(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget := newBudget(t, 10)
		config := sized(1, 1)
		config.Ceiling = 7
		local := open(t, budget, config)
		warmPool(t, budget, sized(1, 9))
		take(t, local, 1)
		ctx, cancel := context.WithCancel(t.Context())
		startGetN(ctx, t, local, 7)
		_, second := startGetN(t.Context(), t, local, 6)
		cancel()
		requireResult(t, second, nil)
	})
}

func TestLargeRequestIsNotStarvedByOtherPools(t *testing.T) {
	for name, size := range map[string]int{"larger than the headroom": 40, "within the headroom": 10} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				budget := defaultBudget(t, 160)
				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				defer time.Sleep(time.Second)
				defer cancel()
				for range 120 / size {
					local := open(t, budget, borrower(1, 1))
					go func() {
						for buffers := make([]buffer.Buffer, size); local.GetN(ctx, buffers) == nil; release(buffers...) {
							time.Sleep(20 * time.Millisecond)
						}
					}()
					time.Sleep(time.Millisecond)
				}
				assert.NoError(t, open(t, budget, borrower(1, 1)).GetN(ctx, make([]buffer.Buffer, 120)))
			})
		})
	}
}

func TestAbandonedRequestDoesNotStopBorrowing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget := newBudget(t, 100)
		local, greedy := open(t, budget, borrower(1, 1)), open(t, budget, borrower(1, 1))
		take(t, open(t, budget, sized(1, 45)), 45)
		require.False(t, isReady(local.AvailableN(60)))
		assert.Len(t, drain(t, greedy), 54)
	})
}

func TestRefusalThatNobodyRepeatsLapses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget := newBudget(t, 100)
		local, greedy := open(t, budget, borrower(1, 1)), open(t, budget, borrower(1, 1))
		held := take(t, greedy, 80)
		require.ErrorIs(t, tryGetN(local, 30), pool.ErrExhausted)
		held[0].Release()
		time.Sleep(time.Second)
		assert.Len(t, drain(t, greedy), 20)
	})
}

// crowd returns a borrower's buffers, which are all that is spare, and pools that it has left short of their size.
func crowd(t *testing.T, n int, notify func(*pool.Local)) (pools []*pool.Local, borrowed []buffer.Buffer) {
	budget := newBudget(t, 2*n+1)
	for i := range n {
		config := sized(1, 2)
		config.Notify = func() { notify(pools[i]) }
		pools = append(pools, open(t, budget, config))
		take(t, pools[i], 1)
	}
	borrowed = drain(t, open(t, budget, borrower(1, 1)))
	for _, local := range pools {
		require.ErrorIs(t, tryErr(local), pool.ErrExhausted)
	}
	return pools, borrowed
}

func TestPoolsThatStoppedAskingDoNotDelayAWaiterInTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pools, borrowed := crowd(t, 200, func(*pool.Local) {})
		w := startWaiter(t.Context(), t, pools[199])
		borrowed[0].Release()
		time.Sleep(50 * time.Millisecond)
		w.requireResult(t, nil)
	})
}

func TestOneSegmentWakesOneOfManyPools(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const n = 100
		budget, notified := newBudget(t, 2*n+1), 0
		hoarded := drain(t, open(t, budget, borrowing(1, n)))
		config := sized(1, 2)
		config.Notify = func() { notified++ }
		var pools []*pool.Local
		for range n {
			pools = append(pools, open(t, budget, config))
		}
		for _, local := range pools {
			require.Len(t, drain(t, local), 1)
		}
		notified = 0
		hoarded[0].Release()
		assert.Equal(t, 1, notified)
	})
}

func TestAheadCountsEarlierPools(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget := newBudget(t, 8)
		config := pool.LocalConfig{Share: share(1, 1), Ceiling: pool.Unlimited}
		hog, first, second := open(t, budget, config), open(t, budget, config), open(t, budget, config)
		held := take(t, hog, 6)
		for _, local := range []*pool.Local{first, second} {
			go local.Lease(t.Context(), 2*segmentSize) //nolint:errcheck // only its place matters
			synctest.Wait()
		}
		require.Equal(t, []int{2, 0, 1}, []int{hog.Ahead(), first.Ahead(), second.Ahead()})

		release(held[0])
		require.Equal(t, 0, second.Ahead())
		release(held[1:]...)
	})
}
