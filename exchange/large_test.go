package exchange_test

import (
	"context"
	"fmt"
	"io"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/exchange"
	xt "github.com/headrace/headrace/internal/exchangetest"
	"github.com/headrace/headrace/pool"
)

func TestRecordLargerThanTheBudgetPasses(t *testing.T) {
	xt.Each(t, func(t *testing.T, tr xt.Transport) {
		ctx, setup := xt.Context(t), xt.NewSetup(1, 1)
		setup.Segments = 3
		w, g := tr.One(t, setup)
		stream := xt.Stream{Size: 20_000}
		producer := stream.Produce(ctx, w, 0, 2)
		assert.Equal(t, map[int]int{0: 2}, xt.Drain(ctx, t, g))
		producer.Succeeds(t)
	})
}

func TestRecordOverTheLimitIsRefusedAtOnce(t *testing.T) {
	for _, limit := range []int{20, 1000} { // within a segment, and beyond
		xt.Each(t, func(t *testing.T, tr xt.Transport) {
			ctx, setup := xt.Context(t), xt.NewSetup(1, 1)
			setup.MaxRecordSize = limit
			w, g := tr.One(t, setup)
			stream, over := xt.Stream{Size: limit}, make([]byte, limit+1)
			require.NoError(t, stream.Write(ctx, w, 0, 1))
			for _, err := range []error{w.Write(ctx, 0, over), w.TryWrite(0, over), w.WriteEvent(ctx, exchange.All, over)} {
				require.ErrorIs(t, err, exchange.ErrRecordTooLarge)
				require.ErrorContains(t, err, fmt.Sprintf("%d bytes, and Config.MaxRecordSize is %d", limit+1, limit))
			}
			stream.Produce(ctx, w, 0, 1).Succeeds(t)
			assert.Equal(t, map[int]int{0: 2}, xt.Drain(ctx, t, g))
		})
	}
}

func TestGateEnforcesItsOwnLimit(t *testing.T) {
	xt.Each(t, func(t *testing.T, tr xt.Transport) {
		ctx, budget, config := xt.Context(t), xt.Budget(t, 100, 256), exchange.DefaultConfig()
		link, w := tr.Link(t, budget, budget), xt.NewWriter(t, budget, 1, config)
		config.MaxRecordSize = 1000
		g := xt.NewGate(t, budget, config, link.Carry(w.Channel(0)))
		stream := xt.Stream{Size: 1001}
		stream.Produce(ctx, w, 0, 1).Succeeds(t)

		_, err := g.Read(ctx)
		require.ErrorIs(t, err, exchange.ErrRecordTooLarge)
		require.ErrorContains(t, w.Wait(ctx), "MaxRecordSize is 1000")
	})
}

func TestCancelledWriteLeavesNoPartOfItsRecord(t *testing.T) {
	for name, sizes := range map[string][]int{"then small": {20, 600}, "then large": {600, 20}, "then the end": nil} {
		t.Run(name, func(t *testing.T) {
			xt.Each(t, func(t *testing.T, tr xt.Transport) {
				ctx := xt.Context(t)
				w, g := tr.One(t, xt.NewSetup(1, 1))
				require.NoError(t, w.Write(ctx, 0, xt.Record(0, 0, 20)))
				impatient, cancel := context.WithCancelCause(ctx)
				write := xt.Go(func() error { return w.Write(impatient, 0, xt.Record(9, 9, 50_000)) })
				xt.Until(t, "the write blocks", func() bool { return w.Stats().HardBackPressure > 0 })
				cancel(assert.AnError)
				require.ErrorIs(t, write.Wait(), assert.AnError)

				rest := xt.Go(func() error {
					for i, size := range sizes {
						assert.NoError(t, w.Write(ctx, 0, xt.Record(0, 1+i, size)))
					}
					return w.Finish()
				})
				assert.Equal(t, map[int]int{0: 1 + len(sizes)}, xt.Drain(ctx, t, g))
				rest.Succeeds(t)
				assert.EqualValues(t, 1+len(sizes), w.Stats().Records)
			})
		})
	}
}

func TestCancelledReadResumesInsideARecord(t *testing.T) {
	xt.EachSynctest(t, func(t *testing.T, tr xt.Transport) {
		ctx, record := xt.Context(t), xt.Record(0, 0, 1000)
		w, g := tr.One(t, xt.NewSetup(1, 1))
		body, write := writeHalf(ctx, t, w, record)
		impatient, cancel := context.WithTimeoutCause(ctx, time.Second, assert.AnError)
		defer cancel()
		_, err := g.Read(impatient)
		require.ErrorIs(t, err, assert.AnError)

		_, _ = body.Write(record[len(record)/2:])
		xt.ExpectRecord(ctx, t, g, record)
		write.Succeeds(t)
	})
}

// writeHalf starts a WriteFrom to target 0, which then waits for the second half of the record.
func writeHalf(ctx context.Context, t *testing.T, w *exchange.Writer, record []byte) (*io.PipeWriter, *xt.Call) {
	r, body := io.Pipe()
	t.Cleanup(func() { body.Close() })
	write := xt.Go(func() error { return w.WriteFrom(ctx, 0, r, len(record)) })
	_, _ = body.Write(record[:len(record)/2])
	synctest.Wait()
	return body, write
}

const bigRecord = 4 << 20

func retainedHeap() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestOneBigRecordPinsNoMemory(t *testing.T) {
	for name, sizes := range map[string][]int{
		"then small ones":    {bigRecord, 1 << 10, 1 << 10},
		"then spanning ones": {bigRecord, 40 << 10, 40 << 10},
		"ever growing":       {bigRecord / 4, bigRecord / 2, bigRecord, 1 << 10},
	} {
		t.Run(name, func(t *testing.T) {
			xt.EachSynctest(t, func(t *testing.T, tr xt.Transport) {
				ctx, setup := xt.Context(t), xt.NewSetup(1, 1)
				setup.SegmentSize, setup.Segments = 32<<10, 16
				w, g := tr.One(t, setup)
				before := retainedHeap()
				for _, size := range sizes {
					write := xt.Go(func() error { return w.Write(ctx, 0, w.AvailableBuffer(0, size)[:size]) })
					record, err := g.Read(ctx)
					require.NoError(t, err)
					require.Equal(t, size, len(record))
					write.Succeeds(t)
				}
				assert.Less(t, retainedHeap()-before, int64(bigRecord/2))
			})
		})
	}
}

func TestCancelledBigRecordPinsNoMemory(t *testing.T) {
	ctx, setup, stream := xt.Context(t), xt.NewSetup(1, 1), xt.Stream{Size: 20}
	setup.SegmentSize, setup.Segments, setup.Buffers.Floating, setup.FlushTimeout = 32<<10, bigRecord>>15, pool.Unlimited, 0
	e, before := xt.Local.Connect(t, setup), retainedHeap()
	cancelled, cancel := context.WithCancel(ctx)
	cancel()
	require.ErrorIs(t, e.Writers[0].Write(cancelled, 0, make([]byte, bigRecord)), context.Canceled)
	_, err := e.Gates[0].TryRead()
	require.ErrorIs(t, err, exchange.ErrWouldBlock)

	require.NoError(t, stream.Write(ctx, e.Writers[0], 0, 1))
	stream.Expect(ctx, t, e.Gates[0], 1)
	e.Sending.ReleaseIdle()
	assert.Less(t, retainedHeap()-before, int64(bigRecord/2))
}

func TestAbandonedBigRecordPinsNoMemory(t *testing.T) {
	xt.EachSynctest(t, func(t *testing.T, tr xt.Transport) {
		ctx, setup := xt.Context(t), xt.NewSetup(1, 1)
		setup.SegmentSize, setup.Segments, setup.FlushTimeout = 32<<10, 16, exchange.NeverFlush
		w, g := tr.One(t, setup)
		before := retainedHeap()
		read := xt.Go(func() error { _, err := g.Read(ctx); return err })
		writeHalf(ctx, t, w, make([]byte, bigRecord))
		require.True(t, read.Blocked())
		w.Close()
		require.ErrorIs(t, read.Wait(), exchange.ErrClosed)
		assert.Less(t, retainedHeap()-before, int64(bigRecord/2))
	})
}
