package exchange_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/exchange"
	xt "github.com/headrace/headrace/internal/exchangetest"
)

func TestSecondGoroutineInAWriterPanicsAndLosesNothing(t *testing.T) {
	xt.EachSynctest(t, func(t *testing.T, tr xt.Transport) {
		ctx, stream := xt.Context(t), xt.Stream{Size: 100}
		w, g := tr.One(t, xt.NewSetup(1, 1))
		owner := stream.Produce(ctx, w, 0, 200)
		require.True(t, owner.Blocked())
		for name, call := range map[string]func(){
			"Write":         func() { _ = w.Write(ctx, 0, nil) },
			"TryWrite":      func() { _ = w.TryWrite(exchange.All, nil) },
			"WriteBatch":    func() { _, _ = w.WriteBatch(ctx, 0, [][]byte{nil}) },
			"WriteEvent":    func() { _ = w.WriteEvent(ctx, 0, nil) },
			"WriteFrom":     func() { _ = w.WriteFrom(ctx, 0, strings.NewReader(""), 1000) },
			"Barrier":       func() { _, _ = w.Barrier(exchange.Barrier{ID: 1}) },
			"CancelBarrier": func() { _ = w.CancelBarrier(1) },
			"Flush":         w.Flush,
			"Finish":        func() { _ = w.Finish() },
		} {
			assert.PanicsWithValue(t, "headrace: two goroutines are using one Writer", call, name)
		}
		assert.Equal(t, map[int]int{0: 200}, xt.Drain(ctx, t, g))
		owner.Succeeds(t)
	})
}

func TestSecondReaderOfAGatePanics(t *testing.T) {
	xt.EachSynctest(t, func(t *testing.T, tr xt.Transport) {
		ctx := xt.Context(t)
		w, g := tr.One(t, xt.NewSetup(1, 1))
		intrude := func() {
			for name, call := range map[string]func(){
				"Read":      func() { _, _ = g.Read(ctx) },
				"TryRead":   func() { _, _ = g.TryRead() },
				"ReadRun":   func() { _, _ = g.ReadRun(ctx) },
				"ReadPiece": func() { _, _, _ = g.ReadPiece(ctx) },
				"Await":     func() { _ = g.Await(ctx, nil) },
			} {
				assert.PanicsWithValue(t, "headrace: a Gate is being read by two goroutines, or by one of its handlers", call, name)
			}
		}
		g.Handle(exchange.Handlers{Event: func([]byte) error { intrude(); return nil }})
		owner := xt.Go(func() error { _, err := g.Read(ctx); return err })
		require.True(t, owner.Blocked())
		intrude()

		require.NoError(t, w.WriteEvent(ctx, 0, nil))
		require.NoError(t, w.Write(ctx, 0, []byte("first")))
		require.NoError(t, w.Write(ctx, 0, []byte("second")))
		owner.Succeeds(t)
		xt.ExpectRecord(ctx, t, g, []byte("second"))
	})
}
