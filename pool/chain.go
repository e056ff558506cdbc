package pool

import (
	"cmp"
	"container/heap"
	"iter"
)

// A chain is a list whose links lie in its items, so it never allocates.
type chain[T any] struct{ first, last *link[T] }

type link[T any] struct {
	item       *T
	in         *chain[T]
	prev, next *link[T]
}

func (c *chain[T]) front() *T {
	if c.first == nil {
		return nil
	}
	return c.first.item
}

// add moves an item to the back of c, unless it is in c already.
func (c *chain[T]) add(k *link[T], item *T) {
	if k.in == c {
		return
	}
	k.remove()
	*k = link[T]{item: item, in: c, prev: c.last}
	if c.last == nil {
		c.first = k
	} else {
		c.last.next = k
	}
	c.last = k
}

func (k *link[T]) remove() {
	if k.in != nil {
		k.in.cut(k)
	}
}

func (c *chain[T]) cut(k *link[T]) {
	if k.prev == nil {
		c.first = k.next
	} else {
		k.prev.next = k.next
	}
	if k.next == nil {
		c.last = k.prev
	} else {
		k.next.prev = k.prev
	}
	*k = link[T]{}
}

// all lets the loop remove the item that it is at.
func (c *chain[T]) all() iter.Seq[*T] {
	return func(yield func(*T) bool) {
		for k := c.first; k != nil; {
			item := k.item
			if k = k.next; !yield(item) {
				return
			}
		}
	}
}

// A ranking keeps pools in the order of two keys, and then of their arrival.
type ranking struct {
	tickets  tickets
	arrivals uint64
}

type ticket struct {
	pool         *Local // nil outside a ranking
	arrival      uint64
	major, minor int32
	index        int
}

func (r *ranking) len() int { return len(r.tickets) }

func (r *ranking) front() *Local {
	if len(r.tickets) == 0 {
		return nil
	}
	return r.tickets[0].pool
}

// set adds a pool, or changes its keys.
func (r *ranking) set(t *ticket, p *Local, major, minor int) {
	t.major, t.minor = int32(major), int32(minor)
	if t.pool != nil {
		heap.Fix(&r.tickets, t.index)
		return
	}
	r.arrivals++
	t.pool, t.arrival = p, r.arrivals
	heap.Push(&r.tickets, t)
}

func (r *ranking) remove(t *ticket) {
	if t.pool != nil {
		heap.Remove(&r.tickets, t.index)
		t.pool = nil
	}
}

// tickets implements heap.Interface.
type tickets []*ticket

func (h tickets) Len() int { return len(h) }

func (h tickets) Less(i, j int) bool {
	a, b := h[i], h[j]
	return cmp.Or(cmp.Compare(a.major, b.major), cmp.Compare(a.minor, b.minor), cmp.Compare(a.arrival, b.arrival)) < 0
}

func (h tickets) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *tickets) Push(t any) {
	t.(*ticket).index = len(*h)
	*h = append(*h, t.(*ticket))
}

func (h *tickets) Pop() any { return pop((*[]*ticket)(h)) }

// pop removes the last item of a stack.
func pop[T any](stack *[]T) (item T) {
	last := len(*stack) - 1
	item, (*stack)[last] = (*stack)[last], item
	*stack = (*stack)[:last]
	return item
}
