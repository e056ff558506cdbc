package pool

import (
	"fmt"
	"math/bits"
)

// This file decides each pool's size. All of it runs under ledger.mu.

func (l *ledger) admit(p *Local, share Share) error {
	if g := p.guarantor; g != nil {
		if free := g.standing.Required + p.standing.Required; share.Required > free {
			return fmt.Errorf("within a guarantee: %w", &ShortageError{share.Required, free, g.guaranteed, l.config.SegmentSize})
		}
		return nil
	}
	return l.shortage(p, share.Required)
}

// shortage returns an error if the other pools' required shares leave p too few segments.
func (l *ledger) shortage(p *Local, needed int) error {
	if free := l.total - l.required + p.standing.Required; needed > free {
		return &ShortageError{Needed: needed, Free: free, Total: l.total, SegmentSize: l.config.SegmentSize}
	}
	return nil
}

// setShare records an admitted share and brings all sizes in line with it.
func (l *ledger) setShare(p *Local, share Share) {
	if g := p.guarantor; g != nil {
		rest := g.standing.Required + p.standing.Required - share.Required
		l.recordShare(g, Share{rest, rest})
		l.setSize(g, rest)
	}
	share.Max = min(share.Max, Unlimited)
	l.recordShare(p, share)

	spare := max(0, l.total-l.required-l.stock.headroom)
	wasRationed := l.rationed
	l.rationed = l.appetite > int64(spare)
	if (l.rationed || wasRationed) && !l.closed {
		l.redistribute(spare)
	} else {
		l.setSize(p, share.Max)
	}
	l.lineMoves = true
	l.unsweep(p)
	l.sweepLater()
}

func (l *ledger) recordShare(p *Local, share Share) {
	l.required += share.Required - p.standing.Required
	l.appetite += int64(share.optional() - p.standing.optional())
	l.addClaim(p, -1)
	p.standing.Share = share
	l.addClaim(p, +1)
	l.listIfLender(p)
	if p.standing.claim() == 0 {
		l.endWithholding(p)
	}
}

// redistribute deals out the spare segments in proportion to the optional
// shares. Rounding a running sum makes the parts add up exactly.
func (l *ledger) redistribute(spare int) {
	weight := func(p *Local) uint64 { return uint64(min(spare, p.standing.optional())) }
	var total uint64
	for e := l.pools.Front(); e != nil; e = e.Next() {
		total += weight(e.Value.(*Local))
	}
	deal := min(uint64(spare), total)

	var sum, dealt uint64
	for e := l.pools.Front(); e != nil; {
		p := e.Value.(*Local)
		e = e.Next() // before a closed pool can leave the list
		before := dealt
		if w := weight(p); w > 0 {
			sum += w
			hi, lo := bits.Mul64(deal, sum)
			dealt, _ = bits.Div64(hi, lo, total)
		}
		l.setSize(p, p.standing.Required+int(dealt-before))
	}
}

func (l *ledger) setSize(p *Local, size int) {
	if size != p.standing.size {
		p.standing.size = size
		p.size.Store(int32(size))
		l.setLimit(p)
	}
}

func (l *ledger) setCeiling(p *Local, ceiling int) {
	if old := int(p.ceiling.Load()); ceiling != old {
		l.borrowers += min(ceiling, 1) - min(old, 1)
		p.ceiling.Store(int32(min(ceiling, Unlimited)))
		l.setLimit(p)
		l.lineMoves = true
	}
}

func (l *ledger) setLimit(p *Local) {
	old, limit, owned := p.standing.limit, max(p.standing.size, int(p.ceiling.Load())), p.standing.owned
	p.standing.limit = limit
	if owned > min(old, p.standing.size) { // otherwise nothing was owed, and nothing is
		p.account.Rebase(owned, limit)
		l.settle(p)
	}
	if limit > old && owned >= old && old > 0 {
		l.notifyLater(p)
	}
}

func (s Share) optional() int { return s.Max - s.Required }
