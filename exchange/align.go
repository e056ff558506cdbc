package exchange

import (
	"fmt"
	"slices"
	"time"

	"github.com/headrace/headrace/internal/channel"
	"github.com/headrace/headrace/internal/stopwatch"
)

// maxPending bounds the counted checkpoints that a gate follows at once.
const maxPending = 1024

// aligner is a gate's knowledge of checkpoints. All of this file runs under
// Gate.mu, between two turns.
type aligner struct {
	// pending is in order of ID. Only counted checkpoints can be several.
	pending []*checkpoint
	newest  uint64         // the highest ID seen in any marker
	told    uint64         // the highest ID given to a handler
	notices []func() error // handler calls that come before the next record
	elapsed stopwatch.Stopwatch
}

// A checkpoint has reached the gate on some channels.
type checkpoint struct {
	Barrier
	missing  int       // open channels that have not delivered it
	snapshot *Snapshot // set once it is unaligned, and then it has been reported
	size     int64
	deadline *time.Timer
}

func (a *aligner) nextNotice() func() error {
	notice := a.notices[0]
	a.notices = slices.Delete(a.notices, 0, 1)
	return notice
}

func (a *aligner) find(id uint64) *checkpoint {
	if i := slices.IndexFunc(a.pending, func(c *checkpoint) bool { return c.ID == id }); i >= 0 {
		return a.pending[i]
	}
	return nil
}

// remove ends a checkpoint, for the given reason if it is not complete.
func (a *aligner) remove(c *checkpoint, cause error) {
	if c.deadline != nil {
		c.deadline.Stop()
	}
	if c.snapshot != nil {
		c.snapshot.finish(cause)
	}
	a.pending = slices.DeleteFunc(a.pending, func(p *checkpoint) bool { return p == c })
	if len(a.pending) == 0 {
		a.elapsed.Stop()
	}
}

func (a *aligner) close(cause error) {
	for len(a.pending) > 0 {
		a.remove(a.pending[0], cause)
	}
}

func (g *Gate) onMarker(in *input, marker *channel.Marker, overtaking *channel.Overtaking) {
	if overtaking != nil {
		overtaking.SaveAtReader()
	}
	switch {
	case marker.Kind == channel.Cancel:
		g.onCancel(in, marker.ID)
	case marker.ID > in.lastBarrier:
		g.onBarrier(in, Barrier{marker.ID, Mode(marker.Kind), marker.Deadline}, overtaking)
	}
	if !in.held {
		in.queue.Resume()
	}
}

func (g *Gate) onCancel(in *input, id uint64) {
	g.abortSkipped(in, id)
	if c := g.aligner.find(id); c != nil {
		g.abort(c, ErrAborted)
	} else {
		g.passOver(id)
	}
}

// passOver deals with a checkpoint that will not begin here. Gates downstream may
// be holding channels back for it, until they hear of it or of a later one.
func (g *Gate) passOver(id uint64) {
	g.aligner.newest = max(g.aligner.newest, id)
	if id > g.aligner.told {
		g.noticeAborted(id)
	}
}

// abortSkipped aborts the checkpoints before id that in has not delivered, and now never will.
func (g *Gate) abortSkipped(in *input, id uint64) {
	g.abortWhere(func(c *checkpoint) bool { return in.lastBarrier < c.ID && c.ID < id })
}

func (g *Gate) abortWhere(doomed func(*checkpoint) bool) {
	for i := 0; i < len(g.aligner.pending); {
		if c := g.aligner.pending[i]; doomed(c) {
			g.abort(c, ErrAborted)
		} else {
			i++
		}
	}
}

func (g *Gate) onBarrier(in *input, b Barrier, overtaking *channel.Overtaking) {
	g.abortSkipped(in, b.ID)
	c := g.aligner.find(b.ID)
	if c == nil && b.ID > g.aligner.newest {
		c = g.begin(b)
	} else if c == nil {
		g.passOver(b.ID)
	}
	if c != nil && overtaking != nil {
		if c.snapshot == nil {
			g.turnUnaligned(c)
			defer g.tapFinished()
		}
		if in.taps {
			g.tap(in, overtaking.Bytes)
		}
		c = g.aligner.find(b.ID) // the snapshot may have grown too large
	}
	in.lastBarrier = b.ID
	if c != nil {
		in.held = c.Mode == Aligned
		g.delivered(in, c)
	}
}

func (g *Gate) begin(b Barrier) *checkpoint {
	a := &g.aligner
	g.abortWhere(func(c *checkpoint) bool {
		return b.Mode != Counted || c.Mode != Counted || len(a.pending) == maxPending
	})
	c := &checkpoint{Barrier: b, missing: g.open}
	if b.Mode == Aligned && !b.Deadline.IsZero() {
		c.deadline = time.AfterFunc(time.Until(b.Deadline), g.alarm)
	}
	a.newest, a.pending = b.ID, append(a.pending, c)
	a.elapsed.Start()
	return c
}

func (g *Gate) checkDeadline() {
	if pending := g.aligner.pending; len(pending) == 1 {
		if c := pending[0]; c.deadline != nil && c.snapshot == nil && !time.Now().Before(c.Deadline) {
			g.turnUnaligned(c)
			g.tapFinished()
		}
	}
}

// turnUnaligned reports c now. What the task has not yet read of each channel
// before its barrier goes into the snapshot: what the gate has in hand, what it
// takes from now on, and what the barrier overtakes.
func (g *Gate) turnUnaligned(c *checkpoint) {
	g.abortWhere(func(other *checkpoint) bool { return other != c })
	c.Mode, c.snapshot = Unaligned, newSnapshot(gateSide, c.ID, len(g.inputs))
	g.noticeBarrier(c.Barrier, c.snapshot)
	g.resumeAll()
	for i := range g.inputs {
		in := &g.inputs[i]
		in.taps = !in.ended && in.lastBarrier < c.ID && g.handlers.Barrier != nil
	}
	for i := range g.inputs {
		if in := &g.inputs[i]; in.taps {
			var inHand []byte
			if in.partial != nil {
				inHand = channel.AppendFrame(nil, *in.partial, in.partialFlags)
			}
			g.tap(in, append(inHand, in.piece.Data...))
		}
	}
}

// tapFinished follows turnUnaligned, once the barrier that caused it has been
// counted: until then its channel would pass for one that ended without it.
func (g *Gate) tapFinished() {
	for i := range g.inputs {
		g.tapIfFinished(&g.inputs[i])
	}
}

// tapIfFinished copies the rest of a stream that has ended short of the barrier,
// so that the snapshot need not wait for it to be read.
func (g *Gate) tapIfFinished(in *input) {
	if !in.taps || g.err != nil {
		return
	}
	c := g.aligner.pending[0]
	if rest, ok := in.queue.RestBefore(c.ID); ok {
		if g.tap(in, rest); in.taps {
			in.lastBarrier = c.ID
			g.delivered(in, c)
		}
	}
}

func (g *Gate) tap(in *input, data []byte) {
	c := g.aligner.pending[0]
	if c.size += int64(len(data)); c.size > g.config.MaxSnapshotSize {
		g.abort(c, fmt.Errorf("%w: its snapshot passed Config.MaxSnapshotSize, %d bytes", ErrAborted, g.config.MaxSnapshotSize))
		return
	}
	c.snapshot.add(in.index, data)
}

// onEnd counts a channel that has finished as aligned.
func (g *Gate) onEnd(in *input) {
	for _, c := range slices.Clone(g.aligner.pending) {
		if in.lastBarrier < c.ID {
			g.delivered(in, c)
		}
	}
}

func (g *Gate) delivered(in *input, c *checkpoint) {
	in.taps = false
	if c.missing--; c.missing > 0 {
		return
	}
	if c.snapshot == nil {
		c.snapshot = newSnapshot(gateSide, c.ID, len(g.inputs))
		g.noticeBarrier(c.Barrier, c.snapshot)
	}
	g.aligner.remove(c, nil)
	g.resumeAll()
}

func (g *Gate) abort(c *checkpoint, cause error) {
	g.aligner.remove(c, cause)
	g.noticeAborted(c.ID)
	g.resumeAll()
}

func (g *Gate) resumeAll() {
	for i := range g.inputs {
		in := &g.inputs[i]
		in.taps = false
		if in.held {
			in.held = false
			in.queue.Resume()
		}
	}
}

func (g *Gate) noticeBarrier(b Barrier, snapshot *Snapshot) {
	g.aligner.told = max(g.aligner.told, b.ID)
	if handler := g.handlers.Barrier; handler != nil {
		g.aligner.notices = append(g.aligner.notices, func() error { return handler(b, snapshot) })
	}
}

func (g *Gate) noticeAborted(id uint64) {
	g.aligner.told = max(g.aligner.told, id)
	if handler := g.handlers.Aborted; handler != nil {
		g.aligner.notices = append(g.aligner.notices, func() error { return handler(id) })
	}
}
