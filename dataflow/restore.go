package dataflow

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/headrace/headrace/checkpoint"
	"github.com/headrace/headrace/internal/watermark"
)

// start is what a task starts from.
type start struct {
	states   []checkpoint.TaskState // its own or, if rescaled, all of its operator's
	rescaled bool
	finished bool // it has no work left
}

func (t *Task) restoreInFlight(ctx context.Context) error {
	if t.start.rescaled || len(t.start.states) == 0 {
		return nil
	}
	blobs := t.start.states[0].InFlight
	if blob, ok := blobs[gateName]; ok {
		if err := t.read(ctx, blob, t.gate.Restore); err != nil {
			return err
		}
	}
	for i, out := range t.outputs {
		if blob, ok := blobs[writerName(out.Edge)]; ok {
			if err := t.read(ctx, blob, t.writers[i].Restore); err != nil {
				return err
			}
		}
	}
	return nil
}

func (t *Task) read(ctx context.Context, blob checkpoint.Blob, read func(io.Reader) error) error {
	r, err := blob.Open(ctx, t.work.Store)
	if err != nil {
		return err
	}
	defer r.Close()
	watched := &watchedReader{Reader: r}
	if err = read(watched); watched.failure != nil {
		return watched.failure // whatever the reader has made of it
	}
	return err
}

// A watchedReader remembers a failure of the store.
type watchedReader struct {
	io.Reader
	failure error
}

func (r *watchedReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if err != nil && err != io.EOF {
		r.failure = err
	}
	return n, err
}

// restore gives the task its state, its watermarks and its staged output.
func (t *Task) restore(ctx context.Context) error {
	t.marks = marks{lowest: watermark.New(len(t.senders)), sent: watermark.None}
	if !t.start.finished {
		t.instance = t.operator.instantiate(t)
	}
	if t.start.rescaled && !t.start.finished && !t.operator.rescales && (t.operator.stateful || t.gate == nil) {
		if err := t.keepOwnState(); err != nil {
			return err
		}
	}
	for _, s := range t.start.states {
		if !wasSaved(s) {
			continue
		}
		if err := t.read(ctx, s.State, func(r io.Reader) error { return t.restoreFrom(s, bufio.NewReader(r)) }); err != nil {
			return fmt.Errorf("restoring the state of task %d: %w", s.Index, err)
		}
	}
	return nil
}

func wasSaved(s checkpoint.TaskState) bool { return s.Barrier > 0 }

// keepOwnState is for an operator that cannot share its states out, in a job that was rescaled.
func (t *Task) keepOwnState() error {
	states := t.start.states
	switch {
	case !slices.ContainsFunc(states, wasSaved):
		return nil
	case len(states) != t.Parallelism:
		return mismatch("the operator had %d tasks and now has %d; give dataflow.Stateful a function to rescale its state, or keep %[1]d",
			len(states), t.Parallelism)
	case states[t.Index].Finished && t.gate != nil:
		return mismatch("the task had finished, and at the job's new parallelism it may get more input; " +
			"give dataflow.Stateful a function to rescale its state, or keep the old parallelism")
	}
	t.start.states, t.start.finished = states[t.Index:t.Index+1], states[t.Index].Finished
	return nil
}

func mismatch(format string, args ...any) error {
	return fmt.Errorf("%w: %s", checkpoint.ErrMismatch, fmt.Sprintf(format, args...))
}

func (t *Task) restoreFrom(s checkpoint.TaskState, r *bufio.Reader) error {
	h, err := readHeader(r, s.State.Size())
	if err != nil {
		return err
	}
	if err := t.restoreStaged(s, h.staged); err != nil || t.instance.run == nil {
		return err
	}
	switch {
	case h.hasState != t.operator.stateful:
		return mismatch("the operator has changed between Stateless and Stateful")
	case !t.start.rescaled && !t.marks.lowest.Restore(h.marks):
		return errForeignState
	case !h.hasState:
		return nil
	case t.start.rescaled && t.operator.rescales:
		return t.instance.merge(r, s.Finished)
	}
	return t.instance.load(r)
}

func (t *Task) restoreStaged(s checkpoint.TaskState, staged []string) error {
	if len(staged) > 0 && t.operator.commit == nil {
		return mismatch("it has staged output, and the operator no longer has a commit function")
	}
	t.restored = append(t.restored, staged...)
	if !t.start.rescaled { // the state may not be durable yet
		t.staging.entries = staged
		t.staging.cut(s.Barrier)
		return nil
	}
	// Only a stored checkpoint is rescaled. Committing it now keeps each task's
	// states free of what another task staged.
	for i := 0; i < len(staged) && s.Index%t.Parallelism == t.Index; i++ {
		if err := t.commitOne(staged[i]); err != nil {
			return err
		}
	}
	return nil
}
