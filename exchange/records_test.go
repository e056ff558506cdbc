package exchange_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/headrace/headrace/exchange"
	xt "github.com/headrace/headrace/internal/exchangetest"
)

// With the 256 B segments of xt.NewSetup, a record of this size fills one exactly.
const segmentFiller = 256 - 4

func TestEachChannelKeepsItsOrder(t *testing.T) {
	xt.Each(t, func(t *testing.T, tr xt.Transport) {
		ctx, e := xt.Context(t), tr.Connect(t, xt.NewSetup(3, 1))
		for i, w := range e.Writers {
			stream := xt.Stream{Source: i, Size: 20 + 150*i}
			defer stream.Produce(ctx, w, 0, 200).Succeeds(t)
		}
		next := make([]int, 3)
		for record, err := range e.Gates[0].Records(ctx) {
			require.NoError(t, err)
			source := e.Gates[0].Source()
			require.Equal(t, xt.Record(source, next[source], 20+150*source), record)
			next[source]++
		}
		assert.Equal(t, []int{200, 200, 200}, next)
	})
}

func TestBusyChannelsTakeTurnsOfOneSegment(t *testing.T) {
	xt.EachSynctest(t, func(t *testing.T, tr xt.Transport) {
		ctx, e := xt.Context(t), tr.Connect(t, xt.NewSetup(3, 1))
		for i, w := range e.Writers {
			stream := xt.Stream{Source: i, Size: 124} // two to a segment
			defer xt.Go(func() error { return stream.Write(ctx, w, 0, 41) }).Succeeds(t)
			synctest.Wait()
		}
		var sources []int
		for range 3 * 40 {
			_, err := e.Gates[0].Read(ctx)
			require.NoError(t, err)
			sources = append(sources, e.Gates[0].Source())
			synctest.Wait()
		}
		assert.Equal(t, slices.Repeat([]int{0, 0, 1, 1, 2, 2}, 20), sources)
	})
}

func TestHalfWrittenRecordDoesNotHoldUpOtherChannels(t *testing.T) {
	xt.Each(t, func(t *testing.T, tr xt.Transport) {
		ctx, e := xt.Context(t), tr.Connect(t, xt.NewSetup(2, 1))
		large, small := xt.Record(0, 0, 1000), xt.Stream{Source: 1, Size: 20}
		body, feed := io.Pipe()
		var writing errgroup.Group
		writing.Go(func() error { return e.Writers[0].WriteFrom(ctx, 0, body, len(large)) })
		_, _ = feed.Write(large[:600])
		small.Produce(ctx, e.Writers[1], 0, 50).Succeeds(t)
		small.Expect(ctx, t, e.Gates[0], 50)
		_, _ = feed.Write(large[600:])
		require.NoError(t, writing.Wait())
		(&xt.Stream{Size: len(large)}).Expect(ctx, t, e.Gates[0], 1)
	})
}

func TestEverySizeAroundASegmentAtEveryOffset(t *testing.T) {
	const segmentSize = 64
	var records [][]byte
	for offset := range segmentSize {
		for _, around := range []int{9, segmentSize - 3, 2*segmentSize - 8} {
			for size := around - 9; size <= around+4; size++ {
				// The first of each three leaves no room, so the second starts a segment.
				records = append(records, xt.Record(0, 0, segmentSize-4), xt.Record(1, size, offset), xt.Record(2, offset, size))
			}
		}
	}
	xt.Each(t, func(t *testing.T, tr xt.Transport) {
		ctx, setup := xt.Context(t), xt.NewSetup(1, 1)
		setup.SegmentSize, setup.Buffers.Floating, setup.MaxBuffersPerChannel = segmentSize, 200, 200
		w, g := tr.One(t, setup)
		producer := xt.Go(func() error {
			for _, record := range records {
				if err := w.Write(ctx, 0, record); err != nil {
					return err
				}
			}
			return w.Finish()
		})
		for _, record := range records {
			xt.ExpectRecord(ctx, t, g, record)
		}
		xt.ExpectEnd(ctx, t, g)
		producer.Succeeds(t)
	})
}

func TestEmptyRecordsAreRecords(t *testing.T) {
	xt.Each(t, func(t *testing.T, tr xt.Transport) {
		ctx := xt.Context(t)
		w, g := tr.One(t, xt.NewSetup(1, 1))
		for range 100 {
			require.NoError(t, w.Write(ctx, 0, nil))
			require.NoError(t, w.TryWrite(0, []byte{}))
		}
		require.NoError(t, w.Finish())
		for range 200 {
			xt.ExpectRecord(ctx, t, g, nil)
		}
		xt.ExpectEnd(ctx, t, g)
	})
}

func TestAppendingToARecordSparesTheNext(t *testing.T) {
	xt.Each(t, func(t *testing.T, tr xt.Transport) {
		ctx, stream := xt.Context(t), xt.Stream{Size: 20}
		w, g := tr.One(t, xt.NewSetup(1, 1))
		stream.Produce(ctx, w, 0, 3).Succeeds(t)
		for seq := range 3 {
			record, err := g.Read(ctx)
			require.NoError(t, err)
			require.Equal(t, xt.Record(0, seq, 20), record)
			_ = append(record, "scribble"...)
		}
	})
}

func TestAllKeepsItsOrderWithSingleTargets(t *testing.T) {
	xt.Each(t, func(t *testing.T, tr xt.Transport) {
		ctx, e := xt.Context(t), tr.Connect(t, xt.NewSetup(1, 3))
		targets := []int{0, exchange.All, exchange.All, 1, 2, 1, exchange.All}
		record := func(seq int) []byte { return xt.Record(0, seq, []int{12, 40, 0, 700, 90}[seq%5]) }
		want, got := make([][]string, 3), make([][]string, 3)
		var readers errgroup.Group
		for i, g := range e.Gates {
			readers.Go(func() error {
				for record, err := range g.Records(ctx) {
					if err != nil {
						return err
					}
					got[i] = append(got[i], string(record))
				}
				return nil
			})
		}
		for seq := range 140 {
			target := targets[seq%len(targets)]
			require.NoError(t, e.Writers[0].Write(ctx, target, record(seq)))
			for i := range want {
				if target == i || target == exchange.All {
					want[i] = append(want[i], string(record(seq)))
				}
			}
		}
		require.NoError(t, e.Writers[0].Finish())
		require.NoError(t, readers.Wait())
		assert.Equal(t, want, got)
	})
}

func TestBroadcastIsStoredOnce(t *testing.T) {
	ctx, e := xt.Context(t), xt.Local.Connect(t, xt.NewSetup(1, 20))
	stream := xt.Stream{Size: segmentFiller}
	stream.Produce(ctx, e.Writers[0], exchange.All, 3).Succeeds(t)
	for _, g := range e.Gates {
		assert.Equal(t, 3, e.Sending.Stats().InUse)
		assert.Equal(t, map[int]int{0: 3}, xt.Drain(ctx, t, g))
	}
	assert.Zero(t, e.Sending.Stats().InUse)
}

func TestEventsKeepTheirPlace(t *testing.T) {
	xt.Each(t, func(t *testing.T, tr xt.Transport) {
		ctx, e := xt.Context(t), tr.Connect(t, xt.NewSetup(2, 2))
		w, long := e.Writers[1], strings.Repeat("long", 150)
		require.NoError(t, errors.Join(
			w.WriteEvent(ctx, 0, []byte("first")),
			w.Write(ctx, 0, []byte("a")),
			w.Write(ctx, 1, []byte("b")),
			w.WriteEvent(ctx, exchange.All, []byte("amid singles")),
			w.Write(ctx, exchange.All, []byte("c")),
			w.WriteEvent(ctx, exchange.All, []byte("amid broadcasts")),
			w.WriteEvent(ctx, 1, nil),
			w.WriteEvent(ctx, exchange.All, []byte(long)),
			w.Finish(), e.Writers[0].Finish(),
		))
		for i, want := range [][]string{
			{"1:first", "a", "1:amid singles", "c", "1:amid broadcasts", "1:" + long},
			{"b", "1:amid singles", "c", "1:amid broadcasts", "1:", "1:" + long},
		} {
			var got []string
			g := e.Gates[i]
			g.Handle(exchange.Handlers{Event: func(event []byte) error {
				got = append(got, fmt.Sprintf("%d:%s", g.Source(), event))
				return nil
			}})
			for record, err := range g.Records(ctx) {
				require.NoError(t, err)
				got = append(got, string(record))
			}
			assert.Equal(t, want, got)
		}
	})
}

func TestWatermarksDoNotCutSegmentsShort(t *testing.T) {
	ctx, e := xt.Context(t), xt.Local.Connect(t, xt.NewSetup(1, 2))
	for i := range 10 {
		require.NoError(t, e.Writers[0].TryWrite(i%2, []byte("record")))
		require.NoError(t, e.Writers[0].WriteEvent(ctx, exchange.All, []byte("time")))
	}
	assert.Equal(t, 2, e.Sending.Stats().InUse)
}

func TestEventWithoutAHandlerIsSkipped(t *testing.T) {
	xt.Each(t, func(t *testing.T, tr xt.Transport) {
		ctx, stream := xt.Context(t), xt.Stream{Size: 20}
		w, g := tr.One(t, xt.NewSetup(1, 1))
		require.NoError(t, w.WriteEvent(ctx, 0, []byte("unheard")))
		stream.Produce(ctx, w, 0, 1).Succeeds(t)
		assert.Equal(t, map[int]int{0: 1}, xt.Drain(ctx, t, g))
	})
}

func TestHandlersErrorIsReturnedAndReadingGoesOn(t *testing.T) {
	xt.Each(t, func(t *testing.T, tr xt.Transport) {
		ctx, stream := xt.Context(t), xt.Stream{Size: 20}
		w, g := tr.One(t, xt.NewSetup(1, 1))
		require.NoError(t, w.WriteEvent(ctx, 0, []byte{0}))
		require.NoError(t, w.WriteEvent(ctx, 0, []byte{1}))
		stream.Produce(ctx, w, 0, 1).Succeeds(t)
		g.Handle(exchange.Handlers{Event: func(event []byte) error { return []error{assert.AnError, io.EOF}[event[0]] }})

		_, err := g.Read(ctx)
		require.ErrorIs(t, err, assert.AnError)
		_, err = g.Read(ctx)
		require.ErrorIs(t, err, io.ErrUnexpectedEOF)
		stream.Expect(ctx, t, g, 1)
	})
}

func TestWriteBatch(t *testing.T) {
	var batch [][]byte
	for seq := range 300 {
		batch = append(batch, xt.Record(0, seq, []int{12, 30, 100, 12, segmentFiller, 600, 50}[seq%7]))
	}
	xt.Each(t, func(t *testing.T, tr xt.Transport) {
		ctx := xt.Context(t)
		w, g := tr.One(t, xt.NewSetup(1, 1))
		producer := xt.Go(func() error {
			for i, part := range [][][]byte{batch[:1], nil, batch[1:100], batch[100:]} {
				n, err := w.WriteBatch(ctx, []int{0, exchange.All}[i%2], part)
				assert.NoError(t, err)
				assert.Equal(t, len(part), n)
			}
			return w.Finish()
		})
		assert.Equal(t, map[int]int{0: 300}, xt.Drain(ctx, t, g))
		producer.Succeeds(t)
		assert.EqualValues(t, 300, w.Stats().Records)
	})
}

func TestWriteBatchCountsWhatItTook(t *testing.T) {
	xt.Each(t, func(t *testing.T, tr xt.Transport) {
		ctx, setup := xt.Context(t), xt.NewSetup(1, 1)
		setup.MaxRecordSize = 50
		w, g := tr.One(t, setup)
		batch := [][]byte{xt.Record(0, 0, 20), xt.Record(0, 1, 20), xt.Record(0, 2, 51), xt.Record(0, 3, 20)}
		n, err := w.WriteBatch(ctx, 0, batch)
		require.ErrorIs(t, err, exchange.ErrRecordTooLarge)
		require.Equal(t, 2, n)

		batch = nil
		for seq := range 1000 {
			batch = append(batch, xt.Record(0, 2+seq, 50))
		}
		cancelled, cancel := context.WithCancel(ctx)
		cancel()
		n, err = w.WriteBatch(cancelled, 0, batch)
		require.ErrorIs(t, err, context.Canceled)
		require.NoError(t, w.Finish())
		assert.Equal(t, map[int]int{0: 2 + n}, xt.Drain(ctx, t, g))
	})
}

func TestAvailableBufferHoldsAnyRecord(t *testing.T) {
	xt.Each(t, func(t *testing.T, tr xt.Transport) {
		ctx := xt.Context(t)
		w, g := tr.One(t, xt.NewSetup(1, 1))
		producer := xt.Go(func() error {
			for seq := range 300 {
				size, target := 12+seq*7%300, []int{0, 0, 0, exchange.All, exchange.All}[seq%5]
				asked := []int{size, 0, size / 2, 2 * size}[seq%4]
				room := w.AvailableBuffer(target, asked)
				assert.Empty(t, room)
				assert.GreaterOrEqual(t, cap(room), asked)
				if err := w.Write(ctx, target, append(room, xt.Record(0, seq, size)...)); err != nil {
					return err
				}
			}
			return w.Finish()
		})
		assert.Equal(t, map[int]int{0: 300}, xt.Drain(ctx, t, g))
		producer.Succeeds(t)
	})
}

func TestLocalRecordIsNeverCopied(t *testing.T) {
	ctx := xt.Context(t)
	w, g := xt.Local.One(t, xt.NewSetup(1, 1))
	require.NoError(t, w.Write(ctx, 0, []byte("opens the segment")))
	written := append(w.AvailableBuffer(0, 8), "in place"...)
	require.NoError(t, w.Write(ctx, 0, written))
	w.Flush()

	xt.ExpectRecord(ctx, t, g, []byte("opens the segment"))
	read, err := g.Read(ctx)
	require.NoError(t, err)
	assert.Same(t, &written[0], &read[0])
}

func TestBreakingOutOfRecordsLosesNone(t *testing.T) {
	xt.Each(t, func(t *testing.T, tr xt.Transport) {
		ctx, stream := xt.Context(t), xt.Stream{Size: 50}
		w, g := tr.One(t, xt.NewSetup(1, 1))
		stream.Produce(ctx, w, 0, 12).Succeeds(t)
		for seq := range 12 {
			for record, err := range g.Records(ctx) {
				require.NoError(t, err)
				require.Equal(t, xt.Record(0, seq, 50), record)
				break
			}
		}
		xt.ExpectEnd(ctx, t, g)
	})
}

func TestGateIsAvailableWhenThereIsNews(t *testing.T) {
	for name, news := range map[string]func(*exchange.Writer, *exchange.Gate){
		"record":       func(w *exchange.Writer, _ *exchange.Gate) { _ = w.TryWrite(0, nil); w.Flush() },
		"end":          func(w *exchange.Writer, _ *exchange.Gate) { _ = w.Finish() },
		"failure":      func(w *exchange.Writer, _ *exchange.Gate) { w.Fail(assert.AnError) },
		"gate's close": func(_ *exchange.Writer, g *exchange.Gate) { g.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			xt.EachSynctest(t, func(t *testing.T, tr xt.Transport) {
				w, g := tr.One(t, xt.NewSetup(1, 1))
				xt.ExpectNothing(t, g)
				available := g.Available()
				require.False(t, xt.Ready(available))

				news(w, g)
				require.True(t, xt.Ready(available))
				require.True(t, xt.Ready(g.Available()), "until the news is read")
				_, err := g.TryRead()
				require.NotErrorIs(t, err, exchange.ErrWouldBlock)
			})
		})
	}
}

func TestGateStaysAvailableAfterACancelledRead(t *testing.T) {
	xt.EachSynctest(t, func(t *testing.T, tr xt.Transport) {
		ctx, stream := xt.Context(t), xt.Stream{Size: segmentFiller}
		w, g := tr.One(t, xt.NewSetup(1, 1))
		require.NoError(t, stream.Write(ctx, w, 0, 3))
		synctest.Wait()
		stream.Expect(ctx, t, g, 1)
		cancelled, cancel := context.WithCancel(ctx)
		cancel()
		_, err := g.Read(cancelled)
		require.ErrorIs(t, err, context.Canceled)
		assert.True(t, xt.Ready(g.Available()))
	})
}

func TestGateMixesLocalAndRemoteChannels(t *testing.T) {
	ctx, config := xt.Context(t), exchange.DefaultConfig()
	here := xt.Budget(t, 100, 256)
	var channels []*exchange.Channel
	want := map[int]int{}
	for i, tr := range xt.All() {
		there := here
		if tr.IsRemote() {
			there = xt.Budget(t, 100, 256)
		}
		link, w := tr.Link(t, there, here), xt.NewWriter(t, there, 1, config)
		channels = append(channels, link.Carry(w.Channel(0)))
		stream := xt.Stream{Source: i, Size: 20 + 100*i}
		defer stream.Produce(ctx, w, 0, 100).Succeeds(t)
		want[i] = 100
	}
	g := xt.NewGate(t, here, config, channels...)
	assert.Equal(t, 4*2+8, g.Stats().Pool.Size, "only remote channels take buffers")
	assert.Equal(t, want, xt.Drain(ctx, t, g))
}
