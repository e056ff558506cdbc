package bench

import (
	"container/list"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/puddle/v2"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/semaphore"

	"github.com/headrace/headrace/buffer"
	"github.com/headrace/headrace/pool"
)

// formsSegment is small, so that huge pools fit in memory.
const formsSegment = 64

// formsSink keeps results alive.
var formsSink int

// timeForm times the loop that open returns, as one implementation of a case.
func timeForm(b *testing.B, name, impl string, open func(b *testing.B) (run func(n int))) {
	b.Run(name+"/impl="+impl, func(b *testing.B) { timeOps(b, open(b), func(int) {}) })
}

func formsBudget(b *testing.B, segments int) *pool.Global {
	config := pool.DefaultConfig()
	config.Memory, config.SegmentSize, config.Headroom = int64(segments)*formsSegment, formsSegment, 0
	budget, err := pool.NewGlobal(config)
	require.NoError(b, err)
	b.Cleanup(func() { require.NoError(b, budget.Close()) })
	return budget
}

// formsPool returns a pool with 8 subpartitions whose buffers are all allocated
// and free, on a budget with spare more segments.
func formsPool(b *testing.B, size, overdraft, spare int) *pool.Local {
	config := pool.DefaultLocalConfig(pool.Share{Required: size, Max: size})
	config.Overdraft, config.Subpartitions = overdraft, 8
	local, err := formsBudget(b, size+spare).NewLocal(config)
	require.NoError(b, err)
	for _, buf := range formsTake(b, local, size) {
		buf.Release()
	}
	return local
}

func formsTake(b *testing.B, local *pool.Local, n int) []buffer.Buffer {
	held := make([]buffer.Buffer, n)
	for i := range held {
		var err error
		if held[i], err = local.TryGet(); err != nil {
			b.Fatal(err)
		}
	}
	return held
}

// formsHold keeps n buffers in use until b ends.
func formsHold(b *testing.B, local *pool.Local, n int) []buffer.Buffer {
	held := formsTake(b, local, n)
	b.Cleanup(func() {
		for _, buf := range held {
			buf.Release()
		}
	})
	return held
}

func formsChan(size int) chan []byte {
	free := make(chan []byte, size)
	for range size {
		free <- make([]byte, formsSegment)
	}
	return free
}

// One op is one get and one release on a pool with free buffers. A failed get
// returns a zero buffer, whose release panics.
func BenchmarkPoolForms(b *testing.B) {
	timeForm(b, "blocking", "headrace", func(b *testing.B) func(int) {
		local, ctx := formsPool(b, poolCapacity, 0, 0), b.Context()
		return func(n int) {
			for range n {
				buf, _ := local.Get(ctx)
				buf.Release()
			}
		}
	})
	timeForm(b, "try", "headrace", func(b *testing.B) func(int) {
		local := formsPool(b, poolCapacity, 0, 0)
		return func(n int) {
			for range n {
				buf, _ := local.TryGet()
				buf.Release()
			}
		}
	})
	timeForm(b, "try", "chan", func(*testing.B) func(int) {
		free := formsChan(poolCapacity)
		return func(n int) {
			for range n {
				select {
				case buf := <-free:
					free <- buf
				default:
				}
			}
		}
	})
	timeForm(b, "select", "headrace", func(b *testing.B) func(int) {
		local, done := formsPool(b, poolCapacity, 0, 0), b.Context().Done()
		return func(n int) {
			for range n {
				select {
				case <-local.Available():
					buf, _ := local.TryGet()
					buf.Release()
				case <-done:
				}
			}
		}
	})
	// With a channel, a get that a context can end is a select.
	for _, name := range []string{"blocking", "select"} {
		timeForm(b, name, "chan", func(b *testing.B) func(int) {
			free, done := formsChan(poolCapacity), b.Context().Done()
			return func(n int) {
				for range n {
					select {
					case buf := <-free:
						free <- buf
					case <-done:
					}
				}
			}
		})
	}
	timeForm(b, "get-for", "headrace", func(b *testing.B) func(int) {
		local, ctx := formsPool(b, poolCapacity, 0, 0), b.Context()
		return func(n int) {
			for i := range n {
				buf, _ := local.GetFor(ctx, i%8)
				buf.Release()
			}
		}
	})
	timeForm(b, "get-for", "chan-and-counter", func(*testing.B) func(int) {
		free := formsChan(poolCapacity)
		var charged [8]atomic.Int32
		return func(n int) {
			for i := range n {
				buf := <-free
				charged[i%8].Add(1)
				charged[i%8].Add(-1)
				free <- buf
			}
		}
	})
}

// One op borrows a buffer past the pool's size and repays it. The peer takes it
// from a shared channel, under a semaphore for the limit.
func BenchmarkPoolOverdraft(b *testing.B) {
	for _, size := range []int{16, 65536} {
		timeForm(b, fmt.Sprint("size=", size), "headrace", func(b *testing.B) func(int) {
			local := formsPool(b, size, 5, 5)
			formsHold(b, local, size)
			return func(n int) {
				for range n {
					buf, _ := local.TryGet()
					buf.Release()
				}
			}
		})
	}
	timeForm(b, "size=any", "chan-and-semaphore", func(*testing.B) func(int) {
		own, shared, limit := formsChan(0), formsChan(5), semaphore.NewWeighted(5)
		return func(n int) {
			for range n {
				select {
				case <-own:
				default:
					if limit.TryAcquire(1) {
						buf := <-shared
						shared <- buf
						limit.Release(1)
					}
				}
			}
		}
	})
}

// One op is one refusal.
func BenchmarkPoolExhausted(b *testing.B) {
	for _, size := range []int{16, 2048, 65536} {
		for _, overdraft := range []int{0, 5} { // with 5, it is the budget that refuses
			timeForm(b, fmt.Sprintf("try/size=%d/overdraft=%d", size, overdraft), "headrace", func(b *testing.B) func(int) {
				local := formsPool(b, size, overdraft, 0)
				formsHold(b, local, size)
				return func(n int) {
					for range n {
						if _, err := local.TryGet(); err == nil {
							b.Fatal("got a buffer")
						}
					}
				}
			})
		}
		timeForm(b, fmt.Sprint("is-available/size=", size), "headrace", func(b *testing.B) func(int) {
			local := formsPool(b, size, 0, 0)
			formsHold(b, local, size)
			return func(n int) {
				for range n {
					if local.IsAvailable() {
						b.Fatal("available")
					}
				}
			}
		})
	}
	timeForm(b, "try/size=any", "chan", func(b *testing.B) func(int) {
		free := make(chan []byte, 16)
		return func(n int) {
			for range n {
				select {
				case <-free:
					b.Fatal("got a buffer")
				default:
				}
			}
		}
	})
	timeForm(b, "try/size=any", "semaphore", func(b *testing.B) func(int) {
		free := semaphore.NewWeighted(0)
		return func(n int) {
			for range n {
				if free.TryAcquire(1) {
					b.Fatal("got a buffer")
				}
			}
		}
	})
}

// Goroutines share two buffers, and yield while they hold one so that the others
// have to wait. One op is one get, one yield and one release.
func BenchmarkPoolContended(b *testing.B) {
	const size = 2
	for _, workers := range []int{8, 256} {
		name := fmt.Sprint("goroutines=", workers)
		together := func(op func()) func(int) {
			return func(n int) {
				var group sync.WaitGroup
				for i := range workers {
					group.Go(func() {
						for range share(n, workers, i) {
							op()
						}
					})
				}
				group.Wait()
			}
		}
		timeForm(b, name, "headrace", func(b *testing.B) func(int) {
			local, ctx := formsPool(b, size, 0, 0), b.Context()
			return together(func() {
				buf, _ := local.Get(ctx)
				runtime.Gosched()
				buf.Release()
			})
		})
		timeForm(b, name, "chan", func(b *testing.B) func(int) {
			free, done := formsChan(size), b.Context().Done()
			return together(func() {
				select {
				case buf := <-free:
					runtime.Gosched()
					free <- buf
				case <-done:
				}
			})
		})
		timeForm(b, name, "puddle", func(b *testing.B) func(int) {
			peer, ctx := openPuddlePool(b, size).(*puddlePool).pool, b.Context()
			return together(func() {
				buf, _ := peer.Acquire(ctx)
				runtime.Gosched()
				buf.Release()
			})
		})
	}
}

// The floors check nothing: a bare reference count, and a bare append.
func BenchmarkBuffer(b *testing.B) {
	open := func(b *testing.B) buffer.Buffer {
		local, err := newBudget(b, 1).NewLocal(pool.DefaultLocalConfig(pool.Share{Required: 1, Max: 1}))
		require.NoError(b, err)
		return formsHold(b, local, 1)[0]
	}
	timeForm(b, "retain", "headrace", func(b *testing.B) func(int) {
		buf := open(b)
		return func(n int) {
			for range n {
				buf.Retain()
				buf.Release()
			}
		}
	})
	timeForm(b, "slice", "headrace", func(b *testing.B) func(int) {
		buf := open(b)
		buf.SetLen(100)
		return func(n int) {
			for range n {
				buf.Slice(10, 90).Release()
			}
		}
	})
	timeForm(b, "retain", "two-adds", func(*testing.B) func(int) {
		references := new(atomic.Int32)
		return func(n int) {
			for range n {
				references.Add(1)
				references.Add(-1)
			}
		}
	})
	for _, size := range []int{1, 16, 256, 4096} {
		name, record := fmt.Sprint("write/bytes=", size), make([]byte, size)
		timeForm(b, name, "headrace", func(b *testing.B) func(int) {
			buf := open(b)
			return func(n int) {
				for range n {
					if _, err := buf.Write(record); err != nil {
						buf.SetLen(0)
						_, _ = buf.Write(record)
					}
				}
			}
		})
		timeForm(b, name, "append", func(*testing.B) func(int) {
			buf := make([]byte, 0, segmentSize)
			return func(n int) {
				for range n {
					if len(buf) == cap(buf) {
						buf = buf[:0]
					}
					buf = append(buf, record...)
				}
			}
		})
	}
}

// formsCrowd returns a budget with so many pools of 2 to 10 buffers. An ample one
// has room for all they want, and a rationed one for about half.
func formsCrowd(b *testing.B, alive int, rationed bool) (*pool.Global, []*pool.Local) {
	segments := 10 * (alive + 1)
	if rationed {
		segments = 6*alive + alive/3
	}
	budget, pools := formsBudget(b, segments), make([]*pool.Local, alive)
	for i := range pools {
		pools[i] = formsJoin(b, budget)
	}
	return budget, pools
}

func formsJoin(b *testing.B, budget *pool.Global) *pool.Local {
	local, err := budget.NewLocal(pool.DefaultLocalConfig(pool.Share{Required: 2, Max: 10}))
	if err != nil {
		b.Fatal(err)
	}
	return local
}

// One op closes the oldest pool and creates another. The floor for an ample budget
// lists a new channel under a lock. That for a rationed one only works out every
// pool's share twice, in a plain array.
func BenchmarkPoolLifecycle(b *testing.B) {
	for _, alive := range []int{10, 10000} {
		for _, supply := range []string{"ample", "rationed"} {
			b.Run(fmt.Sprintf("%s/alive=%d/impl=headrace", supply, alive), func(b *testing.B) {
				budget, pools := formsCrowd(b, alive, supply == "rationed")
				b.ReportAllocs()
				for i := 0; b.Loop(); i++ {
					pools[i%alive].Close()
					pools[i%alive] = formsJoin(b, budget)
				}
			})
		}
		b.Run(fmt.Sprintf("ample/alive=%d/impl=listed-chan", alive), func(b *testing.B) {
			var mutex sync.Mutex
			var pools list.List
			for range alive {
				pools.PushBack(make(chan []byte, 10))
			}
			b.ReportAllocs()
			for b.Loop() {
				mutex.Lock()
				close(pools.Remove(pools.Front()).(chan []byte))
				mutex.Unlock()
				mutex.Lock()
				pools.PushBack(make(chan []byte, 10))
				mutex.Unlock()
			}
		})
		b.Run(fmt.Sprintf("rationed/alive=%d/impl=array", alive), func(b *testing.B) {
			pools := make([]struct{ optional, size int64 }, alive)
			for i := range pools {
				pools[i].optional = 8
			}
			for b.Loop() {
				for range 2 {
					var total, sum, dealt int64
					for _, p := range pools {
						total += p.optional
					}
					for i := range pools {
						sum += pools[i].optional
						next := int64(4*alive+alive/3) * sum / total
						pools[i].size, dealt = 2+next-dealt, next
					}
				}
			}
		})
	}
}

// One op is one snapshot, with half of the buffers in use.
func BenchmarkPoolStats(b *testing.B) {
	for _, size := range []int{16, 2048, 65536} {
		b.Run(fmt.Sprintf("local/size=%d/impl=headrace", size), func(b *testing.B) {
			local := formsPool(b, size, 0, 0)
			formsHold(b, local, size/2)
			b.ReportAllocs()
			for b.Loop() {
				formsSink += local.Stats().InUse
			}
		})
	}
	for _, alive := range []int{10, 10000} {
		b.Run(fmt.Sprintf("global/alive=%d/impl=headrace", alive), func(b *testing.B) {
			budget, pools := formsCrowd(b, alive, false)
			for _, local := range pools {
				idle := formsTake(b, local, 1)[0]
				formsHold(b, local, 1)
				idle.Release()
			}
			b.ReportAllocs()
			for b.Loop() {
				formsSink += budget.Stats().InUse
			}
		})
	}
	b.Run("local/size=any/impl=puddle", func(b *testing.B) {
		peer := openPuddlePool(b, 16).(*puddlePool).pool
		var stat *puddle.Stat
		b.ReportAllocs()
		for b.Loop() {
			stat = peer.Stat()
		}
		formsSink += int(stat.AcquiredResources())
	})
}
