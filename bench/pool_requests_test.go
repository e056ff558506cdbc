package bench

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/semaphore"

	"github.com/headrace/headrace/buffer"
	"github.com/headrace/headrace/pool"
)

// handPool is what a user would write: a semaphore for the bound, and sync.Pool for the memory.
type handPool struct {
	bound *semaphore.Weighted
	free  sync.Pool
}

type handBuffer = *[formsSegment]byte

func newHandPool(segments int) *handPool {
	return &handPool{semaphore.NewWeighted(int64(segments)), sync.Pool{New: func() any { return new([formsSegment]byte) }}}
}

func (p *handPool) get(ctx context.Context, buffers []handBuffer) {
	_ = p.bound.Acquire(ctx, int64(len(buffers)))
	for i := range buffers {
		buffers[i] = p.free.Get().(handBuffer)
	}
}

func (p *handPool) release(buffers []handBuffer) {
	for _, buf := range buffers {
		p.free.Put(buf)
	}
	p.bound.Release(int64(len(buffers)))
}

func releaseAll(buffers []buffer.Buffer) {
	for _, buf := range buffers {
		buf.Release()
	}
}

// inParallel splits the ops among goroutines, each with a function of its own for one op.
func inParallel(goroutines int, newOp func() func()) func(n int) {
	ops := make([]func(), goroutines)
	for i := range ops {
		ops[i] = newOp()
	}
	return func(n int) {
		var group sync.WaitGroup
		for i, op := range ops {
			group.Go(func() {
				for range share(n, goroutines, i) {
					op()
				}
			})
		}
		group.Wait()
	}
}

// A requestShape has goroutines make requests of one size. Where there are more of
// them than the pool can serve at once, each yields while it holds its request.
type requestShape struct{ size, capacity, goroutines int }

func (s requestShape) name(unit string) string {
	return fmt.Sprintf("%s=%d-of-%d-by-%d", unit, s.size, s.capacity, s.goroutines)
}

func (s requestShape) hold() {
	if int64(s.size)*int64(s.goroutines) > int64(s.capacity) {
		runtime.Gosched()
	}
}

// One op takes and releases all the buffers of one request.
func BenchmarkPoolGetN(b *testing.B) {
	for _, s := range []requestShape{
		{2, 2048, 1}, {16, 2048, 1}, {160, 2048, 1}, {1600, 20480, 1},
		{2, 2048, 2}, {160, 2048, 2}, {3, 7, 16}, {160, 2048, 50}, {1600, 20480, 500},
	} {
		timeRequests(b, s.name("buffers"), "headrace", func(b *testing.B) func(int) {
			local, ctx := formsPool(b, s.capacity, 0, 0), b.Context()
			return inParallel(s.goroutines, func() func() {
				buffers := make([]buffer.Buffer, s.size, s.size+16)
				return func() {
					_ = local.GetN(ctx, buffers)
					s.hold()
					releaseAll(buffers)
				}
			})
		})
		timeRequests(b, s.name("buffers"), "semaphore", func(b *testing.B) func(int) {
			peer, ctx := newHandPool(s.capacity), b.Context()
			return inParallel(s.goroutines, func() func() {
				buffers := make([]handBuffer, s.size, s.size+16)
				return func() {
					peer.get(ctx, buffers)
					s.hold()
					peer.release(buffers)
				}
			})
		})
	}
}

// timeRequests is timeForm for ops that may take too long for its warm-up.
func timeRequests(b *testing.B, name, impl string, open func(b *testing.B) (run func(n int))) {
	b.Run(name+"/impl="+impl, func(b *testing.B) {
		run := open(b)
		run(500)
		b.ReportAllocs()
		b.ResetTimer()
		run(b.N)
		b.StopTimer()
	})
}

// One op takes and releases one lease.
func BenchmarkPoolLease(b *testing.B) {
	const budget = 64 << 20
	for _, s := range []requestShape{
		{100, budget, 1}, {100_000, budget, 1}, {5_000_000, budget, 1}, {50_000_000, 10 * budget, 1},
		{100, budget, 2}, {100_000, budget, 2}, {5_000_000, budget, 50}, {50_000_000, 10 * budget, 500},
	} {
		timeRequests(b, s.name("bytes"), "headrace", func(b *testing.B) func(int) {
			segments := s.capacity / segmentSize
			local, err := newBudget(b, segments).NewLocal(pool.DefaultLocalConfig(pool.Share{Required: segments, Max: segments}))
			require.NoError(b, err)
			ctx := b.Context()
			return inParallel(s.goroutines, func() func() {
				return func() {
					lease, _ := local.Lease(ctx, int64(s.size))
					s.hold()
					lease.Release()
				}
			})
		})
		timeRequests(b, s.name("bytes"), "semaphore", func(b *testing.B) func(int) {
			peer, ctx := semaphore.NewWeighted(int64(s.capacity)), b.Context()
			return inParallel(s.goroutines, func() func() {
				return func() {
					_ = peer.Acquire(ctx, int64(s.size))
					s.hold()
					peer.Release(int64(s.size))
				}
			})
		})
	}
}

// Borrowers take turns at a burst, in which one gets many buffers one by one and
// then releases them. One op is one buffer. Where the bursts add up to more than the
// budget, segments keep changing pools. The peer has one bound for all, and so
// guarantees nobody anything.
func BenchmarkPoolBorrowing(b *testing.B) {
	for _, c := range []struct{ pools, burst, segments int }{
		{1, 1500, 2048}, {100, 10, 2048}, {2, 1500, 2048}, {100, 100, 2048}, {1000, 100, 20480}, {2, 15000, 20480},
	} {
		name := fmt.Sprintf("pools=%d-burst=%d-of-%d", c.pools, c.burst, c.segments)
		timeForm(b, name, "headrace", func(b *testing.B) func(int) {
			budget, ctx, pools := formsBudget(b, c.segments), b.Context(), make([]*pool.Local, c.pools)
			for i := range pools {
				var err error
				pools[i], err = budget.NewLocal(pool.LocalConfig{Required: 2, Max: 2, Ceiling: pool.Unlimited})
				require.NoError(b, err)
			}
			buffers, turn := make([]buffer.Buffer, c.burst), 0
			return func(n int) {
				for ; n > 0; n, turn = n-c.burst, turn+1 {
					local, burst := pools[turn%c.pools], buffers[:min(n, c.burst)]
					for i := range burst {
						burst[i], _ = local.Get(ctx)
					}
					releaseAll(burst)
				}
			}
		})
		timeForm(b, name, "semaphore", func(b *testing.B) func(int) {
			peer, ctx, buffers := newHandPool(c.segments), b.Context(), make([]handBuffer, c.burst)
			return func(n int) {
				for ; n > 0; n -= c.burst {
					for i := range min(n, c.burst) {
						peer.get(ctx, buffers[i:i+1])
					}
					for i := range min(n, c.burst) {
						peer.release(buffers[i : i+1])
					}
				}
			}
		})
	}
}
