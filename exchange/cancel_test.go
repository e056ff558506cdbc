package exchange_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/internal/exchangetest"
)

func TestWriterThatNeverWaitsStillSeesItsContextEnd(t *testing.T) {
	const segment = 1024
	w := exchangetest.NewWriter(t, exchangetest.Budget(t, 16, segment), 1, exchange.DefaultConfig())
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var err error
	for err == nil {
		err = w.Write(ctx, 0, make([]byte, 100))
		cancel()
	}
	require.ErrorIs(t, err, context.Canceled)
	require.LessOrEqual(t, w.Stats().Bytes, int64(segment))
}
