package channel

import "github.com/headrace/headrace/internal/credit"

// A Stored upstream has its whole stream at hand, and queues it only as far as it
// is sure to be taken. Its Backlog counts bytes only.
type Stored interface {
	Upstream
	// Allow says for how many segments, in all, a connection has had credit.
	Allow(segments int64)
}

// NewStoredQueue returns a queue for segments that are all from a pool.
func NewStoredQueue(upstream Stored, segmentSize int) *Queue {
	return newQueue(upstream, new(Counts), segmentSize)
}

// Allow passes a connection's credit on to a stored upstream.
func (q *Queue) Allow(segments int64) {
	if stored, ok := q.upstream.(Stored); ok {
		stored.Allow(segments)
	}
}

// Unsent is Backlog with what a stored upstream has yet to queue. That is asked
// first, so that a segment on its way into the queue is never missed.
func (q *Queue) Unsent() credit.Backlog {
	const mostSegments = 256 // which is enough to draw all the credit that a link needs
	stored := q.upstream.Backlog().Bytes
	backlog := q.Backlog()
	if stored > 0 {
		backlog.Bytes += stored
		backlog.Buffers += int(min((stored-1)/int64(q.segmentSize)+1, mostSegments))
	}
	return backlog
}

// AwaitsUpstream reports whether all that is unsent is still with a stored upstream.
func (q *Queue) AwaitsUpstream() bool {
	_, stored := q.upstream.(Stored)
	return stored && q.Backlog().Buffers == 0
}
