package pool

import (
	"container/list"
	"math/bits"
	"sync"
	"time"

	"go.uber.org/atomic"
)

// A ledger keeps the books of a budget and of all its pools.
type ledger struct {
	created time.Time
	config  Config
	total   int

	// These copy parts of the stock, for paths without a lock.
	lends atomic.Bool
	level atomic.Int32
	_     [64]byte

	// Whoever changes the books leaves through unlock, which serves the line and
	// notifies pools only once mu is free.
	mu             sync.Mutex
	closed         bool
	pools          list.List // of *Local, oldest first; a closed pool stays until it owns nothing
	admitted       uint64    // pools, ever
	open           int       // pools not closed, without the reserves of guarantees
	idle           [][]byte  // allocated memory that no pool owns
	stock          stock
	leasedSegments int
	peak           int
	required       int   // sum of the required shares
	appetite       int64 // sum of the optional shares
	rationed       bool  // some pool is below its Max
	charged        int64 // bytes
	// tooJunior is a seniority for which the claims of earlier pools are known to
	// leave nothing. It spares each pool of a starved job the same walk.
	tooJunior uint64

	line         []*Local // pools that wait for segments, longest first
	lineMoves    bool     // something has changed that the line may gain by
	borrowers    int      // open pools with a ceiling
	lenders      []*Local // pools that own more than they require
	promisees    []*Local
	nextSweep    *time.Timer
	withheld     time.Duration // in the waits that have ended
	spareWaiters []*waiter
	toNotify     []*Local
}

func newLedger(config Config) *ledger {
	l := &ledger{created: time.Now(), config: config, total: int(config.Memory / int64(config.SegmentSize))}
	l.stock = stock{free: l.total, headroom: int(float64(l.total) * config.Headroom), level: Unlimited}
	l.level.Store(Unlimited)
	return l
}

func (l *ledger) bytes(segments int) int64 { return int64(segments) * int64(l.config.SegmentSize) }

// segments returns how many it takes to hold so many bytes, up to Unlimited.
func (l *ledger) segments(bytes int64) int {
	if bytes <= 0 {
		return 0
	}
	return int(min((bytes-1)>>bits.TrailingZeros(uint(l.config.SegmentSize))+1, Unlimited))
}

// members returns a copy of the list of pools, for walks that may shorten it.
func (l *ledger) members() []*Local {
	members := make([]*Local, 0, l.pools.Len())
	for e := l.pools.Front(); e != nil; e = e.Next() {
		members = append(members, e.Value.(*Local))
	}
	return members
}

func (l *ledger) enrol(p *Local) {
	p.entry = l.pools.PushBack(p)
	l.admitted++
	if p.seniority = l.admitted; p.guarantor != nil {
		p.seniority = p.guarantor.seniority
	}
	if p.guaranteed == 0 {
		l.open++
	}
}

func (l *ledger) closePool(p *Local) {
	if p.closed.Swap(true) {
		return
	}
	if p.guaranteed == 0 {
		l.open--
	}
	l.setCeiling(p, 0)
	l.setShare(p, Share{})
	l.dismissIfDrained(p)
	l.notifyLater(p)
}

func (l *ledger) dismissIfDrained(p *Local) {
	if p.closed.Load() && p.owned.Load() == 0 {
		l.pools.Remove(p.entry)
	}
}

// notifyLater has unlock notify p.
func (l *ledger) notifyLater(p *Local) {
	if n := len(l.toNotify); n == 0 || l.toNotify[n-1] != p {
		l.toNotify = append(l.toNotify, p)
	}
}

// unlock serves the line, releases mu, and then notifies the pools that changed under it.
func (l *ledger) unlock() {
	for l.lineMoves && len(l.line) > 0 {
		l.lineMoves = false
		l.serveLine()
	}
	if lends := l.stock.lends(); lends != l.lends.Load() {
		l.lends.Store(lends)
	}
	pools := append(make([]*Local, 0, 8), l.toNotify...) // on the stack, if they fit
	clear(l.toNotify)
	l.toNotify = l.toNotify[:0]
	l.mu.Unlock()
	for _, p := range pools {
		p.notify()
	}
}
