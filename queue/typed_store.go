package queue

import (
	"context"
	"time"
)

// This file keeps a Typed's nodes and its lease, under the consumers' lock or both.

type list[T any] struct{ first, last *node[T] }

func (l *list[T]) push(n *node[T]) {
	if n.prev, n.next = l.last, nil; l.last == nil {
		l.first = n
	} else {
		l.last.next = n
	}
	l.last = n
}

func (l *list[T]) remove(n *node[T]) {
	if n.prev == nil {
		l.first = n.next
	} else {
		n.prev.next = n.next
	}
	if n.next == nil {
		l.last = n.prev
	} else {
		n.next.prev = n.prev
	}
}

func (q *Typed[T]) pop() Item[T] {
	from := &q.listed
	if q.again.first != nil {
		from = &q.again
	}
	n := from.first
	from.remove(n)
	q.lent.push(n)
	n.state = n.state.deliver()
	q.took(int(n.size))
	return Item[T]{n, n.generation.Load()}
}

// answer ends a delivery.
func (q *Typed[T]) answer(i Item[T]) *node[T] {
	n := i.current()
	n.generation.Inc()
	q.lent.remove(n)
	return n
}

func (q *Typed[T]) ack(i Item[T]) {
	n := q.answer(i)
	q.out.acked.add(int(n.size))
	q.release(n)
}

func (q *Typed[T]) drop() { q.release(q.answer(q.pop())) }

func (q *Typed[T]) release(n *node[T]) {
	q.refund(n)
	var none T
	n.value, n.prev, n.next = none, nil, nil
	q.nodes.Put(n)
}

func (q *Typed[T]) refund(n *node[T]) {
	cost := q.cost(int(n.size))
	if n.overdrawn {
		q.overdraft.repay(cost)
		q.poke()
	} else if q.freed += cost; q.freed >= q.bytes(1) || q.closed {
		q.shrink()
	}
}

// shrink gives back the whole segments that are freed, and once closed the rest too.
func (q *Typed[T]) shrink() bool {
	excess := q.freed
	if !q.closed {
		excess &^= q.bytes(1) - 1
	}
	q.freed -= excess
	q.lease.Shrink(excess)
	return excess > 0
}

func (q *Typed[T]) place(have room, size int, from source) (room, error) {
	if from == fromOverdraft {
		return have, nil
	}
	// A refusal leaves no credit, or small values could go on taking what a large one waits for.
	q.credit, q.freed = 0, q.freed+q.credit
	if segments := q.segments(q.cost(size) - q.freed); segments > 0 {
		if from == probe {
			return have, available(q.local, segments)
		}
		if err := q.lease.TryGrow(q.bytes(segments)); err != nil {
			return have, err
		}
		q.freed += q.bytes(segments)
	}
	if from != probe {
		q.credit, q.freed = q.freed-q.cost(size), 0
	}
	return have, nil
}

func (q *Typed[T]) order(ctx context.Context, segments int) (keep func(), _ error) {
	lease, err := q.local.Lease(ctx, q.bytes(segments))
	return func() {
		if q.lease.Size() > 0 { // a value has got in meanwhile, so the queue is not stuck
			lease.Release()
			return
		}
		q.lease, q.freed = lease, lease.Size()
	}, err
}

func (q *Typed[T]) shed() bool {
	q.credit, q.freed = 0, q.freed+q.credit
	return q.shrink()
}

func (q *Typed[T]) handOver() { q.listed, q.added = q.added, list[T]{} }

func (q *Typed[T]) oldest(now time.Duration) time.Duration {
	for _, n := range []*node[T]{q.added.first, q.listed.first} {
		if n != nil {
			now = min(now, n.stamp)
		}
	}
	for _, n := range []*node[T]{q.again.first, q.lent.first} {
		for ; n != nil; n = n.next {
			now = min(now, n.stamp)
		}
	}
	return now
}
