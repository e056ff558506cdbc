package exchange

import (
	"cmp"
	"encoding/binary"
	"time"

	"github.com/headrace/headrace/buffer"
	"github.com/headrace/headrace/internal/channel"
)

// smallRecord is the mean size below which it pays to clear a segment before filling it.
const smallRecord = 128

// A cursor is a writer's place in the segment that it is filling for one target,
// or for all. The cursor for all and those for single targets are never open at
// the same time, which keeps each channel in order.
type cursor struct {
	// Only the owner's goroutine changes these.
	data        []byte // nil if no segment is open; changed under Writer.mu
	pos         int
	end         int // a frame that ends by here needs no lock; 0 if no segment is open
	records     uint32
	lastRecords uint32 // in the segment before
	tail        channel.Tail

	// This is guarded by Writer.mu.
	unflushed bool

	account int
	queues  []*channel.Queue
}

func (c *cursor) isOpen() bool { return c.data != nil }

// fits reports whether a payload of n bytes can be written without a lock.
func (c *cursor) fits(n int) bool { return n <= c.end-c.pos-channel.HeaderSize }

func (c *cursor) put(payload []byte, flags channel.Flags) {
	pos := c.pos
	c.pos += channel.HeaderSize + len(payload)
	putFrame(c.data[pos:c.pos], payload, flags)
}

func putFrame(frame, payload []byte, flags channel.Flags) {
	binary.LittleEndian.PutUint32(frame, channel.Header(len(payload), flags))
	copy(frame[channel.HeaderSize:], payload)
}

func (c *cursor) publish() (alerted bool) { return c.tail.Publish(c.pos, c.records) }

func (w *Writer) cursor(target int) *cursor {
	switch {
	case uint(target) < uint(len(w.cursors)):
		return &w.cursors[target]
	case target == All:
		return &w.all
	}
	return nil
}

// The rest of this file runs under Writer.mu.

func (w *Writer) openCursors(yield func(*cursor) bool) {
	if w.all.isOpen() {
		yield(&w.all)
		return
	}
	for i := range w.cursors {
		if c := &w.cursors[i]; c.isOpen() && !yield(c) {
			return
		}
	}
}

// open hands the open segment over, if there is one, and starts another. It takes b.
func (w *Writer) open(c *cursor, b buffer.Buffer) {
	data := b.Bytes()[:w.segmentSize]
	if int(cmp.Or(c.records, c.lastRecords)) > len(data)/smallRecord {
		// The segment's cache lines are where its last reader ran, and each publish would
		// wait for one. Clearing takes them all at once: up to three times faster.
		clear(data)
	}
	if len(c.queues) > 1 {
		w.seal(c) // every queue must be done with the tail before one resets it
	}
	w.startOver(c, data)
	for range c.queues[1:] {
		b.Retain()
	}
	for _, q := range c.queues {
		q.Open(b, &c.tail)
	}
}

// seal hands the open segment over, if there is one.
func (w *Writer) seal(c *cursor) {
	if !c.isOpen() {
		return
	}
	w.startOver(c, nil)
	for _, q := range c.queues {
		q.Seal()
	}
}

func (w *Writer) sealAll() (sealed bool) {
	for c := range w.openCursors {
		w.seal(c)
		sealed = true
	}
	return sealed
}

func (w *Writer) startOver(c *cursor, data []byte) {
	w.records += int64(c.records)
	w.bytes += int64(c.pos)
	c.lastRecords = c.records
	c.data, c.pos, c.end, c.records = data, 0, 0, 0
}

// flush hands over what is published. The alert makes the next record start a
// new timeout.
func (w *Writer) flush(c *cursor) {
	if w.config.FlushTimeout > 0 {
		c.tail.Alert()
	}
	for _, q := range c.queues {
		q.Flush()
	}
}

// scheduleFlush sees to it that a record just published is flushed in time. The
// timer runs only while something is unflushed.
func (w *Writer) scheduleFlush(c *cursor) {
	switch timeout := w.config.FlushTimeout; {
	case timeout == 0:
		w.flush(c)
	case timeout > 0 && !c.unflushed:
		c.unflushed = true
		if w.unflushed = append(w.unflushed, c); len(w.unflushed) > 1 {
			return
		}
		if w.flushTimer == nil {
			w.flushTimer = time.AfterFunc(timeout, w.Flush)
		} else {
			w.flushTimer.Reset(timeout)
		}
	}
}

// Flush hands every record written so far to its reader.
func (w *Writer) Flush() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.config.FlushTimeout == NeverFlush {
		for c := range w.openCursors {
			w.flush(c)
		}
	}
	for _, c := range w.unflushed {
		c.unflushed = false
		w.flush(c)
	}
	w.unflushed = w.unflushed[:0]
}
