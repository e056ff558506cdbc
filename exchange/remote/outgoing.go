package remote

import (
	"io"
	"math"
	"sync"
	"time"

	"go.uber.org/atomic"

	"github.com/headrace/headrace/internal/channel"
	"github.com/headrace/headrace/internal/fifo"
)

const (
	// linger is how long a channel may sit on floating credit without spending any.
	linger = 100 * time.Millisecond
	// piecesPerTurn lets the writer and the reader each handle several segments per wake-up.
	piecesPerTurn = 8
)

// An outgoing is a channel that the peer has requested. It consumes the writer's
// queue, once there is one.
type outgoing struct {
	credit, sent atomic.Int64 // first, for 32-bit alignment

	conn      *Conn
	id        uint32
	name      Name
	exclusive int64
	turn      fifo.Turn[speaker]

	queue    atomic.Pointer[channel.Queue]
	refusal  atomic.Error
	ended    atomic.Bool // the end frame is on its way
	closed   atomic.Bool // the peer wants to hear no more
	lingered atomic.Bool

	mu       sync.Mutex // orders the peer's reports with the pairing
	progress channel.Progress

	// These belong to the sender goroutine.
	finished   bool
	midSegment bool          // the receiver has a segment open, and the rest of it is paid for
	backlog    channel.Depth // as the receiver knows it
	peak       int           // of its buffers, since the last yield
	spent      bool          // a credit, since the timer was set
	lingering  bool
	timer      *time.Timer
}

func newOutgoing(c *Conn, id uint32, name Name, exclusive uint32) *outgoing {
	out := &outgoing{conn: c, id: id, name: name, exclusive: int64(exclusive)}
	out.turn.Member = out
	return out
}

func (out *outgoing) Ready() {
	if !out.closed.Load() {
		out.conn.speak(&out.turn)
	}
}

func (out *outgoing) Urgent() {}

func (out *outgoing) pair(q *channel.Queue) {
	out.mu.Lock()
	out.queue.Store(q)
	if out.progress.Limit.Window > 0 {
		q.Report(out.progress, 0)
	}
	out.mu.Unlock()
	q.Attach(out)
}

func (out *outgoing) refuse(cause error) {
	out.refusal.Store(cause)
	out.Ready()
}

// onCredit runs on the receiver goroutine.
func (out *outgoing) onCredit(credits uint32, progress channel.Progress) error {
	out.mu.Lock()
	defer out.mu.Unlock()
	if progress.Consumed < out.progress.Consumed || progress.Consumed > out.sent.Load() {
		return violation("channel %d: %d bytes reported read, of %d sent", out.id, progress.Consumed, out.sent.Load())
	}
	if out.credit.Add(int64(credits)) > math.MaxInt32 {
		return violation("channel %d: more credit than any pool holds", out.id)
	}
	out.progress = progress
	if q := out.queue.Load(); q != nil {
		q.Report(progress, 0)
		if credits > 0 {
			out.Ready()
		}
	}
	return nil
}

func (out *outgoing) fill(b *batch) {
	for range piecesPerTurn {
		if out.finished || !out.addNext(b) {
			return
		}
		if !b.hasRoom() {
			break
		}
	}
	out.Ready()
}

// addNext reports whether more may follow.
func (out *outgoing) addNext(b *batch) bool {
	item := channel.Item{Err: out.refusal.Load()}
	q := out.queue.Load()
	if q != nil {
		item = q.Take(out.midSegment || out.credit.Load() > 0)
	}
	switch {
	case item.HasPiece():
		out.addData(b, item.Piece, q.Backlog())
		return true
	case item.Marker != nil:
		out.addMarker(b, item.Marker, item.Overtaking)
		return true
	case item.Err != nil:
		out.addEnd(b, item.Err)
	case q != nil:
		out.addIdle(b, q.Backlog())
	}
	return false
}

func (out *outgoing) addData(b *batch, piece channel.Piece, backlog channel.Depth) {
	if !out.midSegment {
		if len(piece.Data) == 0 {
			piece.Release() // not with the batch, which may have nothing to write
			return
		}
		out.credit.Dec()
		out.spent = true
	}
	b.pieces = append(b.pieces, piece)
	// A receiver without exclusive buffers cannot leave a segment open.
	out.midSegment = !piece.Last && out.exclusive > 0
	out.sent.Add(int64(len(piece.Data)))
	d := descriptor{kind: kindData, channel: out.id}
	if !out.midSegment {
		d.flags = flagLast
	}
	b.add(out.tell(d, backlog), piece.Data)
}

func (out *outgoing) tell(d descriptor, backlog channel.Depth) descriptor {
	out.backlog, out.peak = backlog, max(out.peak, backlog.Buffers)
	return d.withBacklog(backlog)
}

func (out *outgoing) addMarker(b *batch, marker *channel.Marker, overtaking *channel.Overtaking) {
	kind := marker.Kind
	if overtaking != nil {
		kind = channel.Unaligned
		overtaking.SaveAtWriter()
	}
	b.addControl(descriptor{kind: kindMarker, flags: uint8(kind), channel: out.id}, appendMarker(b.controls, marker))
}

func (out *outgoing) addEnd(b *batch, err error) {
	if err == io.EOF { //nolint:errorlint // a failure may wrap anything
		if !out.ended.Swap(true) {
			b.add(descriptor{kind: kindEnd, channel: out.id}, nil)
		}
		return // the writer can still fail, until the peer has read everything
	}
	out.finished = true
	if !out.closed.Load() && err != out.conn.Err() { //nolint:errorlint // the goodbye stands for that very error
		b.addReason(kindFail, out.id, err)
	}
}

// addIdle asks for credit if data waits for it, and gives it back if none has for a while.
func (out *outgoing) addIdle(b *batch, backlog channel.Depth) {
	if backlog.Buffers > 0 {
		// With exclusive buffers, data frames keep the receiver up to date, and it
		// grants for the peak. One that debloats needs the bytes as well.
		if backlog.Buffers > out.peak || out.exclusive == 0 && backlog.Buffers > out.backlog.Buffers ||
			out.queue.Load().IsGrain(backlog.Bytes-out.backlog.Bytes) {
			b.add(out.tell(descriptor{kind: kindBacklog, channel: out.id}, backlog), nil)
		}
		return
	}
	if out.lingered.Load() {
		out.lingered.Store(false)
		out.lingering = false
		if !out.spent && out.mayHoldFloating() {
			out.addYield(b)
		}
	}
	if !out.lingering && out.mayHoldFloating() {
		out.lingering, out.spent = true, false
		if out.timer == nil {
			out.timer = time.AfterFunc(linger, func() {
				out.lingered.Store(true)
				out.Ready()
			})
		} else {
			out.timer.Reset(linger)
		}
	}
}

func (out *outgoing) mayHoldFloating() bool {
	held := out.credit.Load()
	if out.midSegment {
		held++
	}
	return out.exclusive > 0 && (out.peak > 0 || held > out.exclusive)
}

// addYield frees the receiver's floating buffers, which its other channels, or
// another pool's required share, may be waiting for.
func (out *outgoing) addYield(b *batch) {
	if out.midSegment {
		out.midSegment = false
		b.add(descriptor{kind: kindData, flags: flagLast, channel: out.id}, nil)
	}
	surplus := max(0, out.credit.Load()-out.exclusive)
	out.credit.Sub(surplus)
	out.backlog, out.peak = channel.Depth{}, 0
	b.add(descriptor{kind: kindYield, channel: out.id, value: uint32(surplus)}, nil)
}
