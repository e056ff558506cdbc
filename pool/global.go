package pool

import (
	"slices"

	"github.com/headrace/headrace/overdraft"
)

// A Global is a memory budget. Its methods are safe for concurrent use.
type Global struct {
	ledger *ledger
	// reserve is set if this is a guarantee. It is a pool that is never used, and
	// requires the part of the guarantee that no other does.
	reserve *Local
}

// NewGlobal returns a budget. It allocates no segment until one is used.
func NewGlobal(config Config) (*Global, error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	return &Global{ledger: newLedger(config)}, nil
}

// SegmentSize returns the size of every buffer.
func (g *Global) SegmentSize() int { return g.ledger.config.SegmentSize }

// NewLocal admits a pool, or returns a [*ShortageError] if its required share
// cannot be guaranteed. It does not wait: if other pools hold optional buffers
// that the new pool requires, its first requests wait for those.
func (g *Global) NewLocal(config LocalConfig) (*Local, error) { return g.newLocal(config, false) }

// Guarantee sets a required share aside that outlives pools, or returns a
// [*ShortageError]. The result stands for the same budget wherever one is needed.
// Pools made from it take their required shares out of those segments and give
// them back when they close, so their successors never wait for a neighbour.
// Close it to give the share up.
func (g *Global) Guarantee(segments int) (*Global, error) {
	reserve, err := g.newLocal(LocalConfig{Share: Share{segments, segments}}, true)
	if err != nil {
		return nil, err
	}
	return &Global{g.ledger, reserve}, nil
}

func (g *Global) newLocal(config LocalConfig, isReserve bool) (*Local, error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	account, err := overdraft.New(config.Overdraft)
	if err != nil {
		return nil, err
	}
	l := g.ledger
	p := newLocal(l, config, account)
	if p.guarantor = g.reserve; isReserve {
		p.guarantee = &guarantee{segments: config.Required}
	}

	l.mu.Lock()
	defer l.unlock()
	if l.closed || g.reserve != nil && g.reserve.closed.Load() {
		return nil, ErrClosed
	}
	if err := l.admit(p, config.Share); err != nil {
		return nil, err
	}
	l.enrol(p)
	l.setCeiling(p, config.Ceiling)
	l.setShare(p, config.Share)
	return p, nil
}

// ReleaseIdle hands every segment that is not in use back to the Go runtime, and
// returns their size in bytes. They are allocated again when needed.
func (g *Global) ReleaseIdle() int64 {
	l := g.ledger
	l.mu.Lock()
	defer l.unlock()
	for p := range l.pools.all() {
		l.trim(p, 0)
	}
	released := l.bytes(len(l.idle))
	l.idle = nil
	return released
}

// Close closes every pool and frees the memory. It returns a [*LeakError] if
// buffers or leases are still held; they stay valid until they are released.
// Closing a guarantee closes only the pools that were made from it.
func (g *Global) Close() error {
	l := g.ledger
	l.mu.Lock()
	defer l.unlock()
	if g.reserve == nil {
		l.closed, l.idle = true, nil
		l.cancelRound()
	}
	pools := slices.DeleteFunc(l.pools.members(), func(p *Local) bool { return !p.isUnder(g.reserve) })
	for _, p := range slices.Backward(pools) { // a guarantee after its pools
		l.closePool(p)
	}
	var leak LeakError
	for _, p := range pools {
		leak.Leased += p.leased()
		for slot := range p.slots.held() {
			leak.Buffers++
			if stack := slot.Taker(); stack != "" && !slices.Contains(leak.Stacks, stack) {
				leak.Stacks = append(leak.Stacks, stack)
			}
		}
	}
	if leak.Buffers > 0 || leak.Leased > 0 {
		return &leak
	}
	return nil
}

// isUnder reports whether p is a guarantee's reserve or was made from it. All pools are under nil.
func (p *Local) isUnder(reserve *Local) bool {
	return p == reserve || p != nil && p.guarantor.isUnder(reserve)
}
