package pool

// This file keeps the pools that wait for segments, under ledger.mu. A pool waits
// for its first blocked call, or else for the smallest request that it was refused.

// crowd is the number of refused pools that may all be woken for one segment.
const crowd = 8

// A line orders the waiting pools in three ways. In each, if the first cannot be
// served then the rest cannot or must not be, so no event has to walk them.
type line struct {
	all   ranking // by level, and then by need
	soles ranking // by need
	// queue has, by arrival, the blocked calls that rank as sole or fair, and the
	// fair requests for one segment. Segments are saved up for its first.
	queue chain[Local]

	touched  []*Local // whose petitions may be out of date
	blocked  int      // pools with blocked calls
	largest  int      // no request in line is larger
	promised []*Local
}

// A place is a pool's part in the line.
type place struct {
	waiters chain[waiter]
	ask     petition
	wanted  int  // the segments of a refused request, or 0
	doubted bool // the pool was told to ask again, and has not yet
	touched bool

	inAll, inSoles ticket
	inQueue        link[Local]
}

func (p *Local) isInLine() bool { return p.place != nil && p.inAll.pool != nil }

func (p *Local) takePlace() {
	if p.place == nil {
		p.place = new(place)
	}
}

// touch has p's petition worked out again before the lock is released.
func (q *line) touch(p *Local) {
	if p.place != nil && !p.touched && (p.inAll.pool != nil || p.waiters.first != nil) {
		p.touched, q.touched = true, append(q.touched, p)
	}
}

// isBehind reports whether a pool other than p is first in the queue.
func (q *line) isBehind(p *Local) bool { return q.queue.first != nil && q.queue.front() != p }

func (l *ledger) grants(p *Local, ask petition) bool { return l.stock.grants(ask, l.line.isBehind(p)) }

// enlist has p wait for a request of so many segments.
func (l *ledger) enlist(p *Local, segments int, ask petition) {
	q, isNew := &l.line, !p.isInLine()
	p.ask, q.largest = ask, max(q.largest, segments)
	q.all.set(&p.inAll, p, ask.level(), ask.need)
	if ask.rank == rankSole {
		q.soles.set(&p.inSoles, p, ask.need, 0)
	} else {
		q.soles.remove(&p.inSoles)
	}
	if (ask.rank == rankSole || ask.rank == rankFair) && (p.queued.Load() || segments == 1) {
		q.queue.add(&p.inQueue, p)
	} else {
		p.inQueue.remove()
	}
	if p.standing.lack() > 0 {
		l.beginWithholding(p)
	}
	if l.updateLevel(); isNew && ask.level() < Unlimited {
		l.stirOthers(p)
	}
}

func (l *ledger) delist(p *Local) {
	if !p.isInLine() {
		return
	}
	l.line.all.remove(&p.inAll)
	l.line.soles.remove(&p.inSoles)
	p.inQueue.remove()
	l.endWithholding(p)
	if l.updateLevel(); p.ask.level() < Unlimited {
		l.stirOthers(p) // those that p outranked have not swept
	}
}

func (l *ledger) updateLevel() {
	l.stock.level = Unlimited
	if first := l.line.all.front(); first != nil {
		l.stock.level = first.ask.level()
	}
}

// consider returns nil if p can have so many segments now, counting those that it
// has idle. Otherwise it sees to it that p is notified when that may have changed.
func (l *ledger) consider(p *Local, segments, idle int) (petition, error) {
	switch {
	case p.closed.Load():
		return petition{}, ErrClosed
	case p.queued.Load():
		return petition{}, ErrExhausted
	}
	ask, ok := l.obtain(p, segments, idle)
	if ok {
		return ask, nil
	}
	return ask, l.refuse(p, segments, ask)
}

func (l *ledger) refuse(p *Local, segments int, ask petition) error {
	switch p.takePlace(); {
	case segments == 1 && ask.rank >= rankOverdraft: // a release or a new limit notifies
	case p.wanted == 0 || p.doubted || segments <= p.wanted:
		p.wanted, p.doubted = segments, false
		l.enlist(p, segments, ask)
	default:
		l.line.touch(p)
	}
	if p.withholding.Load().isOverdue() {
		return ErrRequestTimeout
	}
	return ErrExhausted
}

// serveLine grants all that can be granted, and calls in the loans that stand in the way of the rest.
func (l *ledger) serveLine() {
	for q := &l.line; ; {
		if len(q.touched) > 0 {
			p := pop(&q.touched)
			p.touched = false
			l.review(p)
		} else if p := l.firstServable(); p != nil {
			l.review(p)
		} else if !l.callIn(l.repayLevel()) {
			return
		}
	}
}

func (l *ledger) firstServable() *Local {
	for _, p := range [...]*Local{l.line.queue.front(), l.line.soles.front(), l.line.all.front()} {
		if p != nil && l.grants(p, p.ask) {
			return p
		}
	}
	return nil
}

// review serves p as far as it can, and lists it for what is left.
func (l *ledger) review(p *Local) {
	for p.waiters.first != nil {
		if !l.serveWaiter(p) {
			return
		}
		p.inQueue.remove() // the next takes its turn after the other pools
	}
	if p.wanted == 0 || l.serveRefused(p) {
		l.delist(p)
	}
}

// serveRefused tells p to ask again if that is worth it, and reports whether it did.
func (l *ledger) serveRefused(p *Local) bool {
	if l.hopeless(p, p.wanted) == nil {
		ask, ok := l.obtain(p, p.wanted, l.countIdle(p, p.wanted))
		switch q := &l.line; {
		case p.wanted == 1 && ask.rank >= rankOverdraft:
		case !ok:
			l.enlist(p, p.wanted, ask)
			return false
		case ask.need > 0 && (l.borrowers > 0 || q.blocked > 0 || q.all.len() > crowd):
			l.promise(p, ask.need) // or others would have them before p could come back
		}
	}
	p.wanted = 0
	l.notifyLater(p)
	return true
}

// promise keeps more segments for p's next request, until the next round.
func (l *ledger) promise(p *Local, segments int) {
	if p.standing.promised == 0 {
		l.line.promised = append(l.line.promised, p)
	}
	p.standing.promised += segments
	l.stock.promised += segments
	l.stir()
}

func (l *ledger) endPromise(p *Local) {
	l.stock.promised -= p.standing.promised
	p.standing.promised = 0
	l.line.touch(p)
}

func (l *ledger) endPromises() {
	for len(l.line.promised) > 0 {
		l.endPromise(pop(&l.line.promised))
	}
	l.backAll(&l.short)
}

// recheckLine follows a rise of the required shares, which can make a request hopeless.
func (l *ledger) recheckLine() {
	if q := &l.line; q.largest > l.total-l.required+1 {
		q.largest = 0
		for _, t := range q.all.tickets {
			q.touch(t.pool)
			l.announceHopeless(t.pool)
		}
	}
}
