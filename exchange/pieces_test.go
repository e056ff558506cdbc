package exchange_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/exchange"
	xt "github.com/headrace/headrace/internal/exchangetest"
)

// A joiner is a task that reads pieces. Its state is what it has of each channel's record.
type joiner struct {
	begun [2][]byte
	log   []string
}

// read takes up to n pieces, for as long as any come without the clock moving on.
func (j *joiner) read(r *barrierRig, n int) {
	ctx, cancel := context.WithTimeout(r.ctx, time.Nanosecond)
	defer cancel()
	for range n {
		piece, more, err := r.gate.ReadPiece(ctx)
		begun := &j.begun[r.gate.Source()]
		switch {
		case errors.Is(err, context.DeadlineExceeded):
			return
		case errors.Is(err, exchange.ErrAbandoned):
			j.log, *begun = append(j.log, fmt.Sprint("abandoned ", len(*begun) > 0)), nil
			continue
		}
		require.NoError(r.t, err)
		if *begun = append(*begun, piece...); !more {
			j.log, *begun = append(j.log, r.labelOf(*begun)), nil
		}
	}
}

func TestWriteFromTakesExactlyItsRecord(t *testing.T) {
	xt.EachSynctest(t, func(t *testing.T, tr xt.Transport) {
		ctx, e := xt.Context(t), tr.Connect(t, xt.NewSetup(1, 1))
		w, g := e.Writers[0], e.Gates[0]
		written := 0
		for _, target := range []int{0, exchange.All} {
			for _, size := range []int{0, 20, 251, 252, 253, 504, 505, 20_000} {
				record := xt.Record(0, size, size)
				source := bytes.NewReader(append(record, "rest"...))
				writing := xt.Go(func() error { return w.WriteFrom(ctx, target, iotest.HalfReader(source), size) })
				xt.ExpectRecord(ctx, t, g, record)
				writing.Succeeds(t)
				written++
				require.Equal(t, len("rest"), source.Len())
			}
		}
		require.ErrorContains(t, w.WriteFrom(ctx, 0, nil, -1), "0 or more")
		require.ErrorContains(t, w.WriteFrom(ctx, 1, nil, 1000), "target is 1")
		require.ErrorIs(t, w.WriteFrom(ctx, exchange.All, nil, 1<<30), exchange.ErrRecordTooLarge)
		require.EqualValues(t, written, w.Stats().Records)
		require.NoError(t, w.Finish())
		xt.ExpectEnd(ctx, t, g)
		assert.Zero(t, e.Sending.Stats().Charged+e.Receiving.Stats().Charged)
	})
}

func TestWriteFromThatFailsLeavesNothingOfItsRecord(t *testing.T) {
	eachBarrierRig(t, xt.NewSetup(1, 1), func(t *testing.T, r *barrierRig) {
		for _, target := range []int{0, exchange.All} {
			for _, cut := range [][2]int{{0, 20}, {10, 20}, {0, 900}, {100, 900}, {600, 900}, {899, 900}} {
				start := make([]byte, cut[0])
				r.send(0, "before")
				require.ErrorIs(t, r.Writers[0].WriteFrom(r.ctx, target, bytes.NewReader(start), cut[1]), io.ErrUnexpectedEOF)
				broken := io.MultiReader(bytes.NewReader(start), iotest.ErrReader(errCalledOff))
				require.ErrorIs(t, r.Writers[0].WriteFrom(r.ctx, target, broken, cut[1]), errCalledOff)
				r.expect("before")
				r.send(0, "after")
				r.expect("after")
				require.Zero(t, r.Sending.Stats().Charged+r.Receiving.Stats().Charged)
			}
		}
	})
}

func TestPiecesOfSeveralChannelsPassWithoutBeingPutTogether(t *testing.T) {
	setup := xt.NewSetup(2, 1)
	setup.Segments = 8
	eachBarrierRig(t, setup, func(t *testing.T, r *barrierRig) {
		labels := []string{"a*20000", "b*20000"}
		var writing []*xt.Call
		for i, label := range labels {
			writing = append(writing, xt.Go(func() error {
				return r.Writers[i].WriteFrom(r.ctx, 0, bytes.NewReader(labelledRecord(label)), 20_000)
			}))
		}
		var j joiner
		for n := 0; len(j.log) == 0; n++ {
			require.Less(t, n, 1000)
			j.read(r, 1)
			synctest.Wait()
			require.LessOrEqual(t, r.Receiving.Stats().Charged, int64(2*256))
		}
		require.NotEmpty(t, append(j.begun[0], j.begun[1]...), "one record held the other up")
		j.read(r, 1000)
		require.ElementsMatch(t, labels, j.log)
		require.NoError(t, errors.Join(writing[0].Wait(), writing[1].Wait()))
	})
}

// Wherever a checkpoint falls, the restored task gets what the first would have got.
func TestPiecesGoOnAfterACheckpointAtAnyPoint(t *testing.T) {
	want := []string{"a", "b*600", "abandoned true", "c*600", "abandoned true", "abandoned true", "d"}
	for before := range 18 {
		xt.EachSynctest(t, func(t *testing.T, tr xt.Transport) {
			setup := xt.NewSetup(1, 1)
			setup.MaxBuffersPerChannel, setup.Buffers.Floating = 30, 30
			r := newBarrierRig(t, xt.Local, setup)
			if tr.IsRemote() { // with a gate so small that the writer has to save some
				lean, budget := setup.Config, xt.Budget(t, 100, 256)
				lean.Buffers.Floating = 1
				link, w := tr.Link(t, budget, budget), xt.NewWriter(t, budget, 1, setup.Config)
				r = rigForBarriers(t, &xt.Edge{
					Writers: []*exchange.Writer{w}, Gates: []*exchange.Gate{xt.NewGate(t, budget, lean, link.Carry(w.Channel(0)))},
				}, 0)
			}
			for _, step := range want {
				if step == "abandoned true" {
					require.Error(t, r.Writers[0].WriteFrom(r.ctx, 0, bytes.NewReader(make([]byte, 300)), 600))
				} else {
					record := labelledRecord(step)
					require.NoError(t, r.Writers[0].WriteFrom(r.ctx, 0, bytes.NewReader(record), len(record)))
				}
			}
			r.send(0)
			var first joiner
			first.read(r, before)
			r.takeUnaligned(1)
			for _, next := range []*barrierRig{r.restored(1, xt.Local, 64), r.restored(1, xt.Pipe, 4096)} {
				j := joiner{[2][]byte{bytes.Clone(first.begun[0])}, slices.Clone(first.log)}
				j.read(next, 1)
				next.takeUnaligned(2)
				j.read(next.restored(2, tr, 256), 1000)
				require.Equal(t, want, j.log, "restored after %d pieces", before)
			}
			first.read(r, 1000)
			require.Equal(t, want, first.log)
		})
	}
}

func TestGatePutsOneLargeRecordTogetherAtATime(t *testing.T) {
	const writers, size = 12, 30 * 256
	xt.EachSynctest(t, func(t *testing.T, tr xt.Transport) {
		ctx, setup := xt.Context(t), xt.NewSetup(writers, 1)
		setup.Segments = 2*writers + 1
		e := tr.Connect(t, setup)
		for i, w := range e.Writers {
			defer (&xt.Stream{Source: i, Size: size}).Produce(ctx, w, 0, 2).Succeeds(t)
		}
		for range 2 * writers {
			record, err := e.Gates[0].Read(ctx)
			require.NoError(t, err)
			synctest.Wait()
			require.LessOrEqual(t, e.Receiving.Stats().Charged, int64(size+size/4))
			_, _, err = xt.Parse(record)
			require.NoError(t, err)
		}
	})
}

func TestLargeBroadcastIsHeldOnceInItsProcess(t *testing.T) {
	for _, size := range []int{700, 20_000} { // which the pool has room for, and not
		synctest.Test(t, func(t *testing.T) {
			ctx, e := xt.Context(t), xt.Local.Connect(t, xt.NewSetup(1, 8))
			e.Writers[0].IsAvailable()
			writing := (&xt.Stream{Size: size}).Produce(ctx, e.Writers[0], exchange.All, 1)
			places := map[*byte]bool{}
			for _, g := range e.Gates {
				record, err := g.Read(ctx)
				require.NoError(t, err)
				places[&record[0]] = true
			}
			writing.Succeeds(t)
			assert.Len(t, places, 1)
			stats := e.Sending.Stats()
			assert.InDelta(t, size, stats.Charged+stats.Leased, float64(size/8))
		})
	}
}
