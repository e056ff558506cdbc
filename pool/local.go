package pool

import (
	"fmt"
	"sync"
	"time"

	"go.uber.org/atomic"

	"github.com/headrace/headrace/internal/invalid"
	"github.com/headrace/headrace/internal/segment"
	"github.com/headrace/headrace/overdraft"
)

// A Local is one task's share of a [Global]. Its methods are safe for concurrent use.
type Local struct {
	// room is the bytes of leaseSegments that no lease counts. Leases move it without a lock.
	room atomic.Int64 // first, for 32-bit alignment

	home    segment.Home // p itself, in a form that takes up one word of a slot
	ledger  *ledger
	account *overdraft.Account
	onEvent func()

	charged   []atomic.Int32 // buffers held for each subpartition
	maxCharge int32
	atCap     atomic.Int32 // subpartitions that hold maxCharge or more

	tray tray

	sleepers  atomic.Int32  // calls of Get that wait outside the line
	wake      chan struct{} // holds one token, which each leaving sleeper passes on
	makeWake  sync.Once
	available atomic.Pointer[announcement] // changes under ledger.mu

	// These change only under ledger.mu.
	size, owned, cached atomic.Int32 // copies from standing
	ceiling             atomic.Int32
	leaseSegments       atomic.Int32 // those of owned that have no slot
	closed              atomic.Bool
	queued              atomic.Bool // waiters is not empty
	swept               atomic.Bool
	withheld            atomic.Bool // a withholding is under way
	withholding         atomic.Pointer[withholding]

	slots slotSet
	books // guarded by ledger.mu
}

// books is what the ledger knows of a pool.
type books struct {
	standing  position
	onRoll    int        // its place there from 1, or 0
	guarantor *Local     // the reserve of the guarantee that the pool was made from, or nil
	guarantee *guarantee // set if the pool is such a reserve

	saved  []*segment.Slot // parked, for the first of the waiters
	*place                 // nil until the pool first has to wait
	shield time.Duration   // it lasts until then, by the ledger's clock
	warned bool

	shortLink, lenderLink link[Local]
	inDebtors             ticket
}

func newLocal(l *ledger, config LocalConfig, account *overdraft.Account) *Local {
	p := &Local{
		ledger:    l,
		account:   account,
		onEvent:   config.Notify,
		charged:   make([]atomic.Int32, config.Subpartitions),
		maxCharge: int32(min(config.MaxPerSubpartition, Unlimited)),
	}
	p.home = (*home)(p)
	p.standing.overdraft = min(config.Overdraft, Unlimited)
	p.slots.table.Store(&noSlots)
	return p
}

// Resize changes the pool's share, or returns a [*ShortageError] and changes
// nothing. The required share must stay above the sizes of its caches. A pool that
// shrinks gives up idle segments at once and the rest as they are released.
func (p *Local) Resize(share Share) error {
	if err := share.validate(); err != nil {
		return err
	}
	l := p.ledger
	l.mu.Lock()
	defer l.unlock()
	if p.closed.Load() {
		return ErrClosed
	}
	if cached := p.standing.cached; share.Required <= cached {
		return invalid.Field("pool.Share.Required", share.Required, fmt.Sprintf("more than the %d buffers of the pool's caches", cached))
	}
	if err := l.admit(p, share); err != nil {
		return err
	}
	l.setShare(p, share)
	l.announceHopeless(p)
	return nil
}

// SetCeiling changes [LocalConfig.Ceiling]. Unlike Resize, it changes no other pool's size.
func (p *Local) SetCeiling(buffers int) {
	p.ledger.mu.Lock()
	defer p.ledger.unlock()
	if !p.closed.Load() {
		p.ledger.setCeiling(p, max(buffers, 0))
		p.ledger.announceHopeless(p)
	}
}

// Trim gives the pool's idle optional segments back to the budget.
func (p *Local) Trim() {
	p.ledger.mu.Lock()
	defer p.ledger.unlock()
	p.ledger.trim(p, p.standing.Required)
}

// Close gives up the pool's share and wakes its waiters. Buffers and leases that
// are still held stay valid, and go back to the budget when they are released.
func (p *Local) Close() {
	p.ledger.mu.Lock()
	defer p.ledger.unlock()
	p.ledger.closePool(p)
}

// Size returns the pool's fair part of the budget: the number of buffers that it
// may hold without a loan or an overdraft.
func (p *Local) Size() int { return int(p.size.Load()) }

// Held returns the number of segments that the pool has taken from the budget,
// in use or not. Like Size, and unlike Stats, it is one load.
func (p *Local) Held() int { return int(p.owned.Load()) }

// atLimit reports, without a lock, whether one more segment would be overdraft.
func (p *Local) atLimit() bool { return p.owned.Load() >= max(p.size.Load(), p.ceiling.Load()) }
