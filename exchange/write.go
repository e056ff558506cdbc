package exchange

import (
	"context"
	"fmt"

	"github.com/headrace/headrace/internal/channel"
	"github.com/headrace/headrace/internal/signal"
)

// Write sends a record to a target, or to [All]. It borrows record for the call.
//
// It waits while the target is back-pressured. If ctx ends, Write returns its
// cause, at the latest when the target's segment is full. If it fails, no reader
// will see any of the record. A reader that has gone away is a [*PeerError], for
// writes to it and for any write that would wait.
func (w *Writer) Write(ctx context.Context, target int, record []byte) error {
	return w.write(ctx, target, record, true)
}

// TryWrite is Write that takes the whole record at once, or none of it and
// returns [ErrWouldBlock]. A record that the pool and its overdraft can never
// hold at once is [ErrRecordTooLarge], and needs Write.
func (w *Writer) TryWrite(target int, record []byte) error {
	return w.write(context.Background(), target, record, false)
}

func (w *Writer) write(ctx context.Context, target int, record []byte, wait bool) error {
	c := w.cursor(target)
	if c == nil || !c.fits(len(record)) || len(record) > w.maxRecord {
		return w.writeSlow(request{ctx, wait}, target, record, 0)
	}
	c.put(record, 0)
	c.records++
	if c.publish() {
		return w.alerted(c)
	}
	return nil
}

// WriteBatch writes records to one target, and returns how many it took. It is
// faster than as many calls of Write, as it publishes them together.
func (w *Writer) WriteBatch(ctx context.Context, target int, records [][]byte) (int, error) {
	c := w.cursor(target)
	for done := 0; done < len(records); done++ {
		if c != nil {
			n := c.putAll(records[done:], w.maxRecord)
			if n > 0 && c.publish() {
				if err := w.alerted(c); err != nil {
					return done, err
				}
			}
			if done += n; done == len(records) {
				break
			}
		}
		if err := w.writeSlow(request{ctx, true}, target, records[done], 0); err != nil {
			return done, err
		}
	}
	return len(records), nil
}

func (c *cursor) putAll(records [][]byte, maxRecord int) (n int) {
	data, pos := c.data[:c.end], c.pos
	for ; n < len(records); n++ {
		record := records[n]
		next := pos + channel.HeaderSize + len(record)
		if len(record) > maxRecord || next > len(data) {
			break
		}
		putFrame(data[pos:next], record, 0)
		pos = next
	}
	c.pos = pos
	c.records += uint32(n)
	return n
}

// AvailableBuffer lends an empty slice with room for at least n bytes, to
// serialise a record into. Pass the result to the very next write, for the same
// target. The slice lies in the open segment where that has room, and the write
// then copies nothing.
func (w *Writer) AvailableBuffer(target, n int) []byte {
	if c := w.cursor(target); c != nil && c.fits(n) {
		start := c.pos + channel.HeaderSize
		return c.data[start:start:c.end]
	}
	data := w.scratch.borrow(n)
	w.scratch.used(data, n)
	return *data
}

// WriteEvent sends an event of the user's own, such as a watermark, in order
// with the records. It reaches [Handlers].Event, and is otherwise like Write.
func (w *Writer) WriteEvent(ctx context.Context, target int, event []byte) error {
	return w.writeSlow(request{ctx, true}, target, event, channel.Event)
}

// A request is how a write may wait.
type request struct {
	ctx  context.Context
	wait bool
}

// alerted finds out why the record just published met an alert.
func (w *Writer) alerted(c *cursor) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	allowance := w.allowance(c, 0)
	if w.err != nil || allowance.Err != nil && len(c.queues) == 1 {
		return allowance.Err
	}
	// If one of many readers has left, the others have the record. The next write reports it.
	c.end = min(c.end, w.endFor(c, allowance, 0))
	w.scheduleFlush(c)
	return nil
}

func (w *Writer) writeSlow(r request, target int, payload []byte, flags channel.Flags) error {
	c := w.cursor(target)
	switch {
	case c == nil:
		return fmt.Errorf("target is %d, want 0 to %d or All", target, len(w.cursors)-1)
	case len(payload) > w.maxRecord:
		return tooLarge(len(payload), w.maxRecord)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.err != nil {
		c.end = 0
		return w.err
	}
	if r.ctx.Err() != nil {
		return signal.Cause(r.ctx) // or a source whose readers keep up would never stop
	}
	w.begun, w.available = true, false
	w.releaseHeld()
	if w.refusedAt.Load() != 0 {
		w.refusedAt.Store(0)
	}

	fitsSegment := channel.HeaderSize+len(payload) <= w.segmentSize
	switch {
	case c != &w.all:
		w.seal(&w.all)
	case w.all.isOpen():
	case flags == channel.Event && fitsSegment:
		return w.copyToEach(r, payload, flags)
	default:
		w.sealAll()
	}
	if !fitsSegment {
		return w.writeFragments(r, c, payload, flags)
	}
	allowance, err := w.makeRoom(r, c, channel.HeaderSize+len(payload))
	if err == nil {
		w.commit(c, payload, flags, allowance)
	}
	return err
}

// copyToEach puts a small event in each target's own segment, so that frequent
// watermarks do not cut segments short. All get room first, so that all get the
// event or none does.
func (w *Writer) copyToEach(r request, payload []byte, flags channel.Flags) error {
	need := channel.HeaderSize + len(payload)
	for ready := 0; ready < len(w.cursors); {
		if _, err := w.makeRoom(r, &w.cursors[ready], need); err != nil {
			return err
		}
		if ready++; !w.cursors[0].isOpen() {
			// A starved pool made the writer give its segments up. One shared
			// segment is all that it can count on.
			w.sealAll()
			allowance, err := w.makeRoom(r, &w.all, need)
			if err == nil {
				w.commit(&w.all, payload, flags, allowance)
			}
			return err
		}
	}
	for i := range w.cursors {
		c := &w.cursors[i]
		w.commit(c, payload, flags, w.allowance(c, need))
	}
	return nil
}

// commit publishes a frame that ends a record, and sets how far the next ones
// can go without a lock.
func (w *Writer) commit(c *cursor, payload []byte, flags channel.Flags, allowance channel.Allowance) {
	// Unless a debloater cut it short, a batch is a whole segment.
	batchIsDue := c.pos > 0 && !c.fits(len(payload)) && allowance.Window != channel.NoWindow
	size := channel.HeaderSize + len(payload)
	c.end = w.endFor(c, allowance, size)
	c.put(payload, flags)
	if flags&channel.Event == 0 {
		c.records++
	}
	alerted := c.publish()
	if w.producer.Failed.Load() > 0 && w.allowance(c, 0).Err != nil {
		c.end = 0 // that may have been the alert
	}
	if allowance.Window != channel.NoWindow {
		w.trimPool()
	}
	switch {
	case allowance.Room < 2*int64(size):
		w.noteFull(c, size)
	case batchIsDue:
		w.flush(c)
	case alerted:
		w.scheduleFlush(c)
	}
}
