package soak_test

import (
	"context"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/internal/exchangetest"
)

// These tests aim at races that the soak meets only now and then.

// A gate that finds its one buffer on the way back to the budget gets no release
// to wake it, and has to hear from the budget.
func TestReleaseIdleStrandsNoRemoteChannel(t *testing.T) {
	setup := exchangetest.NewSetup(1, 1)
	setup.Buffers.PerChannel, setup.Buffers.Floating, setup.FlushTimeout = 0, 1, 0
	edge := exchangetest.Pipe.Connect(t, setup)
	ctx := exchangetest.Context(t)

	busy, cancel := context.WithTimeout(ctx, 300*time.Millisecond)
	var releasing sync.WaitGroup
	defer releasing.Wait()
	defer cancel()
	releasing.Go(func() {
		for n := 0; busy.Err() == nil; n++ {
			if edge.Receiving.ReleaseIdle(); n%64 == 0 {
				runtime.Gosched()
			}
		}
	})
	for busy.Err() == nil {
		for range 2 {
			require.NoError(t, edge.Writers[0].Write(ctx, 0, make([]byte, 200)))
		}
		for range 2 {
			_, err := edge.Gates[0].Read(ctx)
			require.NoError(t, err)
		}
	}
}
