package exchange

import (
	"math"
	"sync/atomic"
	"time"

	"github.com/headrace/headrace/internal/channel"
	"github.com/headrace/headrace/pool"
)

// WriterStats is a snapshot of a writer.
type WriterStats struct {
	// Records and Bytes count what was written, a broadcast once. Bytes includes
	// events and 4 bytes of framing per record, or per segment of a large one.
	Records, Bytes int64
	// QueuedBuffers are held at this end. QueuedBytes are written and not yet
	// known to be read, wherever they are.
	QueuedBuffers int
	QueuedBytes   int64
	Pool          pool.LocalStats
	// SoftBackPressure is time spent waiting on Available, and HardBackPressure
	// time spent blocked in a write.
	SoftBackPressure, HardBackPressure time.Duration
}

// writerCounts corrects what the queues count, which is the contents of their segments.
type writerCounts struct {
	records, bytes atomic.Int64
	shownBytes     int64 // guarded by Writer.mu
}

// count comes before the write of whatever it takes off.
func (w *Writer) count(records, bytes int) {
	if records != 0 {
		w.counts.records.Add(int64(records))
	}
	w.counts.bytes.Add(int64(bytes))
}

// Stats returns a snapshot.
func (w *Writer) Stats() WriterStats {
	var sum channel.Stats
	for _, q := range w.queues {
		q.AddTo(&sum)
	}
	stats := WriterStats{
		Records: sum.Wrote.Records + w.counts.records.Load(), Bytes: sum.Wrote.Bytes, QueuedBuffers: sum.Buffers, QueuedBytes: sum.Bytes,
		Pool: w.buffers.Stats(), SoftBackPressure: w.room.soft.Elapsed(), HardBackPressure: w.room.hard.Elapsed(),
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	// In the middle of a broadcast the sum is too low, and a counter must never fall.
	stats.Bytes = max(stats.Bytes+w.counts.bytes.Load(), w.counts.shownBytes)
	w.counts.shownBytes = stats.Bytes
	return stats
}

// GateStats is a snapshot of a gate.
type GateStats struct {
	// Records and Bytes count what was read. They lag by up to a segment, and catch
	// up when a range over Records ends, or a read finds the gate closed or failed.
	// Bytes includes events and framing, as a writer's does.
	Records, Bytes int64
	// QueuedBuffers and QueuedBytes are written and not yet read, at both ends.
	// Restored data is in no buffer, and counts only as bytes.
	QueuedBuffers int
	QueuedBytes   int64
	// Pool holds the buffers of the remote channels.
	Pool pool.LocalStats
	// Idle is time spent with nothing to read.
	Idle time.Duration
	// Alignment is time spent between the first and the last barrier of checkpoints.
	Alignment time.Duration

	// BufferSize is the debloated buffer size, or else the segment size.
	BufferSize int
	// The rest is 0 unless debloating is on. ByteLimit is 0 too if the policy
	// limits only the buffer size.
	ByteLimit     int64
	Throughput    int64         // bytes per second while the writers had any to give
	TimeToConsume time.Duration // QueuedBytes at that throughput
}

// Stats returns a snapshot.
func (g *Gate) Stats() GateStats {
	var sum channel.Stats
	for i := range g.inputs {
		g.inputs[i].queue.AddTo(&sum)
	}
	stats := GateStats{
		Records: sum.Read.Records, Bytes: sum.Read.Bytes, QueuedBuffers: sum.Buffers, QueuedBytes: sum.Bytes,
		Idle: g.idle.Elapsed(), Alignment: g.barriers.elapsed.Elapsed(), BufferSize: g.segmentSize,
	}
	if g.credits != nil {
		stats.Pool = g.credits.Stats()
	}
	if g.debloater != nil {
		state := g.debloater.shown()
		stats.BufferSize, stats.ByteLimit, stats.Throughput = state.BufferSize, state.ByteLimit, state.Throughput
	}
	if stats.Throughput > 0 {
		seconds := float64(stats.QueuedBytes) / float64(stats.Throughput)
		stats.TimeToConsume = time.Duration(min(seconds, math.MaxInt32) * float64(time.Second))
	}
	return stats
}
