package exchange_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"runtime/metrics"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/headrace/headrace/exchange"
	xt "github.com/headrace/headrace/internal/exchangetest"
	"github.com/headrace/headrace/pool"
)

func eachFlushTimeout(t *testing.T, test func(*testing.T, time.Duration)) {
	for name, timeout := range map[string]time.Duration{"0": 0, "timed": time.Millisecond, "never": exchange.NeverFlush} {
		t.Run(name, func(t *testing.T) { test(t, timeout) })
	}
}

func TestLoneRecordWaitsExactlyTheFlushTimeout(t *testing.T) {
	writes := map[string]func(context.Context, *exchange.Writer, int, []byte) error{
		"Write":    func(ctx context.Context, w *exchange.Writer, to int, r []byte) error { return w.Write(ctx, to, r) },
		"TryWrite": func(_ context.Context, w *exchange.Writer, to int, r []byte) error { return w.TryWrite(to, r) },
		"WriteBatch": func(ctx context.Context, w *exchange.Writer, to int, r []byte) error {
			_, err := w.WriteBatch(ctx, to, [][]byte{r})
			return err
		},
	}
	for name, write := range writes {
		for _, timeout := range []time.Duration{0, 100 * time.Millisecond} {
			t.Run(fmt.Sprint(name, " ", timeout), func(t *testing.T) {
				xt.EachSynctest(t, func(t *testing.T, tr xt.Transport) {
					ctx, setup := xt.Context(t), xt.NewSetup(1, 1)
					setup.FlushTimeout = timeout
					w, g := tr.One(t, setup)
					for seq := range 40 {
						time.Sleep(time.Duration(seq%4) * 70 * time.Millisecond) // out of step with any ticker
						record, start := xt.Record(0, seq, []int{20, 20, 90, 250, 0}[seq%5]), time.Now()
						read := xt.Go(func() error { _, err := g.Read(ctx); return err })
						require.True(t, read.Blocked())
						require.NoError(t, write(ctx, w, []int{0, exchange.All}[seq/20], record))
						read.Succeeds(t)
						require.Equal(t, timeout, time.Since(start), "record %d", seq)
					}
				})
			})
		}
	}
}

func TestPingPongNeedsNoFlush(t *testing.T) {
	for _, timeout := range []time.Duration{0, 50 * time.Microsecond} {
		xt.Each(t, func(t *testing.T, tr xt.Transport) {
			ctx, setup, stream := xt.Context(t), xt.NewSetup(1, 1), xt.Stream{Size: 30}
			setup.FlushTimeout = timeout
			w, g := tr.One(t, setup)
			for range 20 {
				require.NoError(t, stream.Write(ctx, w, 0, 1))
				stream.Expect(ctx, t, g, 1)
			}
		})
	}
}

func TestTrickleDoesNotPutTheFlushOff(t *testing.T) {
	xt.EachSynctest(t, func(t *testing.T, tr xt.Transport) {
		ctx, e := xt.Context(t), tr.Connect(t, xt.NewSetup(1, 3))
		var readers errgroup.Group
		for _, g := range e.Gates {
			readers.Go(func() error {
				for record, err := range g.Records(ctx) {
					if err != nil {
						return err
					}
					written := time.Unix(0, int64(binary.LittleEndian.Uint64(record)))
					assert.LessOrEqual(t, time.Since(written), 100*time.Millisecond)
				}
				return nil
			})
		}
		for i := range 200 {
			require.NoError(t, e.Writers[0].Write(ctx, i%3, binary.LittleEndian.AppendUint64(nil, uint64(time.Now().UnixNano()))))
			time.Sleep(13 * time.Millisecond)
		}
		time.Sleep(time.Second)
		require.NoError(t, e.Writers[0].Finish())
		require.NoError(t, readers.Wait())
	})
}

func TestEventIsFlushedLikeARecord(t *testing.T) {
	for _, timeout := range []time.Duration{0, time.Second} {
		xt.EachSynctest(t, func(t *testing.T, tr xt.Transport) {
			ctx, setup := xt.Context(t), xt.NewSetup(1, 2)
			setup.FlushTimeout = timeout
			e := tr.Connect(t, setup)
			for range 3 {
				start := time.Now()
				require.NoError(t, e.Writers[0].WriteEvent(ctx, exchange.All, nil))
				for _, g := range e.Gates {
					g.Handle(exchange.Handlers{Event: func([]byte) error { return assert.AnError }})
					_, err := g.Read(ctx)
					require.ErrorIs(t, err, assert.AnError)
					require.Equal(t, timeout, time.Since(start))
				}
			}
		})
	}
}

func TestNeverFlushWaitsForAFullSegment(t *testing.T) {
	xt.EachSynctest(t, func(t *testing.T, tr xt.Transport) {
		ctx, setup, stream := xt.Context(t), xt.NewSetup(1, 1), xt.Stream{Size: 100}
		setup.FlushTimeout = exchange.NeverFlush
		w, g := tr.One(t, setup)
		require.NoError(t, stream.Write(ctx, w, 0, 2))
		time.Sleep(10 * time.Second)
		xt.ExpectNothing(t, g)

		require.NoError(t, stream.Write(ctx, w, 0, 1))
		stream.Expect(ctx, t, g, 2)
		xt.ExpectNothing(t, g)

		w.Flush()
		stream.Expect(ctx, t, g, 1)
		require.NoError(t, stream.Write(ctx, w, 0, 1))
		xt.ExpectNothing(t, g) // a flush is used up

		require.NoError(t, w.Finish())
		stream.Expect(ctx, t, g, 1)
	})
}

func TestFlushReachesEveryTarget(t *testing.T) {
	for _, timeout := range []time.Duration{time.Hour, exchange.NeverFlush} {
		xt.Each(t, func(t *testing.T, tr xt.Transport) {
			ctx, setup := xt.Context(t), xt.NewSetup(1, 3)
			setup.FlushTimeout = timeout
			e := tr.Connect(t, setup)
			for seq, targets := range [][]int{{0, 1, 2}, {2, 1, 0}, {exchange.All}, {exchange.All}} {
				for _, target := range targets {
					require.NoError(t, e.Writers[0].Write(ctx, target, xt.Record(0, seq, 20)))
				}
				e.Writers[0].Flush()
				for _, g := range e.Gates {
					xt.ExpectRecord(ctx, t, g, xt.Record(0, seq, 20))
				}
			}
		})
	}
}

func TestFlushingCostsNoBuffer(t *testing.T) {
	xt.EachSynctest(t, func(t *testing.T, tr xt.Transport) {
		e, stream := tr.Connect(t, xt.NewSetup(1, 1)), xt.Stream{Size: 12}
		for range 16 {
			require.NoError(t, stream.TryWrite(e.Writers[0], 0))
			e.Writers[0].Flush()
			synctest.Wait()
		}
		assert.Equal(t, 1, e.Writers[0].Stats().Pool.Held)
		assert.Equal(t, 1, e.Gates[0].Stats().QueuedBuffers)
	})
}

// The last record is flushed while its channel has no credit, and nothing more is written.
func TestFlushIsNotForgottenWhileAChannelIsStalled(t *testing.T) {
	eachFlushTimeout(t, func(t *testing.T, timeout time.Duration) {
		for _, exclusive := range []int{0, 1} {
			xt.Each(t, func(t *testing.T, tr xt.Transport) {
				ctx, setup, stream := xt.Context(t), xt.NewSetup(1, 1), xt.Stream{Size: 100}
				setup.FlushTimeout, setup.Buffers.PerChannel, setup.Buffers.Floating = timeout, exclusive, 1
				budget := xt.Budget(t, 100, 256)
				link, config := tr.Link(t, budget, budget), setup.Config
				config.Buffers = pool.DefaultSizing()
				w := xt.NewWriter(t, budget, 1, config)
				g := xt.NewGate(t, budget, setup.Config, link.Carry(w.Channel(0)))

				require.NoError(t, stream.Write(ctx, w, 0, 11))
				if timeout == exchange.NeverFlush {
					w.Flush()
				}
				if tr.Synctest {
					time.Sleep(time.Second)
				}
				stream.Expect(ctx, t, g, 11)
			})
		}
	})
}

func TestFlushIsNotForgottenBeforeThereIsAReader(t *testing.T) {
	eachFlushTimeout(t, func(t *testing.T, timeout time.Duration) {
		xt.EachSynctest(t, func(t *testing.T, tr xt.Transport) {
			ctx, config, stream := xt.Context(t), exchange.DefaultConfig(), xt.Stream{Size: 20}
			config.FlushTimeout = timeout
			budget := xt.Budget(t, 100, 256)
			link, w := tr.Link(t, budget, budget), xt.NewWriter(t, budget, 1, config)
			require.NoError(t, stream.Write(ctx, w, 0, 2))
			if timeout == exchange.NeverFlush {
				w.Flush()
			}
			time.Sleep(time.Second)
			stream.Expect(ctx, t, xt.NewGate(t, budget, config, link.Carry(w.Channel(0))), 2)
		})
	})
}

func TestIdleWriterRunsNoTimer(t *testing.T) {
	xt.Local.Run(t, func(t *testing.T, tr xt.Transport) {
		ctx, setup, stream := xt.Context(t), xt.NewSetup(1, 1), xt.Stream{Size: 20}
		setup.FlushTimeout = time.Millisecond
		w, g := tr.One(t, setup)
		require.NoError(t, stream.Write(ctx, w, 0, 1))
		stream.Expect(ctx, t, g, 1)

		// Each firing of a timer starts a goroutine.
		created := []metrics.Sample{{Name: "/sched/goroutines-created:goroutines"}}
		metrics.Read(created)
		before := created[0].Value.Uint64()
		time.Sleep(10 * time.Second)
		metrics.Read(created)
		assert.Less(t, created[0].Value.Uint64()-before, uint64(100), "of 10,000 timeouts")
	})
}

func TestIdleChannelSendsNothing(t *testing.T) {
	xt.Pipe.Run(t, func(t *testing.T, tr xt.Transport) {
		ctx, e, stream := xt.Context(t), tr.Connect(t, xt.NewSetup(1, 1)), xt.Stream{Size: 100}
		require.NoError(t, stream.Write(ctx, e.Writers[0], 0, 15))
		stream.Expect(ctx, t, e.Gates[0], 15)
		time.Sleep(time.Second)
		before := e.Sender.Stats()
		time.Sleep(2 * time.Second)
		assert.Equal(t, before, e.Sender.Stats())
	})
}
