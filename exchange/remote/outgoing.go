package remote

import (
	"errors"
	"io"
	"math"
	"sync"
	"time"

	"go.uber.org/atomic"

	"github.com/headrace/headrace/internal/admit"
	"github.com/headrace/headrace/internal/align"
	"github.com/headrace/headrace/internal/channel"
	"github.com/headrace/headrace/internal/credit"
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
	conn *Conn
	id   uint32
	name Name
	turn fifo.Turn[speaker]

	queue    atomic.Pointer[channel.Queue]
	refusal  atomic.Pointer[reason]
	closed   atomic.Bool // the peer wants to hear no more
	lingered atomic.Bool

	mu       sync.Mutex // guards what the peer's frames change or are checked against
	credit   credit.Sender
	grant    channel.Grant // the last
	sent     int64
	ended    bool // the end frame is on its way
	finished bool // nothing more is to be said

	// These belong to whoever fills a batch.
	lane      laneState
	lingering bool
	timer     *time.Timer
}

func newOutgoing(c *Conn, id uint32, name Name) *outgoing {
	out := &outgoing{conn: c, id: id, name: name}
	out.turn.Member = out
	return out
}

func (out *outgoing) Ready() {
	if !out.closed.Load() {
		out.conn.speak(&out.turn)
	}
}

func (out *outgoing) Urgent() { out.Ready() }

// pair may be called twice.
func (out *outgoing) pair(q *channel.Queue) {
	out.mu.Lock()
	out.queue.Store(q)
	if out.grant.Progress.Limit.Window > 0 {
		out.passOnGrant(q, true)
	}
	out.mu.Unlock()
	q.Attach(out, false)
}

func (out *outgoing) refuse(why reason) {
	out.refusal.Store(&why)
	out.Ready()
}

// close takes the reader's last word.
func (out *outgoing) close(q *channel.Queue, why reason) {
	out.closed.Store(true)
	switch {
	case q == nil:
	case why.flags == reasonComplete:
		q.Terminate(io.EOF)
	default:
		q.Terminate(out.conn.peerError("reader", out.name, why))
	}
	out.conn.speakers.Remove(&out.turn)
}

func (out *outgoing) hasEnded() bool {
	out.mu.Lock()
	defer out.mu.Unlock()
	return out.ended
}

// onCredit runs on the receiver goroutine.
func (out *outgoing) onCredit(grant *channel.Grant) error {
	out.mu.Lock()
	defer out.mu.Unlock()
	old := out.grant
	if consumed := grant.Progress.Consumed; consumed < old.Progress.Consumed || consumed > out.sent {
		return violation("channel %v: %d bytes reported read, of %d sent", out.name, consumed, out.sent)
	}
	if err := out.credit.Grant(int64(grant.Credits), grant.Terms); err != nil {
		return violation("channel %v: more credit than any pool holds, or fewer exclusive buffers", out.name)
	}
	out.grant = *grant
	if q := out.queue.Load(); q != nil {
		out.passOnGrant(q, grant.Terms.InFlight != old.Terms.InFlight)
		if grant.Credits > 0 || grant.Terms != old.Terms || old.Progress.Restored > 0 || !old.Progress.Started {
			out.Ready()
		}
	}
	return nil
}

func (out *outgoing) passOnGrant(q *channel.Queue, linkChanged bool) {
	q.Update(func(p *channel.Progress) { *p = out.grant.Progress })
	q.Allow(out.credit.Granted())
	if linkChanged {
		q.FillLink(out.grant.Terms.InFlight)
	}
}

// fill adds all but data, for which it takes a place in a lane.
func (out *outgoing) fill(b *batch) { out.serve(b, 0) }

// serve adds frames, with up to so many pieces of data among them.
func (out *outgoing) serve(b *batch, pieces int) {
	out.mu.Lock()
	defer out.mu.Unlock()
	q := out.queue.Load()
	if why := out.refusal.Load(); why != nil && !out.finished {
		out.finished = true
		b.addReason(kindFail, out.id, *why)
	}
	if q == nil || out.finished || out.closed.Load() {
		return
	}
	progress := &out.grant.Progress
	held := (progress.Restored > 0 || !progress.Started) && q.MustHold()
	// On a slow link a whole segment would hold up all that is behind it. Without
	// exclusive buffers, though, each piece costs a credit.
	pieceSize := out.conn.segmentSize
	if out.grant.Terms.Exclusive > 0 {
		pieceSize = int(min(int64(pieceSize), b.most))
	}
	for item := new(channel.Item); ; {
		if !b.hasRoom() {
			out.Ready()
			return
		}
		want := channel.NoData
		if pieces > 0 && b.takesData() && !held && out.credit.CanSend() {
			want = channel.Segments
		}
		switch q.TakeAbout(pieceSize, want, item); {
		case !item.IsZero():
			pieces--
			out.addData(b, q, &item.Piece)
		case item.Marker != nil:
			out.addMarker(b, item.Marker, item.Overtaking)
		case item.Err != nil:
			out.addEnd(b, item.Err)
			return
		default:
			out.addIdle(b, q, held)
			return
		}
	}
}

func backlogOf(q *channel.Queue) credit.Backlog {
	backlog := q.Unsent()
	backlog.Buffers = min(backlog.Buffers, math.MaxUint16)
	return backlog
}

func (out *outgoing) addData(b *batch, q *channel.Queue, piece *channel.Piece) {
	if piece.Last {
		b.releaseAfterWrite(q)
	}
	if piece.Size == 0 && !out.credit.IsOpen() {
		return
	}
	backlog := backlogOf(q)
	closes := out.credit.Send(piece.Last || piece.IsBare, backlog)
	out.sent += int64(piece.Size)
	out.lane.count(b.round, piece.Size)
	d := descriptor{kind: kindData, flags: flagIf(closes, flagLast), channel: out.id, extra: uint32(piece.Spans)}
	b.addData(d.withBacklog(backlog), piece)
}

func (out *outgoing) addMarker(b *batch, marker *align.Marker, overtaking *channel.Overtaking) {
	kind := marker.Kind
	if overtaking != nil {
		kind = align.Unaligned
		overtaking.SaveAtWriter()
	}
	b.addControl(descriptor{kind: kindMarker, flags: uint8(kind), channel: out.id}, appendMarker(b.controls, marker))
}

func (out *outgoing) addEnd(b *batch, err error) {
	if err == io.EOF { //nolint:errorlint // a failure may wrap anything
		if !out.ended {
			out.ended = true
			b.add(descriptor{kind: kindEnd, channel: out.id})
		}
		return // the writer can still fail, until the peer has read everything
	}
	out.finished = true
	if !out.conn.isOwnError(err) { // the goodbye stands for that
		b.addReason(kindFail, out.id, reasonFor(err))
	}
}

// isOwnError reports whether a channel has failed with this very connection.
func (c *Conn) isOwnError(err error) bool {
	lost := c.Err()
	return lost != nil && errors.Unwrap(err) == lost //nolint:errorlint // not one that a user has passed on
}

// addIdle follows the last frame that could be added. Data that waits asks for
// credit or a turn, and credit that has no data is given back.
func (out *outgoing) addIdle(b *batch, q *channel.Queue, held bool) {
	backlog := backlogOf(q)
	if backlog.Buffers == 0 {
		out.rest(b, q)
		return
	}
	if !held && out.credit.CanSend() && !q.AwaitsUpstream() {
		b.join(out, backlog.Bytes)
		if b.takesData() {
			return // its data frames will tell the backlog
		}
	}
	if out.credit.ShouldState(backlog, out.grant.Progress.Limit.Window/admit.Grains) {
		b.add(descriptor{kind: kindBacklog, channel: out.id}.withBacklog(backlog))
	}
}

func (out *outgoing) rest(b *batch, q *channel.Queue) {
	if y, ok := out.credit.Drained(); ok {
		out.addYield(b, y)
	}
	if out.lingered.Load() {
		out.lingered.Store(false)
		out.lingering = false
		if y, ok := out.credit.Rest(); ok {
			out.addYield(b, y)
			out.grant.Terms.InFlight = 0
			q.FillLink(0)
		}
	}
	if out.lingering || !out.credit.MayHoldFloating() {
		return
	}
	out.lingering = true
	if out.credit.BeginRest(); out.timer != nil {
		out.timer.Reset(linger)
		return
	}
	out.timer = time.AfterFunc(linger, func() {
		out.lingered.Store(true)
		out.Ready()
	})
}

// addYield frees buffers at the reader, which its other channels, or another
// pool's required share, may be waiting for.
func (out *outgoing) addYield(b *batch, y credit.Yield) {
	if y.Closes {
		b.add(descriptor{kind: kindData, flags: flagLast, channel: out.id})
	}
	b.add(descriptor{kind: kindYield, flags: flagIf(y.Idle, flagIdle), channel: out.id, value: uint32(y.Credits)})
}
