package exchange_test

import (
	"bytes"
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/exchange"
	xt "github.com/headrace/headrace/internal/exchangetest"
)

var errCalledOff = errors.New("called off")

func calledOff(t *testing.T) context.Context {
	ctx, cancel := context.WithCancelCause(t.Context())
	cancel(errCalledOff)
	return ctx
}

func TestCancelledWriteFailsThoughThereIsRoom(t *testing.T) {
	xt.EachSynctest(t, func(t *testing.T, tr xt.Transport) {
		ctx, ended, stream := xt.Context(t), calledOff(t), xt.Stream{Size: 20}
		w, g := tr.One(t, xt.NewSetup(1, 1))
		g.Handle(exchange.Handlers{Event: func([]byte) error { return errors.New("a cancelled event has arrived") }})
		for _, target := range []int{0, exchange.All} {
			for _, size := range []int{0, 20, 700} {
				record := make([]byte, size)
				taken, batchErr := w.WriteBatch(ended, target, [][]byte{record})
				require.Zero(t, taken)
				for _, err := range []error{
					batchErr, w.Write(ended, target, record), w.WriteEvent(ended, target, record),
					w.WriteFrom(ended, target, bytes.NewReader(record), size),
					w.Burst(func() error { return w.Write(ended, target, record) }),
				} {
					require.ErrorIs(t, err, errCalledOff)
				}
				require.NoError(t, stream.Write(ctx, w, target, 1)) // which leaves a segment open
			}
		}
		require.NoError(t, w.Finish())
		require.Equal(t, map[int]int{0: stream.Written}, xt.Drain(ctx, t, g))
	})
}

func TestCancelledReadFailsThoughThereIsData(t *testing.T) {
	xt.EachSynctest(t, func(t *testing.T, tr xt.Transport) {
		ctx, ended, stream := xt.Context(t), calledOff(t), xt.Stream{Size: 50}
		w, g := tr.One(t, xt.NewSetup(1, 1))
		stream.Produce(ctx, w, 0, 12).Succeeds(t)
		for range stream.Written { // at the start of a segment, and within one
			synctest.Wait()
			_, readErr := g.Read(ended)
			_, runErr := g.ReadRun(ended)
			_, _, pieceErr := g.ReadPiece(ended)
			errs := []error{readErr, runErr, pieceErr, g.Await(ended, nil)}
			for _, err := range g.Records(ended) {
				errs = append(errs, err)
			}
			require.Equal(t, []error{errCalledOff, errCalledOff, errCalledOff, errCalledOff, errCalledOff}, errs)
			stream.Expect(ctx, t, g, 1)
		}
		xt.ExpectEnd(ctx, t, g)
	})
}
