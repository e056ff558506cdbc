package queue

import (
	"context"
	"time"

	"go.uber.org/atomic"

	"github.com/headrace/headrace/pool"
)

// noWait as a context makes a call return ErrWouldBlock where it would wait.
var noWait context.Context

// A core is all of a queue that does not depend on how records are stored.
//
// Producers append to one list under in's lock, and consumers pop from a second
// under out's. When theirs is empty they take the whole first list over. Putting,
// taking and acknowledging each take one lock, and everything else takes both, in
// first. What changes only under both may be read under either.
type core struct {
	limits
	budget *pool.Global
	local  *pool.Local
	store  store
	serve  func() // attend, bound once

	// wanted is set while somebody waits for what a consumer or the budget may do.
	wanted atomic.Bool

	// These change under both locks.
	finished, closed bool
	left             int     // at Close
	window           *window // nil without debloating
	line             line
	watch            watch
	overdraft        overdraft

	_   [128]byte
	in  intake
	_   [128]byte
	out outlet
	_   [128]byte

	news atomic.Uint32 // counts the pool's notifications
	pace pace
}

// A store keeps the two lists of records. The core calls it under both locks.
type store interface {
	// place extends have, which may be the zero room, to size bytes. It returns the
	// pool's error if that has too little.
	place(have room, size int, from source) (room, error)
	// order alone is called with no lock. It waits for segments, and returns a function
	// that keeps them for place.
	order(ctx context.Context, segments int) (keep func(), err error)
	// shed gives back memory that no record uses, and reports whether there was any.
	shed() bool
	// handOver makes the producers' list the consumers', which is empty.
	handOver()
	// oldest returns the time of the earliest commit that is not acknowledged, or now.
	oldest(now time.Duration) time.Duration
	// drop frees the next record of the consumers' side.
	drop()
}

// A tally counts records and their sizes.
type tally struct{ records, bytes int64 }

func (t *tally) add(size int)    { t.records++; t.bytes += int64(size) }
func (t *tally) remove(size int) { t.records--; t.bytes -= int64(size) }

func (t tally) less(u tally) tally { return tally{t.records - u.records, t.bytes - u.bytes} }

func (l *limits) costOf(t tally) int64 { return t.bytes + t.records*int64(l.overhead) }

// intake is the producers' side.
type intake struct {
	mutex
	// allowance is the cost that may be admitted without a look at the other side.
	allowance int64
	committed tally
	sleepers  sleepers
	ready     chan struct{} // for Ready, or nil
	ahead     bool          // the next to commit yields
	clock     clock

	reserved tally
	partial  int64 // the cost of the reservations that may still grow
}

// outlet is the consumers' side.
type outlet struct {
	mutex
	handed int64 // records that were ever handed over
	// A record counts as taken from its delivery on, unless a Nack takes that back.
	taken, acked tally
	nacked       int64
	idle         interval
}

// isEmpty reports whether the consumers must look at the producers' list.
func (o *outlet) isEmpty() bool { return o.taken.records == o.handed }

func (c *core) init(budget *pool.Global, config Config, overhead int, store store) (err error) {
	if err := config.Validate(); err != nil {
		return err
	}
	c.limits = config.limitsOn(budget.Stats(), overhead)
	c.budget, c.store, c.serve = budget, store, c.attend
	c.in.clock.start(&c.in.Mutex)
	if !config.Debloat.Enabled {
		c.in.allowance = Unlimited
	} else if c.window, err = newWindow(c, config.Debloat); err != nil {
		return err
	}
	// All that is optional is borrowed: a Max would shrink every neighbour's size.
	share := pool.Share{Required: c.required, Max: c.required}
	c.local, err = budget.NewLocal(pool.LocalConfig{Share: share, Ceiling: c.ceiling, Notify: c.notified})
	return err
}

func (c *core) lock() {
	c.in.Lock()
	c.out.Lock()
}

func (c *core) unlock() {
	c.out.Unlock()
	c.in.Unlock()
}

func (c *core) queued() tally  { return c.in.committed.less(c.out.taken) }
func (c *core) unacked() tally { return c.out.taken.less(c.out.acked) }

// MaxRecordSize returns the size of the largest record that the queue accepts.
func (c *core) MaxRecordSize() int { return c.maxSize }

// Finish refuses new records with [ErrClosed], also to producers that are waiting.
// Open reservations may still be committed. Once every record is acknowledged,
// consumers get [io.EOF]. The queue still needs to be closed.
func (c *core) Finish() {
	c.lock()
	defer c.unlock()
	c.finished, c.in.allowance = true, 0
	c.serveAll()
}

// Close wakes everyone with [ErrClosed], drops the records that wait to be taken,
// and gives the queue's share back. Records that have been taken stay valid until
// their Ack or Nack. It returns the number of records that were not acknowledged,
// and the same number if it is called again.
func (c *core) Close() (left int) {
	defer c.watch.orders.Wait()
	c.lock()
	defer c.unlock()
	if c.closed {
		return c.left
	}
	c.finished, c.closed, c.in.allowance = true, true, 0
	c.left = int(c.in.committed.less(c.out.acked).records)
	c.local.Close()
	for c.queued().records > 0 {
		c.handOver()
		c.store.drop()
	}
	c.store.shed()
	c.watch.end()
	stopTimer(c.watch.timer)
	c.overdraft.lapse()
	c.in.clock.stop()
	c.in.sleepers.dropSpares()
	c.window.stop()
	c.out.idle.end(c.in.clock.now())
	c.serveAll()
	return c.left
}

func stopTimer(t *time.Timer) {
	if t != nil {
		t.Stop()
	}
}

// setTimer has *t call f after d, and makes the timer on first use.
func setTimer(t **time.Timer, d time.Duration, f func()) {
	if *t == nil {
		*t = time.AfterFunc(d, f)
	} else {
		(*t).Reset(d)
	}
}
