package bench

import (
	"context"
	"testing"

	"github.com/jackc/puddle/v2"
	"github.com/stretchr/testify/require"
)

type puddleBuffer = *puddle.Resource[*segmentBytes]

// puddlePool uses puddle's blocking get, as the other bounded pools use theirs.
type puddlePool struct {
	pool *puddle.Pool[*segmentBytes]
	ring handoffRing[puddleBuffer]
	held [nearlyFullHeld]puddleBuffer
}

func openPuddlePool(b *testing.B, capacity int) poolLoops {
	pool, err := puddle.NewPool(&puddle.Config[*segmentBytes]{
		Constructor: func(context.Context) (*segmentBytes, error) { return new(segmentBytes), nil },
		Destructor:  func(*segmentBytes) {},
		MaxSize:     int32(capacity),
	})
	require.NoError(b, err)
	for range capacity {
		require.NoError(b, pool.CreateResource(b.Context()))
	}
	return &puddlePool{pool: pool}
}

func (p *puddlePool) get() puddleBuffer {
	buffer, err := p.pool.Acquire(context.Background())
	if err != nil {
		panic(err)
	}
	return buffer
}

func (p *puddlePool) single(n int) {
	for range n {
		buffer := p.get()
		buffer.Release()
	}
}

func (p *puddlePool) batch(n int) {
	var buffers [poolBatch]puddleBuffer
	for ; n > 0; n -= poolBatch {
		batch := buffers[:min(n, poolBatch)]
		for i := range batch {
			batch[i] = p.get()
		}
		for _, buffer := range batch {
			buffer.Release()
		}
	}
}

func (p *puddlePool) send(n int) {
	for ; n > 0; n -= handoffBatch {
		batch := p.ring.claim(n)
		for i := range batch {
			batch[i] = p.get()
		}
		p.ring.publish()
	}
}

func (p *puddlePool) receive(n int) {
	for ; n > 0; n -= handoffBatch {
		for _, buffer := range p.ring.await(n) {
			buffer.Release()
		}
		p.ring.consume()
	}
}

func (p *puddlePool) hold() {
	for i := range p.held {
		p.held[i] = p.get()
	}
}

func (p *puddlePool) churn(n int) {
	var picker heldPicker
	for range n {
		i := picker.next()
		p.held[i].Release()
		p.held[i] = p.get()
	}
}
