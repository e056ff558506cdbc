package exchange_test

import (
	"context"
	"fmt"
	"slices"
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

// hoardBudget leaves n segments with a pool that has closed, which a later pool has to wait for.
func hoardBudget(t *testing.T, budget *pool.Global, n int) (release func(n int)) {
	hoarder, err := budget.NewLocal(pool.LocalConfig{Required: 1, Max: n})
	require.NoError(t, err)
	var releases []func()
	for range n {
		b, err := hoarder.TryGet()
		require.NoError(t, err)
		releases = append(releases, b.Release)
	}
	hoarder.Close()
	release = func(n int) {
		for _, release := range releases[:n] {
			release()
		}
		releases = releases[n:]
	}
	t.Cleanup(func() { release(len(releases)) })
	return release
}

// sendToEveryTarget has each writer deal records, and an event to all, to its gates.
func sendToEveryTarget(ctx context.Context, t *testing.T, writers []*exchange.Writer, gates []*exchange.Gate) {
	const rounds = 20
	var tasks errgroup.Group
	want := map[int]int{}
	for i, w := range writers {
		want[i] = rounds
		tasks.Go(func() error {
			defer w.Close()
			for seq := range rounds {
				for target := range w.Targets() {
					if err := w.Write(ctx, target, xt.Record(i, seq, []int{20, 200, 700, 12}[seq%4])); err != nil {
						return err
					}
				}
				if err := w.WriteEvent(ctx, exchange.All, []byte("time")); err != nil {
					return err
				}
			}
			return w.Finish()
		})
	}
	for _, g := range gates {
		tasks.Go(func() error {
			defer g.Close()
			events := 0
			g.Handle(exchange.Handlers{Event: func([]byte) error { events++; return nil }})
			assert.Equal(t, want, xt.Drain(ctx, t, g))
			assert.Equal(t, rounds*len(writers), events)
			return nil
		})
	}
	require.NoError(t, tasks.Wait())
}

func TestRequiredBuffersAloneAreEnough(t *testing.T) {
	eachFlushTimeout(t, func(t *testing.T, timeout time.Duration) {
		xt.Each(t, func(t *testing.T, tr xt.Transport) {
			setup := xt.NewSetup(3, 3)
			setup.FlushTimeout, setup.Segments = timeout, 3*4
			setup.Buffers.PerChannel = 1 // so that the gates need as many as the writers
			e := tr.Connect(t, setup)
			require.Equal(t, setup.Segments, e.Sending.Stats().Required)
			require.Equal(t, setup.Segments, e.Receiving.Stats().Required)
			sendToEveryTarget(xt.Context(t), t, e.Writers, e.Gates)
		})
	})
}

func TestOneFloatingBufferServesManyChannels(t *testing.T) {
	eachFlushTimeout(t, func(t *testing.T, timeout time.Duration) {
		xt.Each(t, func(t *testing.T, tr xt.Transport) {
			setup := xt.NewSetup(8, 1)
			setup.FlushTimeout, setup.Buffers.PerChannel, setup.Buffers.Floating = timeout, 0, 1
			e := tr.Connect(t, setup)
			sendToEveryTarget(xt.Context(t), t, e.Writers, e.Gates)
			if tr.IsRemote() {
				assert.Equal(t, 1, e.Receiving.Stats().PeakHeld)
			}
		})
	})
}

func TestQuietChannelDoesNotKeepTheOnlyFloatingBuffer(t *testing.T) {
	eachFlushTimeout(t, func(t *testing.T, timeout time.Duration) {
		xt.Each(t, func(t *testing.T, tr xt.Transport) {
			ctx, setup := xt.Context(t), xt.NewSetup(3, 1)
			setup.FlushTimeout, setup.Buffers.PerChannel, setup.Buffers.Floating = timeout, 0, 1
			e, stream := tr.Connect(t, setup), xt.Stream{Size: 100}
			for i := range 12 {
				require.NoError(t, stream.Write(ctx, e.Writers[i%3], 0, 1+i%2))
				e.Writers[i%3].Flush()
				stream.Expect(ctx, t, e.Gates[0], 1+i%2)
			}
		})
	})
}

func TestStalledChannelDoesNotHoldUpItsNeighbours(t *testing.T) {
	for _, exclusive := range []int{0, 2} {
		xt.Each(t, func(t *testing.T, tr xt.Transport) {
			ctx, budget, config := xt.Context(t), xt.Budget(t, 100, 256), exchange.DefaultConfig()
			config.Buffers.PerChannel = exclusive
			link := tr.Link(t, budget, budget)
			open := func() (*exchange.Writer, *exchange.Gate) {
				w := xt.NewWriter(t, budget, 1, config)
				return w, xt.NewGate(t, budget, config, link.Carry(w.Channel(0)))
			}
			stalled, stalledGate := open()
			backlog := xt.Stream{Size: 200}
			blocked := backlog.Produce(ctx, stalled, 0, 100)
			xt.Until(t, "the gate is full", func() bool { return stalledGate.Stats().QueuedBuffers >= 8 })

			// Data, credit, an end and a failure all pass it.
			w, g := open()
			stream := xt.Stream{Size: 200}
			producer := stream.Produce(ctx, w, 0, 200)
			assert.Equal(t, map[int]int{0: 200}, xt.Drain(ctx, t, g))
			producer.Succeeds(t)
			require.NoError(t, w.Wait(ctx))
			w, g = open()
			g.Fail(assert.AnError)
			requirePeerError(t, tr, w.Wait(ctx), "reader", assert.AnError)

			assert.LessOrEqual(t, stalled.Stats().Records, int64(20))
			assert.Equal(t, map[int]int{0: 100}, xt.Drain(ctx, t, stalledGate))
			blocked.Succeeds(t)
		})
	}
}

func TestFloatingBuffersFollowTheBacklog(t *testing.T) {
	xt.Pipe.Run(t, func(t *testing.T, tr xt.Transport) {
		ctx, e := xt.Context(t), tr.Connect(t, xt.NewSetup(2, 1))
		g := e.Gates[0]
		for _, w := range e.Writers {
			synctest.Wait()
			xt.ExpectNothing(t, g) // as a task that waits for data would have
			require.Equal(t, 2*2, g.Stats().Pool.InUse, "exclusive buffers only")
			stream := xt.Stream{Size: segmentFiller}
			stream.Fill(t, w, 0)
			require.Equal(t, 2*2+8, g.Stats().Pool.InUse)
			require.Greater(t, stream.Written, 10+5, "the writer's pool, and credit that comes in batches")
			stream.Expect(ctx, t, g, stream.Written)
			xt.ExpectNothing(t, g)
			time.Sleep(time.Second)
		}
	})
}

func TestNewPoolGetsItsRequiredBuffersFromIdleChannels(t *testing.T) {
	eachFlushTimeout(t, func(t *testing.T, timeout time.Duration) {
		for _, exclusive := range []int{0, 1, 2} {
			t.Run(fmt.Sprint(exclusive, " exclusive"), func(t *testing.T) {
				xt.EachSynctest(t, func(t *testing.T, tr xt.Transport) {
					ctx, setup, stream := xt.Context(t), xt.NewSetup(1, 1), xt.Stream{Size: 100}
					setup.Segments, setup.FlushTimeout, setup.Buffers.PerChannel = 10, timeout, exclusive
					e := tr.Connect(t, setup)
					stream.Fill(t, e.Writers[0], 0)
					stream.Expect(ctx, t, e.Gates[0], stream.Written)
					require.NoError(t, stream.Write(ctx, e.Writers[0], 0, 1)) // leaves a segment open
					e.Writers[0].Flush()
					stream.Expect(ctx, t, e.Gates[0], 1)
					xt.ExpectNothing(t, e.Gates[0])

					start := time.Now()
					for _, budget := range slices.Compact([]*pool.Global{e.Sending, e.Receiving}) {
						rest := 10 - budget.Stats().Required
						newcomer, err := budget.NewLocal(pool.LocalConfig{Required: rest, Max: rest})
						require.NoError(t, err)
						for range rest {
							b, err := newcomer.Get(ctx)
							require.NoError(t, err)
							defer b.Release()
						}
					}
					assert.Less(t, time.Since(start), time.Second)

					producer := stream.Produce(ctx, e.Writers[0], 0, 50)
					stream.Expect(ctx, t, e.Gates[0], 50)
					producer.Succeeds(t)
				})
			})
		}
	})
}

func TestNewEdgeGetsItsRequiredBuffersAsABusyOneDrains(t *testing.T) {
	xt.EachSynctest(t, func(t *testing.T, tr xt.Transport) {
		ctx, setup := xt.Context(t), xt.NewSetup(1, 1)
		setup.Segments = 10
		e, busy, late := tr.Connect(t, setup), xt.Stream{Size: segmentFiller}, xt.Stream{Size: 100}
		busy.Fill(t, e.Writers[0], 0)

		w := xt.NewWriter(t, e.Sending, 1, setup.Config)
		g := xt.NewGate(t, e.Receiving, setup.Config, e.Carry(w.Channel(0)))
		producer := late.Produce(ctx, w, 0, 50)
		require.True(t, producer.Blocked())
		busy.Expect(ctx, t, e.Gates[0], busy.Written)
		assert.Equal(t, map[int]int{0: 50}, xt.Drain(ctx, t, g))
		producer.Succeeds(t)
	})
}

func TestStarvedWriterGetsByOnOneBuffer(t *testing.T) {
	eachFlushTimeout(t, func(t *testing.T, timeout time.Duration) {
		xt.Each(t, func(t *testing.T, tr xt.Transport) {
			sending, receiving, config := xt.Budget(t, 10, 256), xt.Budget(t, 100, 256), exchange.DefaultConfig()
			config.FlushTimeout = timeout
			hoardBudget(t, sending, 9)
			link, w := tr.Link(t, sending, receiving), xt.NewWriter(t, sending, 3, config)
			var gates []*exchange.Gate
			for target := range 3 {
				gates = append(gates, xt.NewGate(t, receiving, config, link.Carry(w.Channel(target))))
			}
			sendToEveryTarget(xt.Context(t), t, []*exchange.Writer{w}, gates)
		})
	})
}

func TestStarvedWriterBecomesAvailableAgain(t *testing.T) {
	xt.Local.Run(t, func(t *testing.T, _ xt.Transport) {
		ctx, budget, config := xt.Context(t), xt.Budget(t, 10, 256), exchange.DefaultConfig()
		config.FlushTimeout = exchange.NeverFlush
		hoardBudget(t, budget, 9)
		w, stream := xt.NewWriter(t, budget, 1, config), xt.Stream{Size: 20}
		g := xt.NewGate(t, budget, config, w.Channel(0))
		require.NoError(t, stream.Write(ctx, w, 0, 1))
		available := w.Available() // must hand over the only segment
		stream.Expect(ctx, t, g, 1)
		xt.ExpectNothing(t, g)
		assert.True(t, xt.Ready(available))
	})
}

func TestTryWriteDoesNotSpinInAStarvedPool(t *testing.T) {
	xt.Local.Run(t, func(t *testing.T, _ xt.Transport) {
		budget, stream := xt.Budget(t, 10, 256), xt.Stream{Size: 400}
		release := hoardBudget(t, budget, 9)
		w := xt.NewWriter(t, budget, 1, exchange.DefaultConfig())
		requireNoSpin(t, w, func() error { return stream.TryWrite(w, 0) })

		available := w.Available()
		release(9)
		require.True(t, xt.Ready(available))
		require.NoError(t, stream.TryWrite(w, 0))
	})
}

func TestRefusedWriterKeepsNothingPastItsEnd(t *testing.T) {
	budget := xt.Budget(t, 10, 256)
	hoardBudget(t, budget, 9)
	w := xt.NewWriter(t, budget, 1, exchange.DefaultConfig())
	require.ErrorIs(t, w.TryWrite(0, make([]byte, 400)), exchange.ErrWouldBlock)
	w.Close()
	assert.Equal(t, 9, budget.Stats().Held)
}

func TestStarvedGateStartsWhenBuffersComeFree(t *testing.T) {
	for _, exclusive := range []int{0, 2} {
		xt.Pipe.Run(t, func(t *testing.T, tr xt.Transport) {
			ctx, config, stream := xt.Context(t), exchange.DefaultConfig(), xt.Stream{Size: 100}
			config.Buffers.PerChannel = exclusive
			sending, receiving := xt.Budget(t, 10, 256), xt.Budget(t, 10, 256)
			release := hoardBudget(t, receiving, 10)
			link, w := tr.Link(t, sending, receiving), xt.NewWriter(t, sending, 1, config)
			g := xt.NewGate(t, receiving, config, link.Carry(w.Channel(0)))
			producer := stream.Produce(ctx, w, 0, 100)
			xt.ExpectNothing(t, g)
			release(1)
			assert.Equal(t, map[int]int{0: 100}, xt.Drain(ctx, t, g))
			producer.Succeeds(t)
		})
	}
}

func TestWaitForRequiredBuffersEndsWithTheRequestTimeout(t *testing.T) {
	timeout := xt.RequestTimeout
	xt.Local.Run(t, func(t *testing.T, _ xt.Transport) {
		budget, start := xt.Budget(t, 10, 256), time.Now()
		hoardBudget(t, budget, 10)
		w := xt.NewWriter(t, budget, 1, exchange.DefaultConfig())
		require.ErrorIs(t, w.Write(t.Context(), 0, nil), pool.ErrRequestTimeout)
		assert.Equal(t, timeout, time.Since(start))
	})
	for _, exclusive := range []int{0, 2} {
		xt.Pipe.Run(t, func(t *testing.T, tr xt.Transport) {
			config, start := exchange.DefaultConfig(), time.Now()
			config.Buffers.PerChannel, config.FlushTimeout = exclusive, 0
			sending, receiving := xt.Budget(t, 10, 256), xt.Budget(t, 10, 256)
			hoardBudget(t, receiving, 10)
			link, w := tr.Link(t, sending, receiving), xt.NewWriter(t, sending, 1, config)
			g := xt.NewGate(t, receiving, config, link.Carry(w.Channel(0)))
			require.NoError(t, w.TryWrite(0, nil))
			ctx, cancel := context.WithTimeout(t.Context(), 2*timeout)
			defer cancel()
			_, err := g.Read(ctx)
			require.ErrorIs(t, err, pool.ErrRequestTimeout)
			assert.Equal(t, timeout, time.Since(start))
		})
	}
}

func TestEndedChannelLeavesItsCreditToTheOthers(t *testing.T) {
	xt.Pipe.Run(t, func(t *testing.T, tr xt.Transport) {
		ctx, e := xt.Context(t), tr.Connect(t, xt.NewSetup(2, 1))
		first, second := xt.Stream{Size: segmentFiller}, xt.Stream{Size: segmentFiller}
		first.Fill(t, e.Writers[0], 0)
		require.NoError(t, e.Writers[0].Finish())
		first.Expect(ctx, t, e.Gates[0], first.Written)
		xt.ExpectNothing(t, e.Gates[0])
		assert.Equal(t, 2, e.Gates[0].Stats().Pool.InUse)
		second.Fill(t, e.Writers[1], 0)
		assert.Equal(t, 2+8, e.Gates[0].Stats().Pool.InUse)
	})
}
