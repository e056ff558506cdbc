package channel

import (
	"errors"
	"fmt"

	"github.com/headrace/headrace/buffer"
	"github.com/headrace/headrace/internal/admit"
)

// This file keeps what a queue's reader has reported, and what follows for its writer.

// Progress is a reader's report on a channel.
type Progress struct {
	Consumed int64 // the offset up to which records have been read
	Restored int64 // bytes from the gate's snapshot that have not
	Limit    admit.Limit
	// Checkpoint is the one that the gate was restored from, or 0.
	Checkpoint uint64
	// Started says that the gate has been restored or read, so that the rest is its last word on that.
	Started bool
	// Assembling says that other channels may be waiting for the end of this one's record.
	Assembling bool
	// Hurried says that the gate wants the stream for a snapshot, if it is finished, despite restored data.
	Hurried bool
}

// A Tally counts records, and their bytes with the headers.
type Tally struct{ Records, Bytes int64 }

func (t *Tally) add(records, bytes int) {
	t.Records += int64(records)
	t.Bytes += int64(bytes)
}

type flow struct {
	progress    Progress
	wrote, read Tally
	checkpoint  uint64 // that the writer was restored from, or 0

	maxSegments int64
	inFlight    int64 // segments that it takes to fill the channel's link
	wanted      int   // the write that found the window shut
	shut, full  bool
	throttled   bool
}

func (q *Queue) noteConstraint() {
	if constrained := q.err != nil || q.progress.Limit != admit.Unlimited(q.segmentSize); constrained != q.constrained.Load() {
		q.constrained.Store(constrained)
	}
}

// IsConstrained reports, without a lock, whether the queue has terminated or is debloated.
func (q *Queue) IsConstrained() bool { return q.constrained.Load() }

func (q *Queue) unread() int64 { return q.written() - q.progress.Consumed + q.progress.Restored }

// held returns the segments that the entries stand for.
func (q *Queue) held() int64 {
	for i := range min(q.entries.Len(), 2) {
		if e := q.entries.At(i); !e.lent {
			return q.segments - e.ordinal
		}
	}
	return 0
}

// review brings the writer's view up to date, and reports whether it has improved.
func (q *Queue) review() (eased bool) {
	held := q.held()
	if q.progress.Restored > 0 && q.err == nil {
		held += (q.progress.Restored-1)/int64(q.segmentSize) + 1
	}
	full := held >= max(q.maxSegments, q.inFlight)
	shut := q.shut && !q.progress.Limit.Admits(q.unread(), q.wanted)
	eased, q.full, q.shut = q.full && !full || q.shut && !shut, full, shut
	switch throttled := full || shut; {
	case throttled == q.throttled:
	case throttled:
		q.throttled = true
		q.counts.Throttled.Inc()
	default:
		q.throttled = false
		q.counts.Throttled.Dec()
	}
	return eased
}

// Ask tightens limits by what the queue says to a write of size bytes, and returns
// its own window. If that is shut, the queue counts as throttled until it would
// admit the write. A size of 0 changes nothing.
func (q *Queue) Ask(size int, limits *admit.Channel) (admit.Limit, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	limit := q.progress.Limit
	if q.err != nil {
		return limit, q.err
	}
	if size > 0 {
		q.wanted, q.shut = size, true
		q.review()
	}
	limits.Tighten(&admit.Channel{Limit: limit, Room: limit.Window - q.unread(), Shut: q.shut, Full: q.full})
	return limit, nil
}

// Update changes what the reader has reported. The function runs under the queue's lock.
func (q *Queue) Update(change func(*Progress)) {
	q.mu.Lock()
	old := q.progress.Limit
	change(&q.progress)
	q.noteConstraint()
	if limit := q.progress.Limit; q.open.tail != nil && (limit.Window < old.Window || limit.BufferSize < old.BufferSize) {
		q.open.tail.Raise() // the producer is going by the old limit
	}
	eased, mixUp := q.review(), mixUp(q.checkpoint, q.progress.Checkpoint)
	q.mu.Unlock()
	if mixUp != nil {
		q.Terminate(mixUp)
	}
	q.upstream.Advanced(buffer.Buffer{}, eased)
}

// Progress returns what the reader has reported.
func (q *Queue) Progress() Progress {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.progress
}

// FillLink raises the cap of a writer's queue to what it takes to fill its link.
func (q *Queue) FillLink(segments int) {
	p, ok := q.upstream.(*Producer)
	if !ok || p.Grown == nil {
		return
	}
	q.mu.Lock()
	growth := max(q.maxSegments, int64(segments)) - max(q.maxSegments, q.inFlight)
	q.inFlight = int64(segments)
	eased := q.review()
	q.mu.Unlock()
	if growth != 0 {
		p.Grown(growth)
	}
	p.Advanced(buffer.Buffer{}, eased)
}

// ErrBadSnapshot is exchange.ErrBadSnapshot.
var ErrBadSnapshot = errors.New("bad snapshot")

type mixUpError struct{ error }

func (mixUpError) Permanent() bool { return true }
func (e mixUpError) Unwrap() error { return e.error }

func mixUp(writer, gate uint64) error {
	if writer == 0 || gate == 0 || writer == gate {
		return nil
	}
	return mixUpError{fmt.Errorf("%w: a channel's writer is restored from checkpoint %d, and its gate from %d", ErrBadSnapshot, writer, gate)}
}

// CheckRestore returns an error if the two ends would come from different checkpoints. One ID is 0.
func (q *Queue) CheckRestore(writer, gate uint64) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	return mixUp(max(writer, q.checkpoint), max(gate, q.progress.Checkpoint))
}

// RestoreWriter notes the writer's checkpoint.
func (q *Queue) RestoreWriter(id uint64) {
	q.Update(func(*Progress) { q.checkpoint = id })
}

// MustHold reports whether a connection has to keep the data back. Restored data
// is read first, and whatever joined it at the gate would make each snapshot
// larger than the one before.
func (q *Queue) MustHold() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	wanted := q.progress.Hurried && q.ended
	return !wanted && (q.progress.Restored > 0 || q.checkpoint != 0 && !q.progress.Started)
}

// Stats is what has passed through a queue, and what it holds.
type Stats struct {
	Wrote, Read Tally
	// Buffers and Bytes are written or restored and not yet read, upstream too.
	Buffers int
	Bytes   int64
}

// AddTo adds the queue's figures to sum.
func (q *Queue) AddTo(sum *Stats) {
	backlog := q.upstream.Backlog()
	buffers, bytes := backlog.Buffers, backlog.Bytes
	q.mu.Lock()
	sum.Read.Records += q.read.Records
	sum.Read.Bytes += q.read.Bytes
	sum.Wrote.Records += q.wrote.Records
	sum.Wrote.Bytes += q.wrote.Bytes
	written := q.sealed
	if q.open.tail != nil {
		open, records := q.open.tail.Load().Since(q.open.start)
		if written += int64(open); q.open.counted {
			sum.Wrote.add(records, open)
		}
		if written == q.progress.Consumed || written == q.taken && !q.isLocal { // it only waits to be filled
			buffers--
		}
	}
	if q.err == nil {
		sum.Buffers += buffers + int(q.held())
		sum.Bytes += bytes + written - q.progress.Consumed + q.progress.Restored
	}
	q.mu.Unlock()
}

// IsEmpty reports whether the consumer is done with every entry.
func (q *Queue) IsEmpty() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.entries.Len() == 0
}
