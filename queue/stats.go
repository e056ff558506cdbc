package queue

import (
	"math"
	"time"

	"github.com/headrace/headrace/pool"
)

// Stats is a snapshot of a queue. Its times include a wait that is under way.
type Stats struct {
	// Records and Bytes count all that was ever committed.
	Records, Bytes int64
	// Acked and Nacked count the calls of Ack and Nack.
	Acked, Nacked int64
	// Refused counts the requests for room that failed with ErrWouldBlock, or whose
	// context ended while they waited.
	Refused int64

	// Queued is the number of records that wait to be taken, and Unacked the number
	// that have been taken and not answered.
	Queued, Unacked int
	// QueuedBytes and UnackedBytes are their sizes, and ReservedBytes is the room that
	// has been reserved and not committed.
	QueuedBytes, UnackedBytes, ReservedBytes int64
	// OldestAge is the time since the commit of the oldest record that is queued or
	// unacknowledged, or 0. It can be about 10 ms too high.
	OldestAge time.Duration

	// Waiting is the number of producers that are blocked.
	Waiting int
	// HardBackPressure is the time for which any producer was blocked, and
	// SoftBackPressure the time for which a channel from Available was open.
	HardBackPressure, SoftBackPressure time.Duration
	// Idle is the time from when a consumer found nothing until one next took a record.
	Idle time.Duration

	// Overdrawn is what the queue has charged beyond the budget, in bytes.
	Overdrawn int64
	Pool      pool.LocalStats

	// ByteLimit is the limit that debloating has set, Throughput the bytes taken in a
	// second while not idle, and TimeToConsume what the queued records need at that
	// rate. All are 0 without debloating. These bytes include each record's overhead.
	ByteLimit, Throughput int64
	TimeToConsume         time.Duration
}

// Stats returns a snapshot. It looks at each record that has been taken and not answered.
func (c *core) Stats() Stats {
	local := c.local.Stats()
	c.lock()
	defer c.unlock()
	now, queued, unacked := c.in.clock.now(), c.queued(), c.unacked()
	stats := Stats{
		Records: c.in.committed.records, Bytes: c.in.committed.bytes,
		Acked: c.out.acked.records, Nacked: c.out.nacked, Refused: c.line.refused,
		Waiting: c.line.length, HardBackPressure: c.line.hard.elapsed(now), SoftBackPressure: c.line.soft.elapsed(now),
		Idle: c.out.idle.elapsed(now), Overdrawn: c.overdraft.charge.Size(), Pool: local,
	}
	if c.closed {
		return stats
	}
	stats.Queued, stats.QueuedBytes = int(queued.records), queued.bytes
	stats.Unacked, stats.UnackedBytes = int(unacked.records), unacked.bytes
	stats.ReservedBytes, stats.OldestAge = c.in.reserved.bytes, now-c.store.oldest(now)
	if w := c.window; w != nil {
		stats.ByteLimit, stats.Throughput = w.limit, w.throughput
		if w.throughput > 0 {
			seconds := float64(c.costOf(queued)) / float64(w.throughput)
			stats.TimeToConsume = time.Duration(min(seconds, math.MaxInt32) * float64(time.Second))
		}
	}
	return stats
}
