package exchange

import (
	"io"

	"github.com/headrace/headrace/internal/channel"
	"github.com/headrace/headrace/internal/signal"
)

// This file decides whose turn it is at a gate. It runs under Gate.mu.

// attend deals with all that comes before the next record.
func (g *Gate) attend() error {
	for g.err == nil {
		switch {
		case len(g.aligner.notices) > 0:
			if err := g.call(g.aligner.nextNotice()); err != nil {
				return err
			}
		case g.attention.Load() != 0:
			g.attention.Store(0)
			g.endTurn()
			if in, ok := g.urgent.Pop(); ok {
				g.attention.Store(1) // for the others
				g.takeUrgent(in)
			} else {
				g.checkDeadline()
			}
			if g.debloater != nil && g.err == nil {
				g.debloater.sampleIfDue()
			}
		default:
			return nil
		}
	}
	g.bytes += int64(g.pos)
	g.data, g.pos, g.stop = nil, 0, 0
	g.tally()
	return g.err
}

// call runs a handler without mu, so that it can write, wait or close the gate.
func (g *Gate) call(handler func() error) error {
	g.mu.Unlock()
	defer g.mu.Lock()
	return signal.NotEOF(handler())
}

func (g *Gate) takeUrgent(in *input) {
	if item := in.queue.TakeUrgent(); !in.ended && (item.Marker != nil || item.Err != nil) {
		g.handle(in, &item)
		g.urgent.Push(&in.urgentTurn) // more may follow
	}
	g.tapIfFinished(in)
}

// beginTurn serves the next input that is ready, and reports whether there was one.
func (g *Gate) beginTurn() bool {
	in, ok := g.again, g.again != nil
	if g.again = nil; !ok {
		in, ok = g.ready.Pop()
	}
	if !ok || in.held || in.ended {
		return ok
	}
	if len(in.piece.Data) == 0 {
		item := in.queue.Take(true)
		if !item.HasPiece() {
			g.handle(in, &item)
			return true
		}
		in.piece, in.restored = item.Piece, false
		if in.taps {
			g.tap(in, item.Data)
		}
	}
	g.setIdle(false)
	g.current, g.source = in, in.index
	g.data, g.pos, g.stop = in.piece.Data, 0, len(in.piece.Data)
	if g.debloater != nil {
		g.stop = min(g.stop, g.debloater.beginTurn())
	}
	return true
}

// handle takes an item that is not a piece.
func (g *Gate) handle(in *input, item *channel.Item) {
	switch {
	case item.Marker != nil:
		g.onMarker(in, item.Marker, item.Overtaking)
	case item.Err == io.EOF: //nolint:errorlint // a failure may wrap anything
		in.ended, in.partial = true, nil
		g.open--
		in.queue.Terminate(io.EOF)
		g.onEnd(in)
	case item.Err != nil:
		g.shutDown(item.Err)
	}
}

// endTurn reports what the current input has had read, and sends it to the back.
func (g *Gate) endTurn() {
	in := g.current
	if in == nil {
		return
	}
	read, segments := g.pos, 0
	g.current, g.data, g.pos, g.stop = nil, nil, 0, 0
	if in.piece.Data = in.piece.Data[read:]; len(in.piece.Data) == 0 {
		if in.piece.Last {
			segments = 1
		}
		in.piece.Release()
		in.piece = channel.Piece{}
	}
	g.bytes += int64(read)
	g.tally()
	if !in.restored {
		in.progress.Consumed += int64(read)
		in.queue.Report(in.progress, segments)
	}
	if g.debloater != nil {
		g.debloater.count(in, read)
	}
	if g.ready.Empty() {
		g.again = in
	} else {
		g.ready.Push(&in.turn)
	}
}

func (g *Gate) setIdle(idle bool) {
	if idle == g.isIdle {
		return
	}
	g.isIdle = idle
	if idle {
		g.idle.Start()
	} else {
		g.idle.Stop()
	}
}
