package pool_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/buffer"
	"github.com/headrace/headrace/pool"
)

// A standstill is a budget of 4 segments, all in use: one by a pool with
// overdraft, two on that overdraft, and one by the stuck pool.
type standstill struct {
	budget         *pool.Global
	stuck, hoarder *pool.Local
	own, hoarded   []buffer.Buffer
	notified       chan struct{}
}

func newStandstill(t *testing.T, stuck pool.Share) *standstill {
	t.Helper()
	s := &standstill{budget: newBudget(t, 4), notified: make(chan struct{}, 100)}
	s.hoarder = open(t, s.budget, borrowing(1, 2))
	s.hoarded = take(t, s.hoarder, 3)
	s.stuck = open(t, s.budget, pool.LocalConfig{Share: stuck, Notify: func() { s.notified <- struct{}{} }})
	s.own = take(t, s.stuck, 1)
	return s
}

func TestEveryKindOfWaiterIsWoken(t *testing.T) {
	ownRelease := func(s *standstill) { release(s.own...) }
	otherRelease := func(s *standstill) { s.hoarded[0].Release() }
	for name, c := range map[string]struct {
		share pool.Share
		event func(*standstill)
		want  error
	}{
		"at its size, own release":         {share(1, 1), ownRelease, nil},
		"owed optional, own release":       {share(1, 3), ownRelease, nil},
		"owed required, own release":       {share(3, 3), ownRelease, nil},
		"owed optional, other's release":   {share(1, 3), otherRelease, nil},
		"owed required, other's release":   {share(3, 3), otherRelease, nil},
		"release to a closed pool":         {share(3, 3), func(s *standstill) { s.hoarder.Close(); otherRelease(s) }, nil},
		"growth":                           {share(1, 1), func(s *standstill) { otherRelease(s); _ = s.stuck.Resize(share(1, 2)) }, nil},
		"growth, and then other's release": {share(1, 1), func(s *standstill) { _ = s.stuck.Resize(share(1, 2)); synctest.Wait(); otherRelease(s) }, nil},
		"pool closed at its size":          {share(1, 1), func(s *standstill) { s.stuck.Close() }, pool.ErrClosed},
		"pool closed while owed":           {share(3, 3), func(s *standstill) { s.stuck.Close() }, pool.ErrClosed},
		"budget closed":                    {share(3, 3), func(s *standstill) { _ = s.budget.Close() }, pool.ErrClosed},
		"request timeout":                  {share(3, 3), func(*standstill) { time.Sleep(requestTimeout) }, pool.ErrRequestTimeout},
	} {
		t.Run(name+"/Get", func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newStandstill(t, c.share)
				w := startWaiter(t.Context(), t, s.stuck)
				c.event(s)
				w.requireResult(t, c.want)
			})
		})
		t.Run(name+"/Available", func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newStandstill(t, c.share)
				first, second := s.stuck.Available(), s.stuck.Available()
				require.False(t, isReady(first))
				c.event(s)
				synctest.Wait()
				assert.True(t, isReady(first) && isReady(second))
				assert.ErrorIs(t, tryErr(s.stuck), c.want)
			})
		})
		t.Run(name+"/Notify", func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newStandstill(t, c.share)
				require.ErrorIs(t, tryErr(s.stuck), pool.ErrExhausted)
				require.Empty(t, s.notified)
				c.event(s)
				synctest.Wait()
				assert.NotEmpty(t, s.notified)
				assert.ErrorIs(t, tryErr(s.stuck), c.want)
			})
		})
	}
}

// A buffer taken on the fast path tells nobody of its release, unless a waiter has asked.
func TestReleaseOfAnyBufferWakes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, size := range poolSizes {
			for _, i := range []int{0, size / 2, size - 1} {
				local := open(t, newBudget(t, size), sized(size, size))
				release(take(t, local, size)...)
				held := take(t, local, size)
				available := local.Available()
				held[i].Release()
				require.True(t, isReady(available), "buffer %d of %d", i, size)

				held[i] = take(t, local, 1)[0]
				w := startWaiter(t.Context(), t, local)
				held[i].Release()
				w.requireResult(t, nil)
			}
		}
	})
}

func TestOneEventServesManyWaiters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		local := open(t, newBudget(t, 10), sized(1, 1))
		take(t, local, 1)
		var waiters []*waiter
		for range 8 {
			waiters = append(waiters, startWaiter(t.Context(), t, local))
		}
		require.NoError(t, local.Resize(share(1, 6)))
		synctest.Wait()
		local.Close()
		results := map[error]int{}
		for _, w := range waiters {
			require.False(t, w.isWaiting())
			results[w.err]++
		}
		assert.Equal(t, map[error]int{nil: 5, pool.ErrClosed: 3}, results)
	})
}

func TestWaitEndsWithTheContextsCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		local := open(t, newBudget(t, 1), sized(1, 1))
		held, cause := take(t, local, 1), errors.New("job stopped")
		ctx, cancel := context.WithCancelCause(t.Context())
		w := startWaiter(ctx, t, local)
		cancel(cause)
		w.requireResult(t, cause)

		release(held...)
		_, err := local.Get(ctx)
		assert.ErrorIs(t, err, cause, "even with a buffer free")
		_, err = local.GetFor(ctx, 0)
		assert.ErrorIs(t, err, cause)
		assert.ErrorIs(t, local.GetN(ctx, held), cause)
		_, err = local.Lease(ctx, 1)
		assert.ErrorIs(t, err, cause)
	})
}

func TestWaiterThatGivesUpStrandsNoBuffer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for round := range 200 {
			budget := newBudget(t, 1)
			local := open(t, budget, sized(1, 1))
			held := take(t, local, 1)
			ctx, cancel := context.WithCancel(t.Context())
			first, second := startWaiter(ctx, t, local), startWaiter(t.Context(), t, local)
			race(round, cancel, held[0].Release)
			require.False(t, first.isWaiting())
			if first.err == nil {
				first.buffer.Release()
			}
			second.requireResult(t, nil)
			second.buffer.Release()
			require.NoError(t, budget.Close())
		}
	})
}

func TestGetForChargesAfterWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		local := open(t, newBudget(t, 2), pool.LocalConfig{Share: share(2, 2), Subpartitions: 2, MaxPerSubpartition: 1})
		held := take(t, local, 2)
		time.AfterFunc(time.Second, func() { release(held...) })
		_, err := local.GetFor(t.Context(), 1)
		require.NoError(t, err)
		synctest.Wait()
		assert.True(t, local.IsAvailableFor(0))
		assert.False(t, local.IsAvailableFor(1))
	})
}

func TestRequiredBuffersArriveAsProducersDrain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget := newBudget(t, 8)
		producer := open(t, budget, pool.DefaultLocalConfig(share(1, 8)))
		held := take(t, producer, 8)
		consumer := open(t, budget, sized(5, 5))
		for _, b := range held[:5] {
			w := startWaiter(t.Context(), t, consumer)
			time.Sleep(requestTimeout - 1) // each arrival starts the timeout afresh
			b.Release()
			require.ErrorIs(t, tryErr(producer), pool.ErrExhausted)
			w.requireResult(t, nil)
		}
	})
}

func TestRequestTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStandstill(t, share(2, 2))
		first := startWaiter(t.Context(), t, s.stuck)
		time.Sleep(requestTimeout - 1)
		open(t, s.budget, sized(1, 1)).Close() // no reason to start afresh
		second := startWaiter(t.Context(), t, s.stuck)
		require.True(t, first.isWaiting())
		time.Sleep(time.Nanosecond)
		first.requireResult(t, pool.ErrRequestTimeout)
		second.requireResult(t, pool.ErrRequestTimeout)

		s.hoarded[0].Release()
		assert.Len(t, drain(t, s.stuck), 1, "the pool recovers")
	})
}

func TestRequestTimeoutOfZero(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget, err := pool.NewGlobal(pool.Config{Memory: 2 * segmentSize, SegmentSize: segmentSize})
		require.NoError(t, err)
		take(t, open(t, budget, sized(1, 2)), 2)
		start := time.Now()
		_, err = open(t, budget, sized(1, 1)).Get(t.Context())
		assert.ErrorIs(t, err, pool.ErrRequestTimeout)
		assert.Zero(t, time.Since(start))
	})
}

func TestBackPressureNeverTimesOut(t *testing.T) {
	for _, stuck := range []pool.Share{share(1, 1), share(1, 3)} {
		synctest.Test(t, func(t *testing.T) {
			w := startWaiter(t.Context(), t, newStandstill(t, stuck).stuck)
			time.Sleep(100 * requestTimeout)
			assert.True(t, w.isWaiting())
		})
	}
}

func TestPoolThatGetsByOnFewerBuffersDoesNotTimeOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStandstill(t, share(3, 3))
		b := s.own[0]
		for range 5 {
			w := startWaiter(t.Context(), t, s.stuck)
			time.Sleep(requestTimeout - 1)
			b.Release()
			w.requireResult(t, nil)
			b = w.buffer
		}
	})
}

func TestRequestTimeoutFollowsTheRequiredShare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStandstill(t, share(1, 3))
		w := startWaiter(t.Context(), t, s.stuck)
		require.NoError(t, s.stuck.Resize(share(3, 3)))
		time.Sleep(requestTimeout)
		w.requireResult(t, pool.ErrRequestTimeout)

		require.NoError(t, s.stuck.Resize(share(1, 3)))
		require.NoError(t, s.stuck.Resize(share(3, 3)))
		assert.ErrorIs(t, tryErr(s.stuck), pool.ErrExhausted, "a new claim has a new timeout")
	})
}

func TestShortageThatHasEndedDoesNotCountTowardsTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStandstill(t, share(2, 2))
		require.ErrorIs(t, tryErr(s.stuck), pool.ErrExhausted)
		s.hoarded[0].Release()
		time.Sleep(2 * requestTimeout)
		require.NoError(t, s.stuck.Resize(share(3, 3)))
		take(t, s.stuck, 1)
		assert.ErrorIs(t, tryErr(s.stuck), pool.ErrExhausted)
	})
}

// Notify would deadlock here if any lock of the pool were held.
func TestNotifyMayCallThePool(t *testing.T) {
	budget, calls := newBudget(t, 4), 0
	var local *pool.Local
	local = open(t, budget, pool.LocalConfig{Share: share(1, 2), Overdraft: 1, Notify: func() {
		calls++
		budget.Stats()
		local.IsAvailable()
	}})
	held := take(t, local, 3)
	for i, event := range []func(){
		held[0].Release,
		func() { require.NoError(t, local.Resize(share(1, 3))) },
		held[1].Release,
		// These two make a free buffer look taken for an instant, so they must notify too.
		func() { budget.ReleaseIdle() },
		func() { release(take(t, local, 1)...); calls = 0; require.NoError(t, local.Resize(share(1, 1))) },
		local.Close,
		held[2].Release,
	} {
		calls = 0
		event()
		assert.Positive(t, calls, "event %d", i)
	}
}
