package channel

import (
	"errors"
	"slices"
	"sync"

	"go.uber.org/atomic"

	"github.com/headrace/headrace/buffer"
	"github.com/headrace/headrace/internal/credit"
	"github.com/headrace/headrace/pool"
)

// Credits holds the buffers of one gate's inlets. A credit is an empty buffer
// that is really there, so whatever a sender may send has room waiting.
type Credits struct {
	pool    *pool.Local
	share   pool.GateShare
	grows   bool
	inlets  []*Inlet
	starved atomic.Bool // the budget, not the gate, has kept a buffer from an inlet
	pending atomic.Int32

	mu        sync.Mutex // also guards the inlets
	allocator *credit.Allocator
	empty     []buffer.Buffer // the last to be read is the first to be filled, while it is in a cache
	fitted    int
}

// Inlets returns those that feed the given queues.
func Inlets(queues []*Queue) (inlets []*Inlet) {
	for _, q := range queues {
		if in, ok := q.upstream.(*Inlet); ok {
			inlets = append(inlets, in)
		}
	}
	return inlets
}

// NewCredits reserves the buffers of a gate. If grows is set, credit follows the
// round trip of each link. The account pays for data that arrives without a buffer.
func NewCredits(account *Account, share pool.GateShare, inlets []*Inlet, grows bool) (_ *Credits, err error) {
	c := &Credits{share: share, grows: grows, inlets: inlets, fitted: share.Floating.Max}
	c.allocator = credit.NewAllocator((*supply)(c), len(inlets), share.Exclusive, share.Floating.Max)
	if c.pool, err = account.Budget.NewLocal(pool.LocalConfig{Share: share.Share, Notify: c.budgetChanged}); err != nil {
		return nil, err
	}
	for i, in := range inlets {
		in.credits, in.index, in.Queue.account = c, i, account
	}
	c.retry()
	return c, nil
}

// Start asks for the inlets' streams.
func (c *Credits) Start() {
	for _, in := range c.inlets {
		in.link.Start()
	}
}

// Close gives the pool up. The inlets' queues must be terminated as well.
func (c *Credits) Close() { c.pool.Close() }

// Stats returns those of the pool.
func (c *Credits) Stats() pool.LocalStats { return c.pool.Stats() }

// Pending reports whether any sender has data that is ready and has not arrived.
func (c *Credits) Pending() bool { return c.pending.Load() > 0 }

// budgetChanged can be called under mu, so it leaves the work to a goroutine.
func (c *Credits) budgetChanged() {
	if c.starved.Load() && c.starved.Swap(false) {
		go c.retry()
	}
}

func (c *Credits) retry() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.allocator.Retry()
}

// supply is Credits as its allocator sees it. All of it runs under mu.
type supply Credits

// has asks the pool. While the gate holds a floating buffer, its release brings the
// next try. Only if it holds none must the budget be heard.
func (s *supply) has(available func() bool) bool {
	if has := available(); has || !s.allocator.Starved() {
		return has
	}
	s.starved.Store(true)
	return available()
}

func (s *supply) Take(channel int) bool {
	if !s.has(s.pool.IsAvailable) {
		return false
	}
	b, err := s.pool.TryGet()
	switch {
	case err == nil:
		s.empty = append(s.empty, b)
	case errors.Is(err, pool.ErrExhausted): // another pool was quicker
		s.starved.Store(true)
		(*Credits)(s).budgetChanged()
	case !s.allocator.Holds(channel) || errors.Is(err, pool.ErrClosed):
		go s.inlets[channel].Queue.Terminate(err) // which takes mu
	}
	return err == nil
}

func (s *supply) TakeAll(n int) bool {
	if !s.has(func() bool { return s.pool.IsAvailableN(n) }) {
		return false
	}
	grown := slices.Grow(s.empty, n)[:len(s.empty)+n]
	if s.pool.TryGetN(grown[len(s.empty):]) != nil {
		s.starved.Store(true)
		return false
	}
	s.empty = grown
	return true
}

func (s *supply) GiveBack() { (*Credits)(s).pop().Release() }

func (c *Credits) pop() buffer.Buffer {
	b := c.empty[len(c.empty)-1]
	c.empty = c.empty[:len(c.empty)-1]
	return b
}

func (s *supply) Fit(wanted, ceiling int) {
	exclusive := s.share.Required - s.share.Floating.Required
	if wanted = max(wanted, s.share.Floating.Required); wanted != s.fitted {
		s.fitted = wanted
		_ = s.pool.Resize(pool.Share{Required: s.share.Required, Max: exclusive + wanted}) // fails only once closed
	}
	if ceiling > s.share.Floating.Max {
		s.pool.SetCeiling(exclusive + ceiling)
	} else if s.grows {
		s.pool.SetCeiling(0)
	}
}

func (s *supply) News(channel int) { s.inlets[channel].link.News() }
