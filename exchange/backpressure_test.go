package exchange_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/exchange"
	xt "github.com/headrace/headrace/internal/exchangetest"
	"github.com/headrace/headrace/pool"
)

func TestWriterIsNeverFarAheadOfItsReader(t *testing.T) {
	xt.Each(t, func(t *testing.T, tr xt.Transport) {
		ctx, e, stream := xt.Context(t), tr.Connect(t, xt.NewSetup(1, 1)), xt.Stream{Size: segmentFiller}
		w, room := e.Writers[0], 10
		if tr.IsRemote() {
			room += 10
		}
		producer := stream.Produce(ctx, w, 0, 200)
		xt.Until(t, "the writer's pool is full", func() bool { return e.Sending.Stats().InUse == 10 })
		for stream.Read < 200 {
			stream.Expect(ctx, t, e.Gates[0], 1)
			require.Less(t, int(w.Stats().Records)-stream.Read, room)
		}
		producer.Succeeds(t)
		assert.Equal(t, 10, e.Sending.Stats().PeakHeld)
		assert.LessOrEqual(t, e.Receiving.Stats().PeakHeld, 10)
	})
}

func TestOneChannelCannotTakeTheWholePool(t *testing.T) {
	for setting, want := range map[int]int{1: 2, 2: 2, 4: 4} {
		xt.Local.Run(t, func(t *testing.T, tr xt.Transport) {
			setup, stream := xt.NewSetup(1, 2), xt.Stream{Size: segmentFiller}
			setup.MaxBuffersPerChannel = setting
			w, _ := tr.One(t, setup)
			stream.Fill(t, w, 0)
			assert.Equal(t, want, stream.Written)
			assert.False(t, w.IsAvailable())
			require.NoError(t, w.TryWrite(1, nil))
		})
	}
}

func TestAvailableFollowsTheReader(t *testing.T) {
	xt.EachSynctest(t, func(t *testing.T, tr xt.Transport) {
		ctx, stream := xt.Context(t), xt.Stream{Size: segmentFiller}
		w, g := tr.One(t, xt.NewSetup(1, 1))
		for range 3 {
			require.True(t, w.IsAvailable())
			require.True(t, xt.Ready(w.Available()))
			stream.Fill(t, w, 0)
			require.False(t, w.IsAvailable())
			available := w.Available()
			require.False(t, xt.Ready(available))
			stream.Expect(ctx, t, g, 7) // credit goes back in batches
			require.True(t, xt.Ready(available))
		}
	})
}

func TestAbandonedWaitDoesNotSatisfyTheNext(t *testing.T) {
	xt.Local.Run(t, func(t *testing.T, tr xt.Transport) {
		ctx, stream := xt.Context(t), xt.Stream{Size: segmentFiller}
		w, g := tr.One(t, xt.NewSetup(1, 1))
		stream.Fill(t, w, 0)
		w.Available()
		stream.Expect(ctx, t, g, 3)
		stream.Fill(t, w, 0)
		assert.False(t, xt.Ready(w.Available()))
	})
}

func TestAwaitWaitsForTheWriterAndReadsNothing(t *testing.T) {
	xt.EachSynctest(t, func(t *testing.T, tr xt.Transport) {
		ctx, in, out := xt.Context(t), xt.Stream{Size: 20}, xt.Stream{Size: segmentFiller}
		source, input := tr.One(t, xt.NewSetup(1, 1))
		output, sink := tr.One(t, xt.NewSetup(1, 1))
		await := func(ctx context.Context) *xt.Call {
			out.Fill(t, output, 0)
			return xt.Go(func() error { return input.Await(ctx, output.Available()) })
		}

		waiting := await(ctx)
		require.NoError(t, in.Write(ctx, source, 0, 1))
		source.Flush()
		require.True(t, waiting.Blocked())
		out.Expect(ctx, t, sink, 7)
		waiting.Succeeds(t)
		in.Expect(ctx, t, input, 1)

		impatient, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		require.ErrorIs(t, await(impatient).Wait(), context.DeadlineExceeded)

		waiting = await(ctx)
		require.True(t, waiting.Blocked())
		source.Fail(assert.AnError)
		requirePeerError(t, tr, waiting.Wait(), "writer", assert.AnError)
	})
}

func TestOverdraftFinishesTheRecordAtHand(t *testing.T) {
	for _, overdraft := range []int{0, 1, 5} {
		xt.Local.Run(t, func(t *testing.T, tr xt.Transport) {
			ctx, setup, stream := xt.Context(t), xt.NewSetup(1, 1), xt.Stream{Size: segmentFiller}
			setup.Overdraft = overdraft
			w, g := tr.One(t, setup)
			require.NoError(t, stream.Write(ctx, w, 0, 9))
			require.True(t, w.IsAvailable())
			require.NoError(t, stream.Write(ctx, w, 0, 1))
			require.Zero(t, w.Stats().Pool.PeakOverdraft, "the pool's own buffers come first")

			require.NoError(t, stream.Write(ctx, w, 0, overdraft))
			require.Equal(t, overdraft, w.Stats().Pool.Overdraft)
			require.Zero(t, w.Stats().HardBackPressure)

			// The debt is repaid first, and then one more buffer makes the writer available.
			available := w.Available()
			stream.Expect(ctx, t, g, overdraft+1)
			require.Zero(t, w.Stats().Pool.Overdraft)
			require.False(t, xt.Ready(available))
			stream.Expect(ctx, t, g, 1)
			require.True(t, xt.Ready(available))
		})
	}
}

func TestWriteBlocksOnceOverdraftIsUsedUp(t *testing.T) {
	xt.EachSynctest(t, func(t *testing.T, tr xt.Transport) {
		ctx, stream := xt.Context(t), xt.Stream{Size: segmentFiller}
		w, g := tr.One(t, xt.NewSetup(1, 1))
		stream.Fill(t, w, 0)
		available := w.Available()
		stream.Expect(ctx, t, g, 7)
		<-available

		total := stream.Written + 50
		producer := xt.Go(func() error {
			for range 50 {
				assert.NoError(t, stream.Write(ctx, w, 0, 1))
				time.Sleep(time.Millisecond) // lets a connection keep up
			}
			return w.Finish()
		})
		time.Sleep(time.Second)
		require.True(t, producer.Blocked())
		assert.Equal(t, pool.LocalStats{Size: 10, Held: 15, InUse: 15, Overdraft: 5, PeakOverdraft: 5}, w.Stats().Pool)
		stream.Expect(ctx, t, g, total-7)
		producer.Succeeds(t)
	})
}

func TestWriterThatNeverAsksTakesNoOverdraft(t *testing.T) {
	xt.Each(t, func(t *testing.T, tr xt.Transport) {
		ctx, stream := xt.Context(t), xt.Stream{Size: 100}
		w, g := tr.One(t, xt.NewSetup(1, 1))
		producer := stream.Produce(ctx, w, 0, 100)
		xt.Until(t, "the write blocks", func() bool { return w.Stats().HardBackPressure > 0 })
		stream.Expect(ctx, t, g, 100)
		producer.Succeeds(t)
		assert.Equal(t, 0, w.Stats().Pool.PeakOverdraft)
	})
}

func TestLeaveToOverdrawEndsWithABlockedWrite(t *testing.T) {
	xt.Local.Run(t, func(t *testing.T, tr xt.Transport) {
		ctx, stream := xt.Context(t), xt.Stream{Size: segmentFiller}
		w, g := tr.One(t, xt.NewSetup(1, 1))
		require.True(t, w.IsAvailable())
		producer := stream.Produce(ctx, w, 0, 40)
		require.True(t, producer.Blocked())
		require.Equal(t, 5, w.Stats().Pool.Overdraft)

		stream.Expect(ctx, t, g, 10)
		require.True(t, producer.Blocked())
		assert.Equal(t, 10, w.Stats().Pool.Held)
		stream.Expect(ctx, t, g, 30)
		producer.Succeeds(t)
	})
}

func TestOverdraftTurnsHardBackPressureSoft(t *testing.T) {
	for overdraft, wantHard := range map[int]bool{0: true, 5: false} {
		xt.Local.Run(t, func(t *testing.T, tr xt.Transport) {
			ctx, setup, stream := xt.Context(t), xt.NewSetup(1, 1), xt.Stream{Size: segmentFiller}
			setup.Overdraft = overdraft
			w, g := tr.One(t, setup)
			flatMap := xt.Go(func() error {
				for range 20 {
					<-w.Available()
					assert.NoError(t, stream.Write(ctx, w, 0, 6))
				}
				return w.Finish()
			})
			for range 120 {
				time.Sleep(time.Millisecond)
				stream.Expect(ctx, t, g, 1)
			}
			flatMap.Succeeds(t)
			assert.Equal(t, wantHard, w.Stats().HardBackPressure > 0)
			assert.Positive(t, w.Stats().SoftBackPressure)
		})
	}
}

func TestTryWriteTakesAllOrNothing(t *testing.T) {
	for _, size := range []int{100, 600, 2000, 3500} {
		xt.EachSynctest(t, func(t *testing.T, tr xt.Transport) {
			ctx, stream := xt.Context(t), xt.Stream{Size: size}
			w, g := tr.One(t, xt.NewSetup(1, 1))
			stream.Fill(t, w, 0)
			before := w.Stats()
			require.ErrorIs(t, stream.TryWrite(w, 0), exchange.ErrWouldBlock)
			assert.Equal(t, before, w.Stats())
			assert.EqualValues(t, stream.Written, before.Records)

			require.NoError(t, w.Finish())
			assert.Equal(t, map[int]int{0: stream.Written}, xt.Drain(ctx, t, g))
		})
	}
}

func TestTryWriteRefusesWhatItCanNeverHold(t *testing.T) {
	for segments, most := range map[int]int{100: 15, 12: 12, 3: 3} {
		xt.EachSynctest(t, func(t *testing.T, tr xt.Transport) {
			ctx, setup := xt.Context(t), xt.NewSetup(1, 1)
			setup.Segments = segments
			w, g := tr.One(t, setup)
			err := w.TryWrite(0, make([]byte, most*setup.SegmentSize+1))
			require.ErrorIs(t, err, exchange.ErrRecordTooLarge)
			require.ErrorContains(t, err, "use Write")

			stream := xt.Stream{Size: most * setup.SegmentSize}
			require.NoError(t, stream.TryWrite(w, 0))
			stream.Expect(ctx, t, g, 1)
		})
	}
}

// requireNoSpin retries a write as a task would, while nothing else happens.
func requireNoSpin(t *testing.T, w *exchange.Writer, try func() error) {
	t.Helper()
	for range 20 {
		if !errors.Is(try(), exchange.ErrWouldBlock) || !xt.Ready(w.Available()) {
			return
		}
	}
	t.Fatal("TryWrite keeps refusing while the writer says that it is available")
}

func TestTryWriteDoesNotSpin(t *testing.T) {
	for _, size := range []int{100, 600, 2000, 3500} {
		for _, target := range []int{0, exchange.All} {
			xt.EachSynctest(t, func(t *testing.T, tr xt.Transport) {
				ctx, stream := xt.Context(t), xt.Stream{Size: size}
				w, g := tr.One(t, xt.NewSetup(1, 1))
				for range 10 {
					stream.Fill(t, w, target)
					requireNoSpin(t, w, func() error { return stream.TryWrite(w, target) })
					stream.Expect(ctx, t, g, 1)
				}
			})
		}
	}
}

func TestTryWriteWithAvailableNeverHangs(t *testing.T) {
	xt.Each(t, func(t *testing.T, tr xt.Transport) {
		ctx, stream := xt.Context(t), xt.Stream{}
		w, g := tr.One(t, xt.NewSetup(1, 1))
		producer := xt.Go(func() error {
			defer w.Close()
			for stream.Written < 100 {
				stream.Size = []int{20, 3500, 200, 2000, 600}[stream.Written%5]
				if err := stream.TryWrite(w, 0); errors.Is(err, exchange.ErrWouldBlock) {
					<-w.Available()
				} else if err != nil {
					return err
				}
			}
			return w.Finish()
		})
		assert.Equal(t, map[int]int{0: 100}, xt.Drain(ctx, t, g))
		producer.Succeeds(t)
	})
}

func TestTryWriteDoesNotSpinAfterAnotherReaderLeft(t *testing.T) {
	for _, size := range []int{100, 2000} {
		xt.EachSynctest(t, func(t *testing.T, tr xt.Transport) {
			e, stream := tr.Connect(t, xt.NewSetup(1, 2)), xt.Stream{Size: size}
			w := e.Writers[0]
			stream.Fill(t, w, 0)
			e.Gates[1].Close()
			synctest.Wait()
			requireNoSpin(t, w, func() error { return stream.TryWrite(w, 0) })
		})
	}
}

func TestBlockedWriteEndsWithItsContextAndTakesNothing(t *testing.T) {
	xt.EachSynctest(t, func(t *testing.T, tr xt.Transport) {
		ctx, e, stream := xt.Context(t), tr.Connect(t, xt.NewSetup(1, 2)), xt.Stream{Size: segmentFiller}
		w := e.Writers[0]
		stream.Fill(t, w, 1)
		impatient, cancel := context.WithTimeoutCause(ctx, time.Second, assert.AnError)
		defer cancel()
		require.ErrorIs(t, stream.Write(impatient, w, 1, 1), assert.AnError)
		require.ErrorIs(t, w.WriteEvent(impatient, exchange.All, nil), assert.AnError)
		require.NoError(t, w.Finish())

		e.Gates[0].Handle(exchange.Handlers{Event: func([]byte) error { return errors.New("only one reader got the event") }})
		xt.ExpectEnd(ctx, t, e.Gates[0])
		assert.Equal(t, map[int]int{0: stream.Written}, xt.Drain(ctx, t, e.Gates[1]))
	})
}
