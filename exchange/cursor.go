package exchange

import (
	"cmp"
	"encoding/binary"

	"github.com/headrace/headrace/buffer"
	"github.com/headrace/headrace/internal/channel"
)

// smallRecord is the mean size below which it pays to clear a segment before filling it.
const smallRecord = 128

// A cursor is a writer's place in the segment that it is filling for one target,
// or for all. The cursor for all and those for single targets are never open at
// the same time, which keeps each channel in order.
type cursor struct {
	data []byte // nil if no segment is open
	pos  int
	end  int // a fragment that ends by here needs no admission; 0 if no segment is open

	position, published channel.Position
	deferred            bool // its records are published when the burst ends
	tail                channel.Tail

	buffer      buffer.Buffer    // borrowed from the queues; zero if data is not from the pool
	start       channel.Position // of the open segment
	lastRecords int              // in the segment before
	lent        bool             // AvailableBuffer has lent room in the open segment
	unflushed   bool             // guarded by the flusher

	first  int // the target of the first queue
	queues []*channel.Queue
}

func (w *Writer) cursor(target int) *cursor {
	switch {
	case uint(target) < uint(len(w.cursors)):
		return &w.cursors[target]
	case target == All:
		return &w.all
	}
	return nil
}

func (c *cursor) isOpen() bool { return c.data != nil }

// fits reports whether a payload of n bytes can be written without asking.
func (c *cursor) fits(n int) bool { return n <= c.end-c.pos-channel.HeaderSize }

// put adds a fragment that counts as so many records.
func (c *cursor) put(payload []byte, flags channel.Flags, records int) {
	copy(c.reserve(len(payload), flags, records), payload)
}

// reserve adds a fragment, and returns the place of its payload.
func (c *cursor) reserve(n int, flags channel.Flags, records int) []byte {
	fragment := c.data[c.pos : c.pos+channel.HeaderSize+n]
	c.pos += len(fragment)
	c.position = c.position.Advance(len(fragment), records)
	binary.LittleEndian.PutUint32(fragment, channel.Header(n, flags))
	return fragment[channel.HeaderSize:]
}

// publish makes what has been put visible, and reports whether that met an alert.
func (c *cursor) publish() (alerted bool) {
	before := c.tail.Publish(c.position) ^ c.published
	if c.published = c.position; before > channel.Alert {
		panic(sharedWriter)
	}
	return before == channel.Alert
}

// flush hands over what is published.
func (c *cursor) flush() {
	for _, q := range c.queues {
		q.Flush()
	}
}

// open hands the open segment over, if there is one, and starts another. It
// takes b, or makes memory if that is zero, and reports whether every queue has it.
func (w *Writer) open(c *cursor, b buffer.Buffer, inHand []byte) bool {
	var data []byte
	if b == (buffer.Buffer{}) {
		data = make([]byte, w.segmentSize)
	} else {
		data = b.Bytes()[:w.segmentSize]
	}
	w.retire(c, inHand)
	if c.lastRecords > len(data)/smallRecord {
		// The segment's cache lines are where its last reader ran, and each publish would
		// wait for one. Clearing takes them all at once: up to three times faster.
		clear(data)
	}
	c.data, c.buffer, c.start = data, b, c.position
	for range c.queues[1:] {
		b.Retain()
	}
	whole := true
	for i, q := range c.queues {
		whole = q.Open(b, data, &c.tail, c.start, i == 0) && whole
	}
	return whole
}

// seal hands the open segment over, if there is one.
func (w *Writer) seal(c *cursor, inHand []byte) {
	if c.isOpen() {
		w.sealOpen(c, inHand)
	}
}

func (w *Writer) sealOpen(c *cursor, inHand []byte) {
	w.retire(c, inHand)
	for _, q := range c.queues {
		q.Seal()
	}
}

// sealAll reports whether any segment was open.
func (w *Writer) sealAll(inHand []byte) bool {
	open := w.openSegments()
	w.seal(&w.all, inHand)
	for i := range w.cursors {
		w.seal(&w.cursors[i], inHand)
	}
	return open > 0
}

func (w *Writer) openSegments() (open int) {
	if w.all.isOpen() {
		return 1
	}
	for i := range w.cursors {
		if w.cursors[i].isOpen() {
			open++
		}
	}
	return open
}

// retire ends the cursor's use of its segment, just before the queues seal it.
func (w *Writer) retire(c *cursor, inHand []byte) {
	if c.position != c.published && c.publish() {
		c.tail.Raise() // for the next write; these records need no flush
	}
	if c.lent {
		w.keepLoanValid(c, inHand)
	}
	_, records := c.position.Since(c.start)
	c.lastRecords = cmp.Or(records, c.lastRecords)
	c.data, c.pos, c.end, c.start = nil, 0, 0, c.position
}
