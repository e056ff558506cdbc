package bench

import (
	"encoding/binary"
	"os"
	"regexp"
	"runtime/debug"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/pool"
	"github.com/headrace/headrace/queue"
)

// BenchmarkQueueDelay reports the median time from a put until one of four sleeping
// consumers has the record, at one record a millisecond.
func BenchmarkQueueDelay(b *testing.B) {
	b.Run("100B/impl=headrace", func(b *testing.B) {
		budget, err := pool.NewGlobal(pool.DefaultConfig())
		require.NoError(b, err)
		q, err := queue.New(budget, queue.DefaultConfig())
		require.NoError(b, err)
		defer q.Close()
		ctx := b.Context()
		timeDelays(b, func(record []byte) {
			if err := q.Put(ctx, record); err != nil {
				b.Fatal(err)
			}
		}, q.Finish, func(arrived func([]byte)) {
			for record, err := q.Take(ctx); err == nil; record, err = q.Take(ctx) {
				arrived(record.Bytes())
				record.Ack()
			}
		})
	})
	b.Run("100B/impl=channel", func(b *testing.B) {
		records := make(chan []byte, 1024)
		timeDelays(b, func(record []byte) { records <- record }, func() { close(records) }, func(arrived func([]byte)) {
			for record := range records {
				arrived(record)
			}
		})
	})
}

func timeDelays(b *testing.B, put func([]byte), finish func(), consume func(arrived func([]byte))) {
	epoch, delays := time.Now(), make([]time.Duration, b.N)
	var consumers sync.WaitGroup
	for range 4 {
		consumers.Go(func() {
			consume(func(record []byte) {
				delay := time.Since(epoch) - time.Duration(binary.NativeEndian.Uint64(record))
				delays[binary.NativeEndian.Uint64(record[8:])] = delay
			})
		})
	}
	for i := range b.N {
		time.Sleep(time.Millisecond)
		record := make([]byte, 100)
		binary.NativeEndian.PutUint64(record[8:], uint64(i))
		binary.NativeEndian.PutUint64(record, uint64(time.Since(epoch)))
		put(record)
	}
	finish()
	consumers.Wait()
	slices.Sort(delays)
	b.ReportMetric(float64(delays[b.N/2]), "ns/op")
	b.ReportMetric(float64(delays[b.N*99/100]), "p99-ns")
}

// BenchmarkQueueMemory has 16 producers pass four budgets of records to a consumer that
// sleeps for 1 ms after each 512 KiB. It reports by how many budgets the peak RSS rose.
func BenchmarkQueueMemory(b *testing.B) {
	for _, load := range []struct {
		name string
		size int
	}{{"100B", 100}, {"10KB", 10_000}, {"1MB", 1_000_000}} {
		record := randomBytes(load.size)
		for _, impl := range queueImpls[:2] {
			b.Run(load.name+"/impl="+impl.name, func(b *testing.B) {
				debug.FreeOSMemory()
				if err := os.WriteFile("/proc/self/clear_refs", []byte("5"), 0); err != nil {
					b.Skip("the peak RSS cannot be reset: ", err)
				}
				idle := queuePeakRSS(b)
				q := impl.open(b, load.size)
				defer q.close()
				for b.Loop() {
					feedSlowConsumer(b, q, record)
				}
				b.ReportMetric(float64(queuePeakRSS(b)-idle)/queueBudget, "budgets")
			})
		}
	}
}

func feedSlowConsumer(b *testing.B, q boundedQueue, record []byte) {
	const producers, perPause = 16, 512 << 10
	n := 4 * queueBudget / len(record)
	var group sync.WaitGroup
	for p := range producers {
		group.Go(func() { putTimes(q, record, share(n, producers, p)) })
	}
	for rest := n; rest > 0; {
		run := min(rest, max(1, perPause/len(record)))
		seen, err := q.consume(b.Context(), run)
		require.NoError(b, err)
		time.Sleep(time.Duration(seen.bytes) * time.Millisecond / perPause)
		rest -= run
	}
	group.Wait()
}

func queuePeakRSS(tb testing.TB) (bytes int64) {
	status, err := os.ReadFile("/proc/self/status")
	require.NoError(tb, err)
	kib, err := strconv.ParseInt(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]), 10, 64)
	require.NoError(tb, err)
	return kib << 10
}
