package pool

import (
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
	shift   int // from bytes to segments

	// These copy parts of the stock, for paths without a lock.
	lends atomic.Bool
	level atomic.Int32
	_     [64]byte

	// Whoever changes the books leaves through unlock, which serves the line and
	// notifies pools only once mu is free.
	mu            sync.Mutex
	closed        bool
	pools         roll     // a closed pool stays until it owns nothing
	open          int      // pools not closed, without the reserves of guarantees
	idle          [][]byte // allocated memory that no pool owns
	stock         stock
	leaseSegments int
	peak          int
	charged       int64 // bytes

	required int   // sum of the required shares
	appetite int64 // sum of the optional shares
	rationed bool  // some pool is below its Max
	reshared bool  // the sizes have to be worked out again
	short    chain[Local]
	withheld time.Duration // in the waits that have ended

	line      line
	borrowers int     // open pools with a ceiling
	debtors   ranking // by their loans, largest first, but for those that have been called in
	lenders   [lenderChains]chain[Local]
	nextRound *time.Timer
	stirred   bool // something has moved since the last round

	spareWaiters []*waiter
	toNotify     []*Local
}

func newLedger(config Config) *ledger {
	l := &ledger{created: time.Now(), config: config, total: int(config.Memory / int64(config.SegmentSize))}
	l.shift = bits.TrailingZeros(uint(config.SegmentSize))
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
	return int(min((bytes-1)>>l.shift+1, Unlimited))
}

func (l *ledger) enrol(p *Local) {
	l.pools.add(p)
	if p.guarantee == nil {
		l.open++
	}
}

func (l *ledger) closePool(p *Local) {
	if p.closed.Swap(true) {
		return
	}
	if p.guarantee == nil {
		l.open--
	}
	l.endPromise(p)
	l.setCeiling(p, 0)
	l.setShare(p, Share{})
	l.dismissIfDrained(p)
	l.notifyLater(p)
}

func (l *ledger) dismissIfDrained(p *Local) {
	if p.closed.Load() && p.standing.owned == 0 {
		l.pools.remove(p)
		p.lenderLink.remove()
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
	if l.reshared {
		l.redistribute()
	}
	if l.line.all.len()+len(l.line.touched)+l.stock.charged > 0 {
		l.serveLine()
	}
	l.dropExcess()
	if level := int32(l.repayLevel()); level != l.level.Load() {
		l.level.Store(level)
	}
	if lends := l.stock.lends(); lends != l.lends.Load() {
		l.lends.Store(lends)
	}
	if len(l.toNotify) == 0 {
		l.mu.Unlock()
		return
	}
	pools := append(make([]*Local, 0, 8), l.toNotify...) // on the stack, if they fit
	clear(l.toNotify)
	l.toNotify = l.toNotify[:0]
	l.mu.Unlock()
	for _, p := range pools {
		p.notify()
	}
}
