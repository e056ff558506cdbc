package queue

import (
	"errors"
	"fmt"

	"github.com/headrace/headrace/pool"
)

// This file decides whether a record gets room, and keeps the count of what does.

// UnknownSize stands for the size of a body that is not known until it has been
// read. It is the value that net/http gives such a body's ContentLength.
const UnknownSize = -1

// A room is memory that has been set aside for one record, until it is committed.
type room struct {
	size      int
	held      bool // false for the zero room
	partial   bool // it may still grow
	overdrawn bool // it lies beyond the budget, at least in part
	ticket    ticket

	// Where it lies in a Queue.
	first, last *block
	at, end     int // its offsets in those
}

// A source says where a store gets room.
type source uint8

const (
	fromPool source = iota
	// fromOverdraft cannot fail.
	fromOverdraft
	// probe only asks whether fromPool would succeed.
	probe
)

// A request asks for a new room, or for more of one that is partial.
type request struct {
	size  int // or UnknownSize
	have  room
	probe bool
}

// partialShare is the part of a queue's memory that rooms which may still grow can
// hold together. The rest is there so that one of them can always be completed.
const partialShare = 4

// admit answers a request now, under both locks.
func (c *core) admit(r request) (room, error) {
	if c.refuses(r) {
		return room{}, ErrClosed
	}
	have, size, from := r.have, r.size, fromPool
	if have.partial = false; size == UnknownSize {
		size, have.partial = c.nextSize(r.have)
	}
	if r.probe {
		from = probe
	}
	if !have.held && !c.window.admits(c.cost(size)) {
		return room{}, ErrWouldBlock
	}

	got, err := c.store.place(have, size, from)
	if isLack(err) && c.store.shed() {
		got, err = c.store.place(have, size, from)
	}
	if isLack(err) {
		if have.partial { // what goes beyond the budget must not have to wait again
			size, have.partial = c.maxSize, false
		}
		got, err = c.overdraw(have, size, r.probe)
	} else if err == nil && (have.partial || c.need(have, size) >= c.watch.need) {
		c.watch.end()
	}
	switch {
	case errors.Is(err, pool.ErrClosed):
		return room{}, fmt.Errorf("%w: its budget is closed", ErrClosed)
	case err != nil || r.probe:
		return room{}, err
	case have.held:
		c.in.reserved.bytes += int64(size - have.size)
		c.in.partial -= c.cost(have.size)
		got.size = size
	default:
		c.open(&got, size)
		c.window.renew()
	}
	if got.partial {
		c.in.partial += c.cost(size)
	}
	return got, nil
}

func (c *core) refuses(r request) bool { return c.closed || c.finished && !r.have.held }

// isLack reports whether err says that the pool has too little for now. What other
// pools require can be given up again, so a shortage counts.
func isLack(err error) bool {
	if err == nil || err == pool.ErrExhausted { //nolint:errorlint // never wrapped
		return err != nil
	}
	_, short := errors.AsType[*pool.ShortageError](err)
	return short
}

// nextSize doubles a room for a body of unknown size, starting from one segment.
func (c *core) nextSize(have room) (size int, partial bool) {
	step := int64(c.segment)
	if have.held {
		step = c.cost(have.size)
	}
	grown := int64(have.size) + step
	if !have.held {
		grown -= int64(c.overhead)
	}
	if grown >= int64(c.maxSize) || c.in.partial+step > c.bytes(c.ceiling)/partialShare {
		return c.maxSize, false
	}
	return int(grown), true
}

// need returns the bytes that it takes to extend have to size.
func (c *core) need(have room, size int) int64 {
	if have.held {
		return int64(size - have.size)
	}
	return c.cost(size)
}

// The rest of this file needs only the producers' lock.

// allows takes a record's cost out of the allowance, if that has enough.
func (c *core) allows(size int) bool {
	if c.in.allowance < c.cost(size) {
		return false
	}
	c.in.allowance -= c.cost(size)
	return true
}

// open counts a new room.
func (c *core) open(r *room, size int) {
	r.size, r.held = size, true
	c.in.reserved.add(size)
	if c.window != nil {
		r.ticket = c.window.enter(c.cost(size))
	}
}

// vacate ends the count of a room, before its commit or for good.
func (c *core) vacate(r *room) {
	r.held = false
	c.in.reserved.remove(r.size)
	if r.partial {
		c.in.partial -= c.cost(r.size)
	}
	if c.window != nil {
		c.window.leave(r.ticket)
	}
}

// publish counts a record that has joined the producers' list, and unlocks.
func (c *core) publish(size int) {
	c.in.committed.add(size)
	wake, yield := c.alert(), c.in.ahead
	c.in.ahead = false
	c.in.Unlock()
	wake.nudge()
	if yield {
		c.pace.yield(&c.in.clock)
	}
}
