package pool

import (
	"context"

	"github.com/headrace/headrace/internal/invalid"
	"github.com/headrace/headrace/internal/signal"
)

// A Lease counts bytes against a budget that are held outside its segments, such
// as decoded values. It belongs to one goroutine at a time, and must be released
// once, through one copy. The zero Lease counts nothing, and needs no release.
type Lease struct {
	pool     *Local  // nil for a charge
	ledger   *ledger // nil for the zero Lease
	bytes    int64
	released bool
}

// Lease takes bytes out of the pool's share. The pool adds its leases up, and
// holds that many segments with no memory behind them. It waits and fails as
// [Local.GetN] does.
func (p *Local) Lease(ctx context.Context, bytes int64) (Lease, error) {
	if ctx.Err() != nil {
		return Lease{}, signal.Cause(ctx)
	}
	return p.lease(ctx, bytes)
}

// TryLease is Lease that returns [ErrExhausted] where Lease would wait.
func (p *Local) TryLease(bytes int64) (Lease, error) {
	return p.lease(nil, bytes) //nolint:staticcheck // nil says not to wait
}

func (p *Local) lease(ctx context.Context, bytes int64) (Lease, error) {
	switch {
	case bytes < 0:
		return Lease{}, invalid.Field("the size of a lease", bytes, "0 or more")
	case p.closed.Load():
		return Lease{}, ErrClosed
	case bytes > 0 && (p.isSpokenFor() || !p.useRoom(bytes)):
		if err := p.order(ctx, nil, bytes); err != nil {
			return Lease{}, err
		}
	}
	return Lease{pool: p, ledger: p.ledger, bytes: bytes}, nil
}

// Charge counts memory that exists already, or that a task cannot go on without.
// It never waits or fails, and so it can take the sum past the budget. Until it
// is released, pools get that much less in optional, borrowed and overdraft buffers.
func (g *Global) Charge(bytes int64) Lease {
	g.ledger.addCharge(max(bytes, 0))
	return Lease{ledger: g.ledger, bytes: max(bytes, 0)}
}

func (l *ledger) addCharge(delta int64) {
	l.mu.Lock()
	defer l.unlock()
	l.charged += delta
	l.stock.charged = min(l.segments(l.charged), l.total)
	l.relieve()
}

// Size returns the number of bytes that the lease counts.
func (e *Lease) Size() int64 { return e.bytes }

// TryGrow adds bytes to the lease, or fails as TryLease does and changes nothing.
// There is no form that waits: its callers could each hold what the others wait for.
func (e *Lease) TryGrow(bytes int64) error {
	switch {
	case e.released || e.ledger == nil:
		panic("headrace: lease used after its release")
	case bytes < 0:
		return invalid.Field("the growth of a lease", bytes, "0 or more")
	case e.pool == nil:
		e.ledger.addCharge(bytes)
	default:
		if _, err := e.pool.TryLease(bytes); err != nil {
			return err
		}
	}
	e.bytes += bytes
	return nil
}

// Shrink gives back some of the lease's bytes, and panics if it has fewer.
func (e *Lease) Shrink(bytes int64) {
	switch {
	case e.released:
		panic("headrace: lease used after its release")
	case bytes < 0 || bytes > e.bytes:
		panic("headrace: lease shrunk by more than its size")
	case bytes == 0:
	case e.pool == nil:
		e.ledger.addCharge(-bytes)
	default:
		e.pool.endLease(bytes)
	}
	e.bytes -= bytes
}

// Release gives back all of the lease's bytes. A second call panics.
func (e *Lease) Release() {
	e.Shrink(e.bytes)
	e.released = e.ledger != nil
}
