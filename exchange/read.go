package exchange

import (
	"context"
	"io"
	"iter"

	"github.com/headrace/headrace/internal/channel"
	"github.com/headrace/headrace/internal/signal"
)

// Records is a task's loop. It ranges over what Read returns, and ends at io.EOF
// or after an error. Each record is lent for one iteration.
//
// Give it the writers that the task writes to. It then waits until they all have
// room before each record, event and end of a channel, and lets barriers through
// meanwhile. It also publishes their records in bursts, so call Flush before the
// loop's body waits for anything but those writers, and after recovering from its panic.
//
// Once ctx has ended, the next iteration has its cause. Only a long loop whose body
// takes no time to speak of may first get some more records of the same segment.
func (g *Gate) Records(ctx context.Context, outputs ...*Writer) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		g.enterLoop(outputs)
		for {
			var err error
			var record []byte
			if g.unwatch != nil || ctx.Err() == nil {
				record = g.next()
			}
			if record == nil {
				if record, err = g.readInLoop(ctx); err == io.EOF { //nolint:errorlint // never wrapped
					break
				}
			}
			if !yield(record, err) || err != nil {
				break
			}
		}
		g.leaveLoop()
	}
}

// Read returns the next record, and lends it until the next read. Barriers and
// events go to the gate's [Handlers] meanwhile.
//
// It returns io.EOF once every channel has finished. A writer that has failed is
// a [*PeerError], ahead of any queued records; the gate has then failed too. Once
// ctx has ended, Read returns its cause even if there is data, and the gate can
// be read again.
func (g *Gate) Read(ctx context.Context) ([]byte, error) { return g.read(ctx) }

// TryRead is Read that returns [ErrWouldBlock] where Read would wait.
func (g *Gate) TryRead() ([]byte, error) { return g.read(noWait) }

func (g *Gate) read(ctx context.Context) ([]byte, error) {
	if ctx == nil || ctx.Err() == nil {
		if record := g.next(); record != nil {
			return record, nil
		}
	}
	record, _, err := g.readSlow(ctx, whole)
	return record, err
}

// ReadPiece is Read that does not put a large record together, but lends each
// piece as it arrives. If more is set, the record goes on in the next piece that
// has the same [Gate.Source]; pieces and records of other channels can come
// between. If the writer gives the record up, that read returns [ErrAbandoned].
//
// A checkpoint can fall between two pieces. The gate that is restored from it
// goes on with the next piece.
func (g *Gate) ReadPiece(ctx context.Context) (piece []byte, more bool, err error) {
	if ctx.Err() == nil {
		if record := g.next(); record != nil {
			return record, false, nil
		}
	}
	return g.readSlow(ctx, inPieces)
}

// A Run is a record and those that follow it at once in its channel.
type Run struct {
	gate  *Gate
	first []byte
}

// ReadRun is Read for a run of records. Use it in a task that only reads, if its
// records are small: it looks at ctx once for the whole run.
func (g *Gate) ReadRun(ctx context.Context) (Run, error) {
	first, err := g.read(ctx)
	return Run{g, first}, err
}

// All ranges over the run, once. The records are lent until the next read.
// Those that a break leaves out are the next to be read.
func (r Run) All() iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for record := r.first; record != nil && yield(record); {
			record = r.gate.next()
		}
	}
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

// Source returns the number of the channel that the last record or event came from.
func (g *Gate) Source() int { return g.source }

// Available returns a channel that is ready when TryRead is worth calling. Call
// it again for each wait.
func (g *Gate) Available() <-chan struct{} {
	g.reach(started)
	signal.Poll(g.wake)
	g.rota.collect(g.inputs)
	if g.ended != nil || g.current != nil || g.rota.listed.Len() > 0 || g.attention.Load() != 0 ||
		g.barriers.notices.Len() > 0 || g.ends.Len() > 0 || g.barriers.Open() == 0 {
		return signal.Now
	}
	g.setIdle(true)
	return g.wake
}

// Await waits until ready is, and reads no record. Meanwhile barriers that
// overtake still reach the [Handlers], and the last record stays lent. It also
// waits after the end of the streams, for a task that has results left to write.
func (g *Gate) Await(ctx context.Context, ready <-chan struct{}) error {
	if ready == signal.Now {
		return nil
	}
	g.enter()
	defer g.leave()
	for {
		err := g.attend()
		if err == io.EOF { //nolint:errorlint // never wrapped
			err = g.failedWith()
		}
		if err != nil {
			return err
		}
		g.publishOutputs()
		select {
		case <-g.wake:
		case <-ready:
			return nil
		case <-ctx.Done():
			return signal.Cause(ctx)
		}
	}
}

func (g *Gate) failedWith() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.failure
}
