// Package fifo has the two queues that the exchange is built from.
package fifo

// A Ring is a first-in, first-out queue that allocates only to grow.
type Ring[T any] struct {
	items   []T // length is 0 or a power of two
	head, n int
}

// Len returns the number of items.
func (r *Ring[T]) Len() int { return r.n }

// At returns the i-th oldest item, valid until the next Push or Pop.
func (r *Ring[T]) At(i int) *T { return &r.items[(r.head+i)&(len(r.items)-1)] }

// Push adds an item at the back.
func (r *Ring[T]) Push(item T) { *r.Extend() = item }

// Extend adds a zero item at the back, and returns it as At does.
func (r *Ring[T]) Extend() *T {
	if r.n == len(r.items) {
		r.grow()
	}
	r.n++
	return r.At(r.n - 1)
}

func (r *Ring[T]) grow() {
	grown := make([]T, max(2, 2*r.n))
	copy(grown[copy(grown, r.items[r.head:]):], r.items[:r.head])
	r.items, r.head = grown, 0
}

// PopBack removes the newest item, which must exist.
func (r *Ring[T]) PopBack() T {
	var item T
	r.n--
	item, *r.At(r.n) = *r.At(r.n), item
	return item
}

// Pop removes the oldest item, which must exist.
func (r *Ring[T]) Pop() T {
	var item T
	item, *r.At(0) = *r.At(0), item
	r.head = (r.head + 1) & (len(r.items) - 1)
	r.n--
	return item
}
