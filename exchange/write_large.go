package exchange

import (
	"context"
	"errors"
	"fmt"

	"github.com/headrace/headrace/internal/admit"
	"github.com/headrace/headrace/internal/channel"
	"github.com/headrace/headrace/pool"
)

// This file writes a record that is larger than a segment. If the pool has room,
// it is copied once, into a block under a lease. If not, it is handed over.

func (w *Writer) writeLarge(ctx context.Context, c *cursor, payload []byte, flags channel.Flags) error {
	if ctx == nil {
		w.lender.settle() // its charge must not keep the record out
	}
	_, size := channel.Span(len(payload), w.segmentSize)
	segments := (len(payload)-1)/w.segmentSize + 1
	var limits admit.Channel
	roomy, err := w.admitLarge(ctx, c, size, segments, &limits)
	if err != nil {
		return err
	}
	lease, err := pool.Lease{}, pool.ErrExhausted
	if roomy {
		lease, err = w.buffers.TryLease(int64(segments) * int64(w.segmentSize))
	}
	switch {
	case err == nil:
		err = w.queueLarge(c, payload, flags, segments, lease)
	case errors.Is(err, pool.ErrClosed) || errors.Is(err, pool.ErrRequestTimeout):
		return w.errorFor(err)
	case ctx != nil:
		err = w.handOver(ctx, c, payload, flags, segments)
	default:
		err = w.refuseLarge(c, payload, flags, segments)
	}
	if err == nil && limits.Window != admit.NoWindow && limits.IsLast(size) {
		w.noteFull(c, size)
	}
	return err
}

// admitLarge waits for the channels, and reports whether the pool may be asked.
func (w *Writer) admitLarge(ctx context.Context, c *cursor, size, segments int, limits *admit.Channel) (roomy bool, _ error) {
	for {
		verdict, err := w.decide(ctx, c, size, limits)
		if err != nil {
			return false, err
		}
		if ctx == nil {
			if most := w.buffers.mostAtOnce(); segments > most {
				_ = w.ask(c, channel.HeaderSize, limits) // so that no window stays shut for it
				return false, fmt.Errorf("%w for TryWrite: it needs %d buffers at once, from a pool that can hold %d; use Write",
					ErrRecordTooLarge, segments, most)
			}
		}
		if verdict == admit.Open || verdict == admit.WaitForSegment && !limits.Full {
			return verdict == admit.Open, nil
		}
		w.flushInto(c)
		if err := w.block(ctx, nil); err != nil {
			return false, err
		}
	}
}

// copyLarge returns a block for which a lease of so many segments pays.
func (w *Writer) copyLarge(payload []byte, segments int) *channel.Block {
	block := w.lender.blocks.Exact(segments * w.segmentSize)
	block.Data = append(block.Data, payload...)
	return block
}

// sealBefore hands over what has been written to c's channels.
func (w *Writer) sealBefore(c *cursor, payload []byte) {
	w.sealOthers(c, payload)
	w.seal(c, payload)
}

func (w *Writer) queueLarge(c *cursor, payload []byte, flags channel.Flags, segments int, lease pool.Lease) error {
	large := channel.NewLarge(&w.producer, w.copyLarge(payload, segments), lease, flags)
	defer large.Release()
	w.sealBefore(c, payload)
	for _, q := range c.queues {
		q.AppendLarge(large, 0)
	}
	_, size := channel.Span(len(payload), w.segmentSize)
	w.count(recordsIn(flags), size)
	return w.readmit(c)
}

// refuseLarge answers a TryWrite for which the pool has no room now. It changes
// nothing while the readers have anything else to give back.
func (w *Writer) refuseLarge(c *cursor, payload []byte, flags channel.Flags, segments int) error {
	if err := w.lostErr(); err != nil {
		return err
	}
	open := w.openSegments()
	if w.room.isDrained(open) {
		if open = 0; !w.sealAll(payload) && w.room.hasLeave() {
			// Other pools hold the memory, perhaps behind a barrier that waits for this task.
			return w.queueLarge(c, payload, flags, segments, w.charge(segments*w.segmentSize))
		}
	}
	w.room.open.Store(int32(open))
	w.room.refused.Store(int32(segments))
	return ErrWouldBlock
}

func (w *Writer) charge(bytes int) pool.Lease { return w.producer.Account.Budget.Charge(int64(bytes)) }
