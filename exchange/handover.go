package exchange

import (
	"context"
	"slices"
	"weak"

	"github.com/headrace/headrace/internal/channel"
	"github.com/headrace/headrace/pool"
)

// A handOver is the write of a large record for which the pool has no room. The
// record stays with the caller, and each channel is served at its own pace, so
// that no gate waits for another. Gates in this process are promised the record,
// and share one copy, which is made when the first reaches it. Other channels
// get it in fragments.
//
// The payload is an argument everywhere. In a field, it would escape to the heap.
type handOver struct {
	*Writer
	length int
	flags  channel.Flags

	promise  *channel.Large // nil if no channel is local
	promised []*channel.Queue
	copy     weak.Pointer[channel.Block] // while no gate reads it, the copy is garbage

	streams   []stream // that are not complete
	delivered bool     // by some stream
}

func (w *Writer) handOver(ctx context.Context, c *cursor, payload []byte, flags channel.Flags, segments int) error {
	h := handOver{Writer: w, length: len(payload), flags: flags}
	h.begin(c, payload)
	if h.promise != nil {
		defer h.promise.Release()
	}
	for {
		done, err := h.step(payload)
		if err == nil && !done && h.promise != nil && !w.isStarved() && segments <= w.buffers.mostAtOnce() {
			if lease, err := w.buffers.TryLease(int64(segments) * int64(w.segmentSize)); err == nil {
				h.finish(payload, lease)
				done = true
			}
		}
		if err == nil && !done {
			err = w.block(ctx, payload)
		}
		if err != nil {
			if !h.delivered && (h.promise == nil || h.promise.Withdraw()) {
				h.abandon()
				return err
			}
			h.finish(payload, w.charge(h.length)) // a reader has it, so all must
		}
		if done || err != nil {
			_, size := channel.Span(h.length, w.segmentSize)
			w.count(recordsIn(flags), size)
			return w.readmit(c)
		}
	}
}

func (h *handOver) begin(c *cursor, payload []byte) {
	h.sealBefore(c, payload)
	for i, q := range c.queues {
		if !q.IsLocal() {
			h.streams = append(h.streams, stream{cursor: &h.cursors[c.first+i], length: h.length, flags: h.flags})
			continue
		}
		if h.promise == nil {
			h.promise = channel.Promise(&h.producer, h.length, h.flags)
		}
		h.promised = append(h.promised, q)
		q.AppendLarge(h.promise, 0)
	}
}

// step does all that can be done without waiting, and reports whether that was all.
func (h *handOver) step(payload []byte) (done bool, _ error) {
	for i := range h.streams {
		s := &h.streams[i]
		for s.offset < h.length {
			place, err := h.nextFragment(s)
			if err != nil {
				return false, err
			} else if place == nil {
				break
			}
			copy(place, payload[s.offset:])
			h.count(0, -channel.HeaderSize-len(place)) // the record is counted once, at the end
			h.commitFragment(s, len(place), 0)
			h.delivered = h.delivered || s.offset == h.length
		}
	}
	h.streams = slices.DeleteFunc(h.streams, func(s stream) bool { return s.offset == h.length })
	if h.promise == nil {
		return len(h.streams) == 0, nil
	}
	asked, unreached := h.promise.Demand()
	if done = !unreached && len(h.streams) == 0; done {
		if err := h.lostErr(); err != nil {
			return false, err
		}
		asked = !h.promise.Pin() && asked
	}
	if asked {
		block := h.copyOf(payload)
		h.fill(block, h.charge(cap(block.Data)))
	}
	return done, nil
}

func (h *handOver) copyOf(payload []byte) *channel.Block {
	block := h.copy.Value()
	if block == nil {
		block = h.lender.blocks.Fitting(h.length)
		block.Data = append(block.Data, payload...)
		h.copy = block.Weak()
	}
	return block
}

func (h *handOver) fill(block *channel.Block, lease pool.Lease) {
	h.promise.Fill(block, lease)
	for _, q := range h.promised {
		q.Tell()
	}
}

// finish queues the rest of the record for every channel, so that the write can return.
func (h *handOver) finish(payload []byte, lease pool.Lease) {
	large := h.promise
	if large == nil {
		large = channel.NewLarge(&h.producer, h.copyOf(payload), lease, h.flags)
		defer large.Release()
	} else {
		large.Pin()
		h.fill(h.copyOf(payload), lease)
	}
	for _, s := range h.streams {
		if s.offset < h.length {
			h.seal(s.cursor, payload)
			s.queues[0].AppendLarge(large, s.offset)
		}
	}
}

func (h *handOver) abandon() {
	for _, q := range h.promised {
		q.Retract()
	}
	for i := range h.streams {
		h.abandonStream(&h.streams[i])
	}
}
