package exchange

import (
	"context"
	"fmt"
	"io"

	"github.com/headrace/headrace/buffer"
	"github.com/headrace/headrace/internal/admit"
	"github.com/headrace/headrace/internal/channel"
	"github.com/headrace/headrace/internal/invalid"
	"github.com/headrace/headrace/internal/signal"
)

// WriteFrom sends the next size bytes of r as one record, and reads them straight
// into the target's segments. Use it, with [Gate.ReadPiece], for a record that you
// do not want to hold whole. It is otherwise like Write, and fails with r's error,
// or with io.ErrUnexpectedEOF if r ends early.
//
// While it waits for r, a gate that is putting the record together begins no other
// large one. A record for [All] is read whole before it is sent.
func (w *Writer) WriteFrom(ctx context.Context, target int, r io.Reader, size int) error {
	switch err := ended(ctx); {
	case err != nil:
		return err
	case size < 0:
		return invalid.Field("the size of a record", size, "0 or more")
	case size <= w.maxRecord && (target == All || channel.HeaderSize+size <= w.segmentSize):
		record := w.AvailableBuffer(target, size)[:size]
		if err := readPart(r, record); err != nil {
			w.lender.settle()
			return err
		}
		return w.write(ctx, target, record)
	}
	w.enter()
	defer w.leave()
	c, err := w.begin(target, size)
	if err != nil {
		return err
	}
	s := stream{cursor: c, length: size}
	if err = w.streamFrom(ctx, &s, r); err != nil {
		w.abandonStream(&s)
	}
	return err
}

func readPart(r io.Reader, part []byte) error {
	if _, err := io.ReadFull(r, part); err != nil {
		return fmt.Errorf("reading a record: %w", signal.NotEOF(err))
	}
	return nil
}

func (w *Writer) streamFrom(ctx context.Context, s *stream, r io.Reader) error {
	_, size := channel.Span(s.length, w.segmentSize)
	var limits admit.Channel
	if _, err := w.admitLarge(ctx, s.cursor, size, 0, &limits); err != nil {
		return err
	}
	w.publishBursts() // r may wait
	w.sealOthers(s.cursor, nil)
	for s.offset < s.length {
		place, err := w.nextFragment(s)
		switch {
		case err != nil:
		case place == nil:
			err = w.block(ctx, nil)
		default:
			if err = readPart(r, place); err == nil {
				err = ended(ctx)
			}
			if err == nil {
				w.commitFragment(s, len(place), 1)
			}
		}
		if err != nil {
			return err
		}
	}
	return w.readmit(s.cursor)
}

// A stream is a large record on its way to one target, in fragments that each fill a segment.
type stream struct {
	*cursor
	length, offset int
	flags          channel.Flags
}

// nextFragment returns the place for the next fragment's payload, or nil if the writer has to wait.
func (w *Writer) nextFragment(s *stream) ([]byte, error) {
	for len(s.data)-s.pos <= channel.HeaderSize {
		w.seal(s.cursor, []byte{})
		if opened, err := w.openForStream(s); !opened {
			return nil, err
		}
	}
	n, _ := channel.Cut(s.length, s.offset, len(s.data)-s.pos, s.flags)
	return s.data[s.pos+channel.HeaderSize:][:n], nil
}

func (w *Writer) openForStream(s *stream) (bool, error) {
	var limits admit.Channel
	if err := w.ask(s.cursor, 0, &limits); err != nil {
		return false, err
	}
	limits.Shut = false // the window has admitted the whole record
	if limits.Decide(&admit.Request{Size: 1, Leave: w.room.hasLeave()}, w.buffers.Local) == admit.Open {
		if opened, err := w.openFromPool(s.cursor, nil); opened || err != nil {
			return opened, err
		}
	}
	if s.offset == 0 || !s.queues[0].IsEmpty() {
		return false, nil
	}
	// The gate is waiting for this record, and those that have the pool's buffers may be waiting for that gate.
	if !w.open(s.cursor, buffer.Buffer{}, nil) {
		return false, w.lostErr()
	}
	return true, nil
}

// commitFragment follows nextFragment, once the place is filled. The last fragment counts as so many records.
func (w *Writer) commitFragment(s *stream, n, records int) {
	_, flags := channel.Cut(s.length, s.offset, channel.HeaderSize+n, s.flags)
	s.reserve(n, flags, records*recordsIn(flags))
	if flags&(channel.More|channel.Continued) == channel.More {
		unpublished, _ := s.position.Since(s.published)
		s.queues[0].Span(unpublished, s.length)
	}
	switch s.offset, s.end = s.offset+n, 0; {
	case flags&channel.More != 0 || s.buffer == buffer.Buffer{}:
		w.seal(s.cursor, []byte{})
	default:
		w.flush(s.cursor) // other channels may be waiting for the end of this record
	}
}

func (w *Writer) abandonStream(s *stream) {
	if s.offset > 0 {
		w.seal(s.cursor, []byte{})
		s.queues[0].Append(buffer.Buffer{}, channel.Abandon, 0)
	}
}
