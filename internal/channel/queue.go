package channel

import (
	"errors"
	"io"
	"sync"

	"go.uber.org/atomic"

	"github.com/headrace/headrace/buffer"
	"github.com/headrace/headrace/internal/admit"
	"github.com/headrace/headrace/internal/fifo"
	"github.com/headrace/headrace/internal/segment"
)

// ErrAttached reports a second reader for one channel.
var ErrAttached = errors.New("channel already has a reader")

// A Queue carries segments and markers from one producer to one consumer.
//
// A segment joins the queue when it is opened, so a flush is only a flag: the
// consumer takes what the Tail has published, and the producer writes on behind
// it. Only the last segment can be open. The queue owns a segment until the
// consumer is done with it. Offsets count the bytes of the whole stream, and
// consumed <= taken <= written.
type Queue struct {
	segmentSize int
	upstream    Upstream
	counts      *Counts
	account     *Account
	eager       bool // every published record counts as flushed
	constrained atomic.Bool

	mu       sync.Mutex
	consumer Consumer
	isLocal  bool // the consumer is a gate
	told     bool // the consumer will come again without being asked

	entries  fifo.Ring[entry]
	next     int   // the first entry that has not been taken to its end
	sealed   int64 // offset of the end of the last sealed entry
	segments int64 // that all entries ever stood for
	taken    int64
	open     openSegment
	ended    bool
	err      error // why the queue terminated; io.EOF if it was read to the end

	markers
	flow
}

// An entry is a segment, other memory of up to that size, or a large record.
type entry struct {
	buffer buffer.Buffer // zero if data is not from a pool
	data   []byte        // nil for a large record
	large  *Large

	start   int64 // its offset
	ordinal int64 // the segments that the entries before it stood for
	size    int   // final once it is sealed
	// spans is the length of a record that begins here and goes on. For a large
	// record, it is how much of it lies in earlier entries.
	spans         int
	reached, lent bool // of a large record
}

type openSegment struct {
	tail    *Tail // nil if no segment is open
	start   Position
	counted bool // its records count as this queue's
	flushed bool // it is due to be taken
}

// NewQueue returns a writer's queue, which is full at maxSegments. If eager, it needs no
// flush but for the first record after the consumer has run dry, for which the Tail is alerted.
func NewQueue(producer *Producer, segmentSize, maxSegments int, limit admit.Limit, eager bool) *Queue {
	q := newQueue(producer, &producer.Counts, segmentSize)
	q.account, q.eager, q.maxSegments, q.progress.Limit = &producer.Account, eager, int64(maxSegments), limit
	q.noteConstraint()
	return q
}

func newQueue(upstream Upstream, counts *Counts, segmentSize int) *Queue {
	q := &Queue{segmentSize: segmentSize, upstream: upstream, counts: counts}
	q.maxSegments, q.progress.Limit = admit.NoWindow, admit.Unlimited(segmentSize)
	return q
}

// SegmentSize returns the size of the segments that pass through.
func (q *Queue) SegmentSize() int { return q.segmentSize }

// Upstream returns what feeds the queue.
func (q *Queue) Upstream() Upstream { return q.upstream }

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

type absent struct{}

func (absent) Ready()  {}
func (absent) Urgent() {}

// Attach sets the consumer of a claimed queue, which is local if it takes large records whole.
func (q *Queue) Attach(consumer Consumer, isLocal bool) {
	q.mu.Lock()
	q.consumer, q.isLocal, q.told = consumer, isLocal, false
	q.unlockAndTell(q.urgent > 0 || q.err != nil || q.ended)
}

// Tell has the consumer look again.
func (q *Queue) Tell() {
	q.mu.Lock()
	q.unlockAndTell(false)
}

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

func (q *Queue) written() int64 {
	if q.open.tail == nil {
		return q.sealed
	}
	bytes, _ := q.open.tail.Load().Since(q.open.start)
	return q.sealed + int64(bytes)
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
		q.counts.Failed.Inc() // before anything that could wake or alert the producer
	}
	tail, dropped, taken := q.open.tail, q.entries, q.taken
	q.seal()
	if tail != nil {
		tail.Raise()
	}
	settles := q.dropMarkers(len(q.queued))
	q.entries, q.next, q.shut = fifo.Ring[entry]{}, 0, false
	q.review()
	q.unlockAndTell(failed)

	settles.fail(cause)
	for dropped.Len() > 0 {
		// Neither side needs a lock to go on with a segment that it has begun.
		e := dropped.Pop()
		q.discard(&e, e.start < taken || tail != nil && dropped.Len() == 0)
	}
	q.upstream.Closed()
}

// discard gives up an entry's memory. If it may still be in use, it is never used again.
func (q *Queue) discard(e *entry, inUse bool) {
	switch {
	case e.large != nil:
		e.large.leave(e, inUse)
	case e.buffer == buffer.Buffer{}:
		q.account.Add(-cap(e.data))
	case inUse:
		segment.Handle(e.buffer).Orphan()
		fallthrough
	default:
		e.buffer.Release()
	}
}

// Err returns why the queue terminated: nil if it has not, and io.EOF if it was
// read to the end.
func (q *Queue) Err() error {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.err
}
