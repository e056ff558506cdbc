package pool

import (
	"context"

	"github.com/headrace/headrace/buffer"
	"github.com/headrace/headrace/internal/signal"
)

// patience is how often a call of Get may wake in vain before it joins the line.
// Until then running goroutines can pass it, which is much faster than handing over.
const patience = 8

// await blocks until there is an answer other than ErrExhausted.
func (p *Local) await(ctx context.Context) (buffer.Buffer, error) {
	if b, err := p.compete(ctx); err != ErrExhausted { //nolint:errorlint // never wrapped
		return b, err
	}
	return p.orderOne(ctx)
}

func (p *Local) compete(ctx context.Context) (b buffer.Buffer, err error) {
	p.makeWake.Do(func() { p.wake = make(chan struct{}, 1) })
	p.sleepers.Inc()
	for woken := 0; ; woken++ {
		if b, err = p.takeWatched(); err != ErrExhausted || woken == patience { //nolint:errorlint // never wrapped
			break
		}
		if err = signal.Wait(ctx, p.wake); err != nil {
			break
		}
	}
	if p.sleepers.Dec() > 0 && err != ErrExhausted { //nolint:errorlint // never wrapped
		p.wakeSleeper() // one token can stand for many events
	}
	return b, err
}

// wakeSleeper wakes one, unless that is sure to be in vain. Behind blocked calls it
// is not, since it brings the sleeper nearer to joining them.
func (p *Local) wakeSleeper() {
	if p.queued.Load() || p.closed.Load() || p.mayGrow() || p.hasBuffer() {
		signal.Nudge(p.wake)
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
	if p.account.Owed() > 0 || p.queued.Load() {
		return false
	}
	free, allWatched := p.slots.freeNearHint()
	if free {
		return true
	}
	if !allWatched {
		if free, hid := p.slots.countFree(1); free > 0 {
			if hid { // the ledger may have looked just then, so it counts as a release
				if p.queued.Load() || p.isCalledOn() {
					p.report(nil)
				}
				p.notify()
			}
			return true
		}
	}
	return p.unleased() > 0 || !p.atLimit() && p.canGrow()
}

func (p *Local) canGrow() bool {
	l := p.ledger
	l.mu.Lock()
	defer l.unlock()
	if p.atLimit() {
		return false
	}
	_, err := l.consider(p, 1, 0)
	return err != ErrExhausted //nolint:errorlint // never wrapped
}

// IsAvailableN reports whether TryGetN of n buffers, or TryLease of as many
// bytes, would do anything but return [ErrExhausted].
func (p *Local) IsAvailableN(n int) bool {
	l := p.ledger
	l.mu.Lock()
	defer l.unlock()
	if n < 1 || l.hopeless(p, n) != nil {
		return true
	}
	_, err := l.consider(p, n, l.countIdle(p, n))
	return err != ErrExhausted //nolint:errorlint // never wrapped
}

// Available returns a channel that is closed as soon as IsAvailable is true.
// Call it again for each wait. Any number of goroutines may select on it; one of
// them can then take the buffer from under the others.
func (p *Local) Available() <-chan struct{} { return p.subscribe(0) }

// AvailableN is Available for IsAvailableN. Unlike a call of GetN, it holds no
// place in line, so smaller requests can keep it waiting.
func (p *Local) AvailableN(n int) <-chan struct{} {
	if n < 1 {
		return signal.Now
	}
	return p.subscribe(n)
}

// An announcement is a channel that has yet to be closed. Their list is sorted by
// buffers, and is never changed in place.
type announcement struct {
	buffers int // 0 stands for IsAvailable
	ready   chan struct{}
	next    *announcement
}

func (p *Local) isDue(buffers int) bool {
	if buffers == 0 {
		return p.IsAvailable()
	}
	return p.IsAvailableN(buffers)
}

func (p *Local) subscribe(buffers int) <-chan struct{} {
	if p.isDue(buffers) {
		return signal.Now
	}
	p.ledger.mu.Lock()
	list, ready := p.available.Load().with(buffers)
	p.available.Store(list)
	p.ledger.announceHopeless(p)
	p.ledger.mu.Unlock()
	p.announce()
	return ready
}

func (p *Local) announce() {
	for a := p.available.Load(); a != nil; a = a.next {
		if p.isDue(a.buffers) {
			p.ledger.mu.Lock()
			p.available.Store(p.available.Load().closing(a.ready))
			p.ledger.mu.Unlock()
		} else if a.buffers > 0 {
			return // and the larger ones are not due either
		}
	}
}

// announceHopeless closes the channels that waiting cannot help, since announce
// stops short of them. It runs under ledger.mu.
func (l *ledger) announceHopeless(p *Local) {
	for a := p.available.Load(); a != nil; a = a.next {
		if l.hopeless(p, a.buffers) != nil {
			p.available.Store(p.available.Load().closing(a.ready))
		} else {
			l.line.largest = max(l.line.largest, a.buffers)
		}
	}
}

// with returns the channel for so many buffers, and a list that has it.
func (a *announcement) with(buffers int) (*announcement, chan struct{}) {
	if a == nil || a.buffers > buffers {
		a = &announcement{buffers, make(chan struct{}), a}
	}
	if a.buffers == buffers {
		return a, a.ready
	}
	rest, ready := a.next.with(buffers)
	return &announcement{a.buffers, a.ready, rest}, ready
}

// closing closes a channel if it is in the list, and returns the list without it.
func (a *announcement) closing(ready chan struct{}) *announcement {
	switch {
	case a == nil:
		return nil
	case a.ready == ready:
		close(ready)
		return a.next
	}
	return &announcement{a.buffers, a.ready, a.next.closing(ready)}
}

// notify tells every kind of waiter to look again. No lock may be held.
func (p *Local) notify() {
	if p.sleepers.Load() > 0 {
		p.wakeSleeper()
	}
	if p.available.Load() != nil {
		p.announce()
	}
	if p.onEvent != nil {
		p.onEvent()
	}
}
