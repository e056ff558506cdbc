package exchange

import (
	"errors"
	"fmt"

	"github.com/headrace/headrace/buffer"
	"github.com/headrace/headrace/internal/channel"
	"github.com/headrace/headrace/pool"
)

// This file writes records that are larger than a segment. It runs under Writer.mu.

// writeFragments spreads a record over segments, starting with what is left of the open one.
func (w *Writer) writeFragments(r request, c *cursor, payload []byte, flags channel.Flags) error {
	size := channel.HeaderSize + len(payload)
	allowance, err := w.admit(r, c, size, false)
	if err != nil {
		return err
	}
	var reserved []buffer.Buffer
	if !r.wait {
		if reserved, err = w.reserve(c, len(payload)); err != nil {
			return err
		}
	}
	for begun := false; ; begun = true {
		if len(c.data)-c.pos <= channel.HeaderSize {
			if len(reserved) > 0 {
				w.open(c, reserved[0])
				reserved = reserved[1:]
			} else if err := w.nextSegment(r, c, begun); err != nil {
				return err
			} else if err := w.allowance(c, 0).Err; err != nil {
				return err
			}
		}
		var part []byte
		var partFlags channel.Flags
		if part, partFlags, payload, flags = channel.Fragment(payload, flags, len(c.data)-c.pos); len(payload) == 0 {
			w.commit(c, part, partFlags, allowance)
			c.end = 0 // the allowance is out of date
			if allowance.Room < 2*int64(size) {
				w.noteFull(c, size)
			}
			return nil
		}
		c.put(part, partFlags)
		c.publish()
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
