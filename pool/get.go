package pool

import (
	"context"

	"github.com/headrace/headrace/buffer"
	"github.com/headrace/headrace/internal/segment"
	"github.com/headrace/headrace/internal/signal"
)

// Get returns an empty buffer, which the caller owns. Past the pool's size it
// borrows, as far as its ceiling and its overdraft allow, and then it waits. It
// fails with [ErrClosed], [ErrRequestTimeout] or, even if a buffer is free, the
// cause of a context that has ended.
func (p *Local) Get(ctx context.Context) (buffer.Buffer, error) {
	return inlined(func() (buffer.Buffer, error) {
		if ctx.Err() != nil {
			return buffer.Buffer{}, signal.Cause(ctx)
		}
		return p.take(ctx)
	})
}

// TryGet is Get that returns [ErrExhausted] where Get would wait.
func (p *Local) TryGet() (buffer.Buffer, error) { return p.take(nil) } //nolint:staticcheck // nil says not to wait

func (p *Local) take(ctx context.Context) (buffer.Buffer, error) {
	return inlined(func() (buffer.Buffer, error) {
		hint := p.slots.hint()
		if slot := hint.Load(); slot != nil {
			if handle, ok := slot.Take(); ok {
				return buffer.Buffer(handle), nil
			}
		}
		if handle, ok := p.slots.takeNear(hint); ok {
			return buffer.Buffer(handle), nil
		}
		return p.growOrWait(ctx, hint)
	})
}

// inlined lets its caller be inlined, since the compiler does not count the body of
// a function literal. That saves as much as looking at the context costs.
func inlined(get func() (buffer.Buffer, error)) (buffer.Buffer, error) { return get() }

func (p *Local) growOrWait(ctx context.Context, hint *hint) (buffer.Buffer, error) {
	b, err := p.grow()
	if ctx != nil && err == ErrExhausted { //nolint:errorlint // never wrapped
		b, err = p.await(ctx)
	}
	if err == nil {
		hint.Store(segment.Handle(b).Slot())
	}
	return b, err
}

// GetFor is Get for a buffer that counts against a subpartition until it is released.
func (p *Local) GetFor(ctx context.Context, subpartition int) (buffer.Buffer, error) {
	if ctx.Err() != nil {
		return buffer.Buffer{}, signal.Cause(ctx)
	}
	b, err := p.TryGetFor(subpartition)
	if err == ErrExhausted { //nolint:errorlint // never wrapped
		if b, err = p.await(ctx); err == nil {
			p.charge(b, subpartition)
		}
	}
	return b, err
}

// TryGetFor is GetFor that returns [ErrExhausted] where GetFor would wait.
func (p *Local) TryGetFor(subpartition int) (buffer.Buffer, error) {
	_ = &p.charged[subpartition] // a bad index panics before anything is taken
	b, err := p.takeWatched()
	if err == nil {
		p.charge(b, subpartition)
	}
	return b, err
}

func (p *Local) charge(b buffer.Buffer, subpartition int) {
	segment.Handle(b).Slot().Charge = uint32(subpartition) + 1
	if p.charged[subpartition].Inc() == p.maxCharge {
		p.atCap.Inc()
	}
}

// GetN fills buffers with empty ones, which the caller owns, or takes none. Use it
// wherever a task needs several at once: tasks that collect them one by one can
// each end up with a part, and wait for ever. Calls that wait are served in order,
// and ahead of Get.
//
// It fails as Get does, with [ErrTooLarge], or with a [*ShortageError] if the
// other pools require so much that the rest cannot hold the buffers.
func (p *Local) GetN(ctx context.Context, buffers []buffer.Buffer) error {
	if ctx.Err() != nil {
		return signal.Cause(ctx)
	}
	return p.getN(ctx, buffers)
}

// TryGetN is GetN that returns [ErrExhausted] where GetN would wait.
func (p *Local) TryGetN(buffers []buffer.Buffer) error {
	return p.getN(nil, buffers) //nolint:staticcheck // nil says not to wait
}

func (p *Local) getN(ctx context.Context, buffers []buffer.Buffer) error {
	if len(buffers) == 0 || !p.queued.Load() && len(buffers) <= int(p.owned.Load()-p.cached.Load()) && p.slots.takeAll(buffers) {
		return nil
	}
	err := p.order(ctx, buffers, 0)
	if err == nil {
		p.slots.hint().Store(segment.Handle(buffers[0]).Slot())
	}
	return err
}

// takeWatched prefers the lowest slots, whose memory is likeliest to be in a cache.
func (p *Local) takeWatched() (buffer.Buffer, error) {
	if handle, ok := p.slots.claim(0); ok {
		return buffer.Buffer(handle), nil
	}
	return p.grow()
}

// grow finds a segment for a pool that has no free slot.
func (p *Local) grow() (buffer.Buffer, error) {
	l := p.ledger
	switch {
	case p.closed.Load():
		return buffer.Buffer{}, ErrClosed
	case p.queued.Load():
		return buffer.Buffer{}, ErrExhausted
	case p.unleased() > 0:
		return p.orderOne(nil) //nolint:staticcheck // nil says not to wait
	case !p.mayGrow():
		return buffer.Buffer{}, ErrExhausted
	}
	l.mu.Lock()
	ask, err := l.consider(p, 1, 0)
	if err != nil {
		l.unlock()
		return buffer.Buffer{}, err
	}
	l.give(p, ask)
	slot := l.furnish(p)
	l.settle(p) // slots freed since the caller looked saw no debt, and no later release may come
	l.unlock()
	l.allocate(slot)
	return buffer.Buffer(slot.Lend()), nil
}

// mayGrow reports, without a lock, whether it is worth asking the budget for a segment.
func (p *Local) mayGrow() bool { return !p.atLimit() || p.account.CanBorrow() && p.ledger.lends.Load() }

func (p *Local) orderOne(ctx context.Context) (buffer.Buffer, error) {
	var one [1]buffer.Buffer
	err := p.order(ctx, one[:], 0)
	return one[0], err
}
