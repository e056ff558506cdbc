package bench

import "testing"

// chanPool keeps its free buffers in a channel.
type chanPool struct {
	free chan *segmentBytes
	ring handoffRing[*segmentBytes]
	held [nearlyFullHeld]*segmentBytes
}

func openChanPool(_ *testing.B, capacity int) poolLoops {
	p := &chanPool{free: make(chan *segmentBytes, capacity)}
	for range capacity {
		p.free <- new(segmentBytes)
	}
	return p
}

func (p *chanPool) single(n int) {
	for range n {
		buffer := <-p.free
		p.free <- buffer
	}
}

func (p *chanPool) batch(n int) {
	var buffers [poolBatch]*segmentBytes
	for ; n > 0; n -= poolBatch {
		batch := buffers[:min(n, poolBatch)]
		for i := range batch {
			batch[i] = <-p.free
		}
		for _, buffer := range batch {
			p.free <- buffer
		}
	}
}

func (p *chanPool) send(n int) {
	for ; n > 0; n -= handoffBatch {
		batch := p.ring.claim(n)
		for i := range batch {
			batch[i] = <-p.free
		}
		p.ring.publish()
	}
}

func (p *chanPool) receive(n int) {
	for ; n > 0; n -= handoffBatch {
		for _, buffer := range p.ring.await(n) {
			p.free <- buffer
		}
		p.ring.consume()
	}
}

func (p *chanPool) hold() {
	for i := range p.held {
		p.held[i] = <-p.free
	}
}

func (p *chanPool) churn(n int) {
	var picker heldPicker
	for range n {
		i := picker.next()
		p.free <- p.held[i]
		p.held[i] = <-p.free
	}
}
