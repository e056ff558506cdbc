package metrics

import (
	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/exchange/remote"
	"github.com/headrace/headrace/failover/supervisor"
	"github.com/headrace/headrace/pool"
	"github.com/headrace/headrace/queue"
)

// This file, with the end of dataflow.go, is the one table of metrics. A test holds docs/metrics.md to it.

var families = []*family{
	budgets.family, pools.family, queues.family, writers.family, gates.family, connections.family, jobs.family, states.family, regions.family,
	tasks.family, checkpoints.family, spills.family,
}

var budgets = newTable("budget", family{labels: []string{"budget"}}, []column[pool.GlobalStats]{
	{"limit", "By", Level, "Size of the budget.",
		func(s pool.GlobalStats) float64 { return inBytes(s, s.Total) }},
	{"required", "By", Level, "Memory guaranteed to pools. A new pool must fit in the rest.",
		func(s pool.GlobalStats) float64 { return inBytes(s, s.Required) }},
	{"allocated", "By", Level, "Memory taken from the Go runtime.",
		func(s pool.GlobalStats) float64 { return inBytes(s, s.Allocated) }},
	{"held", "By", Level, "Memory with pools, in use or not.",
		func(s pool.GlobalStats) float64 { return inBytes(s, s.Held) }},
	{"peak_held", "By", Gauge, "The most memory that pools have held at once.",
		func(s pool.GlobalStats) float64 { return inBytes(s, s.PeakHeld) }},
	{"used", "By", Level, "Memory handed out as buffers.",
		func(s pool.GlobalStats) float64 { return inBytes(s, s.InUse) }},
	{"segment_size", "By", Gauge, "Size of one segment.",
		func(s pool.GlobalStats) float64 { return inBytes(s, 1) }},
	{"pools", "{pool}", Level, "Open pools.",
		func(s pool.GlobalStats) float64 { return float64(s.Pools) }},
	{"leased", "By", Level, "Memory outside buffers that counts against pools. It is part of what they hold.",
		func(s pool.GlobalStats) float64 { return float64(s.Leased) }},
	{"charged", "By", Level, "Memory outside buffers that belongs to no pool. It comes on top of what they hold.",
		func(s pool.GlobalStats) float64 { return float64(s.Charged) }},
	{"starved_pools", "{pool}", Level, "Pools that are waiting for required buffers which others hold.",
		func(s pool.GlobalStats) float64 { return float64(s.Starved) }},
	{"withheld", "s", Counter, "Time that all pools have spent waiting for required buffers.",
		func(s pool.GlobalStats) float64 { return s.Withheld.Seconds() }},
})

func inBytes(s pool.GlobalStats, segments int) float64 {
	return float64(segments) * float64(s.SegmentSize)
}

var pools = newTable("pool", family{labels: []string{"pool"}},
	poolColumns(func(s pool.LocalStats) pool.LocalStats { return s }))

func poolColumns[S any](of func(S) pool.LocalStats) []column[S] {
	return []column[S]{
		{"buffers.limit", "{buffer}", Level, "The fair part of the budget, in buffers. Loans and overdraft come on top.",
			func(s S) float64 { return float64(of(s).Size) }},
		{"buffers.held", "{buffer}", Level, "Buffers that the pool has taken from the budget, in use or not.",
			func(s S) float64 { return float64(of(s).Held) }},
		{"buffers.used", "{buffer}", Level, "Buffers of the pool that are in use.",
			func(s S) float64 { return float64(of(s).InUse) }},
		{"buffers.overdraft", "{buffer}", Level, "Buffers that the pool holds beyond its limit.",
			func(s S) float64 { return float64(of(s).Overdraft) }},
		{"buffers.peak_overdraft", "{buffer}", Gauge, "The most buffers that the pool has held beyond its limit.",
			func(s S) float64 { return float64(of(s).PeakOverdraft) }},
		{"leased", "By", Level, "Memory outside buffers that counts against the pool.",
			func(s S) float64 { return float64(of(s).Leased) }},
		{"withheld", "s", Counter, "Time spent waiting for required buffers that other pools held.",
			func(s S) float64 { return of(s).Withheld.Seconds() }},
	}
}

var queues = newTable("queue", family{labels: []string{"queue"}}, []column[queue.Stats]{
	{"records", "{record}", Counter, "Records put.",
		func(s queue.Stats) float64 { return float64(s.Records) }},
	{"written", "By", Counter, "Data put.",
		func(s queue.Stats) float64 { return float64(s.Bytes) }},
	{"acks", "{record}", Counter, "Records acknowledged.",
		func(s queue.Stats) float64 { return float64(s.Acked) }},
	{"nacks", "{record}", Counter, "Records handed back to be delivered again.",
		func(s queue.Stats) float64 { return float64(s.Nacked) }},
	{"refusals", "{request}", Counter, "Requests for room that were refused, or that gave up waiting.",
		func(s queue.Stats) float64 { return float64(s.Refused) }},
	{"backlog.records", "{record}", Level, "Records that wait to be taken.",
		func(s queue.Stats) float64 { return float64(s.Queued) }},
	{"backlog.size", "By", Level, "Data that waits to be taken.",
		func(s queue.Stats) float64 { return float64(s.QueuedBytes) }},
	{"unacked.records", "{record}", Level, "Records taken and not yet answered.",
		func(s queue.Stats) float64 { return float64(s.Unacked) }},
	{"unacked.size", "By", Level, "Data taken and not yet answered.",
		func(s queue.Stats) float64 { return float64(s.UnackedBytes) }},
	{"reserved", "By", Level, "Room reserved and not yet committed.",
		func(s queue.Stats) float64 { return float64(s.ReservedBytes) }},
	{"overdrawn", "By", Level, "Memory that the queue has charged beyond the budget.",
		func(s queue.Stats) float64 { return float64(s.Overdrawn) }},
	{"oldest_age", "s", Gauge, "Age of the oldest record that is not acknowledged.",
		func(s queue.Stats) float64 { return s.OldestAge.Seconds() }},
	{"blocked_producers", "{producer}", Level, "Producers that are waiting for room.",
		func(s queue.Stats) float64 { return float64(s.Waiting) }},
	{"backpressure.soft", "s", Counter, "Time spent waiting for the queue to be available.",
		func(s queue.Stats) float64 { return s.SoftBackPressure.Seconds() }},
	{"backpressure.hard", "s", Counter, "Time for which any producer was blocked.",
		func(s queue.Stats) float64 { return s.HardBackPressure.Seconds() }},
	{"idle", "s", Counter, "Time for which consumers found nothing to take.",
		func(s queue.Stats) float64 { return s.Idle.Seconds() }},
	{"debloat.limit", "By", Level, "Data that debloating allows to wait.",
		func(s queue.Stats) float64 { return float64(s.ByteLimit) }},
	{"debloat.throughput", "By/s", Level, "Rate of taking while not idle, as debloating sees it.",
		func(s queue.Stats) float64 { return float64(s.Throughput) }},
	{"debloat.time_to_consume", "s", Gauge, "Time that the backlog will take at that rate.",
		func(s queue.Stats) float64 { return s.TimeToConsume.Seconds() }},
}, poolColumns(func(s queue.Stats) pool.LocalStats { return s.Pool }))

var writers = newTable("writer", family{labels: []string{"edge", "task"}}, []column[exchange.WriterStats]{
	{"records", "{record}", Counter, "Records written, a broadcast once.",
		func(s exchange.WriterStats) float64 { return float64(s.Records) }},
	{"written", "By", Counter, "Data written, with events and framing.",
		func(s exchange.WriterStats) float64 { return float64(s.Bytes) }},
	{"backpressure.soft", "s", Counter, "Time spent waiting for the writer to be available.",
		func(s exchange.WriterStats) float64 { return s.SoftBackPressure.Seconds() }},
	{"backpressure.hard", "s", Counter, "Time spent blocked in a write.",
		func(s exchange.WriterStats) float64 { return s.HardBackPressure.Seconds() }},
	{"queued", "By", Level, "Data written and not yet known to be read.",
		func(s exchange.WriterStats) float64 { return float64(s.QueuedBytes) }},
	{"buffers.queued", "{buffer}", Level, "Buffers queued at the writer's end.",
		func(s exchange.WriterStats) float64 { return float64(s.QueuedBuffers) }},
}, poolColumns(func(s exchange.WriterStats) pool.LocalStats { return s.Pool }))

var gates = newTable("gate", family{labels: []string{"edge", "task"}}, []column[exchange.GateStats]{
	{"records", "{record}", Counter, "Records read.",
		func(s exchange.GateStats) float64 { return float64(s.Records) }},
	{"read", "By", Counter, "Data read, with events and framing.",
		func(s exchange.GateStats) float64 { return float64(s.Bytes) }},
	{"idle", "s", Counter, "Time spent with nothing to read.",
		func(s exchange.GateStats) float64 { return s.Idle.Seconds() }},
	{"alignment", "s", Counter, "Time spent between the first and the last barrier of checkpoints.",
		func(s exchange.GateStats) float64 { return s.Alignment.Seconds() }},
	{"queued", "By", Level, "Data written to the gate's channels and not yet read.",
		func(s exchange.GateStats) float64 { return float64(s.QueuedBytes) }},
	{"buffer_size", "By", Gauge, "The debloated buffer size, or else the segment size.",
		func(s exchange.GateStats) float64 { return float64(s.BufferSize) }},
	{"debloat.limit", "By", Level, "Data that debloating allows in flight.",
		func(s exchange.GateStats) float64 { return float64(s.ByteLimit) }},
	{"debloat.throughput", "By/s", Level, "Rate of reading while not idle, as debloating sees it.",
		func(s exchange.GateStats) float64 { return float64(s.Throughput) }},
	{"debloat.time_to_consume", "s", Gauge, "Time that the queued data will take at that rate.",
		func(s exchange.GateStats) float64 { return s.TimeToConsume.Seconds() }},
	{"buffers.queued", "{buffer}", Level, "Buffers queued for the gate, at both ends of its channels.",
		func(s exchange.GateStats) float64 { return float64(s.QueuedBuffers) }},
}, poolColumns(func(s exchange.GateStats) pool.LocalStats { return s.Pool }))

type connStats struct {
	remote.Stats
	up float64
}

var connections = newTable("connection", family{labels: []string{"peer"}}, []column[connStats]{
	{"up", "{connection}", Level, "1 while the connection works, and 0 once it has ended.",
		func(s connStats) float64 { return s.up }},
	{"sent", "By", Counter, "Data sent after the handshake.",
		func(s connStats) float64 { return float64(s.BytesSent) }},
	{"received", "By", Counter, "Data received after the handshake.",
		func(s connStats) float64 { return float64(s.BytesReceived) }},
	{"channels.sending", "{channel}", Level, "Open channels that the peer reads.",
		func(s connStats) float64 { return float64(s.Sending) }},
	{"channels.receiving", "{channel}", Level, "Open channels that this end reads.",
		func(s connStats) float64 { return float64(s.Receiving) }},
})

// Prometheus keeps the label "job" for the scrape's target.
const jobLabel = "job_name"

var jobs = newTable("job", family{labels: []string{jobLabel}}, []column[supervisor.Stats]{
	{"restarts", "{restart}", Counter, "Restarts that the strategy has granted: one for an outage, however many regions it hit.",
		func(s supervisor.Stats) float64 { return float64(s.Restarts) }},
})

var states = newTable("job", family{labels: []string{jobLabel, "state"}, indexNames: stateNames()}, []column[int]{
	{"regions", "{region}", Level, "Regions in each state.",
		func(count int) float64 { return float64(count) }},
})

func stateNames() (names []string) {
	for state := range supervisor.Stopped + 1 {
		names = append(names, state.String())
	}
	return names
}

var regions = newTable("region", family{labels: []string{jobLabel, "region"}}, []column[supervisor.RegionStats]{
	{"restarts", "{restart}", Counter, "Restarts of the region, for its own failure or another's.",
		func(s supervisor.RegionStats) float64 { return float64(s.Restarts) }},
	{"downtime", "s", Counter, "Time from the region's failures until its tasks ran again.",
		func(s supervisor.RegionStats) float64 { return s.Downtime.Seconds() }},
})
