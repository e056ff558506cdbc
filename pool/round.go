package pool

import "time"

// This file has the ledger's timer. While pools wait and others move, it runs a
// round that has the waiting ones look again. A budget at a standstill has no timer.

// roundDelay is how soon a waiting pool gets segments that have fallen idle elsewhere.
const roundDelay = 10 * time.Millisecond

// stirOthers asks for a round if anybody but p waits for the budget.
func (l *ledger) stirOthers(p *Local) {
	if l.stock.level < Unlimited && (l.line.all.len() > 1 || !p.isInLine()) || l.stock.isOvercharged() {
		l.stir()
	}
}

func (l *ledger) stir() {
	l.stirred = true
	l.scheduleRound()
}

func (l *ledger) scheduleRound() {
	if l.nextRound == nil && !l.closed {
		l.nextRound = time.AfterFunc(roundDelay, l.round)
	}
}

func (l *ledger) cancelRound() {
	if l.nextRound != nil {
		l.nextRound.Stop()
	}
}

func (l *ledger) round() {
	l.mu.Lock()
	defer l.unlock()
	stirred, now := l.stirred, time.Since(l.created)
	l.nextRound, l.stirred = nil, false
	l.endPromises()
	for p := range l.lenders[shielded].all() {
		if p.shield > now {
			l.scheduleRound()
		} else {
			l.lenders[unswept].add(&p.lenderLink, p)
			stirred = true
		}
	}
	l.relieve()

	// A refused pool keeps its place only by asking again.
	for _, t := range l.line.all.tickets {
		switch p := t.pool; {
		case p.queued.Load() || p.standing.lack() > 0:
			l.line.touch(p)
		case p.doubted:
			p.wanted = 0
			l.line.touch(p)
		case stirred && p.ask.level() < Unlimited:
			p.doubted = true
			l.notifyLater(p)
			l.scheduleRound()
		}
	}
}
