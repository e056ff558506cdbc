package pool

import (
	"time"

	"go.uber.org/atomic"

	"github.com/headrace/headrace/internal/segment"
	"github.com/headrace/headrace/overdraft"
)

// A Local is one task's share of a [Global]. Its methods are safe for concurrent use.
type Local struct {
	// room is the bytes of leaseSegments that no lease counts. Leases move it without a lock.
	room atomic.Int64 // first, for 32-bit alignment

	slots   slotSet
	ledger  *ledger
	account *overdraft.Account
	onEvent func()

	charged   []atomic.Int32 // buffers held for each subpartition
	maxCharge int32
	atCap     atomic.Int32 // subpartitions that hold maxCharge or more

	sleepers  atomic.Int32                 // calls of Get that wait outside the line
	wake      chan struct{}                // holds one token, which each leaving sleeper passes on
	available atomic.Pointer[announcement] // changes under ledger.mu

	// These change only under ledger.mu.
	size, owned   atomic.Int32 // copies from standing
	ceiling       atomic.Int32
	leaseSegments atomic.Int32 // those of owned that have no slot
	closed        atomic.Bool
	queued        atomic.Bool // waiters is not empty
	swept         atomic.Bool
	withholding   atomic.Pointer[withholding]

	books // guarded by ledger.mu
}

// books is what the ledger knows of a pool.
type books struct {
	standing  position
	guarantor *Local     // the reserve of the guarantee that the pool was made from, or nil
	guarantee *guarantee // set if the pool is such a reserve

	waiters chain[waiter]
	saved   []*segment.Slot // parked, for the first of the waiters
	place
	shield time.Duration // it lasts until then, by the ledger's clock
	warned bool

	poolLink, shortLink, lenderLink link[Local]
	inDebtors                       ticket
}

func newLocal(l *ledger, config LocalConfig, account *overdraft.Account) *Local {
	p := &Local{
		ledger:    l,
		account:   account,
		onEvent:   config.Notify,
		charged:   make([]atomic.Int32, config.Subpartitions),
		maxCharge: int32(min(config.MaxPerSubpartition, Unlimited)),
		wake:      make(chan struct{}, 1),
	}
	p.standing.overdraft = min(config.Overdraft, Unlimited)
	p.slots.table.Store(&noSlots)
	return p
}

// Resize changes the pool's share, or returns a [*ShortageError] and changes
// nothing. A pool that shrinks gives up idle segments at once and the rest as
// they are released.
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
