package pool

import (
	"container/list"
	"slices"
	"sync"

	"go.uber.org/atomic"

	"github.com/headrace/headrace/overdraft"
)

// A Global is a memory budget. Its methods are safe for concurrent use.
type Global struct {
	config Config
	total  int
	lends  atomic.Bool // a segment is free that no pool requires; spares overdraft a futile lock

	// mu guards the books of the budget and of all its pools. Whoever changes
	// them leaves through unlock, which notifies pools only once mu is free.
	mu       sync.Mutex
	closed   bool
	pools    list.List // of *Local, oldest first; a closed pool stays until it owns nothing
	open     int       // pools not closed
	idle     [][]byte  // allocated memory that no pool owns
	owned    int       // segments that pools own, in use or not
	peak     int
	required int   // sum of the required shares
	claims   int   // required segments that their pools do not own yet
	appetite int64 // sum of the optional shares
	rationed bool  // some pool is below its Max
	starved  []*Local
	toNotify []*Local
}

// NewGlobal returns a budget. It allocates no segment until one is used.
func NewGlobal(config Config) (*Global, error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	return &Global{config: config, total: int(config.Memory / int64(config.SegmentSize))}, nil
}

// SegmentSize returns the size of every buffer.
func (g *Global) SegmentSize() int { return g.config.SegmentSize }

// NewLocal admits a pool, or returns a [*ShortageError] if its required share
// cannot be guaranteed. It does not wait: if other pools hold optional buffers
// that the new pool requires, its first requests wait for those.
func (g *Global) NewLocal(config LocalConfig) (*Local, error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	account, err := overdraft.New(config.Overdraft)
	if err != nil {
		return nil, err
	}
	p := newLocal(g, config, account)

	g.mu.Lock()
	defer g.unlock()
	if g.closed {
		return nil, ErrClosed
	}
	if err := g.admit(p, config.Share); err != nil {
		return nil, err
	}
	p.entry = g.pools.PushBack(p)
	g.open++
	g.setShare(p, config.Share)
	return p, nil
}

// ReleaseIdle hands every segment that is not in use back to the Go runtime, and
// returns their size in bytes. They are allocated again when needed.
func (g *Global) ReleaseIdle() int64 {
	g.mu.Lock()
	defer g.unlock()
	for _, p := range g.members() {
		for g.reclaim(p) {
		}
	}
	released := int64(len(g.idle)) * int64(g.config.SegmentSize)
	g.idle = nil
	return released
}

// Close closes every pool and frees the memory. It returns a [*LeakError] if
// buffers are still held; they stay valid until they are released.
func (g *Global) Close() error {
	g.mu.Lock()
	defer g.unlock()
	g.closed = true
	g.idle = nil
	var leak LeakError
	for _, p := range g.members() {
		g.closePool(p)
		for slot := range p.slots.held() {
			leak.Buffers++
			if stack := slot.Taker(); stack != "" && !slices.Contains(leak.Stacks, stack) {
				leak.Stacks = append(leak.Stacks, stack)
			}
		}
	}
	if leak.Buffers > 0 {
		return &leak
	}
	return nil
}

// members returns a copy of the list of pools, for walks that may shorten it.
func (g *Global) members() []*Local {
	members := make([]*Local, 0, g.pools.Len())
	for e := g.pools.Front(); e != nil; e = e.Next() {
		members = append(members, e.Value.(*Local))
	}
	return members
}

func (g *Global) closePool(p *Local) {
	if p.closed.Swap(true) {
		return
	}
	g.open--
	g.setShare(p, Share{})
	if p.starved {
		g.starved = slices.DeleteFunc(g.starved, func(other *Local) bool { return other == p })
	}
	g.dismissIfDrained(p)
	g.notifyLater(p)
}

func (g *Global) dismissIfDrained(p *Local) {
	if p.closed.Load() && p.owned.Load() == 0 {
		g.pools.Remove(p.entry)
	}
}

// notifyLater has unlock notify p.
func (g *Global) notifyLater(p *Local) {
	if n := len(g.toNotify); n == 0 || g.toNotify[n-1] != p {
		g.toNotify = append(g.toNotify, p)
	}
}

// unlock releases mu and then notifies the pools that changed under it.
func (g *Global) unlock() {
	if lends := g.total-g.owned > g.claims; lends != g.lends.Load() {
		g.lends.Store(lends)
	}
	pools := append(make([]*Local, 0, 8), g.toNotify...) // on the stack, if they fit
	clear(g.toNotify)
	g.toNotify = g.toNotify[:0]
	g.mu.Unlock()
	for _, p := range pools {
		p.notify()
	}
}

// GlobalStats is a snapshot of a budget. Its counts are segments.
type GlobalStats struct {
	SegmentSize int
	Total       int
	Required    int // guaranteed to pools
	Allocated   int // backed by memory
	Held        int // with pools, in use or not
	PeakHeld    int
	InUse       int // handed out as buffers
	Pools       int
}

// Stats returns a snapshot. It looks at each held segment, so that getting and
// releasing need keep no count.
func (g *Global) Stats() GlobalStats {
	g.mu.Lock()
	stats := GlobalStats{
		SegmentSize: g.config.SegmentSize, Total: g.total, Required: g.required,
		Allocated: g.owned + len(g.idle), Held: g.owned, PeakHeld: g.peak, Pools: g.open,
	}
	pools := g.members()
	g.mu.Unlock()
	for _, p := range pools {
		stats.InUse += p.slots.countHeld()
	}
	// Segments can change pools during the count, and be seen in both.
	stats.InUse = min(stats.InUse, stats.Held)
	return stats
}
