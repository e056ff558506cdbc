package channel

import (
	"sync"

	"github.com/headrace/headrace/pool"
)

// An Account charges the budget for memory outside its segments. It is safe for
// concurrent use, so that whoever closes an end can settle it while the owner works on.
type Account struct {
	Budget *pool.Global

	mu           sync.Mutex
	charge       pool.Lease
	used, closed bool
}

// Add charges bytes, or gives them back if negative. It does nothing after Close.
func (a *Account) Add(bytes int) {
	if bytes == 0 {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case a.closed:
	case !a.used:
		a.charge, a.used = a.Budget.Charge(int64(bytes)), true
	case bytes > 0:
		_ = a.charge.TryGrow(int64(bytes)) // a charge always can
	default:
		a.charge.Shrink(int64(-bytes))
	}
}

// Close gives everything back. It can be called twice, and on nil.
func (a *Account) Close() {
	if a == nil {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.closed {
		a.closed = true
		a.charge.Release()
	}
}
