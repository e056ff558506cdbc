package bench

import (
	"runtime"
	"sync/atomic"
)

const (
	handoffBatch   = 32
	handoffBatches = 8 // The ring holds fewer than poolCapacity, so a pool never runs dry.
)

// handoffRing passes values from one goroutine to another. It is called once a
// batch, and spins, so that it costs little beside the pool.
type handoffRing[T any] struct {
	_         cachePad
	published atomic.Uint32
	_         cachePad
	consumed  atomic.Uint32
	_         cachePad
	batches   [handoffBatches][handoffBatch]T
	_         cachePad
}

// claim waits for an empty batch, and returns as much of it as left values need.
// The sender fills it and calls publish.
func (r *handoffRing[T]) claim(left int) []T {
	next := r.published.Load()
	spinWhile(&r.consumed, next-handoffBatches)
	return r.batches[next%handoffBatches][:min(left, handoffBatch)]
}

func (r *handoffRing[T]) publish() { r.published.Add(1) }

// await waits for a full batch. The receiver uses it and calls consume.
func (r *handoffRing[T]) await(left int) []T {
	next := r.consumed.Load()
	spinWhile(&r.published, next)
	return r.batches[next%handoffBatches][:min(left, handoffBatch)]
}

func (r *handoffRing[T]) consume() { r.consumed.Add(1) }

func spinWhile(word *atomic.Uint32, value uint32) {
	for spins := 1; word.Load() == value; spins++ {
		if spins%4096 == 0 {
			runtime.Gosched() // The other side may be waiting for this core.
		}
	}
}
