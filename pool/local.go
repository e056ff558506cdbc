package pool

import (
	"container/list"
	"context"
	"time"

	"go.uber.org/atomic"

	"github.com/headrace/headrace/buffer"
	"github.com/headrace/headrace/internal/segment"
	"github.com/headrace/headrace/overdraft"
)

// A Local is one task's share of a [Global]. Its methods are safe for concurrent use.
type Local struct {
	slots   slotSet
	global  *Global
	account *overdraft.Account
	onEvent func()

	charged   []atomic.Int32 // buffers held for each subpartition
	maxCharge int32
	atCap     atomic.Int32 // subpartitions that hold maxCharge or more

	waiters   atomic.Int32
	wake      chan struct{} // holds one token, which each leaving waiter passes on
	available atomic.Pointer[chan struct{}]

	// These change only under Global.mu.
	size, owned  atomic.Int32
	closed       atomic.Bool
	requestTimer atomic.Pointer[time.Timer] // runs while required buffers are withheld
	overdue      atomic.Bool

	// These are guarded by Global.mu.
	share   Share
	entry   *list.Element
	starved bool
}

func newLocal(g *Global, config LocalConfig, account *overdraft.Account) *Local {
	p := &Local{
		global:    g,
		account:   account,
		onEvent:   config.Notify,
		charged:   make([]atomic.Int32, config.Subpartitions),
		maxCharge: int32(min(config.MaxPerSubpartition, Unlimited)),
		wake:      make(chan struct{}, 1),
	}
	p.slots.table.Store(&slotTable{})
	return p
}

// Get returns an empty buffer, which the caller owns. Past the pool's size it
// borrows on overdraft, and past that it waits. It fails with the context's
// cause, [ErrClosed] or [ErrRequestTimeout].
func (p *Local) Get(ctx context.Context) (buffer.Buffer, error) { return p.get(ctx, true) }

// TryGet is Get that returns [ErrExhausted] where Get would wait.
func (p *Local) TryGet() (buffer.Buffer, error) { return p.get(context.Background(), false) }

func (p *Local) get(ctx context.Context, wait bool) (buffer.Buffer, error) {
	hint := p.slots.hint()
	if slot := hint.Load(); slot != nil {
		if handle, ok := slot.Take(); ok {
			return buffer.Buffer(handle), nil
		}
	}
	return p.getElsewhere(ctx, wait, hint)
}

func (p *Local) getElsewhere(ctx context.Context, wait bool, hint *hint) (buffer.Buffer, error) {
	if handle, ok := p.slots.takeNear(hint); ok {
		return buffer.Buffer(handle), nil
	}
	b, err := p.grow()
	if wait && err == ErrExhausted { //nolint:errorlint // never wrapped
		b, err = p.await(ctx)
	}
	if err == nil {
		hint.Store(segment.Handle(b).Slot())
	}
	return b, err
}

// GetFor is Get for a buffer that counts against a subpartition until it is released.
func (p *Local) GetFor(ctx context.Context, subpartition int) (buffer.Buffer, error) {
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

// takeWatched prefers the lowest slots, whose memory is likeliest to be in a cache.
func (p *Local) takeWatched() (buffer.Buffer, error) {
	if handle, ok := p.slots.claim(0); ok {
		return buffer.Buffer(handle), nil
	}
	return p.grow()
}

func (p *Local) charge(b buffer.Buffer, subpartition int) {
	segment.Handle(b).Slot().Charge = uint32(subpartition) + 1
	if p.charged[subpartition].Inc() == p.maxCharge {
		p.atCap.Inc()
	}
}

// grow takes one more segment from the budget.
func (p *Local) grow() (buffer.Buffer, error) {
	if p.owned.Load() >= p.size.Load() && !p.account.CanBorrow() && !p.closed.Load() {
		return buffer.Buffer{}, ErrExhausted
	}
	slot, err := p.global.supply(p)
	if err != nil {
		return buffer.Buffer{}, err
	}
	if slot.Data == nil {
		slot.Data = make([]byte, p.global.config.SegmentSize)
	}
	return buffer.Buffer(slot.Lend()), nil
}

// home keeps Recycle out of Local's public methods.
type home Local

// WantsBack keeps a slot that has to pay debt from getters, which could otherwise
// put the payment off for ever.
func (h *home) WantsBack() bool { return h.account.Owed() > 0 }

// Recycle pays debt with the slot, or else lists it as free.
func (h *home) Recycle(slot *segment.Slot, charge uint32, parked bool) {
	p, g := (*Local)(h), h.global
	if !parked {
		p.slots.list(slot)
	}
	// The pool may have shrunk since WantsBack, and passed this slot by.
	if parked || p.account.Owed() > 0 || p.requestTimer.Load() != nil {
		g.mu.Lock()
		p.stopRequestTimer() // the pool is making progress on what it has
		switch {
		case !parked:
			g.settle(p)
		case slot.Data == nil || p.account.Owed() > 0:
			g.retire(p, slot)
		default:
			slot.Free()
			p.slots.list(slot)
		}
		g.unlock()
	}
	if charge > 0 && p.charged[charge-1].Dec() == p.maxCharge-1 {
		p.atCap.Dec()
	}
	p.notify()
}

// Resize changes the pool's share, or returns a [*ShortageError] and changes
// nothing. A pool that shrinks gives up idle segments at once and the rest as
// they are released.
func (p *Local) Resize(share Share) error {
	if err := share.validate(); err != nil {
		return err
	}
	g := p.global
	g.mu.Lock()
	defer g.unlock()
	if p.closed.Load() {
		return ErrClosed
	}
	if err := g.admit(p, share); err != nil {
		return err
	}
	g.setShare(p, share)
	return nil
}

// Close gives up the pool's share and wakes its waiters. Buffers that are still
// held stay valid, and go back to the budget when they are released.
func (p *Local) Close() {
	p.global.mu.Lock()
	defer p.global.unlock()
	p.global.closePool(p)
}

// Size returns the number of buffers that the pool may hold without overdraft.
func (p *Local) Size() int { return int(p.size.Load()) }

// Held returns the number of segments that the pool has taken from the budget,
// in use or not. Like Size, and unlike Stats, it is one load.
func (p *Local) Held() int { return int(p.owned.Load()) }

// LocalStats is a snapshot of a pool. Its counts are segments.
type LocalStats struct {
	Size          int
	Held          int // taken from the budget, in use or not
	InUse         int
	Overdraft     int // held beyond Size
	PeakOverdraft int
}

// Stats returns a snapshot. It looks at each held segment, and takes no lock.
func (p *Local) Stats() LocalStats {
	return LocalStats{
		Size: p.Size(), Held: p.Held(), InUse: p.slots.countHeld(),
		Overdraft: p.account.Owed(), PeakOverdraft: p.account.Peak(),
	}
}
