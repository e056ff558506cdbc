package dataflow

import (
	"context"
	"io"

	"github.com/headrace/headrace/checkpoint"
	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/internal/recovery"
	"github.com/headrace/headrace/restart"
)

// checkpoint passes a barrier on, and reports the task's state at it.
func (t *Task) checkpoint(b exchange.Barrier, unread *exchange.Snapshot) error {
	if err := t.prepare(); err != nil {
		return err
	}
	t.lastBarrier = b.ID
	t.staging.cut(b.ID)
	var inFlight map[string]*exchange.Snapshot
	if b.Mode == exchange.Unaligned || !b.Deadline.IsZero() {
		inFlight = map[string]*exchange.Snapshot{gateName: unread}
	}
	for i, w := range t.writers {
		overtaken, err := w.Barrier(b)
		if err != nil {
			return err
		}
		if inFlight != nil {
			inFlight[writerName(t.outputs[i].Edge)] = overtaken
		}
	}
	report := t.newReport(b.ID)
	err := report.Save(t.ctx, t.work.Store, t.writeState)
	if restart.IsPermanent(err) {
		return err
	}
	if err != nil || inFlight == nil {
		t.work.tell(report, err)
		return nil
	}
	// The snapshots fill only while the task reads on.
	t.work.helpers.Go(func() { t.work.saveInFlight(t.ctx, report, inFlight) })
	return nil
}

func (w *work) saveInFlight(ctx context.Context, report checkpoint.Report, snapshots map[string]*exchange.Snapshot) {
	var err error
	for end, snapshot := range snapshots {
		if err = report.SaveInFlight(ctx, w.Store, end, snapshot); err != nil {
			break
		}
	}
	w.tell(report, err)
}

// tell declines the checkpoint if the state could not be saved.
func (w *work) tell(report checkpoint.Report, failure error) {
	if failure != nil {
		report.State, report.InFlight, report.Declined = checkpoint.Blob{}, nil, "saving its state: "+failure.Error()
	}
	if recovery.IsSecondary(failure) {
		report.Declined = failure.Error() // another task has failed, and not the saving
	}
	w.Report(report)
}

func (t *Task) prepare() error {
	if t.handlers.Checkpoint == nil {
		return nil
	}
	return t.handlers.Checkpoint()
}

func (t *Task) newReport(barrier uint64) checkpoint.Report {
	return checkpoint.Report{Operator: t.Operator, Index: t.Index, Attempt: t.Attempt, Barrier: barrier}
}

func (t *Task) writeState(w io.Writer) error {
	// A batch task never resumes from its state, and one that was not loaded is not needed again.
	h := header{hasState: t.instance.save != nil && !t.isBatch, marks: t.marks.lowest.Save(), staged: t.staging.entries}
	if _, err := w.Write(h.encode()); err != nil || !h.hasState {
		return err
	}
	return t.instance.save(w)
}

// decline follows a checkpoint that the gate has given up.
func (t *Task) decline(id uint64) error {
	report := t.newReport(id)
	report.Declined = "it was cancelled or overtaken, or its records in flight passed exchange.Config.MaxSnapshotSize"
	t.work.Report(report)
	return t.cancelBarrier(id)
}

func (t *Task) cancelBarrier(id uint64) error {
	for _, w := range t.writers {
		if err := w.CancelBarrier(id); err != nil {
			return err
		}
	}
	return nil
}

func (t *Task) reportFinished(ctx context.Context) error {
	t.staging.cut(atEnd)
	report := t.newReport(t.lastBarrier)
	report.Finished = true
	if t.start.finished && !t.start.rescaled {
		report.State = t.start.states[0].State
	} else if err := report.Save(ctx, t.work.Store, t.writeState); err != nil {
		return err
	}
	t.work.Report(report)
	return nil
}
