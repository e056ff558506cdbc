package queue

import (
	"time"
	"unsafe"

	"go.uber.org/atomic"

	"github.com/headrace/headrace/buffer"
)

// Records lie end to end in blocks, each after a header, so that their bookkeeping
// is charged too. One that reaches the end of a block runs on in the block's next.

// A header has no pointers, as the garbage collector does not look into segments.
type header struct {
	stamp time.Duration
	size  uint32
	state state
	// next is the record that was committed after this one. From the first delivery
	// on, its offset is instead a link of the block's chain of deliveries.
	nextBlock, nextAt uint32
}

const (
	headerSize = int(unsafe.Sizeof(header{}))
	// nowhere ends a chain of deliveries.
	nowhere = ^uint32(0)
)

// footprint returns where the next header can lie, after so many bytes of a block.
func footprint(bytes int) int { return (bytes + 7) &^ 7 }

// A kind says whose memory a block has.
type kind uint8

const (
	segment   kind = iota
	overdrawn      // the heap's, under the queue's overdraft
	copied         // the heap's, under the lease for stragglers
)

// A block is memory for records. It lives while it has pins: one for each record
// or room that touches it, and many while it is open for new ones.
type block struct {
	// These do not change while the block lives, but for next, which is set once.
	queue      *Queue
	data       []byte
	next       *block
	id         uint32
	generation atomic.Uint32 // moves on when it dies
	kind       kind
	buffer     buffer.Buffer

	// These change under the consumers' lock.
	pins       int32
	deliveries uint32 // the offset of the record that was delivered last
}

// openPins keeps an open block alive, whose records are counted only when it is sealed.
const openPins = 1 << 30

func (b *block) header(at uint32) *header {
	return (*header)(unsafe.Pointer(unsafe.SliceData(b.data[at : int(at)+headerSize])))
}

// A spot is where a record begins.
type spot struct {
	block *block
	at    uint32
}

func (s spot) header() *header { return s.block.header(s.at) }

// A cursor walks over the bytes of a record or a room.
type cursor struct {
	block *block
	at    int
}

func (s spot) cursor() cursor { return cursor{s.block, int(s.at) + headerSize} }

// next moves past up to n bytes, which must exist, and returns them in one piece.
func (c *cursor) next(n int) []byte {
	if c.at == len(c.block.data) && n > 0 {
		c.block, c.at = c.block.next, 0
	}
	start := c.at
	c.at += min(n, len(c.block.data)-start)
	return c.block.data[start:c.at:c.at]
}

func (c *cursor) write(p []byte) {
	for len(p) > 0 {
		p = p[copy(c.next(len(p)), p):]
	}
}

// A blockTable finds blocks by their ids, and reuses those of segments. It changes
// under the consumers' lock.
type blockTable struct {
	byID     []*block // nil where the id is vacant
	vacant   []uint32
	spare    []*block // dead, but still in byID
	segments int      // alive
}

func (q *Queue) newBlock(kind kind, data []byte) (b *block) {
	t := &q.blocks
	if last := len(t.spare) - 1; kind == segment && last >= 0 {
		b, t.spare = t.spare[last], t.spare[:last]
	} else if last := len(t.vacant) - 1; last >= 0 {
		b = &block{queue: q, kind: kind, id: t.vacant[last]}
		t.byID[b.id], t.vacant = b, t.vacant[:last]
	} else {
		b = &block{queue: q, kind: kind, id: uint32(len(t.byID))}
		t.byID = append(t.byID, b)
	}
	b.data, b.pins, b.deliveries = data, 1, nowhere
	return b
}

// unpin drops pins, and frees the block with the last.
func (q *Queue) unpin(b *block, pins int32) {
	if b.pins -= pins; b.pins == 0 {
		q.free(b)
	}
}

func (q *Queue) free(b *block) {
	t, size := &q.blocks, len(b.data)
	b.generation.Inc()
	b.data, b.next, b.deliveries = nil, nil, nowhere
	if b.kind == segment {
		b.buffer.Release()
		t.spare, t.segments = append(t.spare, b), t.segments-1
	} else {
		t.byID[b.id], t.vacant = nil, append(t.vacant, b.id)
	}
	switch b.kind {
	case overdrawn:
		q.overdraft.repay(int64(size))
	case copied:
		q.copies.remove(size - headerSize)
	}
	q.trimLease()
	q.poke()
}

// release unpins all blocks of a record.
func (q *Queue) release(s spot, size int) {
	for b, rest := s.block, int(s.at)+headerSize+size; rest > 0; {
		next := b
		if rest -= len(b.data); rest > 0 {
			next = b.next
		}
		q.unpin(b, 1)
		b = next
	}
}
