package pool

import (
	"context"
	"fmt"

	"github.com/headrace/headrace/buffer"
	"github.com/headrace/headrace/internal/invalid"
	"github.com/headrace/headrace/internal/segment"
	"github.com/headrace/headrace/internal/signal"
)

// A Cache is one goroutine's view of a pool. Use it where that goroutine gets and
// releases buffers so often that the pool's few nanoseconds count.
//
// It keeps the buffers that are released through it for its next gets, and the
// pool counts those as in use. It gives them back at its next call once somebody
// waits for them. It is not safe for concurrent use.
type Cache struct {
	_ [64]byte // keeps the caches of two goroutines apart
	// shelf gets no room while the pool lacks required buffers, since the cache
	// could then keep all that there are.
	shelf segment.Shelf
	pool  *Local
	size  int // 0 once closed
	_     [64]byte
}

// NewCache returns a cache that keeps up to so many buffers, and must be closed.
//
// Nothing can take buffers from a cache that is not being called. So the sizes of a
// pool's caches must add up to less than its required share, and they come off the
// largest request that it takes at once.
func (p *Local) NewCache(buffers int) (*Cache, error) {
	l := p.ledger
	l.mu.Lock()
	defer l.unlock()
	if p.closed.Load() {
		return nil, ErrClosed
	}
	if left := p.standing.Required - p.standing.cached; buffers < 1 || buffers >= left {
		return nil, invalid.Field("the size of a cache", buffers,
			fmt.Sprintf("1 or more, and less than the %d required buffers that the pool has outside caches", left))
	}
	l.addCached(p, buffers)
	return &Cache{pool: p, size: buffers}, nil
}

func (l *ledger) addCached(p *Local, delta int) {
	p.standing.cached += delta
	p.cached.Store(int32(p.standing.cached))
	l.line.touch(p)
	l.announceHopeless(p)
}

// Get is [Local.Get]. Its buffer may be released in any way, on any goroutine.
func (c *Cache) Get(ctx context.Context) (buffer.Buffer, error) {
	return inlined(func() (buffer.Buffer, error) {
		if ctx.Err() != nil {
			return buffer.Buffer{}, signal.Cause(ctx)
		}
		if handle, ok := c.shelf.Take(); ok {
			return buffer.Buffer(handle), nil
		}
		return c.getFromPool(ctx)
	})
}

// TryGet is [Local.TryGet].
func (c *Cache) TryGet() (buffer.Buffer, error) {
	if handle, ok := c.shelf.Take(); ok {
		return buffer.Buffer(handle), nil
	}
	return c.getFromPool(nil) //nolint:staticcheck // nil says not to wait
}

func (c *Cache) getFromPool(ctx context.Context) (b buffer.Buffer, err error) {
	p := c.pool
	if c.size == 0 {
		return buffer.Buffer{}, ErrClosed
	}
	c.shelf.Drain()
	if c.shelf.Size() == 0 && c.shelf.Wants() && p.hasItsRequired() {
		c.shelf.Equip(&p.home, c.size)
	}
	if c.shelf.Size() == 0 || !c.shelf.Wants() {
		return p.take(ctx)
	}
	if handle, ok := p.slots.takeRecent(); ok {
		b = buffer.Buffer(handle)
	} else if b, err = p.take(ctx); err != nil {
		return b, err
	}
	return buffer.Buffer(c.shelf.Expect(segment.Handle(b))), nil
}

func (p *Local) hasItsRequired() bool {
	p.ledger.mu.Lock()
	defer p.ledger.mu.Unlock()
	return p.standing.lack() == 0
}

// Release is [buffer.Buffer.Release]. It takes any buffer, but can keep only those
// that came from a cache of this pool and have no other reference.
func (c *Cache) Release(b buffer.Buffer) { c.shelf.Put(segment.Handle(b)) }

// Close gives the kept buffers back, and those in use stay valid. Gets then fail
// with [ErrClosed].
func (c *Cache) Close() {
	size := c.size
	c.shelf.Drain()
	c.shelf, c.size = segment.Shelf{}, 0
	l := c.pool.ledger
	l.mu.Lock()
	defer l.unlock()
	l.addCached(c.pool, -size)
}
