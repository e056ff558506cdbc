package bench

import (
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/exchange/remote"
	"github.com/headrace/headrace/pool"
)

// One op is a job in which each writer sends a few large records to slow readers, in a
// budget of 64 MiB. The bound is the budget and one record for each gate, or one in all for a
// local broadcast. "of-bound" is the peak live heap over it, less the writers' own record.
func BenchmarkPeakHeap(b *testing.B) {
	for _, c := range []heapCase{
		{"256x4MiB", 256, 1, 4 << 20, false}, {"16x64MiB", 16, 1, 64 << 20, false}, {"broadcast-32x20MiB", 1, 32, 20 << 20, false},
		{"remote-256x4MiB", 256, 1, 4 << 20, true}, {"remote-16x64MiB", 16, 1, 64 << 20, true},
	} {
		b.Run(c.name, func(b *testing.B) {
			record := make([]byte, c.size)
			idle, peak := liveHeap(), int64(0)
			for b.Loop() {
				done := make(chan error, 1)
				writers, gates := c.connect(b)
				go func() { done <- c.run(b, writers, gates, record) }()
				for len(done) == 0 {
					peak = max(peak, liveHeap()-idle)
				}
				require.NoError(b, <-done)
			}
			runtime.KeepAlive(record)
			b.ReportMetric(float64(peak)/(1<<20), "peak-MiB")
			b.ReportMetric(float64(peak)/float64(pool.DefaultConfig().Memory+int64(c.size)), "of-bound")
		})
	}
}

type heapCase struct {
	name                 string
	writers, gates, size int
	isRemote             bool // with both ends in the one budget
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func (c heapCase) connect(b *testing.B) ([]*exchange.Writer, []*exchange.Gate) {
	budget, err := pool.NewGlobal(pool.DefaultConfig())
	require.NoError(b, err)
	config := exchange.DefaultConfig()
	if !c.isRemote {
		writers, gates, err := exchange.Connect(budget, exchange.AllToAll(c.writers, c.gates), config)
		require.NoError(b, err)
		return writers, gates
	}
	client, server := openRemote(b, budget, tcpLink)
	writers, channels := make([]*exchange.Writer, c.writers), make([]*exchange.Channel, c.writers)
	for i := range writers {
		writers[i], err = exchange.NewWriter(budget, 1, config)
		require.NoError(b, err)
		require.NoError(b, client.Offer(remote.Name{Producer: i}, writers[i].Channel(0)))
		channels[i], err = server.Request(remote.Name{Producer: i})
		require.NoError(b, err)
	}
	gate, err := exchange.NewGate(budget, channels, config)
	require.NoError(b, err)
	return writers, []*exchange.Gate{gate}
}

func (c heapCase) run(b *testing.B, writers []*exchange.Writer, gates []*exchange.Gate, record []byte) error {
	const records = 2
	group, ctx := errgroup.WithContext(b.Context())
	for _, w := range writers {
		group.Go(func() error {
			for range records {
				if err := w.Write(ctx, exchange.All, record); err != nil {
					return err
				}
			}
			return w.Finish()
		})
	}
	for _, g := range gates {
		group.Go(func() error {
			read := 0
			for record, err := range g.Records(ctx) {
				if err != nil {
					return err
				}
				read += len(record)
				time.Sleep(time.Duration(c.size) / 4) // 4 GB/s
			}
			if want := records * c.writers * c.size; read != want {
				b.Errorf("read %d bytes, want %d", read, want)
			}
			return nil
		})
	}
	return group.Wait()
}
