package pool

import "math/bits"

// This file decides each pool's size. All of it runs under Global.mu.

func (g *Global) admit(p *Local, share Share) error {
	if free := g.total - g.required + p.share.Required; share.Required > free {
		return &ShortageError{Needed: share.Required, Free: free, Total: g.total, SegmentSize: g.config.SegmentSize}
	}
	return nil
}

// setShare records an admitted share and brings all sizes in line with it.
func (g *Global) setShare(p *Local, share Share) {
	share.Max = min(share.Max, Unlimited)
	g.required += share.Required - p.share.Required
	g.appetite += int64(share.optional() - p.share.optional())
	g.claims -= p.claim()
	p.share = share
	g.claims += p.claim()
	if p.claim() == 0 {
		p.stopRequestTimer()
	} else if p.starved {
		g.notifyLater(p) // its waiters may now be owed buffers, and need a timer
	}

	spare := g.total - g.required
	wasRationed := g.rationed
	g.rationed = g.appetite > int64(spare)
	if (g.rationed || wasRationed) && !g.closed {
		g.redistribute(spare)
	} else {
		g.setSize(p, share.Max)
	}
	g.feedStarved()
}

// redistribute deals out the spare segments in proportion to the optional
// shares. Rounding a running sum makes the parts add up exactly.
func (g *Global) redistribute(spare int) {
	weight := func(p *Local) uint64 { return uint64(min(spare, p.share.optional())) }
	var total uint64
	for e := g.pools.Front(); e != nil; e = e.Next() {
		total += weight(e.Value.(*Local))
	}
	deal := min(uint64(spare), total)

	var sum, dealt uint64
	for e := g.pools.Front(); e != nil; {
		p := e.Value.(*Local)
		e = e.Next() // before a closed pool can leave the list
		before := dealt
		if w := weight(p); w > 0 {
			sum += w
			hi, lo := bits.Mul64(deal, sum)
			dealt, _ = bits.Div64(hi, lo, total)
		}
		g.setSize(p, p.share.Required+int(dealt-before))
	}
}

func (g *Global) setSize(p *Local, size int) {
	old := int(p.size.Load())
	if size == old {
		return
	}
	p.size.Store(int32(size))
	owned := int(p.owned.Load())
	if owned > min(old, size) { // otherwise nothing was owed, and nothing is
		p.account.Rebase(owned, size)
		g.settle(p)
	}
	if size > old && owned >= old && old > 0 {
		g.notifyLater(p)
	}
}

func (s Share) optional() int { return s.Max - s.Required }
