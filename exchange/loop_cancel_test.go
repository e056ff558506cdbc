package exchange_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	xt "github.com/headrace/headrace/internal/exchangetest"
)

func TestLoopThatSlowsDownStopsAtItsNextRecord(t *testing.T) {
	for _, quick := range []int{3, 20_000} {
		xt.Local.Run(t, func(t *testing.T, tr xt.Transport) {
			setup := xt.NewSetup(1, 1)
			setup.SegmentSize, setup.Segments = 32<<10, 16
			w, g := tr.One(t, setup)
			producer := (&xt.Stream{Size: 12}).Produce(t.Context(), w, 0, 1_000_000)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			read := 0
			for _, err := range g.Records(ctx) {
				if err != nil {
					require.ErrorIs(t, err, context.Canceled)
				} else if read++; read >= quick {
					cancel()
					time.Sleep(time.Millisecond)
				}
			}
			require.Equal(t, quick, read)
			g.Close()
			require.Error(t, producer.Wait())
		})
	}
}
