package pool

import "time"

// LocalStats is a snapshot of a pool. Its counts are segments.
type LocalStats struct {
	Size          int
	Held          int // taken from the budget, in use or not, those behind leases included
	InUse         int
	Overdraft     int // held beyond Size and the ceiling
	PeakOverdraft int
	Leased        int64 // bytes
	// Withheld is the time spent waiting for required buffers that other pools held.
	Withheld time.Duration
}

// Stats returns a snapshot. It looks at each held segment.
func (p *Local) Stats() LocalStats {
	var leased int64
	if p.leaseSegments.Load() > 0 {
		p.ledger.mu.Lock()
		leased = p.leased()
		p.ledger.mu.Unlock()
	}
	var withheld time.Duration
	if w := p.withholding.Load(); w != nil {
		withheld = w.total()
	}
	return LocalStats{
		Size: p.Size(), Held: p.Held(), InUse: p.slots.countHeld(),
		Overdraft: p.account.Owed(), PeakOverdraft: p.account.Peak(), Leased: leased, Withheld: withheld,
	}
}

// GlobalStats is a snapshot of a budget. Its counts are segments.
type GlobalStats struct {
	SegmentSize int
	Total       int
	Headroom    int
	Required    int // guaranteed to pools
	Allocated   int // backed by memory
	Held        int // with pools, in use or not, those behind leases included
	PeakHeld    int
	InUse       int // handed out as buffers
	Pools       int
	// Leased and Charged are the bytes that are counted without being in a segment.
	// The first lie within Held, and the second come on top of it.
	Leased, Charged int64
	// Starved is the number of pools that wait for required buffers which others
	// still hold, and Withheld the time that all pools have ever spent so.
	Starved  int
	Withheld time.Duration
}

// Stats returns a snapshot, for a guarantee too of the whole budget. It looks at
// each held segment, so that getting and releasing need keep no count.
func (g *Global) Stats() GlobalStats {
	l := g.ledger
	l.mu.Lock()
	held := l.total - l.stock.free
	stats := GlobalStats{
		SegmentSize: l.config.SegmentSize, Total: l.total, Headroom: l.stock.headroom, Required: l.required,
		Allocated: held - l.leaseSegments + len(l.idle), Held: held, PeakHeld: l.peak, Pools: l.open, Charged: l.charged, Withheld: l.withheld,
	}
	pools := l.pools.members()
	if l.leaseSegments > 0 {
		for _, p := range pools {
			stats.Leased += p.leased()
		}
	}
	for _, t := range l.line.all.tickets {
		if w := t.pool.withholding.Load(); w.isUnderWay() {
			stats.Starved++
			stats.Withheld += time.Since(w.since)
		}
	}
	l.mu.Unlock()
	for _, p := range pools {
		stats.InUse += p.slots.countHeld()
	}
	// Segments can change pools during the count, and be seen in both.
	stats.InUse = min(stats.InUse, stats.Held)
	return stats
}

// Ahead returns the number of pools whose turn comes before this one's, or would if
// it had to wait for the budget now. While it falls, the budget's line is moving.
func (p *Local) Ahead() (pools int) {
	l := p.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	for other := range l.line.queue.all() {
		if other == p {
			break
		}
		pools++
	}
	return pools
}
