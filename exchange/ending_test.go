package exchange_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/exchange/remote"
	xt "github.com/headrace/headrace/internal/exchangetest"
	"github.com/headrace/headrace/pool"
)

func requirePeerError(t *testing.T, tr xt.Transport, err error, side string, cause error) {
	t.Helper()
	var peer *exchange.PeerError
	require.ErrorAs(t, err, &peer)
	require.Equal(t, side, peer.Side)
	require.True(t, peer.Secondary())
	require.ErrorContains(t, err, cause.Error())
	if !tr.IsRemote() || errors.Is(cause, exchange.ErrClosed) {
		require.ErrorIs(t, err, cause)
	}
}

// requireNothingLeft waits for both budgets to be whole again, with the connection still up.
func requireNothingLeft(t *testing.T, e *xt.Edge) {
	t.Helper()
	for _, budget := range []*pool.Global{e.Sending, e.Receiving} {
		xt.Until(t, "the budget is free", func() bool { s := budget.Stats(); return s.Held+s.Required+s.Pools == 0 })
	}
	if e.Sender != nil {
		xt.Until(t, "no channel is open", func() bool { return e.Sender.Stats().Sending+e.Receiver.Stats().Receiving == 0 })
		require.NoError(t, e.Sender.Err())
	}
}

type writerOrGate interface {
	Close() error
	Fail(error)
}

// eachWayToLeave runs test with every way to end a writer or a gate early, over every transport.
func eachWayToLeave(t *testing.T, test func(t *testing.T, tr xt.Transport, leave func(writerOrGate), cause error)) {
	for _, way := range []struct {
		name  string
		leave func(writerOrGate)
		cause error
	}{
		{"Close", func(end writerOrGate) { _ = end.Close(); end.Fail(assert.AnError) }, exchange.ErrClosed},
		{"Fail", func(end writerOrGate) { end.Fail(assert.AnError); _ = end.Close() }, assert.AnError},
	} {
		t.Run(way.name, func(t *testing.T) {
			xt.Each(t, func(t *testing.T, tr xt.Transport) { test(t, tr, way.leave, way.cause) })
		})
	}
}

func TestGateEndsOnceEveryWriterHasFinished(t *testing.T) {
	xt.EachSynctest(t, func(t *testing.T, tr xt.Transport) {
		ctx, e := xt.Context(t), tr.Connect(t, xt.NewSetup(2, 1))
		require.NoError(t, e.Writers[0].Finish())
		xt.ExpectNothing(t, e.Gates[0])
		require.NoError(t, e.Writers[0].Wait(ctx))
		require.NoError(t, e.Writers[1].Finish())
		xt.ExpectEnd(ctx, t, e.Gates[0])
		requireNothingLeft(t, e)
	})
}

func TestFinishedWritersRecordsOutliveItsClose(t *testing.T) {
	xt.Each(t, func(t *testing.T, tr xt.Transport) {
		ctx, e, stream := xt.Context(t), tr.Connect(t, xt.NewSetup(1, 1)), xt.Stream{Size: 100}
		w, g := e.Writers[0], e.Gates[0]
		stream.Produce(ctx, w, 0, 15).Succeeds(t)
		require.NoError(t, errors.Join(w.Finish(), w.Close(), w.Close()))
		w.Flush()
		require.ErrorIs(t, w.Write(ctx, 0, nil), exchange.ErrClosed)
		require.ErrorIs(t, w.TryWrite(exchange.All, nil), exchange.ErrClosed)
		require.ErrorIs(t, w.WriteEvent(ctx, 0, nil), exchange.ErrClosed)
		require.True(t, w.IsAvailable())

		assert.Equal(t, map[int]int{0: 15}, xt.Drain(ctx, t, g))
		require.NoError(t, errors.Join(g.Close(), g.Close()))
		xt.ExpectEnd(ctx, t, g)
		require.NoError(t, errors.Join(w.Wait(ctx), w.Wait(ctx), w.Finish()))
		requireNothingLeft(t, e)
	})
}

func TestWaitLastsUntilEveryReaderHasSeenTheEnd(t *testing.T) {
	xt.EachSynctest(t, func(t *testing.T, tr xt.Transport) {
		ctx, e, stream := xt.Context(t), tr.Connect(t, xt.NewSetup(1, 2)), xt.Stream{Size: 20}
		w := e.Writers[0]
		stream.Produce(ctx, w, exchange.All, 1).Succeeds(t)
		impatient, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		require.ErrorIs(t, w.Wait(impatient), context.DeadlineExceeded)

		wait := xt.Go(func() error { return w.Wait(ctx) })
		for _, g := range e.Gates {
			require.True(t, wait.Blocked())
			xt.Drain(ctx, t, g)
		}
		wait.Succeeds(t)
	})
}

func TestFinishedWriterLearnsThatItsRecordsWereNotRead(t *testing.T) {
	eachWayToLeave(t, func(t *testing.T, tr xt.Transport, leave func(writerOrGate), cause error) {
		ctx, e, stream := xt.Context(t), tr.Connect(t, xt.NewSetup(1, 2)), xt.Stream{Size: 20}
		w := e.Writers[0]
		stream.Produce(ctx, w, exchange.All, 1).Succeeds(t)
		leave(e.Gates[1])
		requirePeerError(t, tr, w.Wait(ctx), "reader", cause)
		requirePeerError(t, tr, w.Finish(), "reader", cause)
		assert.Equal(t, map[int]int{0: 1}, xt.Drain(ctx, t, e.Gates[0]))
		requireNothingLeft(t, e)
	})
}

func TestFailAfterFinishDropsWhatIsUnread(t *testing.T) {
	xt.EachSynctest(t, func(t *testing.T, tr xt.Transport) {
		ctx, e, stream := xt.Context(t), tr.Connect(t, xt.NewSetup(1, 1)), xt.Stream{Size: 100}
		stream.Produce(ctx, e.Writers[0], 0, 10).Succeeds(t)
		synctest.Wait()
		e.Writers[0].Fail(assert.AnError)
		synctest.Wait()
		_, err := e.Gates[0].Read(ctx)
		requirePeerError(t, tr, err, "writer", assert.AnError)
		require.ErrorIs(t, e.Writers[0].Wait(ctx), assert.AnError)
		requireNothingLeft(t, e)
	})
}

func TestWritersExitWakesItsReaders(t *testing.T) {
	eachWayToLeave(t, func(t *testing.T, tr xt.Transport, leave func(writerOrGate), cause error) {
		ctx, e := xt.Context(t), tr.Connect(t, xt.NewSetup(1, 2))
		w := e.Writers[0]
		var reads []*xt.Call
		for _, g := range e.Gates {
			reads = append(reads, xt.Go(func() error { _, err := g.Read(ctx); return err }))
			xt.Until(t, "the read blocks", func() bool { return g.Stats().Idle > 0 })
		}
		leave(w)
		for i, read := range reads {
			requirePeerError(t, tr, read.Wait(), "writer", cause)
			_, err := e.Gates[i].TryRead()
			requirePeerError(t, tr, err, "writer", cause)
		}
		require.ErrorIs(t, w.Write(ctx, 0, nil), cause)
		require.ErrorIs(t, w.Finish(), cause)
		requireNothingLeft(t, e)
	})
}

func TestFailureComesAheadOfQueuedRecords(t *testing.T) {
	xt.EachSynctest(t, func(t *testing.T, tr xt.Transport) {
		ctx, e, stream := xt.Context(t), tr.Connect(t, xt.NewSetup(2, 1)), xt.Stream{Size: 20}
		stream.Fill(t, e.Writers[0], 0)
		stream.Expect(ctx, t, e.Gates[0], 2)
		e.Writers[1].Fail(assert.AnError)
		synctest.Wait()

		var errs []error
		for _, err := range e.Gates[0].Records(ctx) {
			errs = append(errs, err)
		}
		require.Len(t, errs, 1)
		requirePeerError(t, tr, errs[0], "writer", assert.AnError)
		// The gate has failed too, and passes the cause on.
		requirePeerError(t, tr, e.Writers[0].Wait(ctx), "reader", assert.AnError)
	})
}

func TestBlockedWriteLearnsThatItsReaderLeft(t *testing.T) {
	for _, size := range []int{100, 50_000} {
		eachWayToLeave(t, func(t *testing.T, tr xt.Transport, leave func(writerOrGate), cause error) {
			ctx, e, stream := xt.Context(t), tr.Connect(t, xt.NewSetup(1, 1)), xt.Stream{Size: size}
			w, g := e.Writers[0], e.Gates[0]
			write := xt.Go(func() error { return stream.Write(ctx, w, 0, max(1, 10_000/size)) })
			xt.Until(t, "the write blocks", func() bool { return w.Stats().HardBackPressure > 0 })
			leave(g)
			requirePeerError(t, tr, write.Wait(), "reader", cause)
			requirePeerError(t, tr, w.TryWrite(0, nil), "reader", cause)
			requirePeerError(t, tr, w.Finish(), "reader", cause)
			_, err := g.Read(ctx)
			require.ErrorIs(t, err, cause)
			requireNothingLeft(t, e)
		})
	}
}

func TestNextWriteLearnsThatItsReaderLeft(t *testing.T) {
	eachFlushTimeout(t, func(t *testing.T, timeout time.Duration) {
		xt.EachSynctest(t, func(t *testing.T, tr xt.Transport) {
			ctx, setup := xt.Context(t), xt.NewSetup(2, 1)
			setup.FlushTimeout = timeout
			e := tr.Connect(t, setup)
			for _, w := range e.Writers {
				require.NoError(t, errors.Join(w.Write(ctx, 0, nil), w.Write(ctx, 0, nil)))
			}
			e.Gates[0].Fail(assert.AnError)
			synctest.Wait()
			for range 2 {
				requirePeerError(t, tr, e.Writers[0].Write(ctx, 0, nil), "reader", assert.AnError)
				n, err := e.Writers[1].WriteBatch(ctx, 0, [][]byte{nil, nil})
				requirePeerError(t, tr, err, "reader", assert.AnError)
				require.Zero(t, n)
			}
		})
	})
}

func TestFailedBroadcastReachesNobody(t *testing.T) {
	xt.EachSynctest(t, func(t *testing.T, tr xt.Transport) {
		ctx, e, stream := xt.Context(t), tr.Connect(t, xt.NewSetup(1, 2)), xt.Stream{Size: 20}
		w := e.Writers[0]
		require.NoError(t, stream.Write(ctx, w, exchange.All, 1))
		e.Gates[0].Close()
		synctest.Wait()
		requirePeerError(t, tr, stream.Write(ctx, w, exchange.All, 2), "reader", exchange.ErrClosed)
		require.Error(t, w.Finish())
		assert.Equal(t, map[int]int{0: stream.Written}, xt.Drain(ctx, t, e.Gates[1]))
	})
}

func TestAnotherGoroutineEndsABlockedWrite(t *testing.T) {
	for _, size := range []int{100, 50_000} {
		eachWayToLeave(t, func(t *testing.T, tr xt.Transport, leave func(writerOrGate), cause error) {
			ctx, e, stream := xt.Context(t), tr.Connect(t, xt.NewSetup(1, 1)), xt.Stream{Size: size}
			w := e.Writers[0]
			write := stream.Produce(ctx, w, 0, 1000)
			xt.Until(t, "the write blocks", func() bool { return w.Stats().HardBackPressure > 0 })
			leave(w)
			require.Equal(t, cause, write.Wait())

			var err error
			for err == nil { // records already sent can come first, but only whole
				var record []byte
				if record, err = e.Gates[0].Read(ctx); err == nil {
					require.Equal(t, xt.Record(0, stream.Read, size), record)
					stream.Read++
				}
			}
			requirePeerError(t, tr, err, "writer", cause)
			requireNothingLeft(t, e)
		})
	}
}

func TestAnotherGoroutineEndsABlockedRead(t *testing.T) {
	eachWayToLeave(t, func(t *testing.T, tr xt.Transport, leave func(writerOrGate), cause error) {
		ctx := xt.Context(t)
		w, g := tr.One(t, xt.NewSetup(1, 1))
		read := xt.Go(func() error { _, err := g.Read(ctx); return err })
		xt.Until(t, "the read blocks", func() bool { return g.Stats().Idle > 0 })
		leave(g)
		require.Equal(t, cause, read.Wait())
		require.NoError(t, ctx.Err())
		requirePeerError(t, tr, w.Wait(ctx), "reader", cause)
	})
}

func TestEitherEndsExitEndsAWaitForAvailability(t *testing.T) {
	for end := range 2 {
		xt.EachSynctest(t, func(t *testing.T, tr xt.Transport) {
			e, stream := tr.Connect(t, xt.NewSetup(1, 2)), xt.Stream{Size: 100}
			w := e.Writers[0]
			stream.Fill(t, w, 0)
			available := w.Available()
			[]writerOrGate{w, e.Gates[1]}[end].Fail(assert.AnError)
			require.True(t, xt.Ready(available))
			require.ErrorContains(t, w.TryWrite(1, nil), assert.AnError.Error())
		})
	}
}

// A Close can come from any goroutine, so it must not hand bytes that the owner still uses to somebody else.
func TestLentBytesOutliveAClose(t *testing.T) {
	xt.Each(t, func(t *testing.T, tr xt.Transport) {
		ctx, e, stream := xt.Context(t), tr.Connect(t, xt.NewSetup(1, 1)), xt.Stream{Size: 200}
		w, g := e.Writers[0], e.Gates[0]
		require.NoError(t, stream.Write(ctx, w, 0, 2))
		read, err := g.Read(ctx)
		require.NoError(t, err)
		unwritten := append(w.AvailableBuffer(0, 20), xt.Record(1, 1, 20)...)
		require.NoError(t, errors.Join(w.Close(), g.Close()))
		requireNothingLeft(t, e)

		for _, budget := range []*pool.Global{e.Sending, e.Receiving} {
			next := xt.NewWriter(t, budget, 1, exchange.DefaultConfig())
			require.NoError(t, next.TryWrite(0, make([]byte, 10*segmentFiller)))
		}
		assert.Equal(t, xt.Record(0, 0, 200), read)
		assert.Equal(t, xt.Record(1, 1, 20), unwritten)
		require.ErrorIs(t, w.Write(ctx, 0, unwritten), exchange.ErrClosed)
	})
}

func TestHandlerMayCloseItsGate(t *testing.T) {
	xt.Each(t, func(t *testing.T, tr xt.Transport) {
		ctx := xt.Context(t)
		w, g := tr.One(t, xt.NewSetup(1, 1))
		require.NoError(t, errors.Join(w.WriteEvent(ctx, 0, nil), w.Write(ctx, 0, nil), w.Finish()))
		g.Handle(exchange.Handlers{Event: func([]byte) error { return g.Close() }})
		_, err := g.Read(ctx)
		require.Equal(t, exchange.ErrClosed, err)
	})
}

func TestFailureIsNeverTheEndOfTheStream(t *testing.T) {
	for _, cause := range []error{nil, io.EOF, fmt.Errorf("reading the source: %w", io.EOF)} {
		for end := range 2 {
			xt.Each(t, func(t *testing.T, tr xt.Transport) {
				ctx := xt.Context(t)
				w, g := tr.One(t, xt.NewSetup(1, 1))
				[]writerOrGate{w, g}[end].Fail(cause)
				_, readErr := g.Read(ctx)
				for _, err := range []error{readErr, w.Wait(ctx), w.Write(ctx, 0, nil), w.Finish()} {
					require.NotErrorIs(t, err, io.EOF)
					if cause == nil {
						require.ErrorIs(t, err, exchange.ErrClosed)
					} else {
						require.ErrorContains(t, err, cause.Error())
					}
				}
			})
		}
	}
}

// An errgroup cancels its context with a task's error, which may well be io.EOF.
func TestContextCauseIsNeverTheEndOfTheStream(t *testing.T) {
	_, g := xt.Local.One(t, xt.NewSetup(1, 1))
	ctx, cancel := context.WithCancelCause(t.Context())
	cancel(io.EOF)
	_, readErr := g.Read(ctx)
	for _, err := range []error{readErr, g.Await(ctx, nil)} {
		require.Error(t, err)
		assert.NotErrorIs(t, err, io.EOF)
	}
}

func TestReadNoticesItsContextWithinASegment(t *testing.T) {
	xt.Each(t, func(t *testing.T, tr xt.Transport) {
		ctx, stream := xt.Context(t), xt.Stream{Size: 60} // four to a segment
		w, g := tr.One(t, xt.NewSetup(1, 1))
		stream.Produce(ctx, w, 0, 20).Succeeds(t)
		stream.Expect(ctx, t, g, 1)
		cancelled, cancel := context.WithCancel(ctx)
		cancel()
		for _, err := range g.Records(cancelled) {
			if err != nil {
				require.ErrorIs(t, err, context.Canceled)
				break
			}
			stream.Read++
		}
		require.LessOrEqual(t, stream.Read, 4)
		stream.Expect(ctx, t, g, 20-stream.Read)
	})
}

func TestLostConnectionFailsBothEnds(t *testing.T) {
	xt.EachRemote(t, func(t *testing.T, tr xt.Transport) {
		ctx, e, stream := xt.Context(t), tr.Connect(t, xt.NewSetup(1, 1)), xt.Stream{Size: 100}
		producer := stream.Produce(ctx, e.Writers[0], 0, 1000)
		stream.Expect(ctx, t, e.Gates[0], 5)
		require.NoError(t, e.Sender.Close())
		<-e.Receiver.Done()

		var lost *remote.ConnError
		require.ErrorAs(t, producer.Wait(), &lost)
		_, err := e.Gates[0].Read(ctx)
		require.ErrorAs(t, err, &lost)
	})
}

func TestClosedBudgetEndsABlockedWrite(t *testing.T) {
	xt.Local.Run(t, func(t *testing.T, tr xt.Transport) {
		ctx, e, stream := xt.Context(t), tr.Connect(t, xt.NewSetup(1, 1)), xt.Stream{Size: segmentFiller}
		producer := stream.Produce(ctx, e.Writers[0], 0, 100)
		require.True(t, producer.Blocked())
		var leak *pool.LeakError
		require.ErrorAs(t, e.Sending.Close(), &leak)
		assert.Equal(t, 10, leak.Buffers)
		require.ErrorIs(t, producer.Wait(), pool.ErrClosed)
	})
}

func TestClosedBudgetLeavesNobodyWaiting(t *testing.T) {
	for _, perChannel := range []int{0, 2} {
		for side := range 2 {
			xt.EachSynctest(t, func(t *testing.T, tr xt.Transport) {
				ctx, setup, stream := xt.Context(t), xt.NewSetup(1, 1), xt.Stream{Size: 100}
				setup.Buffers.PerChannel = perChannel
				e := tr.Connect(t, setup)
				w, g := e.Writers[0], e.Gates[0]
				reader := xt.Go(func() (err error) {
					for err == nil {
						_, err = g.Read(ctx)
					}
					return err
				})
				require.NoError(t, stream.Write(ctx, w, 0, 1))
				w.Flush()
				require.True(t, reader.Blocked())
				_ = []*pool.Global{e.Sending, e.Receiving}[side].Close() // reports the buffers in use

				err := stream.Write(ctx, w, 0, 1000)
				require.ErrorContains(t, err, pool.ErrClosed.Error())
				w.Fail(err)
				require.ErrorContains(t, reader.Wait(), pool.ErrClosed.Error())
			})
		}
	}
}

func TestAwaitOutlastsTheStreamsAndNothingElse(t *testing.T) {
	for name, c := range map[string]struct {
		end  func(input *exchange.Gate, output *xt.Edge)
		want error
	}{
		"writer fails":  {func(_ *exchange.Gate, e *xt.Edge) { e.Writers[0].Fail(assert.AnError) }, nil},
		"reader leaves": {func(_ *exchange.Gate, e *xt.Edge) { e.Gates[0].Close() }, nil},
		"budget closes": {func(_ *exchange.Gate, e *xt.Edge) { e.Sending.Close() }, nil},
		"gate closes":   {func(g *exchange.Gate, _ *xt.Edge) { g.Close() }, exchange.ErrClosed},
	} {
		t.Run(name, func(t *testing.T) {
			xt.EachSynctest(t, func(t *testing.T, tr xt.Transport) {
				ctx, stream := xt.Context(t), xt.Stream{Size: segmentFiller}
				source, input := tr.One(t, xt.NewSetup(1, 1))
				require.NoError(t, source.Finish())
				xt.ExpectEnd(ctx, t, input)
				output := tr.Connect(t, xt.NewSetup(1, 1))
				stream.Fill(t, output.Writers[0], 0)

				waiting := xt.Go(func() error { return input.Await(ctx, output.Writers[0].Available()) })
				require.True(t, waiting.Blocked())
				c.end(input, output)
				require.Equal(t, c.want, waiting.Wait())
				xt.ExpectEnd(ctx, t, input)
			})
		})
	}
}

func TestHandlerThatPanicsLeavesTheGateUsable(t *testing.T) {
	xt.EachSynctest(t, func(t *testing.T, tr xt.Transport) {
		ctx, stream := xt.Context(t), xt.Stream{Size: 20}
		w, g := tr.One(t, xt.NewSetup(1, 1))
		g.Handle(exchange.Handlers{
			Event:   func([]byte) error { panic("event") },
			Barrier: func(exchange.Barrier, *exchange.Snapshot) error { panic("barrier") },
		})
		_, err := w.Barrier(exchange.Barrier{ID: 1, Mode: exchange.Unaligned})
		require.NoError(t, errors.Join(err, w.WriteEvent(ctx, 0, nil), stream.Write(ctx, w, 0, 1), w.Finish()))
		require.PanicsWithValue(t, "barrier", func() { _ = g.Await(ctx, nil) })
		require.PanicsWithValue(t, "event", func() { _, _ = g.Read(ctx) })
		stream.Expect(ctx, t, g, 1)
		xt.ExpectEnd(ctx, t, g)
	})
}
