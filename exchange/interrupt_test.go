package exchange_test

import (
	"errors"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/exchange"
	xt "github.com/headrace/headrace/internal/exchangetest"
)

func TestInterruptReachesATaskWhereverItsLoopIs(t *testing.T) {
	for _, state := range []string{"idle", "back-pressured", "reading"} {
		synctest.Test(t, func(t *testing.T) {
			in, out := xt.Local.Connect(t, xt.NewSetup(1, 1)), xt.Local.Connect(t, xt.NewSetup(1, 1))
			gate, stop, read := in.Gates[0], errors.New("interrupted"), 0
			gate.Handle(exchange.Handlers{Interrupt: func() error { return stop }})
			for state == "back-pressured" && out.Writers[0].IsAvailable() {
				require.NoError(t, out.Writers[0].Write(t.Context(), 0, []byte("full")))
			}
			for i := 0; state != "idle" && i < 3; i++ {
				require.NoError(t, in.Writers[0].Write(t.Context(), 0, []byte("a")))
			}
			in.Writers[0].Flush()
			go func() {
				synctest.Wait()
				gate.Interrupt()
			}()
			var last error
			for _, last = range gate.Records(t.Context(), out.Writers[0]) {
				if last == nil {
					read++
					gate.Interrupt()
				}
			}
			require.ErrorIs(t, last, stop, state)
			require.Equal(t, state == "reading", read == 1, state)
		})
	}
}
