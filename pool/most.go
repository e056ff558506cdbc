package pool

// MostAtOnce returns the largest n for which GetN waits or succeeds. It depends on
// the pool's settings and on the other pools' required shares, and not on what is in use.
func (p *Local) MostAtOnce() int {
	l := p.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	return int(min(p.standing.most(), int64(l.total-l.required+p.standing.Required)))
}
