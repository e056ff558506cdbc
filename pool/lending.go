package pool

import (
	"slices"
	"time"
)

// This file takes back what pools have borrowed or leave idle, under ledger.mu.

const (
	// sweepDelay is how soon a waiting pool gets segments that have fallen idle elsewhere.
	sweepDelay = 10 * time.Millisecond
	// shieldTime is how long a pool that went short within its size keeps its idle
	// segments from borrowers. Without it a busy pool would lose them at every lull.
	shieldTime = 100 * time.Millisecond
)

func (l *ledger) listIfLender(p *Local) {
	switch lends := p.Held() > p.standing.Required; {
	case lends == (p.lenderAt > 0):
	case lends:
		l.lenders = append(l.lenders, p)
		p.lenderAt = len(l.lenders)
	default:
		last := len(l.lenders) - 1
		l.lenders[last].lenderAt = p.lenderAt
		l.lenders[p.lenderAt-1], l.lenders[last] = l.lenders[last], nil
		l.lenders, p.lenderAt = l.lenders[:last], 0
	}
}

// recomputeLevel sets the level to the smallest loan that a pool in line waits for.
func (l *ledger) recomputeLevel() {
	level := Unlimited
	for _, p := range l.line {
		if ask := l.awaits(p); ask.segments > 0 && ask.rank <= rankLoan {
			level = min(level, ask.loan)
		}
	}
	l.setLevel(level)
}

// setLevel has the pools that have borrowed more than level start to repay.
func (l *ledger) setLevel(level int) {
	old := l.stock.level
	if level != old {
		l.stock.level = level
		l.level.Store(int32(level))
	}
	if level >= old || l.borrowers == 0 {
		return
	}
	for _, p := range slices.Backward(l.lenders) { // p may leave the list, and the last take its place
		l.settle(p)
	}
}

// sweep takes back idle optional segments for a pool that must wait. Sizes add
// up to the budget, so a fair petition needs only what has been borrowed.
//
// A pool that has been swept is left alone until it has had a release, which
// keeps a refusal cheap. That release sets a timer if pools are still waiting.
func (l *ledger) sweep(waiting *Local, rank rank) {
	if rank == rankFair {
		if l.borrowers > 0 {
			waiting.shielded = time.Since(l.created) + shieldTime
		}
		return
	}
	for _, p := range slices.Backward(l.lenders) {
		switch {
		case p == waiting || rank == rankLoan && p.swept.Load():
		case rank < rankLoan:
			p.swept.Store(true)
			l.trim(p, p.standing.Required)
		case p.shielded > 0 && p.shielded > time.Since(l.created):
			l.sweepLater()
		default:
			p.swept.Store(true)
			inUse := p.Held() - p.slots.watchAll()
			l.trim(p, max(p.standing.Required, 2*inUse))
		}
	}
}

// unsweep follows a release or a gain, after which p may come to have idle segments.
func (l *ledger) unsweep(p *Local) {
	if p.swept.Load() {
		p.swept.Store(false)
	}
	if p.lenderAt > 0 && (len(l.line) > 1 || !p.inLine) {
		l.sweepLater()
	}
}

// promise keeps segments for p's next request, until the next sweep.
func (l *ledger) promise(p *Local, segments int) {
	if segments > 0 && !slices.Contains(l.promisees, p) {
		l.promisees = append(l.promisees, p)
		l.sweepLater()
	}
	l.stock.promised += segments - p.standing.promised
	p.standing.promised = segments
}

func (l *ledger) sweepLater() {
	if l.nextSweep == nil && len(l.line) > 0 {
		l.nextSweep = time.AfterFunc(sweepDelay, l.sweepForLine)
	}
}

func (l *ledger) stopSweeping() {
	if l.nextSweep != nil {
		l.nextSweep.Stop()
	}
}

func (l *ledger) sweepForLine() {
	l.mu.Lock()
	defer l.unlock()
	for _, p := range l.promisees {
		l.promise(p, 0)
	}
	l.promisees, l.nextSweep, l.lineMoves = nil, nil, true

	var neediest *Local
	best := rankOverdraft
	for _, p := range l.line {
		if rank := l.awaits(p).rank; rank < best && rank != rankFair {
			neediest, best = p, rank
		}
	}
	if neediest != nil {
		l.sweep(neediest, best)
	}
}
