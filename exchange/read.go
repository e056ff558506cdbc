package exchange

import (
	"context"
	"io"
	"iter"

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
