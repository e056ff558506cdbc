package pool_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/buffer"
	"github.com/headrace/headrace/internal/invariants"
	"github.com/headrace/headrace/pool"
)

func newCache(t *testing.T, local *pool.Local, size int) *pool.Cache {
	t.Helper()
	cache, err := local.NewCache(size)
	require.NoError(t, err)
	return cache
}

func takeCached(t *testing.T, cache *pool.Cache, n int) []buffer.Buffer {
	t.Helper()
	held := make([]buffer.Buffer, n)
	for i := range held {
		var err error
		held[i], err = cache.TryGet()
		require.NoError(t, err)
	}
	return held
}

func cycle(t *testing.T, cache *pool.Cache, n int) {
	t.Helper()
	for range 3 {
		for _, b := range takeCached(t, cache, n) {
			cache.Release(b)
		}
	}
}

// fullCache returns a cache that keeps all it can.
func fullCache(t *testing.T, local *pool.Local, size int) *pool.Cache {
	t.Helper()
	cache, before := newCache(t, local, size), local.Stats().InUse
	cycle(t, cache, size)
	require.Equal(t, before+size, local.Stats().InUse)
	return cache
}

func TestCacheKeepsUpToItsSize(t *testing.T) {
	for _, size := range []int{4, 40, 400} {
		budget := newBudget(t, size)
		local := open(t, budget, sized(size, size))
		cache := fullCache(t, local, size/2)
		cycle(t, cache, size)
		assert.LessOrEqual(t, local.Stats().InUse, size/2)

		held := takeCached(t, cache, size)
		_, err := cache.TryGet()
		require.ErrorIs(t, err, pool.ErrExhausted)
		release(held...)
		cycle(t, cache, 1)
		cache.Close()
		cache.Close()
		_, err = cache.Get(t.Context())
		assert.ErrorIs(t, err, pool.ErrClosed)
		assert.NoError(t, budget.Close())
	}
}

func TestCacheHandsOutEmptyBuffersAndSeesItsContext(t *testing.T) {
	cache := fullCache(t, open(t, newBudget(t, 2), sized(2, 2)), 1)
	ctx, cancel := context.WithCancel(t.Context())
	use := func() {
		b, err := cache.Get(ctx)
		if err != nil || b.Len() != 0 {
			t.Fatalf("got %v, or a buffer with bytes", err)
		}
		_, _ = b.WriteString("used")
		cache.Release(b)
	}
	if allocations := testing.AllocsPerRun(10, use); !invariants.Enabled {
		assert.Zero(t, allocations)
	}
	cancel()
	_, err := cache.Get(ctx)
	assert.ErrorIs(t, err, context.Canceled)
}

func TestStaleHandlesFromACachePanic(t *testing.T) {
	local := open(t, newBudget(t, 2), sized(2, 2))
	cache := fullCache(t, local, 1)
	var stale []buffer.Buffer
	check := func() {
		for _, b := range stale {
			for _, misuse := range []func(){func() { b.Bytes() }, b.Retain, b.Release, func() { cache.Release(b) }} {
				require.PanicsWithValue(t, "headrace: buffer used after its last release", misuse)
			}
		}
	}
	random := rand.New(rand.NewPCG(1, 0))
	for range 40 {
		b, err := []func() (buffer.Buffer, error){cache.TryGet, cache.TryGet, local.TryGet}[random.IntN(3)]()
		require.NoError(t, err)
		check()
		[]func(buffer.Buffer){cache.Release, cache.Release, buffer.Buffer.Release}[random.IntN(3)](b)
		stale = append(stale, b)
		check()
	}
}

func TestCacheKeepsOnlyWhatIsItsToKeep(t *testing.T) {
	budget := newBudget(t, 6)
	config := pool.LocalConfig{Share: share(4, 4), Subpartitions: 1, MaxPerSubpartition: 1}
	local, other := open(t, budget, config), open(t, budget, sized(2, 2))
	cache, foreign := fullCache(t, local, 2), fullCache(t, other, 1)

	b := takeCached(t, cache, 1)[0]
	_, _ = b.WriteString("shared")
	view := b.Slice(0, 6)
	cache.Release(b)
	cycle(t, cache, 1)
	assert.Equal(t, "shared", string(view.Bytes()))
	view.Release()

	cache.Release(takeCached(t, foreign, 1)[0])
	assert.Zero(t, other.Stats().InUse)

	b, err := local.TryGetFor(0)
	require.NoError(t, err)
	cache.Release(b)
	assert.True(t, local.IsAvailableFor(0))
}

func TestCachesAreSmallerThanTheRequiredShare(t *testing.T) {
	local := open(t, newBudget(t, 10), sized(5, 10))
	first := newCache(t, local, 3)
	_, err := local.NewCache(2)
	assert.EqualError(t, err, "the size of a cache is 2, want 1 or more, and less than the 2 required buffers that the pool has outside caches")
	_, err = local.NewCache(0)
	assert.Error(t, err)
	assert.EqualError(t, local.Resize(share(3, 10)), "pool.Share.Required is 3, want more than the 3 buffers of the pool's caches")
	first.Close()
	newCache(t, local, 4)
	local.Close()
	_, err = local.NewCache(1)
	assert.ErrorIs(t, err, pool.ErrClosed)
}

func TestIdleCacheStarvesNoWaiter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget := newBudget(t, 12)
		local := open(t, budget, sized(4, 12))
		open(t, budget, sized(1, 12))
		fullCache(t, local, 3)
		held := drain(t, local)
		w := startWaiter(t.Context(), t, local)
		held[0].Release()
		w.requireResult(t, nil)

		_, result := startGetN(t.Context(), t, local, 8)
		release(append(held[1:], w.buffer)...)
		requireResult(t, result, nil)

		var shortage *pool.ShortageError
		assert.ErrorAs(t, local.GetN(t.Context(), make([]buffer.Buffer, 9)), &shortage)
		assert.ErrorIs(t, local.GetN(t.Context(), make([]buffer.Buffer, 10)), pool.ErrTooLarge)
	})
}

func TestCacheOfAStarvedPoolKeepsNothing(t *testing.T) {
	budget := newBudget(t, 5)
	hoard := take(t, open(t, budget, sized(1, 5)), 4)
	local := open(t, budget, sized(4, 4))
	cache := newCache(t, local, 3)
	cycle(t, cache, 1)
	assert.Zero(t, local.Stats().InUse)
	release(hoard...)
	cycle(t, cache, 3)
	assert.Equal(t, 3, local.Stats().InUse)
}

func TestCacheGivesBackWhatOthersWaitFor(t *testing.T) {
	for name, call := range map[string]func(*pool.Cache, buffer.Buffer){
		"Release": (*pool.Cache).Release,
		"TryGet":  func(cache *pool.Cache, _ buffer.Buffer) { _, _ = cache.TryGet() },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				local := open(t, newBudget(t, 40), sized(40, 40))
				cache := fullCache(t, local, 30)
				b := takeCached(t, cache, 1)[0]
				take(t, local, 10)
				_, result := startGetN(t.Context(), t, local, 5)
				call(cache, b)
				requireResult(t, result, nil)
			})
		})
	}
}

func TestCacheRepaysALoanAndFollowsItsPool(t *testing.T) {
	budget := newBudget(t, 10)
	local := open(t, budget, borrower(4, 4))
	cache := fullCache(t, local, 3)
	held := takeCached(t, cache, 10)
	newcomer := open(t, budget, sized(6, 6))
	available := newcomer.Available()
	for _, b := range held {
		cache.Release(b)
	}
	assert.True(t, isReady(available))
	assert.Len(t, drain(t, newcomer), 6)

	cycle(t, cache, 3)
	local.Close()
	_, err := cache.TryGet()
	assert.ErrorIs(t, err, pool.ErrClosed)
	assert.Zero(t, local.Held())
}

func TestCacheAndItsBuffersCanLeak(t *testing.T) {
	budget := newBudget(t, 4)
	cache := fullCache(t, open(t, budget, sized(4, 4)), 3)
	b, _ := cache.TryGet()
	var leak *pool.LeakError
	require.ErrorAs(t, budget.Close(), &leak)
	assert.Equal(t, 3, leak.Buffers)

	cache.Close()
	require.ErrorAs(t, budget.Close(), &leak)
	assert.Equal(t, 1, leak.Buffers)
	if invariants.Enabled {
		assert.NotContains(t, leak.Stacks[0], "fullCache", "the last taker is named")
	}
	cache.Release(b)
	assert.NoError(t, budget.Close())
}

// Tasks with caches pass buffers to each other, go idle with full caches, and share
// the budget with pools that come and go.
func TestCachesUnderStress(t *testing.T) {
	for seed, required := range []int{4, 7, 40} {
		t.Run(fmt.Sprint("required=", required), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				defer cancel()
				s := &stress{t: t, ctx: ctx, budget: newBudget(t, 3*required), total: 3 * required}
				local, passed := open(t, s.budget, borrower(required, required+1)), make(chan stamped)
				var tasks sync.WaitGroup
				for i := range 3 {
					cache := newCache(t, local, (required-1)/3)
					defer cache.Close()
					tasks.Go(func() { s.useCache(cache, passed, rand.New(rand.NewPCG(uint64(seed), uint64(i)))) })
				}
				tasks.Go(func() {
					for random := rand.New(rand.NewPCG(uint64(seed), 3)); random.IntN(5) > 0; {
						s.task(random)
					}
				})
				go func() { tasks.Wait(); close(passed) }()
				for b := range passed {
					s.disown(b)
				}
				assert.Less(t, s.budget.Stats().InUse, required)
			})
		})
	}
}

func (s *stress) useCache(cache *pool.Cache, passed chan<- stamped, random *rand.Rand) {
	for range 500 + random.IntN(2000) {
		b, err := cache.Get(s.ctx)
		if !assert.NoError(s.t, err) {
			return
		}
		var held []stamped
		for ; err == nil; b, err = cache.TryGet() {
			if held = append(held, s.own(b)); random.IntN(4) == 0 {
				break
			}
		}
		for _, b := range held {
			switch random.IntN(20) {
			case 0:
				passed <- b
			case 1:
				runtime.Gosched()
				fallthrough
			default:
				s.forget(b)
				cache.Release(b.Buffer)
			}
		}
	}
}
