package exchange

import (
	"context"
	"errors"

	"github.com/headrace/headrace/internal/admit"
	"github.com/headrace/headrace/internal/channel"
	"github.com/headrace/headrace/pool"
)

// This file carries out what package admit decides. Apart from resetting a
// cursor, only this file sets its end.

// writeTo writes a payload that fits a segment.
func (w *Writer) writeTo(ctx context.Context, c *cursor, payload []byte, flags channel.Flags) error {
	var limits admit.Channel
	if err := w.makeRoom(ctx, c, payload, &limits); err != nil {
		return err
	}
	return w.commit(c, payload, flags, recordsIn(flags), &limits)
}

// errStarved keeps a write from waiting for a segment that may never come.
var errStarved = errors.New("the pool is owed required buffers")

// makeRoom leaves c with an open segment that has room for a payload.
func (w *Writer) makeRoom(ctx context.Context, c *cursor, payload []byte, limits *admit.Channel) error {
	size := channel.HeaderSize + len(payload)
	for {
		verdict, err := w.decide(ctx, c, size, limits)
		if err != nil || verdict == admit.Write {
			return err
		}
		if verdict == admit.Open {
			if opened, err := w.openFromPool(c, payload); opened || err != nil {
				return err
			}
		}
		if verdict != admit.WaitForWindow && w.copies.underWay && w.isStarved() {
			return errStarved
		}
		if err := w.wait(ctx, c, verdict, payload); err != nil {
			return err
		}
	}
}

func (w *Writer) decide(ctx context.Context, c *cursor, size int, limits *admit.Channel) (admit.Verdict, error) {
	if err := w.ask(c, size, limits); err != nil {
		return 0, err
	}
	request := admit.Request{Size: size, Used: c.pos, Capacity: len(c.data), Leave: ctx != nil && w.room.hasLeave(), Overdraft: w.buffers.overdraft}
	return limits.Decide(&request, w.buffers.Local), nil
}

// ask sets limits to the tightest of the answers of c's channels.
func (w *Writer) ask(c *cursor, size int, limits *admit.Channel) error {
	*limits = admit.Free(w.segmentSize)
	calm := w.producer.Throttled.Load() == 0
	for i, q := range c.queues {
		if calm && !q.IsConstrained() && w.buffers.isUnfitted() {
			continue
		}
		w.catchUp(c)
		limit, err := q.Ask(size, limits)
		if err != nil {
			c.end = 0
			return w.errorFor(err)
		}
		if size > 0 {
			w.buffers.fit(c.first+i, limit, size, w.queues)
		}
	}
	return nil
}

// errorFor puts the writer's own ending ahead of a channel's.
func (w *Writer) errorFor(err error) error {
	if shut := w.shutErr(); shut != nil {
		return shut
	}
	return err
}

// openFromPool reports false if the pool has no buffer.
func (w *Writer) openFromPool(c *cursor, inHand []byte) (bool, error) {
	b, err := w.buffers.TryGet()
	switch {
	case err == pool.ErrExhausted: //nolint:errorlint // never wrapped
		return false, nil
	case err != nil:
		return false, w.errorFor(err)
	}
	w.sealOthers(c, inHand)
	if !w.open(c, b, inHand) {
		return false, w.lostErr()
	}
	return true, nil
}

// sealOthers hands over the segments of the other kind than c's.
func (w *Writer) sealOthers(c *cursor, inHand []byte) {
	if c != &w.all {
		w.seal(&w.all, inHand)
	} else if !c.isOpen() {
		w.sealAll(inHand)
	}
}

// wait follows a verdict that a write to c cannot go ahead. A write that does not
// wait must change nothing, so it only flushes what the reader needs to make room.
func (w *Writer) wait(ctx context.Context, c *cursor, verdict admit.Verdict, inHand []byte) error {
	switch {
	case verdict == admit.WaitForWindow:
		if ctx != nil {
			c.end = 0
		}
		w.flushInto(c)
	case ctx != nil:
		w.sealOthers(c, inHand)
		w.seal(c, inHand)
	default:
		w.flushInto(c)
	}
	return w.block(ctx, inHand)
}

// flushInto flushes all that has been written to c's channels.
func (w *Writer) flushInto(c *cursor) {
	if c == &w.all {
		w.flushAll()
		return
	}
	w.flush(c)
	if w.all.isOpen() {
		w.flush(&w.all)
	}
}

// block waits for something to change, unless ctx is noWait.
func (w *Writer) block(ctx context.Context, inHand []byte) error {
	if err := w.lostErr(); err != nil {
		return err // the job is lost, so there is nothing to wait for
	}
	if isClosed(w.buffers.Local) {
		return w.errorFor(pool.ErrClosed)
	}
	if w.isStarved() && (ctx != nil || w.buffers.Stats().InUse == w.openSegments()) {
		w.sealAll(inHand) // the readers can then return every buffer that there is
	}
	if ctx == nil {
		return ErrWouldBlock
	}
	w.publishBursts()
	if err := w.room.wait(ctx); err != nil {
		return err
	}
	return w.lostErr()
}

// isStarved reports whether the writer has to get by on fewer buffers than it requires.
func (w *Writer) isStarved() bool {
	return w.buffers.Held() < w.buffers.share.Required && !w.buffers.IsAvailable()
}

// commit publishes a fragment that ends a record, and sets how far the next ones
// can go without asking.
func (w *Writer) commit(c *cursor, payload []byte, flags channel.Flags, records int, limits *admit.Channel) error {
	size, debloated := channel.HeaderSize+len(payload), limits.Window != admit.NoWindow
	// Unless a debloater cut it short, a batch is a whole segment.
	batchIsDue := debloated && c.pos > 0 && !c.fits(len(payload))
	c.end = limits.End(c.pos, len(c.data), size)
	c.put(payload, flags, records)
	var err error
	if alerted := c.publish(); alerted || w.burst.isOpen {
		err = w.published(c, alerted)
	}
	if debloated {
		w.buffers.trim()
		if limits.IsLast(size) {
			w.noteFull(c, size)
		} else if batchIsDue {
			w.flush(c)
		}
	}
	return err
}

// noteFull follows a record that left no room in a window for another of its size.
//
// A writer with one target turns unavailable now, rather than after overdrawing.
// One with several would hold them all up, and overdraws only one at a time.
func (w *Writer) noteFull(c *cursor, size int) {
	if len(w.queues) == 1 {
		_ = w.ask(c, size, new(admit.Channel)) // the next write reports an error
	}
	w.flush(c)
}

// readmit follows an alert, which may stand for a lower limit or a failure. It
// returns an error if what was just published has reached nobody.
func (w *Writer) readmit(c *cursor) error {
	var limits admit.Channel
	err := w.ask(c, 0, &limits)
	if err == nil {
		c.end = min(c.end, limits.End(c.pos, len(c.data), 0))
	} else if len(c.queues) > 1 {
		return w.shutErr() // the other readers have the record, and the next write reports it
	}
	return err
}
