package exchange

import (
	"errors"
	"fmt"

	"github.com/headrace/headrace/buffer"
	"github.com/headrace/headrace/internal/channel"
	"github.com/headrace/headrace/internal/signal"
	"github.com/headrace/headrace/pool"
)

// IsAvailable reports whether no target is back-pressured, or the writer has an
// error to report. It is cheap enough to call between any two records.
//
// After a true answer the task may finish the input record at hand: Write draws
// on overdraft, and waits only when that is used up.
func (w *Writer) IsAvailable() bool { return w.available || w.checkAvailable() }

func (w *Writer) checkAvailable() bool {
	w.available = w.isAvailable()
	w.mayOverdraw = w.mayOverdraw || w.available
	return w.available
}

// Available returns a channel that is ready when IsAvailable is true, and gives
// the same leave to overdraw. Call it again for each wait.
func (w *Writer) Available() <-chan struct{} {
	if w.IsAvailable() {
		return signal.Now
	}
	w.mu.Lock()
	w.sealIfStarved()
	w.mu.Unlock()
	w.mayOverdraw = true
	signal.Poll(w.ready)
	w.soft.Start()
	w.awaited.Store(true)
	w.changed()
	return w.ready
}

// isAvailable takes no lock of the writer or its queues: any goroutine may call it.
func (w *Writer) isAvailable() bool {
	if w.producer.Failed.Load() > 0 || w.shut.Load() {
		return true
	}
	if w.producer.Throttled.Load() > 0 || !w.pool.IsAvailable() {
		return false
	}
	refusedAt := int(w.refusedAt.Load())
	return refusedAt == 0 || w.pool.Stats().InUse < refusedAt
}

// changed is called, on any goroutine, when a buffer or a window may have come free.
func (w *Writer) changed() {
	signal.Nudge(w.wake)
	if w.awaited.Load() && w.isAvailable() && w.awaited.Swap(false) {
		w.soft.Stop()
		signal.Nudge(w.ready)
	}
}

// The rest of this file runs under Writer.mu.

// makeRoom leaves c with an open segment that has room for a frame.
func (w *Writer) makeRoom(r request, c *cursor, need int) (channel.Allowance, error) {
	fits := need <= len(c.data)-c.pos
	allowance, err := w.admit(r, c, need, fits)
	if err != nil {
		return allowance, err
	}
	if c.isOpen() && fits {
		// Flink's rule hands a segment over at the debloated size. The size bends
		// rather than block a task in the middle of its record.
		full := allowance.Window == channel.NoWindow && c.pos > 0 && c.pos+need > allowance.BufferSize
		if !full || r.wait && w.mayOverdraw && !w.pool.IsAvailableFor(c.account) {
			return allowance, nil
		}
	}
	return allowance, w.nextSegment(r, c, false)
}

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

// nextSegment seals c's segment and opens another. Overdraft serves only a
// record that has begun, or a task that was told that the writer is available.
func (w *Writer) nextSegment(r request, c *cursor, begun bool) error {
	for {
		if begun || r.wait && w.mayOverdraw || w.pool.IsAvailableFor(c.account) {
			b, err := w.pool.TryGetFor(c.account)
			if err == nil {
				w.open(c, b)
				return nil
			}
			if !errors.Is(err, pool.ErrExhausted) {
				return err
			}
		}
		w.seal(c)
		if err := w.block(r); err != nil {
			return err
		}
	}
}

// reserve takes every segment that the rest of a large record needs, or none.
func (w *Writer) reserve(c *cursor, size int) ([]buffer.Buffer, error) {
	for {
		perSegment := w.segmentSize - channel.HeaderSize
		need := (size - max(0, len(c.data)-c.pos-channel.HeaderSize) + perSegment - 1) / perSegment
		inUse := w.pool.Stats().InUse
		if reserved, err := w.takeAll(c, need); !errors.Is(err, pool.ErrExhausted) {
			return reserved, err
		}
		hopeless := need-w.config.Overdraft > w.share.Max || inUse == 0 && w.pool.Held() >= w.share.Required
		if hopeless {
			return nil, fmt.Errorf("%w for TryWrite: it needs %d buffers at once, from a pool of %d; use Write",
				ErrRecordTooLarge, need, w.pool.Size())
		}
		// With nothing open, the readers alone can free the whole pool.
		if !w.sealAll() {
			if w.producer.Failed.Load() > 0 {
				return nil, w.failure()
			}
			w.refusedAt.Store(int32(inUse))
			if inUse == 0 {
				w.holdIdle(min(need, w.pool.Size()) - 1)
			}
			return nil, ErrWouldBlock
		}
	}
}

// holdIdle takes up to n buffers until the next write, so that a starved pool is
// not available before it has grown.
func (w *Writer) holdIdle(n int) {
	for range n {
		if b, err := w.pool.TryGet(); err == nil {
			w.held = append(w.held, b)
		}
	}
}

func (w *Writer) releaseHeld() {
	for _, b := range w.held {
		b.Release()
	}
	w.held = w.held[:0]
}

func (w *Writer) takeAll(c *cursor, n int) ([]buffer.Buffer, error) {
	if n-w.config.Overdraft > w.share.Max || !w.pool.IsAvailableFor(c.account) {
		return nil, pool.ErrExhausted
	}
	taken := w.reserved[:0]
	for range n {
		b, err := w.pool.TryGetFor(c.account)
		if err != nil {
			for _, b := range taken {
				b.Release()
			}
			return nil, err
		}
		taken = append(taken, b)
	}
	w.reserved = taken
	return taken, nil
}

// block waits, without mu, for something to change.
func (w *Writer) block(r request) error {
	if w.producer.Failed.Load() > 0 {
		return w.failure() // the job is lost, so there is nothing to wait for
	}
	w.sealIfStarved()
	if !r.wait {
		return ErrWouldBlock
	}
	w.mayOverdraw = false
	if !signal.Poll(w.wake) {
		w.mu.Unlock()
		w.hard.Start()
		err := signal.Wait(r.ctx, w.wake)
		w.hard.Stop()
		w.mu.Lock()
		if err != nil {
			return err
		}
	}
	if w.err == nil && w.producer.Failed.Load() > 0 {
		return w.failure()
	}
	return w.err
}

// sealIfStarved lets a writer that is still owed required buffers get by on
// fewer, as its readers return them.
func (w *Writer) sealIfStarved() {
	uncapped := w.all.account + 1
	if w.err == nil && w.pool.Held() < w.share.Required && !w.pool.IsAvailableFor(uncapped) {
		w.sealAll()
	}
}
