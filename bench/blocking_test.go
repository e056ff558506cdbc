package bench

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/exchange/remote"
	"github.com/headrace/headrace/exchange/spill"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/internal/exchangetest"
	"github.com/headrace/headrace/pool"
)

// BenchmarkBlocking times a whole shuffle through files, from making the writers to the
// last read, and reports it per record. The job is that of Flink's BlockingBench: four
// sources copy each record out of 1 MiB of random bytes and write round-robin, and four
// sinks count once all have finished. Flink has 128 MiB for it, and this has 8. The floor
// only writes the payload to four files and reads it back, 256 KiB at a time.
func BenchmarkBlocking(b *testing.B) {
	for _, s := range []shuffle{{size: 16, payload: 256 << 20}, {size: 256, payload: 1 << 30}} {
		s.producers, s.consumers, s.memory = 4, 4, 8<<20
		b.Run(fmt.Sprint(s.size, "B/impl=headrace"), func(b *testing.B) { s.measure(b, s.run) })
		b.Run(fmt.Sprint(s.size, "B/impl=floor"), func(b *testing.B) { s.measure(b, s.floor) })
	}
}

// BenchmarkBlockingShapes is the same job in other shapes, with four tasks running at a time.
func BenchmarkBlockingShapes(b *testing.B) {
	for _, s := range []shuffle{
		{producers: 1, consumers: 1, size: 256, payload: 1 << 20},
		{producers: 1, consumers: 1, size: 256, payload: 256 << 20},
		{producers: 4, consumers: 4, size: 20 << 10, payload: 256 << 20},
		{producers: 4, consumers: 4, size: 1 << 20, payload: 256 << 20},
		{producers: 64, consumers: 64, size: 256, payload: 256 << 20},
		{producers: 400, consumers: 400, size: 256, payload: 256 << 20},
		{producers: 400, consumers: 400, size: 16, payload: 400 * 400 * 16},
		{producers: 4, consumers: 4, size: 256, payload: 256 << 20, remote: true},
		{producers: 64, consumers: 64, size: 256, payload: 256 << 20, remote: true},
		{producers: 200, consumers: 200, size: 16, payload: 200 * 200 * 16, remote: true},
	} {
		s.memory = 64 << 20
		name := fmt.Sprintf("%dx%d-%dB-%dKiB-remote=%t", s.producers, s.consumers, s.size, s.payload>>10, s.remote)
		b.Run(name, func(b *testing.B) { s.measure(b, s.run) })
	}
}

type shuffle struct {
	producers, consumers, size int
	payload, memory            int64
	remote                     bool // the consumers read over TCP
}

const shuffleSlots = 4

func (s shuffle) perProducer() int64 { return s.payload / int64(s.size) / int64(s.producers) }

// measure leaves out a first run, as Flink's side does.
func (s shuffle) measure(b *testing.B, run func(b *testing.B, block []byte) (writing, reading time.Duration)) {
	block := make([]byte, 1<<20)
	_, _ = rand.Read(block)
	run(b, block)
	var writing, reading time.Duration
	for b.Loop() {
		w, r := run(b, block)
		writing, reading = writing+w, reading+r
	}
	runs := float64(b.N)
	b.ReportMetric(float64(writing+reading)/runs/float64(s.perProducer()*int64(s.producers)), "ns/op")
	b.ReportMetric(writing.Seconds()*1e3/runs, "write-ms")
	b.ReportMetric(reading.Seconds()*1e3/runs, "read-ms")
}

func shuffleStage(b *testing.B, tasks int, task func(i int) error) time.Duration {
	start := time.Now()
	var group errgroup.Group
	group.SetLimit(shuffleSlots)
	for i := range tasks {
		group.Go(func() error { return task(i) })
	}
	require.NoError(b, group.Wait())
	return time.Since(start)
}

func (s shuffle) run(b *testing.B, block []byte) (writing, reading time.Duration) {
	poolConfig, spillConfig := pool.DefaultConfig(), spill.DefaultConfig()
	poolConfig.Memory, spillConfig.Folders = s.memory, []string{b.TempDir()}
	budget, err := pool.NewGlobal(poolConfig)
	require.NoError(b, err)
	store, err := spill.Open(spillConfig)
	require.NoError(b, err)

	partitions := make([]*spill.Partition, s.producers)
	writing = shuffleStage(b, s.producers, func(i int) error {
		w, p, err := store.NewWriter(budget, failover.Partition{Producer: i}, s.consumers, exchange.DefaultConfig())
		if err != nil {
			return err
		}
		partitions[i] = p
		return s.produce(b.Context(), w, block)
	})

	var conn *remote.Conn
	if s.remote {
		conn = serveShuffle(b, store, budget, partitions)
	}
	var records atomic.Int64
	reading = shuffleStage(b, s.consumers, func(consumer int) (err error) {
		reader, err := store.NewReader(budget)
		if err != nil {
			return err
		}
		defer reader.Close()
		channels := make([]*exchange.Channel, len(partitions))
		for i := 0; i < len(channels) && err == nil; i++ {
			if s.remote {
				channels[i], err = conn.Request(remote.Name{Producer: i, Consumer: consumer})
			} else {
				channels[i], err = reader.Channel(partitions[i], consumer)
			}
		}
		if err != nil {
			return err
		}
		n, err := countShuffled(b.Context(), budget, channels)
		records.Add(n)
		return err
	})
	require.Equal(b, s.perProducer()*int64(s.producers), records.Load())
	stats := budget.Stats()
	require.LessOrEqual(b, stats.PeakHeld, stats.Total)
	require.NoError(b, store.Close())
	return writing, reading
}

func (s shuffle) produce(ctx context.Context, w *exchange.Writer, block []byte) error {
	defer w.Close()
	err := w.Burst(func() error {
		record, at, target := make([]byte, s.size), 0, 0
		for range s.perProducer() {
			if at+len(record) > len(block) {
				at = 0
			}
			at += copy(record, block[at:])
			if err := w.Write(ctx, target, record); err != nil {
				return err
			}
			if target++; target == s.consumers {
				target = 0
			}
		}
		return nil
	})
	if err == nil {
		err = w.Finish()
	}
	if err == nil {
		err = w.Wait(ctx)
	}
	return err
}

func countShuffled(ctx context.Context, budget *pool.Global, channels []*exchange.Channel) (n int64, _ error) {
	g, err := exchange.NewGate(budget, channels, exchange.DefaultConfig())
	if err != nil {
		return 0, err
	}
	defer g.Close()
	for {
		run, err := g.ReadRun(ctx)
		if errors.Is(err, io.EOF) {
			return n, nil
		} else if err != nil {
			return n, err
		}
		for range run.All() {
			n++
		}
	}
}

func serveShuffle(b *testing.B, store *spill.Store, budget *pool.Global, partitions []*spill.Partition) *remote.Conn {
	reader, err := store.NewReader(budget)
	require.NoError(b, err)
	link := exchangetest.TCP.Link(b, budget, budget)
	link.Sender.Serve(func(name remote.Name) (*exchange.Channel, error) {
		return reader.Channel(partitions[name.Producer], name.Consumer)
	})
	return link.Receiver
}

func (s shuffle) floor(b *testing.B, block []byte) (writing, reading time.Duration) {
	const chunk = 256 << 10
	folder, size := b.TempDir(), s.payload/int64(s.producers)
	stage := func(transfer func(f *os.File, data []byte) (int, error)) time.Duration {
		return shuffleStage(b, s.producers, func(i int) error {
			f, err := os.OpenFile(filepath.Join(folder, fmt.Sprint(i)), os.O_RDWR|os.O_CREATE, 0o600)
			if err != nil {
				return err
			}
			defer f.Close()
			data := append([]byte(nil), block[:chunk]...)
			for done := int64(0); done < size && err == nil; done += chunk {
				_, err = transfer(f, data)
			}
			return err
		})
	}
	writing = stage((*os.File).Write)
	reading = stage(func(f *os.File, data []byte) (int, error) { return io.ReadFull(f, data) })
	require.NoError(b, os.RemoveAll(folder))
	return writing, reading
}
