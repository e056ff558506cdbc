package channel

import (
	"math"

	"go.uber.org/atomic"
)

// Grains is the number of steps in which a reader reports one window as read.
const Grains = 16

// NoWindow is a Limit.Window that never binds.
const NoWindow = math.MaxInt64

// A Limit is what a debloating reader allows one channel.
type Limit struct {
	// Window bounds the bytes between a write and its read, at both ends.
	Window int64
	// BufferSize is the batch after which the writer hands data over. With
	// NoWindow it hands over the segment itself, however empty.
	BufferSize int
}

// Unlimited returns the limit of a channel that is not debloated.
func Unlimited(segmentSize int) Limit { return Limit{NoWindow, segmentSize} }

// Segments returns how many segments hold the window wherever it starts, up to most.
func (l Limit) Segments(segmentSize, most int) int {
	return int(min(math.Ceil(float64(l.Window)/float64(segmentSize))+1, float64(most)))
}

type window struct {
	limit     Limit
	consumed  int64
	throttled bool
	wanted    int64 // the write that found the window shut
	// spare counts the whole segments that are sure to fit, so that a wide window
	// costs its producer no lock.
	spare atomic.Int32
}

// An Allowance is the answer to a producer that wants to write.
type Allowance struct {
	Limit
	Room int64 // what is left of the window; negative if it is overdrawn
	Open bool  // the write may go ahead
	Err  error
}

// Clears reports, without a lock, whether the producer may write need bytes, and
// up to a segment in all, without asking Allow.
func (q *Queue) Clears(need int) bool {
	return !q.constrained.Load() || need <= q.SegmentSize && q.window.spare.Load() > 0 && q.window.spare.Dec() >= 0
}

// Allow says whether need more bytes fit the window. If they do not, the queue
// counts as throttled until they would.
func (q *Queue) Allow(need int) Allowance {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.err != nil {
		return Allowance{Err: q.err}
	}
	room := q.room()
	open := q.admits(room, int64(need))
	if need > 0 {
		q.window.wanted = int64(need)
		q.setThrottled(!open)
	}
	var spare int64
	if q.window.limit.BufferSize == q.SegmentSize {
		spare = (room-int64(need))/int64(q.SegmentSize) - 2
	}
	q.window.spare.Store(int32(min(max(spare, 0), math.MaxInt32)))
	return Allowance{Limit: q.window.limit, Room: room, Open: open}
}

func (q *Queue) noteConstraint() {
	q.constrained.Store(q.err != nil || q.window.limit != Unlimited(q.SegmentSize))
	q.window.spare.Store(0)
}

// IsGrain reports whether so many bytes are worth telling a debloating reader about.
func (q *Queue) IsGrain(bytes int64) bool {
	if !q.constrained.Load() {
		return false
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	return bytes > q.window.limit.Window/Grains
}

func (q *Queue) room() int64 { return q.window.limit.Window - (q.written() - q.window.consumed) }

// admits lets in a record that nearly fits, which matters where a window holds
// only a few. It lets one of any size into a window that is all but empty: a
// reader need not report the last grain, so waiting for an empty one could hang.
func (q *Queue) admits(room, need int64) bool {
	window := q.window.limit.Window
	return need-need/4 <= room || window-room <= window/Grains
}

func (q *Queue) setThrottled(throttled bool) {
	switch {
	case throttled == q.window.throttled:
	case throttled:
		q.producer.Throttled.Inc()
	default:
		q.producer.Throttled.Dec()
	}
	q.window.throttled = throttled
}

// Progress is a reader's report on a channel.
type Progress struct {
	Consumed int64 // the offset up to which records have been read
	Limit    Limit
}

// Report takes a reader's progress, after it has released so many whole segments.
func (q *Queue) Report(progress Progress, segments int) {
	q.mu.Lock()
	old := q.window.limit
	q.window.consumed, q.window.limit = progress.Consumed, progress.Limit
	if progress.Limit != old {
		q.noteConstraint()
	}
	if q.tail != nil && (progress.Limit.Window < old.Window || progress.Limit.BufferSize < old.BufferSize) {
		q.tail.Alert() // the producer is going by the old limit
	}
	opened := q.window.throttled && q.admits(q.room(), q.window.wanted)
	if opened {
		q.setThrottled(false)
	}
	q.mu.Unlock()
	if opened {
		q.producer.Changed()
	}
	if q.Inlet != nil {
		q.Inlet.report(progress, segments)
	}
}
