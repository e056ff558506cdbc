package pool

import (
	"time"

	"github.com/headrace/headrace/internal/segment"
)

// This file moves segments between the budget and its pools, under Global.mu.

// claim returns the required segments that p does not own yet.
func (p *Local) claim() int { return max(0, p.share.Required-int(p.owned.Load())) }

func (g *Global) addOwned(p *Local, delta int) {
	g.claims -= p.claim()
	p.owned.Add(int32(delta))
	g.claims += p.claim()
	g.owned += delta
	g.peak = max(g.peak, g.owned)
}

// canSupply reports whether the budget has a segment for p. Segments that some
// pool requires go to no optional share and to no overdraft.
//
// If p is below its size and must go without, it is notified when that may have
// changed. Overdraft is never waited for.
func (g *Global) canSupply(p *Local) bool {
	free, requires := g.total-g.owned, p.claim() > 0
	if free > g.claims || requires && free > 0 {
		return true
	}
	if p.owned.Load() < p.size.Load() && !p.starved {
		p.starved = true
		g.starved = append(g.starved, p)
	}
	if requires {
		p.startRequestTimer()
	} else {
		p.stopRequestTimer()
	}
	return false
}

// supply moves a segment to p, as a parked slot that may still need memory.
func (g *Global) supply(p *Local) (*segment.Slot, error) {
	if !g.lends.Load() && p.owned.Load() >= p.size.Load() && !p.closed.Load() {
		return nil, ErrExhausted
	}
	g.mu.Lock()
	defer g.unlock()
	if p.closed.Load() {
		return nil, ErrClosed
	}
	if !g.canSupply(p) {
		if p.overdue.Load() {
			return nil, ErrRequestTimeout
		}
		return nil, ErrExhausted
	}
	if p.owned.Load() >= p.size.Load() && !p.account.Borrow() {
		return nil, ErrExhausted
	}
	g.addOwned(p, 1)
	slot := p.slots.vacant((*home)(p))
	if last := len(g.idle) - 1; last >= 0 {
		slot.Data, g.idle[last] = g.idle[last], nil
		g.idle = g.idle[:last]
	}
	// Slots freed since the caller looked saw no debt, and no later release may come.
	g.settle(p)
	return slot, nil
}

// retire moves the segment of a parked slot back to the budget.
func (g *Global) retire(p *Local, slot *segment.Slot) {
	if slot.Data != nil && !g.closed {
		g.idle = append(g.idle, slot.Data)
	}
	p.slots.vacate(slot)
	p.account.Repay()
	g.addOwned(p, -1)
	g.dismissIfDrained(p)
	g.feedStarved()
}

// reclaim retires one of p's free slots. If there is none, it leaves every held
// slot watched.
func (g *Global) reclaim(p *Local) bool {
	handle, ok := p.slots.claim(0)
	if ok {
		g.retire(p, handle.Park())
		// Whoever looked just now found the slot taken, or a debt, and went to wait.
		g.notifyLater(p)
	}
	return ok
}

// settle pays p's debt with its free slots. Later releases pay the rest.
func (g *Global) settle(p *Local) {
	for p.account.Owed() > 0 {
		if !g.reclaim(p) {
			return
		}
	}
}

// feedStarved lets starved pools try again if the budget has a free segment. So a
// request timer runs only while its pool is starved and the budget is empty.
func (g *Global) feedStarved() {
	if g.owned == g.total {
		return
	}
	for _, p := range g.starved {
		p.starved = false
		p.stopRequestTimer()
		g.notifyLater(p)
	}
	clear(g.starved)
	g.starved = g.starved[:0]
}

func (p *Local) startRequestTimer() {
	if p.requestTimer.Load() != nil {
		return
	}
	g := p.global
	var timer *time.Timer
	timer = time.AfterFunc(g.config.RequestTimeout, func() {
		g.mu.Lock()
		defer g.unlock()
		if p.requestTimer.Load() == timer {
			p.overdue.Store(true)
			g.notifyLater(p)
		}
	})
	p.requestTimer.Store(timer)
}

func (p *Local) stopRequestTimer() {
	if timer := p.requestTimer.Swap(nil); timer != nil {
		timer.Stop()
		p.overdue.Store(false)
	}
}
