package overdraft

import (
	"math"

	"go.uber.org/atomic"

	"github.com/headrace/headrace/internal/invalid"
)

// DefaultLimit is the overdraft of a pool with default settings, in buffers.
const DefaultLimit = 5

// An Account counts what is owed. Its methods are safe for concurrent use and
// never block.
type Account struct {
	owed, peak atomic.Int32
	limit      int
}

// New returns an account that lends up to limit buffers. A limit of 0 lends none.
func New(limit int) (*Account, error) {
	if limit < 0 {
		return nil, invalid.Field("Overdraft", limit, "0 or more")
	}
	return &Account{limit: min(limit, math.MaxInt32)}, nil
}

// CanBorrow reports whether less than the limit is owed.
func (a *Account) CanBorrow() bool { return a.Owed() < a.limit }

// Borrow adds one buffer to the debt, unless the limit has been reached.
func (a *Account) Borrow() bool {
	for owed := a.owed.Load(); int(owed) < a.limit; owed = a.owed.Load() {
		if a.owed.CompareAndSwap(owed, owed+1) {
			for peak := a.peak.Load(); peak <= owed && !a.peak.CompareAndSwap(peak, owed+1); {
				peak = a.peak.Load()
			}
			return true
		}
	}
	return false
}

// Repay takes one buffer off the debt, and reports whether there was any.
func (a *Account) Repay() bool {
	for owed := a.owed.Load(); owed > 0; owed = a.owed.Load() {
		if a.owed.CompareAndSwap(owed, owed-1) {
			return true
		}
	}
	return false
}

// Rebase sets the debt after the pool's size has changed under it. A pool that
// shrinks can owe more than the limit; that does not count towards Peak.
func (a *Account) Rebase(held, size int) {
	a.owed.Store(int32(min(max(0, held-size), math.MaxInt32)))
}

// Owed returns the number of buffers held beyond the pool's size.
func (a *Account) Owed() int { return int(a.owed.Load()) }

// Peak returns the most that was owed after any Borrow.
func (a *Account) Peak() int { return int(a.peak.Load()) }
