package pool

import "time"

// This file takes back what pools have borrowed or leave idle, under ledger.mu.
//
// A pool that has been made to give all it can is marked as swept, and is left
// alone until it has had a release or a gain. That keeps a refusal cheap, however
// many pools there are.

// shieldTime is how long a pool that went short within its size keeps its idle
// segments from borrowers. Without it a busy pool would lose them at every lull.
const shieldTime = 100 * time.Millisecond

// Pools that may have idle optional segments are in one of three chains.
const (
	unswept  = iota
	shielded // from borrowers, for now
	spared   // has only what borrowers must leave it
	lenderChains
)

// obtain decides on a request for so many segments, of which p has some idle. It
// takes back from other pools as much as that needs and they have to give.
func (l *ledger) obtain(p *Local, segments, idle int) (petition, bool) {
	for owned := p.standing.owned; ; {
		// A blocked call can have its own pool's loan called in.
		ask := p.standing.petition(segments, max(0, idle-(owned-p.standing.owned)), p.queued.Load())
		switch {
		case l.grants(p, ask):
			return ask, true
		case ask.level() == Unlimited || ask.loan > l.stock.level:
			return ask, false
		case ask.rank == rankFair: // sizes add up to the budget, so only loans are in the way
			if l.borrowers > 0 {
				p.shield = time.Since(l.created) + shieldTime
			}
			if !l.callIn(0) {
				return ask, false
			}
		case !l.callIn(ask.loan) && !l.sweep(p, ask.loan > 0):
			return ask, false
		}
	}
}

// repayLevel returns the loan that a pool may keep.
func (l *ledger) repayLevel() int {
	if l.stock.isOvercharged() {
		return 0
	}
	return l.stock.level
}

// relieve takes back the idle segments that charges stand for.
func (l *ledger) relieve() {
	for more := true; more && l.stock.isOvercharged(); {
		more = l.callIn(0) || l.sweep(nil, false)
	}
}

// callIn takes one segment from the largest loan above level, or else has that
// pool repay as it releases. It returns false if there is nothing left to do.
func (l *ledger) callIn(level int) bool {
	p := l.debtors.front()
	if p == nil || p.standing.owned-p.standing.size <= level {
		return false
	}
	p.swept.Store(true)
	if !l.reclaim(p) {
		l.debtors.remove(&p.inDebtors)
	}
	return true
}

// rankDebtor follows a change in what p owns or may own.
func (l *ledger) rankDebtor(p *Local) {
	if p.standing.limit > p.standing.size || p.inDebtors.pool != nil {
		l.sortDebtor(p)
	}
}

func (l *ledger) sortDebtor(p *Local) {
	if s := &p.standing; min(s.owned, s.limit) > s.size {
		l.debtors.set(&p.inDebtors, p, s.size-s.owned, 0)
	} else {
		l.debtors.remove(&p.inDebtors)
	}
}

// sweep takes idle optional segments from one pool other than the waiting one. It
// returns false if there is no such pool.
func (l *ledger) sweep(waiting *Local, forLoan bool) bool {
	for state := range l.lenders {
		for p := range l.lenders[state].all() {
			switch {
			case p == waiting:
				continue
			case forLoan:
				l.sweepForLoan(p)
			default:
				p.lenderLink.remove()
				p.swept.Store(true)
				l.trim(p, p.standing.Required)
			}
			return true
		}
		if forLoan {
			break
		}
	}
	return false
}

func (l *ledger) sweepForLoan(p *Local) {
	now := time.Since(l.created)
	if p.shield > now {
		l.lenders[shielded].add(&p.lenderLink, p)
		l.scheduleRound()
		return
	}
	l.lenders[spared].add(&p.lenderLink, p)
	p.swept.Store(true)
	if p.queued.Load() { // it has a use for what it has saved
		return
	}
	inUse := max(0, p.Held()-l.countIdle(p, Unlimited))
	if inUse > 0 {
		p.shield = now + roundDelay // a sweep slows its releases
	}
	l.trim(p, max(p.standing.Required, inUse+min(inUse, p.Held()-inUse)))
}

// unsweep follows a release or a gain, after which p may come to have idle segments.
func (l *ledger) unsweep(p *Local) {
	if p.swept.Load() {
		p.swept.Store(false)
	}
	l.rankDebtor(p)
	if p.standing.owned > p.standing.Required {
		if p.lenderLink.in != &l.lenders[shielded] {
			l.lenders[unswept].add(&p.lenderLink, p)
		}
		l.stirOthers(p)
	}
}
