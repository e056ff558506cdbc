package exchange

import (
	"bytes"
	"slices"
	"unsafe"

	"github.com/headrace/headrace/buffer"
	"github.com/headrace/headrace/internal/channel"
	"github.com/headrace/headrace/internal/segment"
)

// leastScratch lets small records of any size share one block.
const leastScratch = 512

// A lender has the memory that AvailableBuffer lends where a segment has no room,
// and that of the writer's large records.
type lender struct {
	used    bool // room in a segment has been lent at some time
	blocks  channel.Recycler
	scratch channel.Recycler
	block   *channel.Block // lent, and no write has ended since
	charged int
	account channel.Account
}

// AvailableBuffer lends an empty slice with room for at least n bytes, to
// serialise a record or an event into. Pass the result to the next write, of any
// kind. The slice lies in the target's open segment where that has room, and a
// write to that target then copies nothing.
func (w *Writer) AvailableBuffer(target, n int) []byte {
	if c := w.cursor(target); c != nil && c.fits(n) {
		start := c.pos + channel.HeaderSize
		c.lent, w.lender.used = true, true
		return c.data[start:start:c.end]
	}
	l := &w.lender
	l.settle()
	l.block = l.scratch.Fitting(max(n, leastScratch))
	if n > w.segmentSize {
		l.charged = cap(l.block.Data)
		l.account.Add(l.charged)
	}
	return l.block.Data
}

// settle follows a write. The scratch memory stays valid until it is lent again.
func (l *lender) settle() {
	if l.block != nil {
		l.block.Recycle()
		l.account.Add(-l.charged)
		l.block, l.charged = nil, 0
	}
}

// keepLoanValid is called before a segment with lent room is sealed. If the room
// may still be in use, the segment's memory is never used again.
func (w *Writer) keepLoanValid(c *cursor, inHand []byte) {
	if c.lent = false; c.buffer != (buffer.Buffer{}) && (inHand == nil || overlaps(inHand, c.data)) {
		segment.Handle(c.buffer).OrphanIfHeld()
	}
}

// spareLent copies the records that lie in lent room, which the earlier ones of a batch would overwrite.
func (w *Writer) spareLent(records [][]byte) [][]byte {
	var spared [][]byte
	spare := func(c *cursor) {
		for i := 0; c.lent && i < len(records); i++ {
			if overlaps(records[i], c.data) && len(records) > 1 {
				if spared == nil {
					spared = slices.Clone(records)
				}
				spared[i] = bytes.Clone(records[i])
			}
		}
	}
	spare(&w.all)
	for i := range w.cursors {
		spare(&w.cursors[i])
	}
	if w.lender.used = false; spared == nil {
		return records
	}
	return spared
}

// overlaps reports whether part begins inside whole.
func overlaps(part, whole []byte) bool {
	return uintptr(unsafe.Pointer(unsafe.SliceData(part)))-uintptr(unsafe.Pointer(unsafe.SliceData(whole))) < uintptr(len(whole))
}
