package spill_test

import (
	"encoding/binary"
	"fmt"
	"runtime"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/exchange/spill"
	"github.com/headrace/headrace/internal/exchangetest"
	"github.com/headrace/headrace/pool"
)

func TestGibibytePassesThroughEightMebibytes(t *testing.T) {
	if testing.Short() {
		t.Skip("it writes 1 GiB")
	}
	const tasks, size, perChannel, memory = 4, 1 << 10, 1 << 16, 8 << 20
	r, ctx := newRig(t, 1), t.Context()
	r.budget = exchangetest.Budget(t, memory>>15, 1<<15)
	var before, after runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&before)

	var group errgroup.Group
	partitions := make([]*spill.Partition, tasks)
	for producer := range tasks {
		w, p := r.writer(producer, tasks)
		partitions[producer] = p
		group.Go(func() (err error) {
			record := make([]byte, size)
			for seq := 0; seq < tasks*perChannel && err == nil; seq++ {
				binary.LittleEndian.PutUint32(record, uint32(seq))
				err = w.Write(ctx, seq%tasks, record)
			}
			if err == nil && w.Finish() == nil {
				err = w.Wait(ctx)
			}
			return err
		})
	}
	require.NoError(t, group.Wait())
	var gates []*exchange.Gate
	for consumer := range tasks {
		gates = append(gates, r.route(exchangetest.Local).gate(consumer, partitions...))
	}
	read := make([][tasks]int, tasks)
	for consumer, g := range gates {
		group.Go(func() error {
			for record, err := range g.Records(ctx) {
				if err != nil {
					return err
				}
				n := &read[consumer][g.Source()]
				if int(binary.LittleEndian.Uint32(record)) != *n*tasks+consumer || len(record) != size {
					return fmt.Errorf("record %d from %d to %d is wrong", *n, g.Source(), consumer)
				}
				*n++
			}
			return nil
		})
	}
	require.NoError(t, group.Wait())

	runtime.ReadMemStats(&after)
	assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(2*memory), "all that was ever allocated")
	for _, counts := range read {
		assert.Equal(t, [tasks]int{perChannel, perChannel, perChannel, perChannel}, counts)
	}
}

// The gate puts the long record together, and leaves the short one's segments waiting.
func TestLargeRecordsGetThroughWhenTheReadersShareShrinks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, ctx := newRig(t, 32), exchangetest.Context(t)
		w, short := r.writer(0, 1)
		for seq, size := range []int{200, 200, 200, 200, 200, 3 * segmentSize} {
			require.NoError(t, w.Write(ctx, 0, exchangetest.Record(0, seq, size)))
		}
		r.complete(w)
		g := r.route(exchangetest.Local).gate(0, short, r.partition(1, 1, 1, 40*segmentSize))
		g.Available()
		synctest.Wait()

		neighbour, err := r.budget.NewLocal(pool.LocalConfig{Required: 31, Max: 31})
		require.NoError(t, err)
		defer neighbour.Close()
		assert.Equal(t, map[int]int{0: 6, 1: 1}, exchangetest.Drain(ctx, t, g))
	})
}
