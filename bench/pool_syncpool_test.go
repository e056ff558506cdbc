package bench

import (
	"sync"
	"testing"
)

// syncPool has no bound and checks nothing.
type syncPool struct {
	pool sync.Pool
	ring handoffRing[*segmentBytes]
	held [nearlyFullHeld]*segmentBytes
}

func openSyncPool(_ *testing.B, capacity int) poolLoops {
	p := &syncPool{pool: sync.Pool{New: func() any { return new(segmentBytes) }}}
	for range capacity {
		p.pool.Put(new(segmentBytes))
	}
	return p
}

func (p *syncPool) single(n int) {
	for range n {
		buffer := p.pool.Get().(*segmentBytes)
		p.pool.Put(buffer)
	}
}

func (p *syncPool) batch(n int) {
	var buffers [poolBatch]*segmentBytes
	for ; n > 0; n -= poolBatch {
		batch := buffers[:min(n, poolBatch)]
		for i := range batch {
			batch[i] = p.pool.Get().(*segmentBytes)
		}
		for _, buffer := range batch {
			p.pool.Put(buffer)
		}
	}
}

func (p *syncPool) send(n int) {
	for ; n > 0; n -= handoffBatch {
		batch := p.ring.claim(n)
		for i := range batch {
			batch[i] = p.pool.Get().(*segmentBytes)
		}
		p.ring.publish()
	}
}

func (p *syncPool) receive(n int) {
	for ; n > 0; n -= handoffBatch {
		for _, buffer := range p.ring.await(n) {
			p.pool.Put(buffer)
		}
		p.ring.consume()
	}
}

func (p *syncPool) hold() {
	for i := range p.held {
		p.held[i] = p.pool.Get().(*segmentBytes)
	}
}

func (p *syncPool) churn(n int) {
	var picker heldPicker
	for range n {
		i := picker.next()
		p.pool.Put(p.held[i])
		p.held[i] = p.pool.Get().(*segmentBytes)
	}
}
