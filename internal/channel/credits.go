package channel

import (
	"errors"
	"sync"

	"go.uber.org/atomic"

	"github.com/headrace/headrace/buffer"
	"github.com/headrace/headrace/internal/fifo"
	"github.com/headrace/headrace/pool"
)

// Credits shares one gate's buffers between its inlets. A credit is an empty
// buffer that is really there, so whatever a sender may send has room waiting.
//
// Exclusive and floating buffers come from separate pools. The first never
// shrinks, so no channel's last buffer can go to pay for a neighbour's hoard.
type Credits struct {
	share     pool.GateShare
	exclusive *pool.Local // nil if share.Exclusive is 0
	floating  *pool.Local
	starved   atomic.Bool // the budget, not the gate, has kept a buffer from an inlet

	mu      sync.Mutex // also guards the inlets
	inlets  []*Inlet
	waiting fifo.Roster[*Inlet] // for a floating buffer
	wanted  int64               // floating buffers that the inlets' windows can use
	surplus int                 // buffers that the open inlets hold, less their exclusive shares
}

// NewCredits reserves the buffers of a gate with the given number of inlets.
func NewCredits(budget *pool.Global, share pool.GateShare, inlets int) (_ *Credits, err error) {
	c := &Credits{share: share}
	// One admission for both pools gives a shortage its true figures.
	if c.floating, err = budget.NewLocal(pool.LocalConfig{Share: share.Share, Notify: c.budgetChanged}); err != nil {
		return nil, err
	}
	if err = c.floating.Resize(c.floatingShare()); err == nil && share.Exclusive > 0 {
		n := inlets * share.Exclusive
		c.exclusive, err = budget.NewLocal(pool.LocalConfig{
			Share: pool.Share{Required: n, Max: n}, Subpartitions: inlets, MaxPerSubpartition: share.Exclusive,
			Notify: c.budgetChanged,
		})
	}
	if err != nil {
		c.floating.Close()
		return nil, err
	}
	return c, nil
}

// Close gives the pools up. The inlets' queues must be terminated as well.
func (c *Credits) Close() {
	c.floating.Close()
	if c.exclusive != nil {
		c.exclusive.Close()
	}
}

// Stats returns the sum of both pools.
func (c *Credits) Stats() pool.LocalStats {
	stats := c.floating.Stats()
	if c.exclusive != nil {
		exclusive := c.exclusive.Stats()
		stats.Size += exclusive.Size
		stats.Held += exclusive.Held
		stats.InUse += exclusive.InUse
	}
	return stats
}

// budgetChanged can be called under mu, so it leaves the work to a goroutine.
func (c *Credits) budgetChanged() {
	if c.starved.Load() && c.starved.Swap(false) {
		go func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			for _, in := range c.inlets {
				c.refill(in)
			}
		}()
	}
}

// refill gives in its exclusive buffers, serves those who wait for floating
// ones, and lets in keep what is left over while it is busy.
func (c *Credits) refill(in *Inlet) {
	c.grantExclusive(in)
	for ; in.unannounced > 0 && len(in.floating) > 0 && c.wantsBack(in); in.unannounced-- {
		in.giveBack()
	}
	if in.lacks() {
		c.waiting.Push(&in.turn)
	}
	for !c.waiting.Empty() && c.hasFloating() {
		next, _ := c.waiting.Pop()
		refused := next.lacks() && !c.grantFloating(next)
		if next.lacks() {
			c.waiting.Push(&next.turn)
		}
		next.review()
		if refused {
			break
		}
	}
	for granted := true; granted && in.couldUse() && c.waiting.Empty() && c.hasFloating(); {
		granted = c.grantFloating(in)
	}
	in.review()
}

// wantsBack reports whether in should do with a floating buffer less: it is idle,
// or has credit to spare while a neighbour or another pool waits. A steady trickle
// fills only exclusive buffers, and its sender never yields.
func (c *Credits) wantsBack(in *Inlet) bool {
	return in.peakBacklog == 0 ||
		in.empty()+in.arriving > in.backlog.Buffers && (!c.waiting.Empty() || c.floating.Held() > c.floating.Size())
}

// While an inlet holds a buffer of a kind, its release brings the next refill.
// Only if none does must the budget be heard. What a pool holds is no guide: the
// budget may be taking it back.

func (c *Credits) grantExclusive(in *Inlet) {
	for granted := true; granted && c.hasExclusive(in); {
		b, err := c.exclusive.TryGetFor(in.index)
		granted = c.grant(in, &in.exclusive, b, err)
	}
}

func (c *Credits) hasExclusive(in *Inlet) bool {
	if in.closed || c.exclusive == nil {
		return false
	}
	if available := c.exclusive.IsAvailableFor(in.index); available || in.held() > 0 {
		return available
	}
	c.starved.Store(true)
	return c.exclusive.IsAvailableFor(in.index)
}

func (c *Credits) hasFloating() bool {
	if available := c.floating.IsAvailable(); available || c.surplus > 0 {
		return available
	}
	c.starved.Store(true)
	return c.floating.IsAvailable()
}

func (c *Credits) grantFloating(in *Inlet) bool {
	b, err := c.floating.TryGet()
	return c.grant(in, &in.floating, b, err)
}

func (c *Credits) grant(in *Inlet, empties *[]buffer.Buffer, b buffer.Buffer, err error) bool {
	switch {
	case err == nil:
		*empties = append(*empties, b)
		in.unannounced++
		c.surplus++
	case errors.Is(err, pool.ErrExhausted): // another pool was quicker
		c.starved.Store(true)
		c.budgetChanged()
	case in.held() == 0:
		go in.Queue.Terminate(err) // which takes mu
	}
	return err == nil
}

// want changes the number of floating buffers that the inlets can use, and
// gives the rest back to the budget.
func (c *Credits) want(delta int) {
	if delta == 0 {
		return
	}
	before := c.floatingShare()
	c.wanted += int64(delta)
	if share := c.floatingShare(); share != before {
		_ = c.floating.Resize(share) // fails only once closed: Required stays the same
	}
}

func (c *Credits) floatingShare() pool.Share {
	share := c.share.Floating
	share.Max = int(min(max(c.wanted, int64(share.Required)), int64(share.Max)))
	return share
}
