package channel

import (
	"time"

	"github.com/headrace/headrace/buffer"
	"github.com/headrace/headrace/internal/admit"
	"github.com/headrace/headrace/internal/align"
	"github.com/headrace/headrace/internal/credit"
	"github.com/headrace/headrace/pool"
)

// A Link is where an inlet's data comes from. Its methods must not block.
type Link interface {
	// Start is called once, when the inlet has a gate.
	Start()
	// News is called when Announce has something worth a message.
	News()
	// Closed is called once, when the queue has terminated.
	Closed()
	// RoundTrip returns the least time from a message to its answer, or 0 if that is not known.
	RoundTrip() time.Duration
}

// An Inlet is the receiving end of a remote channel. It turns buffers into
// credit, and credit back into queued segments. A received segment mirrors the
// sender's, so data that was flushed in pieces costs one credit.
//
// Expect and all that follows it in this file are for one goroutine of the link's.
type Inlet struct {
	Queue   *Queue
	link    Link
	counts  Counts
	credits *Credits
	index   int

	// These belong to the link's goroutine.
	tail     Tail
	position Position
	isOpen   bool
	open     []byte // what the open segment has, or will have, so far

	// These are guarded by credits.mu.
	progress, told  Progress
	pending, closed bool
	// On a slow link, what is arriving is much of the backlog, and the word on what is behind it is the freshest.
	arriving, behind int64
}

// NewInlet returns an inlet that does nothing until a gate has made its Credits.
func NewInlet(link Link, segmentSize int) *Inlet {
	in := &Inlet{link: link}
	in.Queue = newQueue(in, &in.counts, segmentSize)
	return in
}

// locked runs f under the lock, unless the inlet has closed.
func (in *Inlet) locked(f func(*credit.Allocator)) {
	in.credits.mu.Lock()
	defer in.credits.mu.Unlock()
	if !in.closed {
		f(in.credits.allocator)
		in.notePending()
	}
}

func (in *Inlet) notePending() {
	c := in.credits
	switch pending := c.allocator.Backlog(in.index).Buffers > 0; {
	case pending == in.pending:
	case pending:
		in.pending = true
		c.pending.Inc()
	default:
		in.pending = false
		c.pending.Dec()
	}
}

// Advanced implements Upstream.
func (in *Inlet) Advanced(freed buffer.Buffer, _ bool) {
	c, progress := in.credits, in.Queue.Progress()
	reading := credit.Reading{Window: progress.Limit.Segments(in.Queue.segmentSize, pool.Unlimited), Assembling: progress.Assembling}
	if freed != (buffer.Buffer{}) {
		if reading.Freed = 1; c.grows {
			reading.RoundTrip, reading.Now = in.link.RoundTrip(), time.Now()
		}
	}
	in.locked(func(a *credit.Allocator) {
		if reading.Freed > 0 {
			c.empty, freed = append(c.empty, freed), buffer.Buffer{}
		}
		a.Read(in.index, &reading)
		if in.progress = progress; in.isNews() {
			in.link.News()
		}
	})
	if freed != (buffer.Buffer{}) {
		freed.Release()
	}
}

// isNews reports whether the window has moved by a grain, or the sender may be holding back for this.
func (in *Inlet) isNews() bool {
	now, told := &in.progress, &in.told
	read := now.Consumed - told.Consumed + told.Restored - now.Restored
	return read > now.Limit.Window/admit.Grains || now.Limit != told.Limit || now.Started != told.Started ||
		now.Hurried != told.Hurried || (now.Restored > 0) != (told.Restored > 0)
}

// Resumed implements Upstream.
func (in *Inlet) Resumed() {
	in.locked(func(a *credit.Allocator) { a.Pause(in.index, in.Queue.mayPause()) })
}

// Hurry implements Upstream.
func (in *Inlet) Hurry(bytes int64) {
	// Each piece may take a credit, however small it is.
	segments := int(min(bytes, bytes/int64(in.Queue.segmentSize)+maxMarkers, pool.Unlimited))
	in.locked(func(a *credit.Allocator) { a.Hurry(in.index, segments) })
	in.Queue.Update(func(p *Progress) { p.Hurried = bytes > 0 && p.Restored > 0 })
}

// Backlog implements Upstream.
func (in *Inlet) Backlog() (backlog credit.Backlog) {
	in.locked(func(a *credit.Allocator) {
		if backlog = a.Backlog(in.index); in.arriving > 0 {
			backlog.Bytes = in.arriving + in.behind
		}
	})
	return backlog
}

// Closed implements Upstream.
func (in *Inlet) Closed() {
	in.locked(func(a *credit.Allocator) {
		in.closed = true
		a.Close(in.index)
	})
	in.link.Closed()
}

// A Grant is what a reader has to tell its sender.
type Grant struct {
	Credits  int
	Terms    credit.Terms
	Progress Progress
}

// Announce returns the next grant, and whether any of it is news.
func (in *Inlet) Announce() (grant Grant, news bool) {
	in.locked(func(a *credit.Allocator) {
		grant.Credits, grant.Terms, news = a.Announce(in.index)
		news = news || in.progress != in.told
		grant.Progress, in.told = in.progress, in.progress
	})
	return grant, news
}

// A Delivery is a place in a segment for bytes that are about to arrive. If they
// begin the segment it owns the buffer, which Deliver or Release takes.
type Delivery struct {
	Data []byte // nil if the channel has closed

	buffer       buffer.Buffer
	opens, seals bool
}

// Release gives up a delivery that will not be made.
func (d *Delivery) Release() {
	if d.buffer != (buffer.Buffer{}) {
		d.buffer.Release()
	}
}

// Expect finds the place for length bytes, and spends a credit if they begin a
// segment. The sender has so many bytes behind them.
func (in *Inlet) Expect(length int, seals bool, behind int64) (d Delivery, err error) {
	size, wanted := in.Queue.segmentSize, false
	if length > size-len(in.open) {
		return d, credit.ErrOverrun
	}
	in.locked(func(a *credit.Allocator) {
		var buffered bool
		if d.opens, buffered, err = a.Spend(in.index, seals); buffered {
			d.buffer = in.credits.pop()
		}
		wanted, in.arriving, in.behind = err == nil, in.arriving+int64(length), behind
	})
	switch {
	case !wanted:
		return d, err
	case d.buffer != buffer.Buffer{}:
		in.open = d.buffer.Bytes()
	case d.opens && seals:
		in.open = make([]byte, 0, length)
	case d.opens:
		in.open = make([]byte, 0, size)
	}
	end := len(in.open) + length
	if d.Data, d.seals, in.open = in.open[len(in.open):end], seals, in.open[:end]; seals {
		in.open = nil
	}
	return d, nil
}

// Deliver queues the bytes that have arrived, and takes the backlog that the
// sender had after them. Deliveries keep their order. Spans is as in a Piece.
func (in *Inlet) Deliver(d *Delivery, spans int, backlog credit.Backlog) {
	if d.Data == nil {
		in.isOpen = false
		return
	}
	// The allocator hears first, so that it knows the backlog when the buffer comes back.
	in.locked(func(a *credit.Allocator) {
		in.arriving -= int64(len(d.Data))
		a.State(in.index, backlog, d.opens)
	})
	if in.isOpen = !d.seals; d.opens && d.seals {
		in.Queue.Append(d.buffer, d.Data, spans)
		return
	}
	if d.opens {
		in.Queue.Open(d.buffer, d.Data[:cap(d.Data)], &in.tail, in.position, false)
	}
	if spans > 0 {
		in.Queue.Span(len(d.Data), spans)
	}
	in.position = in.position.Advance(len(d.Data), 0)
	in.tail.Publish(in.position)
	if d.seals {
		in.Queue.Seal()
	} else {
		in.Queue.Flush()
	}
}

// State takes the sender's word on what it has queued.
func (in *Inlet) State(backlog credit.Backlog) {
	in.locked(func(a *credit.Allocator) { a.State(in.index, backlog, false) })
}

// Yield takes back credit that the sender has no use for.
func (in *Inlet) Yield(credits int, idle bool) (err error) {
	in.locked(func(a *credit.Allocator) { err = a.Yield(in.index, credit.Yield{Credits: credits, Idle: idle}) })
	return err
}

// Mark queues a marker.
func (in *Inlet) Mark(marker *align.Marker) {
	in.Queue.Mark(marker, nil)
	in.Resumed()
}

// IsOpen reports whether the deliveries so far have left a segment open.
func (in *Inlet) IsOpen() bool { return in.isOpen }
