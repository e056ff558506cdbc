package exchange

import (
	"errors"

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
