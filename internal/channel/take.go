package channel

import (
	"io"
	"math"

	"github.com/headrace/headrace/buffer"
	"github.com/headrace/headrace/internal/segment"
)

// A Piece is a run of whole frames from one segment. It owns a reference.
type Piece struct {
	Buffer buffer.Buffer // zero if Data is not from a pool
	Data   []byte
	Last   bool // nothing more follows in this segment; Data may be empty
}

// Release drops the piece's reference, if it has one.
func (p Piece) Release() {
	if p.Buffer != (buffer.Buffer{}) {
		p.Buffer.Release()
	}
}

// Orphan keeps the piece's memory from ever being used again, for the sake of a
// goroutine that may still be at it without a lock.
func (p Piece) Orphan() {
	if p.Buffer != (buffer.Buffer{}) {
		segment.Handle(p.Buffer).Orphan()
	}
}

// An Item is the next thing in a queue: a piece, a marker, an error, or nothing.
type Item struct {
	Piece
	Marker *Marker
	// Overtaking is set if Marker came ahead of its place.
	Overtaking *Overtaking
	// Err is io.EOF at the end of the stream, or why the queue terminated.
	Err error
}

// HasPiece reports whether the item is a piece.
func (i *Item) HasPiece() bool { return i.Last || len(i.Data) > 0 }

// Take returns the next item. Unless withData is set, it leaves bytes queued.
// After a piece, the consumer must come back without being asked.
func (q *Queue) Take(withData bool) Item {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.told = false
	if q.err != nil || q.urgent > 0 {
		return q.takeUrgent()
	}
	if q.segments.Len() > 0 {
		head := q.segments.At(0)
		from, to := int(q.taken-q.start), q.readyInHead()
		last := to == len(head.data) && !q.headIsOpen()
		if from == to && last || from < to && withData {
			q.told = true
			return Item{Piece: q.takePiece(from, to, last)}
		}
	}
	if len(q.markers) > 0 && q.markers[0].offset == q.taken {
		return q.takeMarker()
	}
	if q.ended && q.segments.Len() == 0 {
		return Item{Err: io.EOF}
	}
	return Item{}
}

func (q *Queue) headIsOpen() bool { return q.tail != nil && q.segments.Len() == 1 }

// readyInHead returns how far into the first segment the consumer may go.
func (q *Queue) readyInHead() int {
	end := q.readyEnd()
	if q.eager && end == q.taken && q.headIsOpen() && len(q.markers) == 0 {
		end = q.sealed + int64(q.tail.Alert())
	}
	return int(min(end-q.start, int64(len(q.segments.At(0).data))))
}

// readyEnd returns the offset up to which bytes are due and no marker is in the way.
func (q *Queue) readyEnd() int64 {
	switch {
	case len(q.markers) > 0:
		return q.markers[0].offset
	case q.flushed || q.eager:
		return q.written()
	}
	return max(q.sealed, q.taken)
}

func (q *Queue) takePiece(from, to int, last bool) Piece {
	head := q.segments.At(0)
	piece := Piece{head.buffer, head.data[from:to], last}
	q.taken += int64(to - from)
	if last {
		q.segments.Pop()
		q.start = q.taken
		return piece
	}
	if piece.Buffer != (buffer.Buffer{}) {
		piece.Buffer.Retain()
	}
	if q.headIsOpen() && len(q.markers) == 0 {
		q.flushed = false
	}
	return piece
}

// Backlog returns how many pieces with data are due before the next marker, up
// to math.MaxUint16, and how many bytes are queued in all.
func (q *Queue) Backlog() Depth {
	q.mu.Lock()
	defer q.mu.Unlock()
	backlog := Depth{Bytes: max(0, q.written()-q.taken)}
	offset, end := q.start, q.readyEnd()
	for i := range min(q.segments.Len(), math.MaxUint16) {
		next := offset + int64(len(q.segments.At(i).data))
		if max(offset, q.taken) < min(next, end) {
			backlog.Buffers++
		}
		offset = next
	}
	return backlog
}
