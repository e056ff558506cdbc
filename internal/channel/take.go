package channel

import (
	"io"
	"sort"

	"github.com/headrace/headrace/buffer"
	"github.com/headrace/headrace/internal/align"
	"github.com/headrace/headrace/internal/credit"
)

// This file is the consumer's side of a queue.

// A Piece is lent by a queue, until the consumer says that it is done with it.
type Piece struct {
	// Data is a run of whole fragments from one segment, or the payload of one if IsBare.
	Data []byte
	// Size is what the piece counts for in the stream.
	Size int
	// Spans is the length of a record that begins in this piece and goes on, or 0.
	Spans int
	// Flags are those of a bare payload.
	Flags  Flags
	IsBare bool
	// Last says that nothing more follows in this entry. Data may then be empty.
	Last bool
}

// IsZero reports whether there is no piece.
func (p *Piece) IsZero() bool { return p.Size == 0 && !p.Last }

// An Item is the next thing in a queue: a piece, a marker, an error, or nothing.
type Item struct {
	Piece
	Marker *align.Marker
	// Overtaking is set if Marker came ahead of its place.
	Overtaking *Overtaking
	// Promised says that a large record comes next, whose writer has yet to copy it.
	Promised bool
	// Err is io.EOF at the end of the stream, or why the queue terminated.
	Err error
}

// A Want says which data a consumer can take.
type Want uint8

// The wants.
const (
	// NoData leaves all bytes queued.
	NoData Want = iota
	// Segments cuts a large record into pieces that each fit one.
	Segments
	// Records takes a large record whole, if its writer's pool has paid for it.
	Records
	// AnyRecords also asks for one that is only promised.
	AnyRecords
)

// Take fills in the next item. After a piece, the consumer must come back without being asked.
func (q *Queue) Take(want Want, item *Item) { q.TakeAbout(q.segmentSize, want, item) }

// TakeAbout is Take that ends a piece of a segment with the fragment that brings it to so many bytes.
func (q *Queue) TakeAbout(bytes int, want Want, item *Item) {
	if want == NoData {
		bytes = 0
	}
	*item = Item{}
	q.mu.Lock()
	q.told = false
	var wakeWriter bool
	switch {
	case q.err != nil || q.urgent > 0:
		q.unlockAndTakeUrgent(item)
		return
	case q.takeSegment(&item.Piece, bytes):
	case len(q.queued) > 0 && q.queued[0].offset == q.taken:
		q.unlockAndTakeMarker(item)
		return
	case q.next < q.entries.Len():
		wakeWriter = want != NoData && q.takeLarge(item, want)
	case q.ended:
		item.Err = io.EOF
	}
	q.mu.Unlock()
	if wakeWriter {
		q.upstream.Advanced(buffer.Buffer{}, true)
	}
}

func (q *Queue) takeSegment(piece *Piece, enough int) bool {
	if q.next == q.entries.Len() {
		return false
	}
	e := q.entries.At(q.next)
	if e.large != nil {
		return false
	}
	isOpen := q.open.tail != nil && q.next == q.entries.Len()-1
	from, to := int(q.taken-e.start), e.size
	if isOpen || len(q.queued) > 0 {
		to = q.readyIn(e, isOpen)
	}
	ready := to
	if to-from > enough {
		to = from + fragmentsFor(e.data[from:to], enough)
	}
	last := !isOpen && to == e.size
	if from == to && !last {
		return false
	}
	piece.Data, piece.Size, piece.IsBare, piece.Last, piece.Spans = e.data[from:to], to-from, false, last, 0
	q.taken, q.told = e.start+int64(to), true
	if to == e.size {
		piece.Spans = e.spans
	}
	if last {
		q.next++
	} else if isOpen && len(q.queued) == 0 && to == ready {
		q.open.flushed = false
	}
	return true
}

// fragmentsFor returns the length of the fewest fragments that have so many bytes.
func fragmentsFor(data []byte, bytes int) (length int) {
	for length < bytes {
		payload, _, err := CutFragment(data[length:])
		if err != nil {
			return len(data) // for the reader to refuse
		}
		length += HeaderSize + len(payload)
	}
	return length
}

// readyIn returns how far into a segment the consumer may go.
func (q *Queue) readyIn(e *entry, isOpen bool) int {
	end := q.readyEnd()
	if !isOpen {
		return int(min(end-e.start, int64(e.size)))
	}
	if q.eager && end == q.taken && len(q.queued) == 0 {
		bytes, _ := q.open.tail.Raise().Since(q.open.start)
		return bytes
	}
	return int(end - e.start)
}

// readyEnd returns the offset up to which bytes are due and no marker is in the way.
func (q *Queue) readyEnd() int64 {
	switch {
	case len(q.queued) > 0:
		return q.queued[0].offset
	case q.open.flushed || q.eager:
		return q.written()
	}
	return max(q.sealed, q.taken)
}

// takeLarge reports whether the record's writer is waiting to hear of it.
func (q *Queue) takeLarge(item *Item, want Want) bool {
	e := q.entries.At(q.next)
	if e.large == nil {
		return false
	}
	data, promised := e.large.reach(e, want == AnyRecords)
	if data == nil {
		item.Promised = true
		return want == AnyRecords
	}
	from, room, size := q.offsetInLarge(e), HeaderSize+len(data), int(e.start+int64(e.size)-q.taken)
	if want == Segments {
		room, size = q.segmentSize, min(size, q.segmentSize)
	}
	n, flags := Cut(len(data), from, room, e.large.flags)
	item.Piece = Piece{Data: data[from : from+n : from+n], Size: size, Flags: flags, IsBare: true, Last: flags&More == 0}
	if flags&(More|Continued) == More {
		item.Spans = len(data)
	}
	if q.taken, q.told = q.taken+int64(size), true; item.Last {
		q.next++
	}
	return promised
}

// offsetInLarge returns how much of a large record lies before what is left of its entry.
func (q *Queue) offsetInLarge(e *entry) int {
	return e.spans + int(max(0, q.taken-e.start))/q.segmentSize*(q.segmentSize-HeaderSize)
}

// A Turn is what a gate has read of a queue at one go.
type Turn struct {
	Bytes, Records int
	// Restored says that the bytes were from the gate's snapshot.
	Restored bool
	// Frees says that the turn has ended an entry's last piece.
	Frees bool
}

// Advance takes a gate's report. If next is not nil, it also takes the next piece
// of a segment, if that comes first. It reports whether the gate must come back
// without being asked.
func (q *Queue) Advance(turn Turn, next *Piece) (again bool) {
	var freed entry
	q.mu.Lock()
	q.read.add(turn.Records, turn.Bytes)
	if turn.Restored {
		q.progress.Restored -= int64(turn.Bytes)
	} else {
		q.progress.Consumed += int64(turn.Bytes)
	}
	if turn.Frees && q.err == nil {
		q.pop(&freed)
	}
	eased := q.review()
	again = next == nil || q.err != nil || q.urgent > 0 || q.takeSegment(next, q.segmentSize) ||
		q.ended || len(q.queued) > 0 || q.next < q.entries.Len() && q.entries.At(q.next).large != nil
	q.told = again
	q.mu.Unlock()
	q.free(&freed, eased)
	return again
}

// Lend says that the gate has lent its task the large record that it took last.
func (q *Queue) Lend() {
	q.mu.Lock()
	if q.err != nil {
		q.mu.Unlock()
		return
	}
	e := q.entries.At(0)
	e.lent = true
	large := e.large
	q.review()
	q.mu.Unlock()
	large.lend()
	q.upstream.Advanced(buffer.Buffer{}, true)
}

// Release says that a connection is done with so many pieces that were Last.
func (q *Queue) Release(entries int) {
	for range entries {
		var freed entry
		q.mu.Lock()
		if q.err == nil {
			q.pop(&freed)
		}
		eased := q.review()
		q.mu.Unlock()
		q.free(&freed, eased)
	}
}

func (q *Queue) pop(freed *entry) {
	*freed = q.entries.Pop()
	q.next--
}

func (q *Queue) free(e *entry, eased bool) {
	if e.buffer == (buffer.Buffer{}) && (e.large != nil || e.data != nil) {
		q.discard(e, false)
		eased = true // no pool tells the writer of this
	}
	q.upstream.Advanced(e.buffer, eased)
}

// Backlog returns what a connection has yet to take.
func (q *Queue) Backlog() credit.Backlog {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.err != nil {
		return credit.Backlog{}
	}
	backlog := credit.Backlog{Bytes: q.written() - q.taken, Final: q.ended}
	if end := q.readyEnd(); end > q.taken {
		beyond := q.segments
		if n := sort.Search(q.entries.Len(), func(i int) bool { return q.entries.At(i).start >= end }); n < q.entries.Len() {
			beyond = q.entries.At(n).ordinal
		}
		backlog.Buffers = int(beyond - q.segmentsTaken())
	}
	return backlog
}

func (q *Queue) segmentsTaken() int64 {
	e := q.entries.At(q.next)
	switch into := q.taken - e.start; {
	case e.large != nil:
		return e.ordinal + into/int64(q.segmentSize)
	case into == int64(e.size) && (q.open.tail == nil || q.next < q.entries.Len()-1):
		return e.ordinal + 1 // only its end has yet to be told
	}
	return e.ordinal
}

// copyUpTo returns the fragments between what has been taken and an offset.
func (q *Queue) copyUpTo(end int64) []byte {
	bytes := make([]byte, 0, end-q.taken)
	for i := q.next; i < q.entries.Len() && q.entries.At(i).start < end; i++ {
		e := q.entries.At(i)
		if e.large != nil { // which is pinned, since its writer has gone on
			from, data := q.offsetInLarge(e), e.large.block.Data
			_, flags := Cut(len(data), from, HeaderSize+len(data), e.large.flags)
			bytes = AppendFragment(bytes, data[from:], flags)
			continue
		}
		to := end - e.start
		if i+1 < q.entries.Len() {
			to = min(to, int64(e.size))
		}
		bytes = append(bytes, e.data[max(0, q.taken-e.start):to]...)
	}
	return bytes
}
