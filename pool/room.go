package pool

// This file keeps a pool's leases. The pool owns segments for them that have no
// slot. Those that fall empty stay, so that the next lease needs no lock, and are
// idle: a buffer, a debt or a sweep can take them.

// useRoom counts a lease against the segments that the pool has for leases.
func (p *Local) useRoom(bytes int64) bool {
	for room := p.room.Load(); room >= bytes; room = p.room.Load() {
		if p.room.CompareAndSwap(room, room-bytes) {
			return true
		}
	}
	return false
}

// unleased returns how many of those segments are empty.
func (p *Local) unleased() int { return int(p.room.Load() >> p.ledger.shift) }

func (p *Local) endLease(bytes int64) {
	if p.room.Add(bytes) > p.ledger.bytes(int(p.leaseSegments.Load())) {
		p.checkLeases(bytes)
	}
	if p.queued.Load() || p.isCalledOn() {
		p.report(nil)
	}
	p.notify()
}

// checkLeases takes the lock, since the room and the segments may just be changing.
func (p *Local) checkLeases(released int64) {
	p.ledger.mu.Lock()
	defer p.ledger.mu.Unlock()
	if p.leased() < 0 {
		p.room.Sub(released)
		panic("headrace: copies of one lease were released")
	}
}

// The rest of this file runs under ledger.mu.

// leased returns the sum of the leases.
func (p *Local) leased() int64 { return p.ledger.bytes(int(p.leaseSegments.Load())) - p.room.Load() }

// fillLease makes room out of granted segments and idle slots, and uses it. It
// fails if calls without the lock have taken some of what was counted on.
func (l *ledger) fillLease(p *Local, bytes int64, ask petition) bool {
	room := p.room.Load()
	missing := l.segments(bytes - room)
	own := missing - ask.segments
	if own < 0 || !l.save(p, own) || !p.room.CompareAndSwap(room, room+l.bytes(missing)-bytes) {
		return false
	}
	for range own {
		l.strip(p, pop(&p.saved))
	}
	l.addLeaseSegments(p, missing)
	l.give(p, ask)
	return true
}

// takeRoom takes an empty segment away from the leases. The pool still owns it.
func (l *ledger) takeRoom(p *Local) bool {
	ok := p.useRoom(l.bytes(1))
	if ok {
		l.addLeaseSegments(p, -1)
	}
	return ok
}

func (l *ledger) addLeaseSegments(p *Local, delta int) {
	p.leaseSegments.Add(int32(delta))
	l.leaseSegments += delta
}
