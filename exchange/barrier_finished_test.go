package exchange_test

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/exchange"
	xt "github.com/headrace/headrace/internal/exchangetest"
)

func TestWriterThatFinishesBehindItsBarrierCountsOnce(t *testing.T) {
	ctx := t.Context()
	e := xt.Local.Connect(t, xt.NewSetup(2, 1))
	var snapshot *exchange.Snapshot
	e.Gates[0].Handle(exchange.Handlers{Barrier: func(_ exchange.Barrier, s *exchange.Snapshot) error {
		snapshot = s
		return nil
	}})
	for i, w := range e.Writers {
		require.NoError(t, w.Write(ctx, 0, []byte{'a' + byte(i)}))
		_, err := w.Barrier(exchange.Barrier{ID: 1, Mode: exchange.Unaligned})
		require.NoError(t, err)
		require.NoError(t, w.Write(ctx, 0, []byte("after the barrier")))
		require.NoError(t, w.Finish())
	}
	readAll := func(g *exchange.Gate) (records []string) {
		for record, err := range g.Records(ctx) {
			require.NoError(t, err)
			records = append(records, string(record))
		}
		return records
	}
	require.Len(t, readAll(e.Gates[0]), 4)

	var saved bytes.Buffer
	require.NoError(t, snapshot.Save(ctx, &saved))
	restored := xt.Local.Connect(t, xt.NewSetup(2, 1))
	require.NoError(t, restored.Gates[0].Restore(&saved))
	for _, w := range restored.Writers {
		require.NoError(t, w.Finish())
	}
	require.ElementsMatch(t, []string{"a", "b"}, readAll(restored.Gates[0]))
}
