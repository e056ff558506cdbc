package bench

import (
	"bytes"
	"context"
	"math/bits"
	"sync"
	"testing"

	"golang.org/x/sync/semaphore"
)

// The peers are what a service would write for itself. They are spared what costs
// time and is not needed here: a select on the context, closing, redelivery and stats.

// peerOverhead is what a peer charges for a record on top of its bytes.
const peerOverhead = 32

func peerCost(size int) int64 { return int64(size) + peerOverhead }

// peerSlots is enough for the budget to be the only limit.
func peerSlots(smallest int) int { return int(queueBudget / peerCost(smallest)) }

func putTimes(q boundedQueue, record []byte, n int) int {
	for range n {
		_ = q.put(context.Background(), record) // only its context makes a peer fail
	}
	return n
}

// semaphoreQueue is a channel of new slices, and a weighted semaphore.
type semaphoreQueue struct {
	budget  *semaphore.Weighted
	records chan []byte
}

func openSemaphoreQueue(_ testing.TB, smallest int) boundedQueue {
	return &semaphoreQueue{semaphore.NewWeighted(queueBudget), make(chan []byte, peerSlots(smallest))}
}

// acquire spares the usual case the look at the context's channel.
func acquire(ctx context.Context, budget *semaphore.Weighted, n int64) error {
	if budget.TryAcquire(n) {
		return nil
	}
	return budget.Acquire(ctx, n)
}

func (q *semaphoreQueue) put(ctx context.Context, record []byte) error {
	if err := acquire(ctx, q.budget, peerCost(len(record))); err != nil {
		return err
	}
	q.records <- bytes.Clone(record) // which does not clear the memory first
	return nil
}

func (q *semaphoreQueue) consume(_ context.Context, n int) (seen skimmed, _ error) {
	for range n {
		record := <-q.records
		seen.skim(record)
		q.budget.Release(peerCost(len(record)))
	}
	return seen, nil
}

func (q *semaphoreQueue) fill(record []byte) int { return putTimes(q, record, peerSlots(len(record))) }

func (*semaphoreQueue) close() {}

// pooledQueue is semaphoreQueue with a sync.Pool for each power of two. It charges
// a slice's capacity, or it would not keep to the budget.
type pooledQueue struct {
	budget  *semaphore.Weighted
	records chan *[]byte
	classes [32]sync.Pool
}

func openPooledQueue(_ testing.TB, smallest int) boundedQueue {
	return &pooledQueue{budget: semaphore.NewWeighted(queueBudget), records: make(chan *[]byte, peerSlots(smallest))}
}

// openShortPooledQueue stays in the cache, but cannot absorb a burst of small records.
func openShortPooledQueue(testing.TB, int) boundedQueue {
	return &pooledQueue{budget: semaphore.NewWeighted(queueBudget), records: make(chan *[]byte, 1024)}
}

func sizeClass(size int) int { return bits.Len(uint(max(size, 1) - 1)) }

func (q *pooledQueue) put(ctx context.Context, record []byte) error {
	class := sizeClass(len(record))
	if err := acquire(ctx, q.budget, peerCost(1<<class)); err != nil {
		return err
	}
	kept, _ := q.classes[class].Get().(*[]byte)
	if kept == nil {
		kept = new(make([]byte, 0, 1<<class))
	}
	*kept = append((*kept)[:0], record...)
	q.records <- kept
	return nil
}

func (q *pooledQueue) consume(_ context.Context, n int) (seen skimmed, _ error) {
	for range n {
		record := <-q.records
		seen.skim(*record)
		class := sizeClass(len(*record))
		q.classes[class].Put(record)
		q.budget.Release(peerCost(1 << class))
	}
	return seen, nil
}

func (q *pooledQueue) fill(record []byte) int {
	return putTimes(q, record, min(peerSlots(1<<sizeClass(len(record))), cap(q.records)))
}

func (*pooledQueue) close() {}

// ringQueue is a ring of new slices under one mutex, which also guards the budget.
// It copies outside the lock, and signals only those who sleep.
type ringQueue struct {
	mu                   sync.Mutex
	notEmpty, notFull    sync.Cond
	consumers, producers int // asleep, and not yet signalled
	slots                [][]byte
	head, length         int
	charged              int64
}

func openRingQueue(_ testing.TB, smallest int) boundedQueue {
	q := &ringQueue{slots: make([][]byte, 1<<sizeClass(peerSlots(smallest)))}
	q.notEmpty.L, q.notFull.L = &q.mu, &q.mu
	return q
}

func (q *ringQueue) put(_ context.Context, record []byte) error {
	record = bytes.Clone(record)
	q.mu.Lock()
	for q.charged+peerCost(len(record)) > queueBudget {
		q.producers++
		q.notFull.Wait()
	}
	q.charged += peerCost(len(record))
	q.slots[(q.head+q.length)&(len(q.slots)-1)] = record
	q.length++
	q.unlockAndSignal(&q.consumers, &q.notEmpty)
	return nil
}

func (q *ringQueue) unlockAndSignal(sleepers *int, cond *sync.Cond) {
	signal := *sleepers > 0
	if signal {
		*sleepers--
	}
	q.mu.Unlock()
	if signal {
		cond.Signal()
	}
}

func (q *ringQueue) consume(_ context.Context, n int) (seen skimmed, _ error) {
	for range n {
		q.mu.Lock()
		for q.length == 0 {
			q.consumers++
			q.notEmpty.Wait()
		}
		record := q.slots[q.head]
		q.slots[q.head] = nil
		q.head, q.length = (q.head+1)&(len(q.slots)-1), q.length-1
		q.mu.Unlock()

		seen.skim(record)

		q.mu.Lock()
		q.charged -= peerCost(len(record))
		q.unlockAndSignal(&q.producers, &q.notFull)
	}
	return seen, nil
}

func (q *ringQueue) fill(record []byte) int { return putTimes(q, record, peerSlots(len(record))) }

func (*ringQueue) close() {}
