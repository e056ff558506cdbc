package queue

import (
	"context"
	"io"

	"github.com/headrace/headrace/internal/invalid"
	"github.com/headrace/headrace/internal/signal"
)

// This file has the consumers' waits, and their counts.

// await locks the consumers' side, and returns once it has a record. The caller
// will take up to want. After an error no lock is held.
func (c *core) await(ctx context.Context, want int) error {
	if ctx != noWait && ctx.Err() != nil {
		return signal.Cause(ctx)
	}
	c.out.Lock()
	if !c.out.isEmpty() {
		return nil
	}
	return c.awaitProducers(ctx, want)
}

func (c *core) awaitProducers(ctx context.Context, want int) error {
	c.lockIntake()
	var err error
	for err == nil && c.queued().records == 0 {
		if err = c.ending(); err == nil {
			err = c.sleep(ctx)
		}
	}
	if err != nil {
		want = 0
	} else {
		c.handOver()
	}
	// Only one consumer is woken at a time, so it passes on what it leaves.
	var next *sleeper
	if c.queued().records > int64(want) || c.ending() != nil {
		next = c.alert()
	}
	c.in.Unlock()
	if err != nil {
		c.out.Unlock()
	}
	next.nudge()
	return err
}

// takeBatch fills batch with what pop delivers.
func takeBatch[R any](ctx context.Context, c *core, batch []R, pop func() R) (n int, _ error) {
	if len(batch) == 0 {
		return 0, invalid.Field("the length of a batch", 0, "1 or more")
	}
	if err := c.await(ctx, len(batch)); err != nil {
		return 0, err
	}
	defer c.leave()
	for ; n < len(batch); n++ {
		if c.out.isEmpty() && !c.takeOver() {
			break
		}
		batch[n] = pop()
	}
	return n, nil
}

// takeOver reports whether the producers had records for the consumers' empty list.
func (c *core) takeOver() bool {
	c.lockIntake()
	defer c.in.Unlock()
	if c.queued().records == 0 {
		return false
	}
	c.handOver()
	return true
}

// lockIntake adds the producers' lock to the consumers', which it may give up meanwhile.
func (c *core) lockIntake() {
	if !c.in.TryLock() {
		c.out.Unlock()
		c.lock()
	}
}

// handOver makes sure that the consumers' side has a record, if the queue has one.
func (c *core) handOver() {
	c.setIdle(false)
	if c.out.isEmpty() {
		c.store.handOver()
		c.out.handed = c.in.committed.records
	}
}

// sleep gives up both locks until there may be a record.
func (c *core) sleep(ctx context.Context) error {
	c.setIdle(true)
	if ctx == noWait {
		return ErrWouldBlock
	}
	s := c.in.sleepers.add()
	c.unlock()
	s.wait(ctx)
	c.lock()
	if c.in.sleepers.remove(s); c.closed {
		c.in.sleepers.dropSpares()
	}
	if ctx.Err() != nil {
		return signal.Cause(ctx)
	}
	return nil
}

func (c *core) setIdle(idle bool) {
	c.out.idle.set(idle, &c.in.clock)
}

// ending returns why no record will ever come, or nil. It needs both locks.
func (c *core) ending() error {
	switch {
	case c.closed:
		return ErrClosed
	case c.finished && c.in.reserved.records == 0 && c.in.committed.records == c.out.acked.records:
		return io.EOF
	}
	return nil
}

// alert tells consumers to look again, under the producers' lock. The caller must
// nudge what it returns.
func (c *core) alert() *sleeper {
	if c.in.ready != nil {
		close(c.in.ready)
		c.in.ready = nil
	}
	return c.in.sleepers.choose()
}

// Ready returns a channel that is closed when TryTake is worth trying: there is a
// record, or the queue has ended. Call it again for each wait. Any number of
// goroutines may select on it, and one can take the record from under the others.
func (c *core) Ready() <-chan struct{} {
	c.lock()
	defer c.unlock()
	if c.queued().records > 0 || c.ending() != nil {
		return signal.Now
	}
	c.setIdle(true)
	if c.in.ready == nil {
		c.in.ready = make(chan struct{})
	}
	return c.in.ready
}

// took counts a delivery, under the consumers' lock.
func (c *core) took(size int) {
	c.out.taken.add(size)
	if c.window != nil {
		c.window.count(c.cost(size))
	}
}

// leave unlocks the consumers' side after a take or an acknowledgement. What these
// do matters to others only through the pool, until no record is left to take.
func (c *core) leave() {
	empty := c.out.isEmpty()
	c.out.Unlock()
	if empty {
		c.poke()
	}
}

// returned counts a record that is to be delivered again, under both locks.
func (c *core) returned(size int) {
	c.out.taken.remove(size)
	c.out.nacked++
	c.setIdle(false)
	c.alert().nudge()
}

// A state is a record's phase, and above that the number of its deliveries.
type state uint32

const (
	reserved state = iota
	waiting
	delivered
	acked

	phaseMask = 3
	delivery  = phaseMask + 1
)

func (s state) phase() state         { return s & phaseMask }
func (s state) in(phase state) state { return s&^phaseMask | phase }
func (s state) deliveries() int      { return int(s / delivery) }

// deliver counts one more delivery, unless the count would wrap.
func (s state) deliver() state { return max(s, s+delivery).in(delivered) }
