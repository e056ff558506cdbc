package metrics

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/exchange/remote"
	"github.com/headrace/headrace/pool"
	"github.com/headrace/headrace/queue"
)

func byName[S any](t table[S], snapshot S) map[string]float64 {
	values := map[string]float64{}
	for i, value := range t.rows(snapshot) {
		values[t.columns[i].name] = value
	}
	return values
}

func TestEachMetricReadsItsOwnField(t *testing.T) {
	const ms = time.Millisecond
	local := pool.LocalStats{Size: 21, Held: 22, InUse: 23, Overdraft: 24, PeakOverdraft: 25, Leased: 26, Withheld: 27 * time.Second}
	withPool := func(values map[string]float64) map[string]float64 {
		for i, name := range []string{"limit", "held", "used", "overdraft", "peak_overdraft"} {
			values["buffers."+name] = float64(21 + i)
		}
		values["leased"], values["withheld"] = 26, 27
		return values
	}
	require.Equal(t, withPool(map[string]float64{}), byName(pools, local))

	require.Equal(t, map[string]float64{
		"limit": 8 << 30, "required": 2 << 30, "allocated": 3 << 30, "held": 4 << 30, "peak_held": 5 << 30, "used": 6 << 30,
		"segment_size": 1 << 30, "pools": 7, "leased": 9, "charged": 10, "starved_pools": 11, "withheld": 0.5,
	}, byName(budgets, pool.GlobalStats{
		SegmentSize: 1 << 30, Total: 8, Required: 2, Allocated: 3, Held: 4, PeakHeld: 5, InUse: 6, Pools: 7,
		Leased: 9, Charged: 10, Starved: 11, Withheld: 500 * ms,
	}))

	require.Equal(t, withPool(map[string]float64{
		"records": 1, "written": 2, "acks": 3, "nacks": 4, "refusals": 5, "backlog.records": 6, "backlog.size": 7,
		"unacked.records": 8, "unacked.size": 9, "reserved": 10, "overdrawn": 11, "blocked_producers": 12,
		"debloat.limit": 13, "debloat.throughput": 14, "debloat.time_to_consume": 0.75,
		"oldest_age": 1.5, "backpressure.soft": 0.5, "backpressure.hard": 0.25, "idle": 0.125,
	}), byName(queues, queue.Stats{
		Records: 1, Bytes: 2, Acked: 3, Nacked: 4, Refused: 5, Queued: 6, QueuedBytes: 7,
		Unacked: 8, UnackedBytes: 9, ReservedBytes: 10, Overdrawn: 11, Waiting: 12,
		ByteLimit: 13, Throughput: 14, TimeToConsume: 750 * ms,
		OldestAge: 1500 * ms, SoftBackPressure: 500 * ms, HardBackPressure: 250 * ms, Idle: 125 * ms, Pool: local,
	}))

	require.Equal(t, withPool(map[string]float64{
		"records": 1, "written": 2, "buffers.queued": 3, "queued": 4, "backpressure.soft": 0.5, "backpressure.hard": 0.25,
	}), byName(writers, exchange.WriterStats{
		Records: 1, Bytes: 2, QueuedBuffers: 3, QueuedBytes: 4, Pool: local, SoftBackPressure: 500 * ms, HardBackPressure: 250 * ms,
	}))

	require.Equal(t, withPool(map[string]float64{
		"records": 1, "read": 2, "buffers.queued": 3, "queued": 4, "idle": 0.5, "alignment": 0.25,
		"buffer_size": 5, "debloat.limit": 6, "debloat.throughput": 7, "debloat.time_to_consume": 0.75,
	}), byName(gates, exchange.GateStats{
		Records: 1, Bytes: 2, QueuedBuffers: 3, QueuedBytes: 4, Pool: local, Idle: 500 * ms, Alignment: 250 * ms,
		BufferSize: 5, ByteLimit: 6, Throughput: 7, TimeToConsume: 750 * ms,
	}))

	require.Equal(t, map[string]float64{"up": 1, "sent": 2, "received": 3, "channels.sending": 4, "channels.receiving": 5},
		byName(connections, connStats{remote.Stats{BytesSent: 2, BytesReceived: 3, Sending: 4, Receiving: 5}, 1}))
}
