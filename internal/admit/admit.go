// Package admit decides whether a write may go ahead. It has no lock and no clock.
//
// Three limits hold a writer back: the window of a debloating reader, the cap on
// one channel's segments, and the writer's pool. These stay true:
//   - A write without leave to overdraw passes none of them, but that a record of
//     any size enters a window that is all but empty.
//   - A write with leave passes a window by no more than its overdraft, or by what
//     fits the open segment.
//   - A write that must wait for a window is admitted at the latest when the reader
//     has reported all but the last grain.
package admit

import "math"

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

// Admits reports whether a record may join the bytes in flight. It lets in one
// that nearly fits, which matters where a window holds only a few. It lets one of
// any size into a window that is all but empty: a reader need not report the last
// grain, so waiting for an empty one could hang.
func (l Limit) Admits(inFlight int64, size int) bool {
	return int64(size-size/4) <= l.Window-inFlight || inFlight <= l.Window/Grains
}

// A Channel is what the limits of one channel, or the tightest of several, say to one write.
type Channel struct {
	Limit
	Room int64 // what is left of the window; negative if it is overdrawn
	Shut bool  // the window does not admit the write
	Full bool  // the channel holds as many segments as it may
}

// Free returns a channel that holds no write back.
func Free(segmentSize int) Channel { return Channel{Limit: Unlimited(segmentSize), Room: NoWindow} }

// Tighten takes in the limits of another channel that the write goes to.
func (c *Channel) Tighten(other *Channel) {
	c.Window, c.BufferSize = min(c.Window, other.Window), min(c.BufferSize, other.BufferSize)
	c.Room, c.Shut, c.Full = min(c.Room, other.Room), c.Shut || other.Shut, c.Full || other.Full
}

// A Request is a write that does not fit where the writer may go without asking.
type Request struct {
	Size int // with its headers
	// Used is how much of the open segment is written, and Capacity is 0 if none is open.
	Used, Capacity int
	// Leave says that the task is finishing the record at hand, and may pass a
	// window by Overdraft bytes.
	Leave     bool
	Overdraft int64
}

// A Verdict is the answer to a Request.
type Verdict uint8

// The verdicts.
const (
	// Write it in the open segment.
	Write Verdict = iota
	// Open new memory for it. The pool may still refuse an overdraft.
	Open
	// WaitForWindow until the reader has read more.
	WaitForWindow
	// WaitForSegment until the channel or the pool has one to spare.
	WaitForSegment
)

// A Pool says whether it has a buffer without overdraft. It is asked only if that matters.
type Pool interface{ IsAvailable() bool }

// Decide answers a request.
func (c *Channel) Decide(r *Request, pool Pool) Verdict {
	fits := r.Size <= r.Capacity-r.Used
	if c.Shut && (!r.Leave || !fits && int64(r.Size)-c.Room > r.Overdraft) {
		return WaitForWindow
	}
	// Flink's rule hands a segment over at the debloated size. The size bends rather
	// than block a task in the middle of its record.
	due := c.Window == NoWindow && r.Used > 0 && r.Used+r.Size > c.BufferSize
	switch {
	case fits && !due:
		return Write
	case r.Leave && !fits, !c.Full && pool.IsAvailable():
		return Open
	case r.Leave:
		return Write
	}
	return WaitForSegment
}

// End returns how far into a segment the writer may go without asking again. It
// keeps a batch to a quarter of the window, so that writing and reading overlap,
// and leaves the window's last record, of about the given size, to be asked for.
func (c *Channel) End(used, capacity, size int) int {
	if c.Window == NoWindow {
		return min(capacity, c.BufferSize)
	}
	batch := min(int64(capacity-used), int64(c.BufferSize), c.Window/4)
	return used + int(max(0, min(batch, c.Room-int64(size))))
}

// IsLast reports whether a record leaves no room in the window for another of its size.
func (c *Channel) IsLast(size int) bool { return c.Room < 2*int64(size) }
