package exchange

import (
	"fmt"
	"time"

	"github.com/headrace/headrace/internal/align"
	"github.com/headrace/headrace/internal/channel"
	"github.com/headrace/headrace/internal/invalid"
)

// Mode says how a barrier travels.
type Mode uint8

const (
	// Aligned barriers keep their place. A gate holds back each channel that has
	// delivered one until all have, so state is exactly what came before.
	Aligned = Mode(align.Aligned)
	// Counted barriers keep their place, and hold nothing back. State may include
	// later records: at least once.
	Counted = Mode(align.Counted)
	// Unaligned barriers overtake queued data, which goes into snapshots. A gate
	// reports the first to arrive.
	Unaligned = Mode(align.Unaligned)
)

// A Barrier cuts every channel's stream into before and after a checkpoint.
// docs/barriers.md says how to take one.
type Barrier struct {
	// ID is at least 1, and grows from each checkpoint to the next.
	ID   uint64
	Mode Mode
	// Deadline, if set, is when an aligned barrier turns unaligned wherever it is.
	Deadline time.Time
}

func (b Barrier) validate(after uint64) error {
	switch {
	case b.Mode > Unaligned:
		return invalid.Field("Barrier.Mode", b.Mode, "Aligned, Counted or Unaligned")
	case b.ID <= after:
		return invalid.Field("Barrier.ID", b.ID, fmt.Sprintf("more than %d", after))
	}
	return nil
}

func (b Barrier) marker() align.Marker {
	return align.Marker{ID: b.ID, Kind: align.Kind(b.Mode), Deadline: b.Deadline}
}

// Handlers receive what a gate reads besides records. They run on the reader's
// goroutine, between records, and must not read from the gate. An error from one
// is returned by the call that ran it. Any may be nil.
type Handlers struct {
	// Barrier is called once for each checkpoint: save the task's state, and pass
	// the barrier to the task's writers. The snapshot may still be filling, and
	// needs the gate to read on, so save it from another goroutine.
	Barrier func(Barrier, *Snapshot) error
	// Aborted is called for a checkpoint that was cancelled or gave way to a newer
	// one. Pass it to the writers' CancelBarrier.
	Aborted func(id uint64) error
	// Event is lent what WriteEvent sent.
	Event func(event []byte) error
	// End is called once for each channel that has finished, after its last record and event.
	End func(channel int) error
	// Interrupt is called after [Gate.Interrupt], for work such as a timer's.
	Interrupt func() error
}

// Handle sets the gate's handlers. Call it before the first read.
func (g *Gate) Handle(handlers Handlers) { g.handlers = handlers }

// writerBarriers is what a writer knows of checkpoints.
type writerBarriers struct {
	last    uint64
	begun   bool             // it can no longer be restored
	account *channel.Account // of the last snapshot; changes under Writer.mu
}

// Barrier sends a barrier on every channel, behind the records written so far.
// It never waits, and needs no buffer.
//
// The snapshot holds the data that the barrier overtook at this end of remote
// channels; gates save the rest. It is empty and complete at once if the barrier
// cannot overtake.
func (w *Writer) Barrier(b Barrier) (*Snapshot, error) {
	if err := b.validate(w.barriers.last); err != nil {
		return nil, err
	}
	var snapshot *Snapshot
	var settle func(target int) channel.Settle
	if b.Mode == Counted || b.Mode == Aligned && b.Deadline.IsZero() {
		snapshot = emptySnapshot(writerSide, b.ID, len(w.queues))
	} else {
		snapshot = newSnapshot(writerSide, b.ID, len(w.queues))
		settle = snapshot.settler
		w.chargeFor(snapshot)
	}
	if err := w.mark(b.marker(), settle); err != nil {
		return nil, err
	}
	w.barriers.last = b.ID
	return snapshot, nil
}

func (w *Writer) chargeFor(snapshot *Snapshot) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.shutErr() == nil {
		w.barriers.account = snapshot.chargeInPlaceOf(w.barriers.account, w.producer.Account.Budget)
	}
}

// CancelBarrier tells the readers that a checkpoint will not complete, whether
// or not its barrier was sent. It keeps its place behind the records.
func (w *Writer) CancelBarrier(id uint64) error {
	return w.mark(align.Marker{ID: id, Kind: align.Cancel}, nil)
}

func (w *Writer) mark(marker align.Marker, settler func(target int) channel.Settle) error {
	w.enter()
	defer w.leave()
	if err := w.lostErr(); err != nil {
		return err
	}
	w.barriers.begun = true
	w.publishBurst()
	for target, q := range w.queues {
		var settle channel.Settle
		if settler != nil {
			settle = settler(target)
		}
		q.Mark(&marker, settle)
	}
	return nil
}
