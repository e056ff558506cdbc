package soak

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/headrace/headrace/checkpoint"
	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/internal/signal"
)

// This file is a task's part in package checkpoint's protocol, and the ways in which it spoils that.

// deliver runs on the coordinator's goroutine.
func (r *run) deliver(order checkpoint.Order) {
	if order.Kind == checkpoint.Abort {
		if err := r.coordinator.Stats().LastFailure; !strings.Contains(err.Error(), "declined") {
			r.violate(err)
		}
	}
	a := r.latest.Load()
	if a == nil || a.number != order.Attempt {
		return
	}
	for _, t := range a.tasks {
		if operator(t.stage) == order.Operator && t.index == order.Index {
			t.post(order)
		}
	}
}

func (t *task) post(order checkpoint.Order) {
	t.mu.Lock()
	t.orders = append(t.orders, order)
	t.mu.Unlock()
	if signal.Nudge(t.posted); t.in != nil {
		t.in.Interrupt()
	}
}

func (t *task) obey(ctx context.Context) error {
	t.mu.Lock()
	orders := t.orders
	t.orders = nil
	t.mu.Unlock()
	for _, order := range orders {
		var err error
		switch {
		case order.Kind == checkpoint.Fail:
			err = t.wrong("was ordered to fail: %s", order.Reason)
		case order.Kind == checkpoint.Commit && t.failsLate && slices.Contains(t.ended, true):
			t.failsLate, t.committed = false, order.Final
			err = t.inject(t)
		case order.Kind == checkpoint.Commit:
			t.committed = t.committed || order.Final
		case t.finished:
		case order.Kind == checkpoint.Trigger:
			err = t.trigger(ctx, order.ID)
		case t.out != nil && t.styleOf(order.ID) != Superseded:
			err = t.out.CancelBarrier(order.ID)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// trigger starts a barrier in the style that the job has drawn for it.
func (t *task) trigger(ctx context.Context, id uint64) error {
	barrier, style := t.barrierOf(id), t.styleOf(id)
	if style == Cancelled || style == Superseded {
		if t.decline(id, "it is being spoilt"); t.random.IntN(2) == 0 {
			return nil
		}
	}
	if t.in != nil {
		t.count(func(tally *Tally) { tally.GateTriggers++ })
		return t.in.Trigger(barrier)
	}
	if t.state.Written > t.state.Last/2 && t.random.IntN(8) == 0 {
		t.count(func(tally *Tally) { tally.EndsInCheckpoint++ })
		if t.state.Last = min(t.state.Last, t.state.Written+pick(t.random, 0, 0, 1, 3)); t.random.IntN(2) == 0 {
			return nil // its final state stands for it
		}
	}
	return t.onBarrier(ctx, barrier, nil)
}

func (t *task) onBarrier(ctx context.Context, b exchange.Barrier, unread *exchange.Snapshot) (err error) {
	if b.ID <= t.lastBarrier {
		return t.wrong("got barrier %d after %d", b.ID, t.lastBarrier)
	}
	t.lastBarrier = b.ID
	var overtaken *exchange.Snapshot
	if t.out != nil {
		if overtaken, err = t.out.Barrier(b); err != nil {
			return err
		}
	}
	if style := t.styleOf(b.ID); style < Counted {
		t.report(ctx, unread, overtaken)
	} else if t.out == nil {
		t.decline(b.ID, "it cannot be restored")
	}
	return t.step()
}

func (t *task) onAborted(id uint64) error {
	// After a fault, a task whose snapshot has failed declines.
	if t.styleOf(id) < Counted && !t.capsSnapshots && !t.broken.Load() {
		return t.wrong("checkpoint %d was aborted for no reason", id)
	}
	if t.decline(id, "it was aborted"); t.out == nil {
		return nil
	}
	return t.out.CancelBarrier(id)
}

func (t *task) newReport(barrier uint64) checkpoint.Report {
	return checkpoint.Report{
		Operator: operator(t.stage), Index: t.index, Attempt: t.number, Barrier: barrier, Finished: t.finished,
	}
}

func (t *task) decline(id uint64, why string) {
	report := t.newReport(id)
	report.Declined = why
	t.tell(report)
}

func (t *task) tell(report checkpoint.Report) {
	if err := t.coordinator.Tell(report); err != nil {
		t.violate(err)
	}
}

// report saves on a goroutine that the task waits for, so a snapshot that never completes is a stall.
func (t *task) report(ctx context.Context, unread, overtaken *exchange.Snapshot) {
	report, delay := t.newReport(t.lastBarrier), pick(t.random, 0, 0, upTo(t.random, time.Millisecond))
	saved, err := json.Marshal(t.state)
	t.saving.Go(func() {
		err = errors.Join(err,
			report.Save(ctx, t.store, func(w io.Writer) error { _, err := w.Write(saved); return err }),
			report.SaveInFlight(ctx, t.store, "in", unread),
			report.SaveInFlight(ctx, t.store, "out", overtaken))
		if err != nil {
			if report.Declined = err.Error(); !errors.Is(err, exchange.ErrAborted) || !t.capsSnapshots {
				t.expect(ctx, fmt.Errorf("%v saving checkpoint %d: %w", t, report.Barrier, err))
			}
		}
		time.Sleep(delay) // so that a later report can overtake this one
		t.tell(report)
	})
}

// awaitCommit follows the task's last record.
func (t *task) awaitCommit(ctx context.Context) (err error) {
	t.finished = true
	for t.report(ctx, nil, nil); err == nil && !t.committed; {
		if err = signal.Wait(ctx, t.posted); err == nil {
			err = t.obey(ctx)
		}
	}
	return err
}

func (t *task) restore(ctx context.Context) error {
	t.state = t.newState()
	states, _ := t.from.For(operator(t.stage), t.index)
	if len(states) == 0 {
		return nil
	}
	read := func(blob checkpoint.Blob, decode func(io.Reader) error) error {
		if blob.Size() == 0 {
			return nil
		}
		r, err := blob.Open(ctx, t.store)
		if err != nil {
			return err
		}
		return errors.Join(decode(r), r.Close())
	}
	return errors.Join(
		read(states[0].State, func(r io.Reader) error { return json.NewDecoder(r).Decode(&t.state) }),
		read(states[0].InFlight["in"], t.in.Restore),
		read(states[0].InFlight["out"], t.out.Restore))
}
