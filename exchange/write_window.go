package exchange

import (
	"github.com/headrace/headrace/internal/channel"
	"github.com/headrace/headrace/pool"
)

// This file holds a writer to the windows of debloating readers. It runs under Writer.mu.

// admit waits until the windows of c's channels let need more bytes in.
func (w *Writer) admit(r request, c *cursor, need int, fits bool) (channel.Allowance, error) {
	for {
		allowance := w.allowance(c, need)
		if allowance.Err != nil || allowance.Open {
			return allowance, allowance.Err
		}
		overdraft := int64(min(w.config.Overdraft, pool.Unlimited)) * int64(w.segmentSize)
		if r.wait && w.mayOverdraw && (fits || int64(need)-allowance.Room <= overdraft) {
			return allowance, nil
		}
		c.end = 0
		w.flush(c)
		if err := w.block(r); err != nil {
			return allowance, err
		}
	}
}

// noteFull follows a record that left no room for another of its size.
//
// A writer with one target turns unavailable now, rather than after overdrawing.
// One with several would hold them all up, and overdraws only one at a time.
func (w *Writer) noteFull(c *cursor, size int) {
	if len(w.queues) == 1 {
		w.allowance(c, size)
	}
	w.flush(c)
}

// allowance returns the tightest of the answers of c's channels.
func (w *Writer) allowance(c *cursor, need int) channel.Allowance {
	tightest := channel.Allowance{Limit: channel.Unlimited(w.segmentSize), Room: channel.NoWindow, Open: true, Err: w.err}
	for i, q := range c.queues {
		if tightest.Err != nil {
			break
		}
		target := c.account%len(w.queues) + i
		if w.segments[target] == w.share.Max && q.Clears(need) {
			continue
		}
		a := q.Allow(need)
		tightest.Window, tightest.BufferSize = min(tightest.Window, a.Window), min(tightest.BufferSize, a.BufferSize)
		tightest.Room, tightest.Open, tightest.Err = min(tightest.Room, a.Room), tightest.Open && a.Open, a.Err
		if a.Err == nil && need > 0 {
			a.Window = max(a.Window, 2*int64(need)) // TryWrite needs a whole record's segments at once
			w.fitPool(target, a.Limit)
		}
	}
	if tightest.Err != nil {
		c.end = 0
	}
	return tightest
}

// fitPool gives the budget back what the windows cannot use.
func (w *Writer) fitPool(target int, limit channel.Limit) {
	segments := limit.Segments(w.segmentSize, w.share.Max)
	if segments == w.segments[target] {
		return
	}
	before := w.fittedShare()
	set := func(target, segments int) {
		w.totalSegments += int64(segments - w.segments[target])
		w.segments[target] = segments
	}
	if w.totalSegments == int64(len(w.queues))*int64(w.share.Max) {
		for i, q := range w.queues { // some may never be written to
			set(i, q.Allow(0).Segments(w.segmentSize, w.share.Max))
		}
	}
	set(target, segments)
	if share := w.fittedShare(); share != before {
		w.resizePool(share)
	}
}

// trimPool serves windows smaller than a segment. Each needs a second one only
// while it moves on to it, so the pool does not keep those.
func (w *Writer) trimPool() {
	held := w.pool.Held()
	if held <= w.share.Required || w.totalSegments > 2*int64(len(w.queues)) {
		return
	}
	if keep := max(w.pool.Stats().InUse, w.share.Required); keep < held && keep < w.pool.Size() {
		w.resizePool(pool.Share{Required: w.share.Required, Max: keep})
		w.resizePool(w.fittedShare())
	}
}

func (w *Writer) resizePool(share pool.Share) {
	_ = w.pool.Resize(share) // fails only once closed: Required stays the same
}

// fittedShare has one segment to spare, or full windows would look like a full pool.
func (w *Writer) fittedShare() pool.Share {
	share := w.share
	share.Max = int(min(max(w.totalSegments+1, int64(share.Required)), int64(share.Max)))
	return share
}

// endFor keeps a batch to a quarter of the window, so that writing and reading
// overlap. It leaves the window's last record, of about the given size, to commit.
func (w *Writer) endFor(c *cursor, allowance channel.Allowance, size int) int {
	if allowance.Window == channel.NoWindow {
		return min(len(c.data), allowance.BufferSize)
	}
	batch := min(int64(len(c.data)-c.pos), int64(allowance.BufferSize), allowance.Window/4)
	return c.pos + int(max(0, min(batch, allowance.Room-int64(size))))
}
