package exchange

import (
	"context"
	"fmt"

	"github.com/headrace/headrace/internal/channel"
	"github.com/headrace/headrace/internal/invalid"
	"github.com/headrace/headrace/internal/signal"
)

// Write sends a record to a target, or to [All]. It borrows record for the call.
//
// It waits while the target is back-pressured. Once ctx has ended it returns its
// cause, even if there is room. If it fails, no reader will see any of the record.
// A reader that has gone away is a [*PeerError], for writes to it and for any
// write that would wait.
func (w *Writer) Write(ctx context.Context, target int, record []byte) error {
	return w.write(ctx, target, record)
}

// TryWrite is Write that takes the whole record at once, or none of it and
// returns [ErrWouldBlock]. A record that the pool and its overdraft can never
// hold at once is [ErrRecordTooLarge], whatever is queued, and needs Write.
func (w *Writer) TryWrite(target int, record []byte) error { return w.write(noWait, target, record) }

// noWait stands for the context of a call that does not wait.
var noWait context.Context

// ended returns the cause of a context that has ended.
func ended(ctx context.Context) error {
	if ctx == nil || ctx.Err() == nil {
		return nil
	}
	return signal.Cause(ctx)
}

func (w *Writer) write(ctx context.Context, target int, record []byte) error {
	c := w.cursor(target)
	if c == nil || !c.fits(len(record)) || len(record) > w.maxRecord {
		return w.writeSlow(ctx, target, record, 0)
	}
	if c.deferred && c.tail.Load() == c.published {
		c.put(record, 0, 1)
		return nil
	}
	if ctx != nil && ctx.Err() != nil {
		return signal.Cause(ctx)
	}
	c.put(record, 0, 1)
	if alerted := c.publish(); alerted || w.burst.isOpen {
		return w.published(c, alerted)
	}
	return nil
}

// WriteBatch writes records to one target, and returns how many it took. It is
// faster than as many calls of Write, as it publishes them together.
func (w *Writer) WriteBatch(ctx context.Context, target int, records [][]byte) (int, error) {
	c := w.cursor(target)
	if w.lender.used {
		records = w.spareLent(records)
	}
	for done := 0; done < len(records); done++ {
		if err := ended(ctx); err != nil {
			return done, err
		}
		if c != nil {
			n := c.putAll(records[done:], w.maxRecord)
			if n > 0 {
				if err := w.published(c, c.publish()); err != nil {
					return done, err
				}
			}
			if done += n; done == len(records) {
				break
			}
		}
		if err := w.writeSlow(ctx, target, records[done], 0); err != nil {
			return done, err
		}
	}
	return len(records), nil
}

func (c *cursor) putAll(records [][]byte, maxRecord int) (n int) {
	free := c.data[min(c.pos, c.end):c.end]
	room := len(free)
	for _, record := range records {
		if len(record) > maxRecord || len(free) < channel.HeaderSize || len(record) > len(free)-channel.HeaderSize {
			break
		}
		channel.AppendFragment(free[:0], record, 0)
		free = free[channel.HeaderSize+len(record):]
		n++
	}
	c.pos += room - len(free)
	c.position = c.position.Advance(room-len(free), n)
	return n
}

// WriteEvent sends an event of the user's own, such as a watermark, in order
// with the records. It reaches [Handlers].Event, and is otherwise like Write.
func (w *Writer) WriteEvent(ctx context.Context, target int, event []byte) error {
	return w.writeSlow(ctx, target, event, channel.Event)
}

// published follows a publish that met an alert or may begin a burst. It returns
// an error if the record has reached nobody.
func (w *Writer) published(c *cursor, alerted bool) error {
	if w.burst.isOpen {
		w.burst.include(c)
	}
	if !alerted {
		return nil
	}
	if w.burst.isOpen && w.burst.flushes != w.flusher.fired.Load() {
		w.flushBurst()
		c.flush() // what it had held back went with this publish
	}
	w.flusher.schedule(c)
	return w.readmit(c)
}

func (w *Writer) writeSlow(ctx context.Context, target int, payload []byte, flags channel.Flags) error {
	if err := ended(ctx); err != nil {
		return err
	}
	w.enter()
	defer w.leave()
	c, err := w.begin(target, len(payload))
	switch {
	case err != nil:
	case channel.HeaderSize+len(payload) > w.segmentSize:
		err = w.writeLarge(ctx, c, payload, flags)
	case c == &w.all && w.copies.suit(w, len(payload), flags):
		err = w.copyToEach(ctx, payload, flags)
	default:
		err = w.writeTo(ctx, c, payload, flags)
	}
	w.lender.settle()
	return err
}

// begin checks a write that needs admission, and returns its cursor.
func (w *Writer) begin(target, length int) (*cursor, error) {
	c := w.cursor(target)
	switch err := w.shutErr(); {
	case c == nil:
		return nil, invalid.Field("target", target, fmt.Sprintf("0 to %d or All", len(w.cursors)-1))
	case length > w.maxRecord:
		return nil, tooLarge(length, w.maxRecord)
	case err != nil:
		c.end = 0
		return nil, err
	}
	w.barriers.begun = true
	w.room.take()
	w.burst.interrupt()
	return c, nil
}

// recordsIn returns how many records a fragment counts as.
func recordsIn(flags channel.Flags) int {
	if flags&(channel.Event|channel.More) == 0 {
		return 1
	}
	return 0
}
