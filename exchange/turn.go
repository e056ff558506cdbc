package exchange

import (
	"io"

	"github.com/headrace/headrace/internal/channel"
)

// A turn is a gate's place in what one input has for it.
type turn struct {
	data    []byte // what the input had left when its turn began; nil for a bare piece
	pos     int
	stop    int // the fast path ends here; 0 while it is shut
	records int64

	current *input // nil between turns
	length  int    // the turn ends with the first record to start at or after this
	source  int
	isIdle  bool

	reportedPos     int
	reportedRecords int64
}

// beginTurn serves the next input that is ready, and reports whether there was one.
func (g *Gate) beginTurn() bool {
	in := g.rota.next(g.inputs)
	switch {
	case in == nil:
		return false
	case in.parked || g.barriers.Paused(in.index) || g.barriers.Ended(in.index):
		return true
	case len(in.restored) > 0:
		g.data, g.length = in.restored, min(len(in.restored), g.segmentSize)
	case in.piece.IsZero() && !g.take(in):
		return true
	case in.piece.IsBare:
		g.length = in.piece.Size
	default:
		g.data, g.length = in.piece.Data, in.piece.Size
	}
	g.current, g.source = in, in.index
	g.setIdle(false)
	if g.debloater != nil {
		if length := g.debloater.beginTurn(in.index); g.data != nil {
			g.length = min(g.length, length)
		}
	}
	return true
}

// take reports whether the input's next item is a piece, and otherwise deals with it.
func (g *Gate) take(in *input) bool {
	var item channel.Item
	in.queue.Take(g.assembler.want(in), &item)
	if item.Promised {
		g.assembler.await(in)
		return false
	}
	if item.IsZero() {
		g.passOnAssembly(in)
		g.handle(in, &item)
		return false
	}
	in.piece = item.Piece
	g.copyPiece(in)
	return true
}

// handle takes an item that is not a piece.
func (g *Gate) handle(in *input, item *channel.Item) {
	switch {
	case item.Marker != nil:
		g.onMarker(in, item)
	case item.Err == io.EOF: //nolint:errorlint // a failure may wrap anything
		g.dropPartial(in)
		g.passOnAssembly(in)
		in.queue.Terminate(io.EOF)
		if g.debloater != nil {
			g.debloater.End(in.index)
		}
		if g.handlers.End != nil {
			g.ends.Push(in.index)
		}
		g.apply(g.barriers.End(in.index), nil)
	case item.Err != nil:
		g.end(item.Err)
	}
}

// unreported returns what has been read since the last report.
func (g *Gate) unreported() channel.Turn {
	turn := channel.Turn{
		Bytes: g.pos - g.reportedPos, Records: int(g.records - g.reportedRecords), Restored: len(g.current.restored) > 0,
	}
	g.reportedPos, g.reportedRecords = g.pos, g.records
	return turn
}

// report tells the current input's queue how far it has been read, and frees nothing.
func (g *Gate) report() {
	if in := g.current; in != nil && g.pos > g.reportedPos {
		turn := g.unreported()
		in.queue.Advance(turn, nil)
		if g.debloater != nil {
			g.debloater.count(in.index, turn.Bytes)
		}
	}
}

// endTurn reports, frees what has been read to its end, and sends the input to
// the back. No record may be lent.
func (g *Gate) endTurn() {
	in, read, turn := g.current, g.pos, g.unreported()
	g.current, g.data, g.pos, g.length, g.reportedPos = nil, nil, 0, 0, 0
	var next *channel.Piece
	switch {
	case turn.Restored:
		g.consumeRestored(in, read)
	case read < in.piece.Size:
		in.piece.Size -= read
		in.piece.Data = in.piece.Data[read:]
	default:
		turn.Frees, next = in.piece.Last, &in.piece
		in.piece.Data, in.piece.Size, in.piece.Last = nil, 0, false
	}
	again := in.queue.Advance(turn, next)
	if next != nil && g.barriers.Copied(in.index) {
		g.copyPiece(in)
	}
	if g.debloater != nil {
		g.debloater.count(in.index, turn.Bytes)
	}
	if g.rota.collect(g.inputs); again {
		g.rota.list(in)
	}
}

// unread returns the fragments that an input has in hand.
func (g *Gate) unread(in *input) []byte {
	var pos int
	if g.current == in {
		pos = g.pos
	}
	switch {
	case len(in.restored) > 0:
		return in.restored[pos:]
	case pos == in.piece.Size:
		return nil
	case in.piece.IsBare:
		return channel.AppendFragment(nil, in.piece.Data, in.piece.Flags)
	}
	return in.piece.Data[pos:]
}

func (g *Gate) setIdle(idle bool) {
	if idle == g.isIdle {
		return
	}
	if g.isIdle = idle; idle {
		g.idle.Start()
	} else {
		g.idle.Stop()
	}
	if g.debloater != nil {
		g.debloater.setIdle(idle)
	}
}
