package pool

import (
	"fmt"
	"math/bits"
)

// This file decides each pool's size. All of it runs under ledger.mu.

func (l *ledger) admit(p *Local, share Share) error {
	if g := p.guarantor; g != nil {
		if free := g.standing.Required + p.standing.Required; share.Required > free {
			return fmt.Errorf("within a guarantee: %w", &ShortageError{share.Required, free, g.guarantee.segments, l.config.SegmentSize})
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

// setShare records an admitted share, and has all sizes brought in line with it.
func (l *ledger) setShare(p *Local, share Share) {
	if g := p.guarantor; g != nil {
		rest := g.standing.Required + p.standing.Required - share.Required
		l.recordShare(g, Share{rest, rest})
		l.setSize(g, rest)
		l.stock.backed -= g.standing.backed // p has the first call on it
		g.standing.backed = 0
	}
	share.Max = min(share.Max, Unlimited)
	l.recordShare(p, share)
	if l.cover(p); l.short.first != nil {
		l.endPromises()
	}

	wasRationed := l.rationed
	l.rationed = l.appetite > int64(l.spare())
	l.reshared = l.reshared || (l.rationed || wasRationed) && !l.closed
	if !l.reshared || share.optional() == 0 {
		l.setSize(p, share.Max)
	}
	l.unsweep(p)
	l.recheckLine()
}

func (l *ledger) recordShare(p *Local, share Share) {
	l.required += share.Required - p.standing.Required
	l.appetite += int64(share.optional() - p.standing.optional())
	p.standing.Share = share
}

func (l *ledger) spare() int { return max(0, l.total-l.required-l.stock.headroom) }

// redistribute deals out the spare segments in proportion to the optional
// shares. Rounding a running sum makes the parts add up exactly.
func (l *ledger) redistribute() {
	l.reshared = false
	spare := l.spare()
	weight := func(p *Local) uint64 { return uint64(min(spare, p.standing.optional())) }
	var total uint64
	for p := range l.pools.all() {
		total += weight(p)
	}
	deal := min(uint64(spare), total)

	var sum, dealt uint64
	for p := range l.pools.all() {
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
	}
}

func (l *ledger) setLimit(p *Local) {
	old, limit, owned := p.standing.limit, max(p.standing.size, int(p.ceiling.Load())), p.standing.owned
	p.standing.limit = limit
	if owned > min(old, p.standing.size) { // otherwise nothing was owed, and nothing is
		p.account.Rebase(owned, limit)
		l.settle(p)
	}
	l.rankDebtor(p)
	l.line.touch(p)
	if limit > old && owned >= old && old > 0 {
		l.notifyLater(p)
	}
}

func (s Share) optional() int { return s.Max - s.Required }
