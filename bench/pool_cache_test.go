package bench

import (
	"context"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/buffer"
	"github.com/headrace/headrace/pool"
)

// cachedPool is headracePool with a cache for each goroutine.
type cachedPool struct {
	*headracePool
	caches chan *pool.Cache
}

func openCachedPool(b *testing.B, capacity int) poolLoops {
	workers := max(2, runtime.GOMAXPROCS(0))
	p := &cachedPool{openHeadracePool(b, capacity).(*headracePool), make(chan *pool.Cache, workers)}
	for range workers {
		cache, err := p.local.NewCache(min(poolBatch, (capacity-1)/workers))
		require.NoError(b, err)
		b.Cleanup(cache.Close)
		p.caches <- cache
	}
	return p
}

func (p *cachedPool) start() (*pool.Cache, context.Context) { return <-p.caches, p.ctx }

func (p *cachedPool) single(n int) {
	cache, ctx := p.start()
	for range n {
		buf, _ := cache.Get(ctx)
		cache.Release(buf)
	}
	p.caches <- cache
}

func (p *cachedPool) batch(n int) {
	cache, ctx := p.start()
	var buffers [poolBatch]buffer.Buffer
	for ; n > 0; n -= poolBatch {
		batch := buffers[:min(n, poolBatch)]
		for i := range batch {
			batch[i], _ = cache.Get(ctx)
		}
		for _, buf := range batch {
			cache.Release(buf)
		}
	}
	p.caches <- cache
}

func (p *cachedPool) send(n int) {
	cache, ctx := p.start()
	for ; n > 0; n -= handoffBatch {
		batch := p.ring.claim(n)
		for i := range batch {
			batch[i], _ = cache.Get(ctx)
		}
		p.ring.publish()
	}
	p.caches <- cache
}

func (p *cachedPool) receive(n int) {
	cache, _ := p.start()
	for ; n > 0; n -= handoffBatch {
		for _, buf := range p.ring.await(n) {
			cache.Release(buf)
		}
		p.ring.consume()
	}
	p.caches <- cache
}

func (p *cachedPool) churn(n int) {
	cache, ctx := p.start()
	var picker heldPicker
	for range n {
		i := picker.next()
		cache.Release(p.held[i])
		p.held[i], _ = cache.Get(ctx)
	}
	p.caches <- cache
}
