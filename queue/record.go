package queue

import (
	"io"
	"slices"
)

// A Record is one delivery of a record. It lends the record's bytes, which must not
// be changed, until its Ack or Nack. After that every method of every copy panics.
type Record struct {
	block      *block
	at         uint32
	generation uint32
	state      state
}

func (r Record) spot() spot { return spot{r.block, r.at} }

// current returns the record's header, or nil if this delivery has been answered.
func (r Record) current() *header {
	if r.block.generation.Load() != r.generation {
		return nil
	}
	if h := r.block.header(r.at); h.state == r.state {
		return h
	}
	return nil
}

// Len returns the record's size.
func (r Record) Len() int {
	h := r.current()
	if h == nil {
		panic(stalePanic)
	}
	return int(h.size)
}

// Deliveries returns how often the record has been taken, this time included.
func (r Record) Deliveries() int {
	r.Len()
	return r.state.deliveries()
}

// Chunks lends the record piece by piece, for a range loop. A record under an
// eighth of a segment is one piece, unless it is empty.
func (r Record) Chunks(yield func([]byte) bool) {
	from := r.spot().cursor()
	for rest := r.Len(); rest > 0; {
		chunk := from.next(rest)
		if rest -= len(chunk); !yield(chunk) {
			return
		}
		if rest > 0 {
			r.Len() // the loop's body may have answered it
		}
	}
}

// Bytes lends the record if it is in one piece. Otherwise it returns a copy, which
// the budget does not cover; Chunks, WriteTo and Reader never make one.
func (r Record) Bytes() []byte {
	start := int(r.at) + headerSize
	if end := start + r.Len(); end <= len(r.block.data) {
		return r.block.data[start:end:end]
	}
	return r.AppendTo(nil)
}

// AppendTo appends a copy of the record to dst.
func (r Record) AppendTo(dst []byte) []byte {
	dst = slices.Grow(dst, r.Len())
	for chunk := range r.Chunks {
		dst = append(dst, chunk...)
	}
	return dst
}

// WriteTo implements [io.WriterTo]. It consumes nothing.
func (r Record) WriteTo(w io.Writer) (total int64, _ error) {
	for chunk := range r.Chunks {
		n, err := w.Write(chunk)
		if total += int64(n); err != nil {
			return total, err
		}
	}
	return total, nil
}

// Reader returns a reader of the record, which is valid as long as the record is.
func (r Record) Reader() io.Reader { return &reader{r, r.spot().cursor(), r.Len()} }

type reader struct {
	record Record
	from   cursor
	rest   int
}

func (r *reader) Read(p []byte) (int, error) {
	if r.rest == 0 {
		return 0, io.EOF
	}
	r.record.Len()
	n := copy(p, r.from.next(min(len(p), r.rest)))
	r.rest -= n
	return n, nil
}

// Ack removes the record from the queue, and frees its memory.
func (r Record) Ack() {
	q := r.block.queue
	q.out.Lock()
	ok := q.ack(r)
	q.leave()
	if !ok {
		panic(stalePanic)
	}
}

// Nack has the record delivered again, ahead of all that have not been taken yet.
func (r Record) Nack() {
	q := r.block.queue
	q.lock()
	defer q.unlock()
	size := r.Len()
	r.spot().header().state = r.state.in(waiting)
	if q.closed {
		q.release(r.spot(), size)
		return
	}
	q.again.Push(r.spot())
	q.returned(size)
}
