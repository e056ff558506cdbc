package queue

import (
	"context"
	"sync"
	"time"
	"unsafe"

	"go.uber.org/atomic"

	"github.com/headrace/headrace/internal/invalid"
	"github.com/headrace/headrace/internal/signal"
	"github.com/headrace/headrace/pool"
)

// A Typed is a queue of Go values. It holds them as they are, and counts their
// sizes against the budget. In all else it behaves as a [Queue] does.
type Typed[T any] struct {
	core
	sizeOf func(T) int
	nodes  sync.Pool

	// These change under the producers' lock.
	added  list[T]
	credit int64 // the part of the lease that new values may take
	_      [128]byte

	// These change under the consumers' lock.
	listed, again, lent list[T]
	lease               pool.Lease // whole segments
	freed               int64      // the part of it that acknowledged values have left
}

// A node is a value in one of a queue's lists.
type node[T any] struct {
	value      T
	prev, next *node[T]
	queue      *Typed[T]
	stamp      time.Duration
	size       int32
	state      state
	generation atomic.Uint32 // moves on with each Ack or Nack
	overdrawn  bool
}

// NewTyped is [New] for values. sizeOf returns the bytes that a value keeps alive
// beyond the T itself, such as the contents of its strings and slices. It is called
// once for each put, on the caller's goroutine.
func NewTyped[T any](budget *pool.Global, config Config, sizeOf func(T) int) (*Typed[T], error) {
	if sizeOf == nil {
		return nil, invalid.Field("the size function of a queue", nil, "a function")
	}
	q := &Typed[T]{sizeOf: sizeOf}
	q.nodes.New = func() any { return &node[T]{queue: q} }
	// The allocator rounds a small object up to 16 bytes, and a large one by up to an eighth.
	size := int(unsafe.Sizeof(node[T]{}))
	err := q.init(budget, config, (size+size/8)&^15+16, q)
	if err == nil {
		q.lease, err = q.local.TryLease(0)
	}
	if err != nil {
		return nil, err
	}
	return q, nil
}

// Put is [Queue.Put] for a value. The queue keeps the value until its Ack, so what
// it refers to should not grow meanwhile.
func (q *Typed[T]) Put(ctx context.Context, value T) error {
	if ctx.Err() != nil {
		return signal.Cause(ctx)
	}
	return q.put(ctx, value)
}

// TryPut is Put that returns [ErrWouldBlock] where Put would wait.
func (q *Typed[T]) TryPut(value T) error { return q.put(noWait, value) }

func (q *Typed[T]) put(ctx context.Context, value T) error {
	size := q.sizeOf(value)
	switch {
	case size < 0:
		return invalid.Field("the size of a value", size, "0 or more")
	case size > q.maxSize:
		return tooLarge(int64(size), q.maxSize)
	}
	n := q.nodes.Get().(*node[T])
	n.size, n.state, n.overdrawn = int32(size), waiting, false
	q.in.Lock()
	if cost := q.cost(size); cost <= q.credit && q.allows(size) {
		q.credit -= cost
	} else if err := q.charge(ctx, n); err != nil {
		q.in.Unlock()
		q.nodes.Put(n)
		return err
	}
	n.value, n.stamp = value, q.in.clock.stamp()
	q.added.push(n)
	q.publish(size)
	return nil
}

// charge is called under the producers' lock, and returns under it.
func (q *Typed[T]) charge(ctx context.Context, n *node[T]) error {
	r, err := q.obtain(ctx, request{size: int(n.size)})
	if err != nil {
		return err
	}
	q.vacate(&r)
	if n.overdrawn = r.overdrawn; q.closed {
		q.out.Lock()
		defer q.out.Unlock()
		q.refund(n)
		return ErrClosed
	}
	return nil
}

// Take is [Queue.Take] for a value.
func (q *Typed[T]) Take(ctx context.Context) (Item[T], error) {
	if err := q.await(ctx, 1); err != nil {
		return Item[T]{}, err
	}
	item := q.pop()
	q.leave()
	return item, nil
}

// TryTake is Take that returns [ErrWouldBlock] where Take would wait.
func (q *Typed[T]) TryTake() (Item[T], error) { return q.Take(noWait) }

// TakeBatch is [Queue.TakeBatch] for values.
func (q *Typed[T]) TakeBatch(ctx context.Context, batch []Item[T]) (int, error) {
	return takeBatch(ctx, &q.core, batch, q.pop)
}

// TryTakeBatch is TakeBatch that returns [ErrWouldBlock] where TakeBatch would wait.
func (q *Typed[T]) TryTakeBatch(batch []Item[T]) (int, error) { return q.TakeBatch(noWait, batch) }

// AckBatch acknowledges items of this queue, faster than one by one.
func (q *Typed[T]) AckBatch(batch []Item[T]) {
	q.out.Lock()
	defer q.leave()
	for _, item := range batch {
		if item.node.queue != q {
			panic(foreignPanic)
		}
		q.ack(item)
	}
}

// An Item is one delivery of a value. After its Ack or Nack every method of every
// copy panics.
type Item[T any] struct {
	node       *node[T]
	generation uint32
}

func (i Item[T]) current() *node[T] {
	if i.node.generation.Load() != i.generation {
		panic(stalePanic)
	}
	return i.node
}

// Value returns the value. It stays usable after Ack, but is no longer counted.
func (i Item[T]) Value() T { return i.current().value }

// Deliveries returns how often the value has been taken, this time included.
func (i Item[T]) Deliveries() int { return i.current().state.deliveries() }

// Ack removes the value from the queue, and ends its charge.
func (i Item[T]) Ack() {
	q := i.node.queue
	q.out.Lock()
	defer q.leave()
	q.ack(i)
}

// Nack has the value delivered again, ahead of all that have not been taken yet.
func (i Item[T]) Nack() {
	q := i.node.queue
	q.lock()
	defer q.unlock()
	if n := q.answer(i); q.closed {
		q.release(n)
	} else {
		q.again.push(n)
		q.returned(int(n.size))
	}
}
