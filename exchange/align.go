package exchange

import (
	"cmp"
	"fmt"
	"io"
	"time"

	"github.com/headrace/headrace/internal/align"
	"github.com/headrace/headrace/internal/channel"
	"github.com/headrace/headrace/internal/fifo"
	"github.com/headrace/headrace/internal/signal"
	"github.com/headrace/headrace/internal/stopwatch"
)

// gateBarriers carries out what a gate's aligner decides.
type gateBarriers struct {
	align.Aligner
	maxSize  int64
	notices  fifo.Ring[notice] // handler calls that come before the next record
	deadline time.Time         // that the timer is set for
	tooLarge bool              // the snapshot has passed maxSize, and the aligner has yet to hear
	elapsed  stopwatch.Stopwatch

	// These change under Gate.mu.
	snapshot *Snapshot        // while it fills
	account  *channel.Account // of the last snapshot
	timer    *time.Timer
	triggers fifo.Ring[align.Marker]
}

// A notice is for the Barrier handler, or without a snapshot for the Aborted one.
type notice struct {
	Barrier
	snapshot *Snapshot
}

// Trigger starts a checkpoint at this gate, for a task whose writers have all
// finished and so send no more barriers. Any goroutine may call it. The Barrier
// handler then runs as if the barrier had come: for an aligned one after the last
// record, and for an unaligned one before the next. After the end of the streams
// it runs in the next Await or read. A checkpoint that the gate knows is ignored.
func (g *Gate) Trigger(b Barrier) error {
	if err := b.validate(0); err != nil {
		return err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.failure != nil || g.err != nil && g.err != io.EOF { //nolint:errorlint // a failure may wrap anything
		return cmp.Or(g.failure, g.err)
	}
	if triggers := &g.barriers.triggers; triggers.Len() == align.MaxPending {
		triggers.Pop()
	}
	g.barriers.triggers.Push(b.marker())
	g.alarm()
	return nil
}

func (b *gateBarriers) nextTrigger() (_ align.Marker, ok bool) {
	if b.triggers.Len() == 0 {
		return align.Marker{}, false
	}
	return b.triggers.Pop(), true
}

func (b *gateBarriers) close(cause error) {
	if b.snapshot != nil {
		b.snapshot.finish(cause)
	}
	if b.timer != nil {
		b.timer.Stop()
	}
	b.account.Close()
	b.elapsed.Close()
}

func (g *Gate) notify(n notice) error {
	switch {
	case n.snapshot != nil && g.handlers.Barrier != nil:
		return signal.NotEOF(g.handlers.Barrier(n.Barrier, n.snapshot))
	case n.snapshot == nil && g.handlers.Aborted != nil:
		return signal.NotEOF(g.handlers.Aborted(n.ID))
	}
	return nil
}

func (g *Gate) onMarker(in *input, item *channel.Item) {
	var overtaken []byte
	if item.Overtaking != nil {
		overtaken = item.Overtaking.Bytes
		item.Overtaking.SaveAtReader()
	}
	g.apply(g.barriers.Marker(in.index, *item.Marker, item.Overtaking != nil), overtaken)
}

func (g *Gate) checkDeadline() {
	if !g.barriers.deadline.IsZero() {
		g.apply(g.barriers.Expire(time.Now()), nil)
	}
}

func (g *Gate) apply(actions []align.Action, overtaken []byte) {
	b := &g.barriers
	var copying bool
	var reported uint64
	for _, action := range actions {
		in := &g.inputs[action.Channel]
		switch action.Step {
		case align.Report:
			reported = action.ID
			g.beginSnapshot(action.Marker)
		case align.Complete:
			g.endSnapshot(action.ID, nil)
		case align.Abort:
			g.endSnapshot(action.ID, ErrAborted)
			b.notices.Push(notice{ID: action.ID})
		case align.CopyUnread:
			copying = true
			g.copy(in, in.begunRecord())
			g.copy(in, g.unread(in))
		case align.CopyOvertaken:
			reported = action.ID
			g.copy(in, overtaken)
		case align.Resume:
			in.queue.Resume()
		}
	}
	g.followAligner()
	g.giveUpIfTooLarge(reported)
	for i := 0; copying && i < len(g.inputs); i++ {
		if in := &g.inputs[i]; b.Copied(i) && g.handlers.Barrier != nil {
			in.queue.Upstream().Hurry(b.maxSize)
			g.copyIfFinished(in)
		}
	}
}

// followAligner keeps the stopwatch and the timer in step.
func (g *Gate) followAligner() {
	b := &g.barriers
	if b.Pending() {
		b.elapsed.Start()
	} else {
		b.elapsed.Stop()
	}
	deadline := b.Deadline()
	if deadline.Equal(b.deadline) {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if b.deadline = deadline; b.timer != nil {
		b.timer.Stop()
	}
	if !deadline.IsZero() && g.err == nil {
		b.timer = time.AfterFunc(time.Until(deadline), g.alarm)
	}
}

func (g *Gate) beginSnapshot(m align.Marker) {
	b, snapshot := &g.barriers, newSnapshot(gateSide, m.ID, len(g.inputs))
	b.notices.Push(notice{Barrier{m.ID, Mode(m.Kind), m.Deadline}, snapshot})
	g.mu.Lock()
	defer g.mu.Unlock()
	if b.snapshot = snapshot; g.err != nil && g.err != io.EOF { //nolint:errorlint // a failure may wrap anything
		snapshot.finish(&PeerError{Side: "reader", Cause: g.err})
	} else if m.Kind == align.Unaligned && g.err == nil {
		b.account = snapshot.chargeInPlaceOf(b.account, g.account.Budget)
	}
}

func (g *Gate) endSnapshot(id uint64, err error) {
	b := &g.barriers
	if b.snapshot == nil || b.snapshot.id != id {
		return
	}
	b.snapshot.finish(err)
	hurried := g.credits != nil && b.snapshot.account != nil
	g.mu.Lock()
	b.snapshot = nil
	g.mu.Unlock()
	if hurried {
		for i := range g.inputs {
			g.inputs[i].queue.Upstream().Hurry(0)
		}
	}
}

// copy adds fragments to the snapshot. Without a handler, nobody would get it.
func (g *Gate) copy(in *input, fragments []byte) {
	b := &g.barriers
	switch {
	case g.handlers.Barrier == nil || b.tooLarge:
	case b.snapshot.Size()+int64(len(fragments)) > b.maxSize:
		b.tooLarge = true
		b.snapshot.finish(fmt.Errorf("%w: its snapshot passed Config.MaxSnapshotSize, %d bytes", ErrAborted, b.maxSize))
	default:
		b.snapshot.add(in.index, fragments)
	}
}

func (g *Gate) giveUpIfTooLarge(id uint64) {
	if b := &g.barriers; b.tooLarge {
		b.tooLarge = false
		g.apply(b.GiveUp(id), nil)
	}
}

// copyPiece follows the taking of a piece.
func (g *Gate) copyPiece(in *input) {
	if b := &g.barriers; b.Copied(in.index) {
		g.copy(in, g.unread(in))
		g.giveUpIfTooLarge(b.snapshot.id)
	}
}

// copyIfFinished copies the rest of a stream that has ended short of the barrier,
// so that the snapshot need not wait for it to be read.
func (g *Gate) copyIfFinished(in *input) {
	b := &g.barriers
	if !b.Copied(in.index) {
		return
	}
	if rest, ok := in.queue.RestBefore(b.snapshot.id); ok {
		if g.copy(in, rest); b.tooLarge {
			g.giveUpIfTooLarge(b.snapshot.id)
		} else {
			g.apply(b.CopiedToEnd(in.index), nil)
		}
	}
}
