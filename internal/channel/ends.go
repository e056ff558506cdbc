package channel

import (
	"go.uber.org/atomic"

	"github.com/headrace/headrace/buffer"
	"github.com/headrace/headrace/internal/credit"
)

// A Consumer is the reading end of a queue. Its methods must not block.
type Consumer interface {
	// Ready is called when there may be something new to take, but not again until
	// the consumer has found nothing, or a marker.
	Ready()
	// Urgent is called when TakeUrgent may have something new, or the stream has ended.
	Urgent()
}

// An Upstream is what feeds a queue. Its methods must not block.
type Upstream interface {
	// Advanced follows a step of the reader's. It takes the buffer, which may be
	// zero. If eased is set, a write that had to wait may now go ahead.
	Advanced(freed buffer.Buffer, eased bool)
	// Resumed follows a marker, once the reader goes on after it.
	Resumed()
	// Hurry asks for up to so many bytes of a finished stream without waiting for the reader.
	Hurry(bytes int64)
	// Backlog returns what has yet to reach the queue.
	Backlog() credit.Backlog
	// Closed is called once, when the queue has terminated.
	Closed()
}

// Counts add up the states of the queues of one producer.
type Counts struct {
	// Throttled counts those that are at their cap, or wait for their window to open.
	Throttled atomic.Int32
	// Failed counts those that have terminated without being read to the end.
	Failed atomic.Int32
}

// A Producer is a writer as its queues see it.
type Producer struct {
	Counts
	// Terminated counts its queues that have terminated, and Larges its large records that still hold it back.
	Terminated, Larges atomic.Int32
	// Account pays for queued bytes that are in no pool.
	Account Account
	// Changed is called when a write that had to wait may go ahead, or fail.
	Changed func()
	// Grown, if set, lets links raise the caps of the queues, and is told by how much.
	Grown func(segments int64)
}

// Advanced implements Upstream.
func (p *Producer) Advanced(freed buffer.Buffer, eased bool) {
	if freed != (buffer.Buffer{}) {
		freed.Release()
	}
	if eased {
		p.Changed()
	}
}

// Resumed implements Upstream.
func (*Producer) Resumed() {}

// Hurry implements Upstream. All that a writer has is in its queue.
func (*Producer) Hurry(int64) {}

// Backlog implements Upstream.
func (*Producer) Backlog() credit.Backlog { return credit.Backlog{} }

// Closed implements Upstream.
func (p *Producer) Closed() {
	p.Terminated.Inc()
	p.Changed()
}
