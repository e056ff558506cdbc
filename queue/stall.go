package queue

import (
	"context"
	"sync"
	"time"
)

// This file follows the wait of a queue that is entitled to room, under both locks.
// It gets the queue its turn in the budget's line, and tells when to give up on that.

const (
	// stallTime is how long the line must stand still for each place up to the queue's.
	stallTime = 100 * time.Millisecond
	// holdTime is added if the queue's own consumers could still make room, or if its
	// producers only try and do not wait.
	holdTime = 5 * time.Second
)

// A stall decides when a wait is hopeless. Progress is a step forward in the line,
// or a new low in what the queue holds, so it cannot go on for ever.
type stall struct {
	ahead    int
	held     int64
	still    time.Duration
	hopeless bool
}

// tick takes in another stallTime.
func (s *stall) tick(ahead int, held int64, waits bool) {
	if s.still += stallTime; ahead < s.ahead || held < s.held {
		s.still = 0
	}
	s.ahead, s.held = ahead, min(held, s.held)
	patience := time.Duration(ahead+2) * stallTime // one more, as a tick can meet an order just before or after its place in line
	if s.held > 0 || !waits {
		patience += holdTime
	}
	s.hopeless = s.still >= patience
}

// A watch lasts from the pool's refusal until the queue has had as much as it wanted.
type watch struct {
	need int64 // of the latest request, or 0 if there is no watch
	stall
	timer *time.Timer

	// Only a call that blocks has a place in the budget's line. So a goroutine makes
	// one, and the queue stays free to serve whoever it can.
	withdraw context.CancelFunc // or nil
	orders   sync.WaitGroup
}

func (w *watch) end() {
	w.need = 0
	w.withdrawOrder()
}

func (w *watch) withdrawOrder() {
	if w.withdraw != nil {
		w.withdraw()
		w.withdraw = nil
	}
}

// stallFor notes a refusal, and reports whether the wait has become hopeless.
func (c *core) stallFor(need int64) bool {
	w := &c.watch
	if w.need == 0 {
		w.stall = stall{ahead: c.local.Ahead(), held: c.held()}
		setTimer(&w.timer, stallTime, c.tick)
	} else if c.segments(need) != c.segments(w.need) {
		w.withdrawOrder()
	}
	w.need = need
	return w.hopeless
}

func (c *core) tick() {
	c.lock()
	defer c.unlock()
	switch w := &c.watch; {
	case w.need == 0:
		c.store.shed() // what an order has brought, and nobody has come for
		return
	case !c.isEntitledTo(w.need):
		w.end()
	default:
		ahead := 0
		if w.withdraw != nil {
			ahead = c.local.Ahead()
		}
		if w.tick(ahead, c.held(), c.line.isOccupied()); !w.hopeless {
			w.timer.Reset(stallTime)
			return
		}
	}
	c.serveAll()
}

// keepOrder has an order in the budget's line for as long as an empty queue waits.
func (c *core) keepOrder() {
	w := &c.watch
	if w.need == 0 || !c.line.isOccupied() || c.held() > 0 {
		w.withdrawOrder()
		return
	}
	if w.withdraw != nil {
		return
	}
	ctx, withdraw := context.WithCancel(context.Background())
	segments := c.segments(w.need)
	w.withdraw = withdraw
	w.orders.Go(func() {
		if keep, err := c.store.order(ctx, segments); err == nil {
			c.lock()
			defer c.unlock()
			if keep(); ctx.Err() != nil {
				c.store.shed()
				return
			}
			w.withdrawOrder()
			w.timer.Reset(stallTime)
			c.serveAll()
		}
	})
}
