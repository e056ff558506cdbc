package checkpoint

import (
	"context"
	"io"
	"iter"
	"slices"

	"github.com/headrace/headrace/exchange"
)

// A TaskState is one task's part of a checkpoint. The task fills in the first five
// fields, and then calls Save and SaveInFlight. Once it has been reported, nothing
// in it may change.
type TaskState struct {
	Operator string `json:"operator"`
	Index    int    `json:"index"`
	// Attempt is the number of the attempt of the task's region.
	Attempt int `json:"attempt,omitempty"`
	// Barrier is the ID of the barrier at which the state was taken. A task that has
	// finished gives the last one that it took a state at in this attempt, or 0.
	// In a checkpoint, it is 0 only for a task that has saved nothing yet.
	Barrier uint64 `json:"barrier,omitempty"`
	// Finished is true once the task has read all its input and finished its writers.
	// Its state then stands for it in every checkpoint that did not reach it.
	Finished bool `json:"finished,omitempty"`

	State Blob `json:"state,omitzero"`
	// InFlight has the records that the barrier overtook, by the name that the task
	// gave to the gate or writer. Ends that had none are left out.
	InFlight map[string]Blob `json:"inFlight,omitempty"`
}

// Save sets State to what write writes, which may be larger than memory. Up to
// [MaxInline] bytes, it does not touch the store.
func (s *TaskState) Save(ctx context.Context, store Store, write func(io.Writer) error) (err error) {
	s.State, err = writeBlob(ctx, store, s.newFileName, true, write)
	return err
}

// SaveInFlight waits for the snapshot of one of the task's ends, and adds it to
// InFlight unless it is empty or nil. The wait can need the gate to be read, so call
// it on another goroutine unless the snapshot is done.
func (s *TaskState) SaveInFlight(ctx context.Context, store Store, end string, snapshot *exchange.Snapshot) error {
	if snapshot == nil {
		return nil
	}
	blob, err := writeBlob(ctx, store, s.newFileName, true, func(w io.Writer) error { return snapshot.Save(ctx, w) })
	if err != nil || snapshot.Size() == 0 {
		return err
	}
	if s.InFlight == nil {
		s.InFlight = map[string]Blob{}
	}
	s.InFlight[end] = blob
	return nil
}

func (s *TaskState) blobs() iter.Seq[Blob] {
	return func(yield func(Blob) bool) {
		if !yield(s.State) {
			return
		}
		for _, blob := range s.InFlight {
			if !yield(blob) {
				return
			}
		}
	}
}

// A Report is what a task tells the tracker: its state at a barrier or at its end,
// or that it has none for that barrier.
type Report struct {
	TaskState
	// Declined, if it is not empty, says why the checkpoint cannot complete.
	Declined string `json:"declined,omitempty"`
}

// A Restore is what the tasks of one attempt of a region start from.
type Restore struct {
	// Rescaled is true if the states were saved at another parallelism, of any operator.
	Rescaled bool `json:",omitzero"`
	// States has them by operator, in the order of their indexes. It is read-only.
	States map[string][]TaskState `json:",omitzero"`
}

// For returns a task's own state, or none if it has saved none. If the job was
// rescaled, it returns one for each task that the operator had, and the task picks
// its share out of all of them.
//
// If finished is true, the task has no work left. It finishes its writers, and
// reports its final state again.
func (r Restore) For(operator string, index int) (states []TaskState, finished bool) {
	states = r.States[operator]
	if !r.Rescaled {
		i, found := slices.BinarySearchFunc(states, index, func(s TaskState, index int) int { return s.Index - index })
		if !found {
			return nil, false
		}
		states = states[i : i+1]
	}
	return states, allFinished(states)
}

func allFinished(states []TaskState) bool {
	return len(states) > 0 && !slices.ContainsFunc(states, func(s TaskState) bool { return !s.Finished })
}
