package exchange_test

import (
	"fmt"
	"io"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/internal/exchangetest"
)

// barriersKept is how many barriers a channel queues, and how many counted checkpoints a gate follows.
const barriersKept = 1024

func heapAfterBarriers() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// This runs outside a bubble, which would keep the timers that are stopped.
func TestBarrierFloodTakesBoundedMemory(t *testing.T) {
	const flood = 20_000
	for name, mode := range map[string]exchange.Mode{"aligned": exchange.Aligned, "counted": exchange.Counted, "unaligned": exchange.Unaligned} {
		for _, tr := range []exchangetest.Transport{exchangetest.Local, exchangetest.Pipe} {
			t.Run(name+"/"+tr.Name, func(t *testing.T) {
				r := newBarrierRig(t, tr, exchangetest.NewSetup(1, 1))
				r.write(0, "a")
				var before int64
				for id := uint64(1); id <= flood; id++ {
					snapshot, err := r.Writers[0].Barrier(exchange.Barrier{ID: id, Mode: mode, Deadline: time.Now().Add(time.Hour)})
					require.NoError(t, err)
					if id%500 == 0 && tr.IsRemote() { // so that the flood reaches the far end
						require.NoError(t, snapshot.Save(r.ctx, io.Discard))
					}
					if id == 4*barriersKept {
						before = heapAfterBarriers()
					}
				}
				assert.Less(t, heapAfterBarriers()-before, int64(flood*40), "each barrier leaves something behind")
				require.NoError(t, r.Writers[0].Finish())
				var records []string
				for record, err := range r.gate.Records(r.ctx) {
					require.NoError(t, err)
					records = append(records, string(record))
				}
				assert.Equal(t, []string{"a"}, records)
				assert.Less(t, len(r.log), 3*barriersKept)
				assert.Equal(t, fmt.Sprint(name, " ", flood), r.log[len(r.log)-1], "the newest barrier must arrive")
			})
		}
	}
}

func TestBarrierFloodKeepsTheNewestOverAnOldCancel(t *testing.T) {
	eachBarrierRig(t, exchangetest.NewSetup(1, 1), func(t *testing.T, r *barrierRig) {
		for id := range uint64(barriersKept) {
			r.barrier(exchange.Aligned, id+1, 0)
		}
		r.cancel(3, 0)
		assert.Contains(t, r.drain(), fmt.Sprint("aligned ", barriersKept))
	})
}

func TestCountedBarrierFloodAbortsTheOldest(t *testing.T) {
	eachBarrierRig(t, exchangetest.NewSetup(2, 1), func(t *testing.T, r *barrierRig) {
		var log []string
		for id := range uint64(barriersKept + 2) {
			if r.barrier(exchange.Counted, id+1, 0); id%256 == 1 {
				log = append(log, r.drain()...)
			}
		}
		require.Equal(t, []string{"aborted 1", "aborted 2"}, log)
		r.finish(1)
		assert.Equal(t, barriersKept, strings.Count(fmt.Sprint(r.drain()), "counted"))
	})
}
