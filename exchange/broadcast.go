package exchange

import (
	"context"
	"errors"

	"github.com/headrace/headrace/internal/admit"
	"github.com/headrace/headrace/internal/channel"
)

// copies decides how a broadcast is stored. A shared segment holds it once, but
// seals the segments of all targets. So small ones that come between records for
// single targets are copied into each of those instead.
type copies struct {
	underWay bool
	run      int              // bytes copied since the last record for a single target
	mark     channel.Position // the sum of the targets' positions after the last copy
}

func (k *copies) suit(w *Writer, length int, flags channel.Flags) bool {
	if p := &w.buffers; w.all.isOpen() || p.Held() < p.share.Required && !p.IsAvailableN(len(w.cursors)) {
		return false
	}
	if positions := w.positions(); positions != k.mark {
		k.run = 0
	} else if k.run == 0 && flags != channel.Event {
		return false // no record for a single target has come since the last shared segment
	}
	return flags == channel.Event || k.run+channel.HeaderSize+length <= w.segmentSize/8
}

func (w *Writer) positions() (sum channel.Position) {
	for i := range w.cursors {
		sum += w.cursors[i].position
	}
	return sum
}

// copyToEach gives all targets room first, so that all get the payload or none does.
func (w *Writer) copyToEach(ctx context.Context, payload []byte, flags channel.Flags) error {
	if err := w.lostErr(); err != nil {
		return err
	}
	if err := w.makeRoomInEach(ctx, payload); errors.Is(err, errStarved) {
		return w.writeTo(ctx, &w.all, payload, flags) // one shared segment is all that the writer can count on
	} else if err != nil {
		return err
	}
	size, records := channel.HeaderSize+len(payload), recordsIn(flags)
	w.count(0, -size*(len(w.cursors)-1))
	for i := range w.cursors {
		c := &w.cursors[i]
		// If one reader has left, the others get the payload, and the next write reports it.
		if c.fits(len(payload)) {
			if c.put(payload, flags, records); !c.deferred {
				_ = w.published(c, c.publish())
			}
		} else {
			var limits admit.Channel
			_ = w.ask(c, size, &limits)
			_ = w.commit(c, payload, flags, records, &limits)
		}
		payload, records = c.data[c.pos-len(payload):c.pos], 0 // the first may have lain in lent room
	}
	w.copies.run, w.copies.mark = w.copies.run+size, w.positions()
	if w.producer.Failed.Load() > 0 {
		for i := range w.cursors {
			_ = w.readmit(&w.cursors[i])
		}
	}
	return w.shutErr()
}

func (w *Writer) makeRoomInEach(ctx context.Context, payload []byte) error {
	w.copies.underWay = true
	defer func() { w.copies.underWay = false }()
	var limits admit.Channel
	for i := range w.cursors {
		if c := &w.cursors[i]; !c.fits(len(payload)) {
			if err := w.makeRoom(ctx, c, payload, &limits); err != nil {
				return err
			}
		}
	}
	if w.openSegments() < len(w.cursors) { // given up during a wait for a window
		return errStarved
	}
	return nil
}
