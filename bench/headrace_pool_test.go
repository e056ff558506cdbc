package bench

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/buffer"
	"github.com/headrace/headrace/pool"
)

// newBudget returns a budget of so many segments, which must have no leak when b ends.
func newBudget(b *testing.B, segments int) *pool.Global {
	config := pool.DefaultConfig()
	config.Memory = int64(segments) * segmentSize
	budget, err := pool.NewGlobal(config)
	require.NoError(b, err)
	b.Cleanup(func() { require.NoError(b, budget.Close()) })
	return budget
}

// headracePool uses the blocking Get, as the bounded peers do. It could fail
// only if the pool were closed, and the release of a zero buffer would panic.
type headracePool struct {
	local *pool.Local
	ctx   context.Context
	ring  handoffRing[buffer.Buffer]
	held  []buffer.Buffer
}

func openHeadracePool(b *testing.B, capacity int) poolLoops {
	local, err := newBudget(b, capacity).NewLocal(pool.DefaultLocalConfig(pool.Share{Required: capacity, Max: capacity}))
	require.NoError(b, err)
	p := &headracePool{local: local, ctx: b.Context()}
	p.take(capacity)
	p.releaseHeld()
	b.Cleanup(p.releaseHeld)
	return p
}

func (p *headracePool) take(n int) {
	for range n {
		buf, _ := p.local.Get(p.ctx)
		p.held = append(p.held, buf)
	}
}

func (p *headracePool) releaseHeld() {
	for _, buf := range p.held {
		buf.Release()
	}
	p.held = p.held[:0]
}

func (p *headracePool) single(n int) {
	for range n {
		buf, _ := p.local.Get(p.ctx)
		buf.Release()
	}
}

func (p *headracePool) batch(n int) {
	var buffers [poolBatch]buffer.Buffer
	for ; n > 0; n -= poolBatch {
		batch := buffers[:min(n, poolBatch)]
		for i := range batch {
			batch[i], _ = p.local.Get(p.ctx)
		}
		for _, buf := range batch {
			buf.Release()
		}
	}
}

func (p *headracePool) send(n int) {
	for ; n > 0; n -= handoffBatch {
		batch := p.ring.claim(n)
		for i := range batch {
			batch[i], _ = p.local.Get(p.ctx)
		}
		p.ring.publish()
	}
}

func (p *headracePool) receive(n int) {
	for ; n > 0; n -= handoffBatch {
		for _, buf := range p.ring.await(n) {
			buf.Release()
		}
		p.ring.consume()
	}
}

func (p *headracePool) hold() { p.take(nearlyFullHeld) }

func (p *headracePool) churn(n int) {
	var picker heldPicker
	for range n {
		i := picker.next()
		p.held[i].Release()
		p.held[i], _ = p.local.Get(p.ctx)
	}
}
