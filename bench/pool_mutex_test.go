package bench

import (
	"sync"
	"testing"
)

// mutexPool is a stack under a mutex, with a condition to wait on when it is empty.
type mutexPool struct {
	mutex    sync.Mutex
	free     []*segmentBytes
	waiters  int
	released sync.Cond
	ring     handoffRing[*segmentBytes]
	held     [nearlyFullHeld]*segmentBytes
}

func openMutexPool(_ *testing.B, capacity int) poolLoops {
	p := &mutexPool{free: make([]*segmentBytes, capacity)}
	p.released.L = &p.mutex
	for i := range p.free {
		p.free[i] = new(segmentBytes)
	}
	return p
}

func (p *mutexPool) get() *segmentBytes {
	p.mutex.Lock()
	for len(p.free) == 0 {
		p.waiters++
		p.released.Wait()
		p.waiters--
	}
	buffer := p.free[len(p.free)-1]
	p.free = p.free[:len(p.free)-1]
	p.mutex.Unlock()
	return buffer
}

func (p *mutexPool) release(buffer *segmentBytes) {
	p.mutex.Lock()
	p.free = append(p.free, buffer)
	if p.waiters > 0 {
		p.released.Signal()
	}
	p.mutex.Unlock()
}

func (p *mutexPool) single(n int) {
	for range n {
		buffer := p.get()
		p.release(buffer)
	}
}

func (p *mutexPool) batch(n int) {
	var buffers [poolBatch]*segmentBytes
	for ; n > 0; n -= poolBatch {
		batch := buffers[:min(n, poolBatch)]
		for i := range batch {
			batch[i] = p.get()
		}
		for _, buffer := range batch {
			p.release(buffer)
		}
	}
}

func (p *mutexPool) send(n int) {
	for ; n > 0; n -= handoffBatch {
		batch := p.ring.claim(n)
		for i := range batch {
			batch[i] = p.get()
		}
		p.ring.publish()
	}
}

func (p *mutexPool) receive(n int) {
	for ; n > 0; n -= handoffBatch {
		for _, buffer := range p.ring.await(n) {
			p.release(buffer)
		}
		p.ring.consume()
	}
}

func (p *mutexPool) hold() {
	for i := range p.held {
		p.held[i] = p.get()
	}
}

func (p *mutexPool) churn(n int) {
	var picker heldPicker
	for range n {
		i := picker.next()
		p.release(p.held[i])
		p.held[i] = p.get()
	}
}
