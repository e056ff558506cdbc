package channel

import (
	"errors"
	"io"
	"sync"

	"go.uber.org/atomic"

	"github.com/headrace/headrace/buffer"
	"github.com/headrace/headrace/internal/fifo"
)

// A Producer is the writing end of one or more queues.
type Producer struct {
	// Throttled counts its queues that wait for their window to open.
	Throttled atomic.Int32
	// Terminated counts its queues that have terminated, and Failed those of them
	// that were not read to the end.
	Terminated, Failed atomic.Int32
	// Changed is called after Throttled falls or a queue terminates.
	Changed func()
}

// A Consumer is the reading end of a queue. Its methods must not block.
type Consumer interface {
	// Ready is called when Take may have something new, but not again until Take
	// has returned something other than a piece.
	Ready()
	// Urgent is called when TakeUrgent may have something new.
	Urgent()
}

// ErrAttached reports a second reader for one channel.
var ErrAttached = errors.New("channel already has a reader")

// A Queue carries segments and markers from one producer to one consumer.
//
// A segment joins the queue when it is opened, so a flush is only a flag: the
// consumer takes what the Tail has published, and the producer writes on behind
// it. Only the last segment can be open. Offsets count the bytes of the whole
// stream, and consumed <= taken <= written.
type Queue struct {
	// SegmentSize is the size of the segments that pass through. It never changes.
	SegmentSize int
	// Inlet is set if the producer is a connection. It never changes.
	Inlet *Inlet

	producer    *Producer
	eager       bool // every published record counts as flushed
	constrained atomic.Bool

	mu       sync.Mutex
	consumer Consumer
	told     bool // the consumer will call Take again without being asked
	segments fifo.Ring[queuedSegment]
	tail     *Tail // of the last segment, while it is open
	flushed  bool  // the open segment is due to be taken
	start    int64 // offset of the first queued segment
	sealed   int64 // offset of the end of the last sealed segment
	taken    int64
	markers  []queuedMarker
	urgent   int  // markers that may overtake
	pausing  bool // a marker has been taken, and Resume has not been called since
	window   window
	ended    bool
	err      error // why the queue terminated; io.EOF if it was read to the end
}

type queuedSegment struct {
	buffer buffer.Buffer // zero if data is not from a pool
	data   []byte        // has its final length once sealed
}

// NewQueue returns an empty queue. If eager, it needs no flush but for the first
// record after the consumer has run dry, for which the Tail is alerted.
func NewQueue(producer *Producer, segmentSize int, limit Limit, eager bool) *Queue {
	q := &Queue{SegmentSize: segmentSize, producer: producer, eager: eager, window: window{limit: limit}}
	q.noteConstraint()
	return q
}

// Claim reserves the queue for a consumer that attaches later.
func (q *Queue) Claim() error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.consumer != nil {
		return ErrAttached
	}
	q.consumer = absent{}
	return nil
}

// Unclaim undoes Claim.
func (q *Queue) Unclaim() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.consumer = nil
}

// Attach sets the consumer of a claimed queue.
func (q *Queue) Attach(consumer Consumer) {
	q.mu.Lock()
	q.consumer, q.told = consumer, false
	q.unlockAndTell(q.urgent > 0 || q.err != nil)
}

type absent struct{}

func (absent) Ready()  {}
func (absent) Urgent() {}

func (q *Queue) unlockAndTell(urgent bool) {
	consumer, told := q.consumer, q.told
	q.told = true
	q.mu.Unlock()
	if consumer == nil {
		return
	}
	if urgent {
		consumer.Urgent()
	}
	if !told {
		consumer.Ready()
	}
}

// Open seals the open segment, if any, and appends an empty one that tail
// describes. It takes a reference to b. The producer needs none of its own: if
// the queue terminates first, the memory is never used again.
func (q *Queue) Open(b buffer.Buffer, tail *Tail) {
	q.mu.Lock()
	sealed := q.seal()
	tail.reset()
	if q.err != nil {
		q.mu.Unlock()
		Piece{Buffer: b}.Orphan()
		b.Release()
		return
	}
	q.segments.Push(queuedSegment{b, b.Bytes()[:q.SegmentSize]})
	q.tail, q.flushed = tail, false
	if sealed {
		q.unlockAndTell(false)
	} else {
		q.mu.Unlock()
	}
}

// Flush lets the consumer take what has been published in the open segment.
func (q *Queue) Flush() {
	q.mu.Lock()
	if q.tail == nil || q.written() == q.taken {
		q.mu.Unlock()
		return
	}
	q.flushed = true
	q.unlockAndTell(false)
}

// Seal ends the open segment, if there is one, at what has been published.
func (q *Queue) Seal() {
	q.mu.Lock()
	q.seal()
	q.unlockAndTell(false)
}

func (q *Queue) seal() bool {
	if q.tail == nil {
		return false
	}
	last := q.segments.At(q.segments.Len() - 1)
	last.data = last.data[:q.tail.Len()]
	q.sealed += int64(len(last.data))
	q.tail = nil
	return true
}

// Append adds a sealed segment that is not from a pool. None may be open.
func (q *Queue) Append(data []byte) {
	q.mu.Lock()
	if q.err == nil {
		q.segments.Push(queuedSegment{data: data})
		q.sealed += int64(len(data))
	}
	q.unlockAndTell(false)
}

// End marks the end of the stream. No segment may be open.
func (q *Queue) End() {
	q.mu.Lock()
	q.ended = true
	q.unlockAndTell(true) // a checkpoint may be waiting for this channel
}

// IsOpen reports whether a segment is open.
func (q *Queue) IsOpen() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.tail != nil
}

func (q *Queue) written() int64 {
	if q.tail == nil {
		return q.sealed
	}
	return q.sealed + int64(q.tail.Len())
}

// Terminate ends the queue for both sides and drops what it holds. The consumer
// passes io.EOF once it has read everything. Only the first call counts.
func (q *Queue) Terminate(cause error) {
	q.mu.Lock()
	if q.err != nil {
		q.mu.Unlock()
		return
	}
	q.err = cause
	q.noteConstraint()
	failed := cause != io.EOF //nolint:errorlint // a failure may wrap anything
	if failed {
		q.producer.Failed.Inc() // before anything that could wake or alert the producer
	}
	if q.tail != nil {
		Piece{Buffer: q.segments.At(q.segments.Len() - 1).buffer}.Orphan()
		q.tail.Alert()
		q.tail = nil
	}
	q.dropMarkers(len(q.markers), cause)
	q.setThrottled(false)
	dropped := q.segments
	q.segments = fifo.Ring[queuedSegment]{}
	q.unlockAndTell(failed)

	for dropped.Len() > 0 {
		Piece{Buffer: dropped.Pop().buffer}.Release()
	}
	q.producer.Terminated.Inc()
	q.producer.Changed()
}

// Err returns why the queue terminated: nil if it has not, and io.EOF if it was
// read to the end.
func (q *Queue) Err() error {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.err
}

// Depth is what a channel holds.
type Depth struct {
	Buffers int
	Bytes   int64 // written and not yet read
}

// Depth returns what is queued, and for an inlet what the sender has announced too.
func (q *Queue) Depth() Depth {
	var depth Depth
	if q.Inlet != nil {
		depth = q.Inlet.announced()
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.err != nil {
		return Depth{}
	}
	depth.Buffers += q.segments.Len()
	depth.Bytes += q.written() - q.window.consumed
	return depth
}
