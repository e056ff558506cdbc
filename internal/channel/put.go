package channel

import "github.com/headrace/headrace/buffer"

// This file is the producer's side of a queue.

// Open seals the open segment, if any, and appends an empty one, whose bytes tail
// will publish from the position start on. It takes a reference to b. If the
// queue has terminated, it reports false, and the memory is never used again.
func (q *Queue) Open(b buffer.Buffer, data []byte, tail *Tail, start Position, counted bool) bool {
	if b == (buffer.Buffer{}) {
		q.account.Add(cap(data))
	}
	q.mu.Lock()
	if q.err != nil {
		q.mu.Unlock()
		q.discard(&entry{buffer: b, data: data}, true)
		return false
	}
	sealed := q.seal()
	e := q.push(1)
	e.buffer, e.data = b, data
	q.open.tail, q.open.start, q.open.counted, q.open.flushed = tail, start, counted, false
	if sealed {
		q.unlockAndTell(false)
	} else {
		tail.Raise() // an eager consumer that ran dry had no tail to do it on
		q.mu.Unlock()
	}
	return true
}

func (q *Queue) push(segments int) *entry {
	e := q.entries.Extend()
	e.start, e.ordinal = q.sealed, q.segments
	q.segments += int64(segments)
	q.review()
	return e
}

// Flush lets the consumer take what has been published in the open segment.
func (q *Queue) Flush() {
	q.mu.Lock()
	if q.open.tail == nil || q.written() == q.taken {
		q.mu.Unlock()
		return
	}
	q.open.flushed = true
	q.unlockAndTell(false)
}

// Span says that the open segment will end after so many more bytes, with the start of a
// record of the given length. It comes before they are published, or a consumer could miss it.
func (q *Queue) Span(bytes, length int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.open.tail != nil {
		last := q.entries.At(q.entries.Len() - 1)
		last.size, last.spans = int(q.written()-last.start)+bytes, length
	}
}

// Seal ends the open segment, if there is one, at what has been published.
func (q *Queue) Seal() {
	q.mu.Lock()
	q.seal()
	q.unlockAndTell(false)
}

func (q *Queue) seal() bool {
	if q.open.tail == nil {
		return false
	}
	bytes, records := q.open.tail.Load().Since(q.open.start)
	q.entries.At(q.entries.Len() - 1).size = bytes
	q.sealed += int64(bytes)
	if q.open.counted {
		q.wrote.add(records, bytes)
	}
	q.open.tail = nil
	return true
}

// Append adds a sealed segment, and takes b unless that is zero. None may be open.
func (q *Queue) Append(b buffer.Buffer, data []byte, spans int) {
	if b == (buffer.Buffer{}) {
		q.account.Add(cap(data))
	}
	q.mu.Lock()
	if q.err != nil {
		q.mu.Unlock()
		q.discard(&entry{buffer: b, data: data}, false)
		return
	}
	e := q.push(1)
	e.buffer, e.data, e.size, e.spans = b, data, len(data), spans
	q.sealed += int64(len(data))
	q.unlockAndTell(false)
}

// AppendLarge adds a large record from an offset on, with a reference of its own. No segment may be open.
func (q *Queue) AppendLarge(l *Large, from int) {
	q.mu.Lock()
	if q.err == nil {
		l.join()
		segments, size := Span(l.length-from, q.segmentSize)
		e := q.push(segments)
		e.large, e.size, e.spans = l, size, from
		q.sealed += int64(size)
	}
	q.unlockAndTell(false)
}

// Retract removes a record that has been withdrawn. Nothing may have been added since.
func (q *Queue) Retract() {
	q.mu.Lock()
	if q.err != nil {
		q.mu.Unlock()
		return
	}
	e := q.entries.PopBack()
	q.sealed, q.segments = e.start, e.ordinal
	q.review()
	q.unlockAndTell(false)
	q.discard(&e, false)
}

// End marks the end of the stream. No segment may be open.
func (q *Queue) End() {
	q.mu.Lock()
	q.ended = true
	q.unlockAndTell(true) // a checkpoint may be waiting for this channel
}

// HasEnded reports whether nothing more will be written.
func (q *Queue) HasEnded() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.ended || q.err != nil
}

// IsLocal reports whether a gate reads the queue.
func (q *Queue) IsLocal() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.isLocal
}
