package exchange

import (
	"context"
	"fmt"
	"io"
	"iter"
	"slices"

	"github.com/headrace/headrace/internal/channel"
	"github.com/headrace/headrace/internal/signal"
)

// Read returns the next record, and lends it until the next read or Await.
// Barriers and events go to the gate's [Handlers] meanwhile.
//
// It returns io.EOF once every channel has finished. A writer that has failed is
// a [*PeerError], ahead of any queued records; the gate has then failed too. If
// ctx ends, Read returns its cause, at the latest after the current segment, and
// the gate can be read again.
func (g *Gate) Read(ctx context.Context) ([]byte, error) { return g.read(ctx, true) }

// TryRead is Read that returns [ErrWouldBlock] where Read would wait.
func (g *Gate) TryRead() ([]byte, error) { return g.read(context.Background(), false) }

func (g *Gate) read(ctx context.Context, wait bool) ([]byte, error) {
	if record := g.next(); record != nil {
		return record, nil
	}
	return g.readSlow(ctx, wait)
}

// next returns a whole record of the current turn, or nil if anything else comes
// first. It must stay small enough to inline.
func (g *Gate) next() []byte {
	start := g.pos + channel.HeaderSize
	if start <= g.stop && g.attention.Load() == 0 {
		if end := uint64(start) + channel.RecordLength(g.data[g.pos:]); end <= uint64(len(g.data)) {
			g.pos = int(end)
			g.records++
			return g.data[start:end:end]
		}
	}
	return nil
}

// Records ranges over what Read returns, and ends at io.EOF or after an error.
// Each record is lent for one iteration.
func (g *Gate) Records(ctx context.Context) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		for {
			var err error
			record := g.next()
			if record == nil {
				if record, err = g.readSlow(ctx, true); err == io.EOF { //nolint:errorlint // never wrapped
					return
				}
			}
			if !yield(record, err) || err != nil {
				g.lockAndTally()
				return
			}
		}
	}
}

// Source returns the number of the channel that the last record or event came from.
func (g *Gate) Source() int { return g.source }

// Available returns a channel that is ready when TryRead is worth calling. Call
// it again for each wait.
func (g *Gate) Available() <-chan struct{} {
	signal.Poll(g.wake)
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.err != nil || g.current != nil || g.again != nil || len(g.aligner.notices) > 0 || g.attention.Load() != 0 || !g.ready.Empty() {
		return signal.Now
	}
	g.setIdle(true)
	return g.wake
}

// Await waits until ready is, typically a writer's Available, and reads no
// record. Meanwhile barriers that overtake still reach the [Handlers], which is
// what lets a checkpoint pass a back-pressured task. Call it between records.
// It also waits after the end of the streams, for a task that has results left to write.
func (g *Gate) Await(ctx context.Context, ready <-chan struct{}) error {
	if ready == signal.Now {
		return nil
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.begun = true
	for {
		err := g.attend()
		if err == io.EOF { //nolint:errorlint // never wrapped
			err = g.failure
		}
		if err != nil {
			return err
		}
		g.mu.Unlock()
		select {
		case <-g.wake:
			g.mu.Lock()
		case <-ready:
			g.mu.Lock()
			return nil
		case <-ctx.Done():
			g.mu.Lock()
			return signal.Cause(ctx)
		}
	}
}

func (g *Gate) readSlow(ctx context.Context, wait bool) ([]byte, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.begun, g.assembled = true, nil
	for {
		if err := g.attend(); err != nil {
			return nil, err
		}
		switch {
		case g.current != nil && g.pos < g.stop:
			if record, ok, err := g.readFrame(g.current); ok || err != nil {
				return record, err
			}
		case g.current != nil:
			g.endTurn()
		case g.open == 0:
			g.shutDown(io.EOF)
		case ctx.Err() != nil:
			return nil, signal.Cause(ctx)
		case g.beginTurn():
		case !wait:
			g.setIdle(true)
			return nil, ErrWouldBlock
		case !signal.Poll(g.wake):
			g.setIdle(true)
			g.mu.Unlock()
			_ = signal.Wait(ctx, g.wake) // the loop reports ctx
			g.mu.Lock()
		}
	}
}

// attend deals with all that comes before the next record.
func (g *Gate) attend() error {
	for g.err == nil {
		switch {
		case len(g.aligner.notices) > 0:
			if err := g.call(g.aligner.nextNotice()); err != nil {
				return err
			}
		case g.attention.Load() != 0:
			g.attention.Store(0)
			g.endTurn()
			if in, ok := g.urgent.Pop(); ok {
				g.attention.Store(1) // for the others
				g.takeUrgent(in)
			} else {
				g.checkDeadline()
			}
			if g.debloater != nil && g.err == nil {
				g.debloater.sampleIfDue()
			}
		default:
			return nil
		}
	}
	g.bytes += int64(g.pos)
	g.data, g.pos, g.stop = nil, 0, 0
	g.tally()
	return g.err
}

// call runs a handler without mu, so that it can write, wait or close the gate.
func (g *Gate) call(handler func() error) error {
	g.mu.Unlock()
	defer g.mu.Lock()
	return signal.NotEOF(handler())
}

func (g *Gate) takeUrgent(in *input) {
	if item := in.queue.TakeUrgent(); !in.ended && (item.Marker != nil || item.Err != nil) {
		g.handle(in, &item)
		g.urgent.Push(&in.urgentTurn) // more may follow
	}
	g.tapIfFinished(in)
}

// beginTurn serves the next input that is ready, and reports whether there was one.
func (g *Gate) beginTurn() bool {
	in, ok := g.again, g.again != nil
	if g.again = nil; !ok {
		in, ok = g.ready.Pop()
	}
	if !ok || in.held || in.ended {
		return ok
	}
	if len(in.piece.Data) == 0 {
		item := in.queue.Take(true)
		if !item.HasPiece() {
			g.handle(in, &item)
			return true
		}
		in.piece, in.restored = item.Piece, false
		if in.taps {
			g.tap(in, item.Data)
		}
	}
	g.setIdle(false)
	g.current, g.source = in, in.index
	g.data, g.pos, g.stop = in.piece.Data, 0, len(in.piece.Data)
	if g.debloater != nil {
		g.stop = min(g.stop, g.debloater.beginTurn())
	}
	return true
}

// handle takes an item that is not a piece.
func (g *Gate) handle(in *input, item *channel.Item) {
	switch {
	case item.Marker != nil:
		g.onMarker(in, item.Marker, item.Overtaking)
	case item.Err == io.EOF: //nolint:errorlint // a failure may wrap anything
		in.ended, in.partial = true, nil
		g.open--
		in.queue.Terminate(io.EOF)
		g.onEnd(in)
	case item.Err != nil:
		g.shutDown(item.Err)
	}
}

// endTurn reports what the current input has had read, and sends it to the back.
func (g *Gate) endTurn() {
	in := g.current
	if in == nil {
		return
	}
	read, segments := g.pos, 0
	g.current, g.data, g.pos, g.stop = nil, nil, 0, 0
	if in.piece.Data = in.piece.Data[read:]; len(in.piece.Data) == 0 {
		if in.piece.Last {
			segments = 1
		}
		in.piece.Release()
		in.piece = channel.Piece{}
	}
	g.bytes += int64(read)
	g.tally()
	if !in.restored {
		in.progress.Consumed += int64(read)
		in.queue.Report(in.progress, segments)
	}
	if g.debloater != nil {
		g.debloater.count(in, read)
	}
	if g.ready.Empty() {
		g.again = in
	} else {
		g.ready.Push(&in.turn)
	}
}

// readFrame takes one frame of any kind, and reports whether it ended a record.
func (g *Gate) readFrame(in *input) (record []byte, ok bool, err error) {
	payload, flags, err := channel.CutFrame(g.data[g.pos:])
	if err == nil {
		g.pos += channel.HeaderSize + len(payload)
		payload, ok, err = g.assemble(in, payload, flags)
	}
	switch {
	case err != nil:
		if err == channel.ErrCorrupt { //nolint:errorlint // never wrapped
			in.queue.Terminate(err) // tells its connection which peer is to blame
		}
		g.shutDown(fmt.Errorf("channel %d: %w", in.index, err))
		return nil, false, nil
	case !ok:
		return nil, false, nil
	case flags&channel.Event == 0:
		g.records++
		return payload, true, nil
	case g.handlers.Event == nil:
		return nil, false, nil
	}
	handler := g.handlers.Event
	return nil, false, g.call(func() error { return handler(payload) })
}

// assemble returns the whole payload, once its last frame has come.
func (g *Gate) assemble(in *input, payload []byte, flags channel.Flags) (whole []byte, ok bool, err error) {
	switch {
	case flags&(channel.More|channel.Continued) == 0:
		in.partial = nil // its writer gave it up
		return payload, true, nil
	case flags&channel.Continued == 0:
		in.partial, in.partialFlags = in.scratch.borrow(0), flags
	case in.partial == nil:
		return nil, false, channel.ErrCorrupt
	}
	data := *in.partial
	size := len(data) + len(payload)
	if size > g.config.MaxRecordSize {
		return nil, false, tooLarge(size, g.config.MaxRecordSize)
	}
	if size > cap(data) { // append alone would copy a large record five times over
		data = slices.Grow(slices.Clip(data), min(2*size, g.config.MaxRecordSize)-len(data))
	}
	data = append(data, payload...)
	*in.partial = data
	if flags&channel.More != 0 {
		return nil, false, nil
	}
	g.assembled, in.partial = in.partial, nil
	in.scratch.used(g.assembled, size)
	return slices.Clip(*g.assembled), true, nil
}

func (g *Gate) setIdle(idle bool) {
	if idle == g.isIdle {
		return
	}
	g.isIdle = idle
	if idle {
		g.idle.Start()
	} else {
		g.idle.Stop()
	}
}
