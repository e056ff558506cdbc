package pool

import (
	"context"

	"github.com/headrace/headrace/buffer"
	"github.com/headrace/headrace/internal/signal"
)

// await blocks until takeWatched has an answer other than ErrExhausted. Buffers
// are never handed to a waiter, so one that gives up cannot strand any.
func (p *Local) await(ctx context.Context) (buffer.Buffer, error) {
	p.waiters.Inc()
	defer func() {
		if p.waiters.Dec() > 0 {
			signal.Nudge(p.wake)
		}
	}()
	for {
		if b, err := p.takeWatched(); err != ErrExhausted { //nolint:errorlint // never wrapped
			return b, err
		}
		if err := signal.Wait(ctx, p.wake); err != nil {
			return buffer.Buffer{}, err
		}
	}
}

// IsAvailable reports whether a buffer can be had without overdraft and every
// subpartition is under its cap. It is also true when a request would fail with
// an error other than [ErrExhausted], so that those who wait learn of it.
func (p *Local) IsAvailable() bool { return p.atCap.Load() <= 0 && p.hasBuffer() || p.closed.Load() }

// IsAvailableFor is IsAvailable with regard to one subpartition's cap only.
func (p *Local) IsAvailableFor(subpartition int) bool {
	return p.charged[subpartition].Load() < p.maxCharge && p.hasBuffer() || p.closed.Load()
}

func (p *Local) hasBuffer() bool {
	if p.account.Owed() > 0 {
		return false
	}
	if free, hid := p.slots.anyFree(); free {
		if hid {
			p.notify()
		}
		return true
	}
	if p.owned.Load() >= p.size.Load() {
		return false
	}
	p.global.mu.Lock()
	defer p.global.mu.Unlock()
	return p.global.canSupply(p) || p.overdue.Load()
}

// Available returns a channel that is closed as soon as IsAvailable is true.
// Call it again for each wait. Any number of goroutines may select on it; one of
// them can then take the buffer from under the others.
func (p *Local) Available() <-chan struct{} {
	if p.IsAvailable() {
		return signal.Now
	}
	for {
		available := p.available.Load()
		if available == nil {
			available = new(make(chan struct{}))
			if !p.available.CompareAndSwap(nil, available) {
				continue
			}
		}
		p.announce()
		return *available
	}
}

func (p *Local) announce() {
	if available := p.available.Load(); available != nil && p.IsAvailable() && p.available.CompareAndSwap(available, nil) {
		close(*available)
	}
}

// notify tells every kind of waiter to look again. No lock may be held.
func (p *Local) notify() {
	if p.waiters.Load() > 0 {
		signal.Nudge(p.wake)
	}
	p.announce()
	if p.onEvent != nil {
		p.onEvent()
	}
}
