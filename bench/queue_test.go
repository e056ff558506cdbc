package bench

import (
	"context"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/pool"
	"github.com/headrace/headrace/queue"
)

const (
	queueBudget = 64 << 20
	// queueBallast stands for the rest of a host's heap, and spaces collections out.
	queueBallast = 32 << 20
)

// A boundedQueue copies records in, and holds each against a budget until it has been read.
type boundedQueue interface {
	put(ctx context.Context, record []byte) error
	// consume takes n records one by one, reads each with skim, and acknowledges it.
	consume(ctx context.Context, n int) (skimmed, error)
	// fill puts a record into the empty queue as often as it fits, and returns how often.
	fill(record []byte) int
	close()
}

// skimmed is what a consumer has seen.
type skimmed struct{ bytes, sum int64 }

// skim reads one byte of each cache line.
func (s *skimmed) skim(chunk []byte) {
	var sum int64
	for i := 0; i < len(chunk); i += cacheLine {
		sum += int64(chunk[i])
	}
	s.bytes, s.sum = s.bytes+int64(len(chunk)), s.sum+sum
}

type queueImpl struct {
	name string
	open func(tb testing.TB, smallest int) boundedQueue
}

var queueImpls = []queueImpl{
	{"headrace", openHeadraceQueue},
	{"semaphore", openSemaphoreQueue},
	{"pooled", openPooledQueue},
	{"pooled-1024", openShortPooledQueue},
	{"ring", openRingQueue},
}

type headraceQueue struct{ queue *queue.Queue }

func openHeadraceQueue(tb testing.TB, _ int) boundedQueue {
	budget, err := pool.NewGlobal(pool.DefaultConfig())
	require.NoError(tb, err)
	q, err := queue.New(budget, queue.DefaultConfig())
	require.NoError(tb, err)
	return headraceQueue{q}
}

func (q headraceQueue) put(ctx context.Context, record []byte) error { return q.queue.Put(ctx, record) }

func (q headraceQueue) consume(ctx context.Context, n int) (seen skimmed, _ error) {
	for range n {
		record, err := q.queue.Take(ctx)
		if err != nil {
			return seen, err
		}
		for chunk := range record.Chunks {
			seen.skim(chunk)
		}
		record.Ack()
	}
	return seen, nil
}

func (q headraceQueue) fill(record []byte) (n int) {
	for q.queue.TryPut(record) == nil {
		n++
	}
	return n
}

func (q headraceQueue) close() { q.queue.Close() }

// mixedQueueSizes is a fixed shuffle of 900 records of 50-500 B, 90 of 1-20 KB, 9 of
// 50-200 KB and one of 2 MB.
func mixedQueueSizes() (sizes []int) {
	for _, class := range []struct{ n, from, to int }{{900, 50, 500}, {90, 1000, 20_000}, {9, 50_000, 200_000}} {
		for i := range class.n {
			sizes = append(sizes, class.from+i*(class.to-class.from)/(class.n-1))
		}
	}
	sizes = append(sizes, 2_000_000)
	rand.New(rand.NewPCG(1, 2)).Shuffle(len(sizes), func(i, j int) { sizes[i], sizes[j] = sizes[j], sizes[i] })
	return sizes
}

// A queueLoad has each producer go round the sizes, from a place of its own.
type queueLoad struct {
	name                 string
	sizes                []int
	producers, consumers int
}

var queueLoads = []queueLoad{
	{"100B-1x1", []int{100}, 1, 1},
	{"100B-16x4", []int{100}, 16, 4},
	{"100B-256x4", []int{100}, 256, 4},
	{"10KB-16x4", []int{10_000}, 16, 4},
	{"1MB-16x4", []int{1_000_000}, 16, 4},
	{"mixed-16x4", mixedQueueSizes(), 16, 4},
}

func (l queueLoad) extremes() (smallest, largest int) {
	smallest = l.sizes[0]
	for _, size := range l.sizes {
		smallest, largest = min(smallest, size), max(largest, size)
	}
	return smallest, largest
}

// run passes n records through q, and returns the bytes that went in and came out.
func (l queueLoad) run(tb testing.TB, q boundedQueue, source []byte, n int) (put, taken int64) {
	var in, out atomic.Int64
	var group sync.WaitGroup
	ctx := tb.Context()
	for p := range l.producers {
		group.Go(func() {
			var bytes int64
			next := p * len(l.sizes) / l.producers
			for range share(n, l.producers, p) {
				size := l.sizes[next]
				if next++; next == len(l.sizes) {
					next = 0
				}
				if err := q.put(ctx, source[:size]); err != nil {
					panic(err)
				}
				bytes += int64(size)
			}
			in.Add(bytes)
		})
	}
	for c := range l.consumers {
		group.Go(func() {
			seen, err := q.consume(ctx, share(n, l.consumers, c))
			if err != nil {
				panic(err)
			}
			out.Add(seen.bytes)
		})
	}
	group.Wait()
	return in.Load(), out.Load()
}

func randomBytes(n int) []byte {
	source := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(source)
	return source
}

// touchMemory fills q and drains it, so that nobody is timed while the system maps its pages.
func touchMemory(tb testing.TB, q boundedQueue, record []byte) {
	_, err := q.consume(tb.Context(), q.fill(record))
	require.NoError(tb, err)
}

// BenchmarkQueue times one record from its put to its acknowledgement, the final
// draining included.
func BenchmarkQueue(b *testing.B) {
	for _, load := range queueLoads {
		smallest, largest := load.extremes()
		source := randomBytes(largest)
		b.Run(load.name, func(b *testing.B) {
			for _, impl := range queueImpls {
				b.Run("impl="+impl.name, func(b *testing.B) {
					ballast := make([]byte, queueBallast)
					defer runtime.KeepAlive(ballast)
					q := impl.open(b, smallest)
					defer q.close()
					touchMemory(b, q, source)
					var put, taken int64
					timeOps(b,
						func(n int) { put, taken = load.run(b, q, source, n) },
						func(int) { require.Equal(b, put, taken) })
				})
			}
		})
	}
}
