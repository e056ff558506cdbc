package queue

import (
	"context"
	"slices"

	"github.com/headrace/headrace/buffer"
	"github.com/headrace/headrace/pool"
)

// This file finds room in blocks. It runs under both locks, but for opening's methods.

// An opening is the block where new records go. It changes under the producers' lock.
type opening struct {
	block *block // or nil
	// The rest of the block lies from at to end. Both are 0 without a block.
	at, end int
	placed  int32 // rooms that have not been added to the block's pins
}

func (o *opening) fits(size int) bool { return size <= o.end-o.at-headerSize }

// cut takes room for a record that fits.
func (o *opening) cut(size int) spot {
	s := spot{o.block, uint32(o.at)}
	o.at += footprint(headerSize + size)
	o.placed++
	return s
}

func (o *opening) room(size int) room {
	s := o.cut(size)
	return room{first: s.block, at: int(s.at), last: s.block, end: o.at}
}

func (q *Queue) seal() {
	if o := q.opening; o.block != nil {
		q.opening = opening{}
		q.unpin(o.block, openPins-o.placed)
	}
}

// reopen has new records go into b from at, if that leaves them more room.
func (q *Queue) reopen(b *block, at int) {
	if o := &q.opening; b.kind == segment && !q.closed && len(b.data)-at > o.end-o.at {
		q.seal()
		b.pins += openPins
		*o = opening{block: b, at: at, end: len(b.data)}
	}
}

func (q *Queue) place(have room, size int, from source) (room, error) {
	o, need := &q.opening, int(q.need(have, size))
	if from == fromOverdraft {
		return have.extend(q.newBlock(overdrawn, make([]byte, need))), nil
	}
	// A room that may grow has its blocks to itself.
	shares := !have.held && !have.partial
	if shares && o.fits(size) {
		if from == probe {
			return room{}, nil
		}
		return o.room(size), nil
	}
	rest := o.end - o.at
	if !shares || rest < headerSize+q.segment/8 {
		rest = 0 // so a record under an eighth of a segment is in one piece
	}
	segments := q.segments(int64(need - rest))
	if err := q.getSegments(segments, from); err != nil || from == probe {
		return room{}, err
	}

	if rest > 0 {
		have.first, have.last, have.at = o.block, o.block, o.at
		o.placed++
	}
	for _, got := range q.buffers {
		b := q.newBlock(segment, got.Bytes()[:q.segment])
		b.buffer, have = got, have.extend(b)
	}
	q.blocks.segments += segments
	if shares {
		if rest > 0 {
			q.seal()
		}
		have.end = footprint(need - rest - (segments-1)*q.segment)
		q.reopen(have.last, have.end)
	}
	q.in.ahead = q.pace.shouldYield(q.costOf(q.queued())+int64(need), &q.in.clock)
	q.placed = q.costOf(q.in.committed) + q.costOf(q.in.reserved) + int64(need)
	return have, nil
}

func (r *room) spot() spot { return spot{r.first, uint32(r.at)} }

// extend adds all of a new block to the room.
func (r room) extend(b *block) room {
	if r.first == nil {
		r.first = b
	} else {
		r.last.next = b
	}
	r.last, r.end = b, len(b.data)
	return r
}

// getSegments fills q.buffers.
func (q *Queue) getSegments(n int, from source) error {
	if err := q.keepLeaseAhead(); err != nil {
		return err
	}
	switch spare := len(q.ordered) - n; {
	case from == probe && spare >= 0:
		return nil
	case from == probe:
		return available(q.local, n)
	case spare >= 0:
		q.buffers, q.ordered = append(q.buffers[:0], q.ordered[spare:]...), q.ordered[:spare]
		return nil
	}
	q.buffers = slices.Grow(q.buffers[:0], n)[:n]
	return q.local.TryGetN(q.buffers)
}

func (q *Queue) order(ctx context.Context, segments int) (keep func(), _ error) {
	buffers := make([]buffer.Buffer, segments)
	return func() { q.ordered = append(q.ordered, buffers...) }, q.local.GetN(ctx, buffers)
}

func available(local *pool.Local, segments int) error {
	if !local.IsAvailableN(segments) {
		return pool.ErrExhausted
	}
	return nil
}

func (q *Queue) shed() bool {
	o := &q.opening
	drained := o.block != nil && (q.closed || o.block.pins+o.placed == openPins)
	if drained {
		q.seal()
	}
	ordered := q.ordered
	for _, b := range ordered {
		b.Release()
	}
	q.ordered = nil
	return q.trimLease() || drained || len(ordered) > 0
}

// shorten gives back what a room has past the cursor, and returns where the record lies.
func (q *Queue) shorten(r *room, end cursor, size int) spot {
	o := &q.opening
	hasBlock := r.at == 0 && (r.first != r.last || r.end == len(r.first.data))
	if hasBlock && end.block == r.first && o.block != r.last && o.fits(size) && !r.overdrawn {
		// The open block has room for it, so it need not keep one for itself.
		moved := o.cut(size)
		to := moved.cursor()
		to.write(r.first.data[r.at+headerSize : end.at])
		q.abandon(r)
		return moved
	}
	q.cutAt(r, end.block, footprint(end.at))
	return r.spot()
}

// abandon gives back all of a room.
func (q *Queue) abandon(r *room) {
	q.cutAt(r, r.first, r.at)
	q.unpin(r.first, 1)
}

func (q *Queue) cutAt(r *room, b *block, at int) {
	isLatest := q.opening.block == r.last && q.opening.at == r.end
	if isLatest {
		q.seal()
	}
	ownsRest := isLatest || b != r.last || r.end == len(b.data)
	for dead, next := b, b.next; dead != r.last; {
		if dead = next; dead != r.last {
			next = dead.next
		}
		q.unpin(dead, 1)
	}
	if ownsRest && at > 0 {
		q.reopen(b, at)
	}
}
