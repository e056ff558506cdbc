package queue

import (
	"unsafe"

	"github.com/headrace/headrace/pool"
)

// A record that is not acknowledged pins its whole segment, so a few small ones
// could pin the budget. Its bytes cannot move once they are lent. So while much is
// wasted, Take copies small records to the heap, under a lease, and unpins them.
// All this runs under the consumers' lock.

// copies is the state of that.
type copies struct {
	tally
	lease pool.Lease
	// slack is the number of segments that may be pinned for nothing.
	slack int

	judged *block // the block for which active was last decided
	active bool
}

// copyCost allows for the block, and for the allocator's rounding.
func copyCost(t tally) int64 {
	return t.bytes + t.bytes/8 + t.records*int64(unsafe.Sizeof(block{})+2*uintptr(headerSize))
}

// isWasteful reports whether over a quarter of the segments holds no record. The
// ends of segments that are left unused come to less than that.
func (q *Queue) isWasteful() bool {
	live := q.placed - q.costOf(q.out.acked) - q.costOf(q.copies.tally)
	return q.bytes(q.blocks.segments-q.copies.slack)-live > q.bytes(q.blocks.segments)/4
}

// unpinned returns where the record at s should be delivered from.
func (q *Queue) unpinned(s spot, size int) spot {
	c := &q.copies
	grown := c.tally
	grown.add(size)
	if size > q.segment/2 || s.block.kind != segment || q.growLease(copyCost(grown)) != nil {
		return s
	}
	c.tally = grown
	to := spot{q.newBlock(copied, make([]byte, headerSize+size)), 0}
	*to.header() = *s.header()
	for from, rest := s.cursor(), to.block.data[headerSize:]; len(rest) > 0; {
		rest = rest[copy(rest, from.next(len(rest))):]
	}
	q.release(s, size)
	return to
}

func (q *Queue) growLease(bytes int64) error {
	if lacks := bytes - q.copies.lease.Size(); lacks > 0 {
		return q.copies.lease.TryGrow(q.bytes(q.segments(lacks)))
	}
	return nil
}

// keepLeaseAhead comes before any new segment. Take cannot wait for the lease, so
// a queue that is deep enough to waste much keeps room for a segment of copies.
func (q *Queue) keepLeaseAhead() error {
	if q.blocks.segments <= q.copies.slack {
		return nil
	}
	return q.growLease(copyCost(q.copies.tally) + q.bytes(1))
}

// trimLease reports whether it gave anything back.
func (q *Queue) trimLease() bool {
	c := &q.copies
	if c.lease.Size() == 0 {
		return false
	}
	keep := q.segments(copyCost(c.tally))
	if q.blocks.segments > c.slack && !q.closed {
		keep++
	}
	excess := max(0, c.lease.Size()-q.bytes(keep))
	c.lease.Shrink(excess)
	return excess > 0
}
