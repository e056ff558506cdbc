package pool

// This file keeps the guarantee, under ledger.mu. Free segments are set aside for
// the required ones that a pool does not own, and then nobody else can have them.
// A pool for which there are too few is short. It gets the next that come free:
// first those of its own guarantee, and then any, in the order of falling short.

// A guarantee is a required share that outlives pools.
type guarantee struct {
	segments int
	short    chain[Local] // of the pools made from it
}

// cover follows a change in what p requires or owns.
func (l *ledger) cover(p *Local) {
	for ; p != nil; p = p.guarantor {
		l.back(p)
	}
	l.backAll(&l.short)
}

func (l *ledger) backAll(short *chain[Local]) {
	for short.first != nil && l.stock.surplus() > 0 {
		l.back(short.front())
	}
}

// back sets aside what p lacks, as far as the surplus goes, or frees what it no
// longer needs. A guarantee's reserve stands in for its pools, and comes after them.
func (l *ledger) back(p *Local) {
	isShort := false
	if g := p.guarantee; g != nil {
		l.backAll(&g.short)
		isShort = g.short.first != nil
	}
	change := min(p.standing.lack(), l.stock.surplus())
	p.standing.backed += change
	l.stock.backed += change
	if change > 0 || p.standing.lack() == 0 {
		l.endWithholding(p)
	}
	l.line.touch(p)

	switch {
	case !isShort && p.standing.lack() == 0:
		p.shortLink.remove()
	case p.guarantor != nil:
		p.guarantor.guarantee.short.add(&p.shortLink, p)
	default:
		l.short.add(&p.shortLink, p)
	}
}
