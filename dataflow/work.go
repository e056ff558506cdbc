package dataflow

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"go.uber.org/atomic"

	"github.com/headrace/headrace/checkpoint"
	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/internal/flow"
)

// work is the tasks that this process has in one attempt of a region. It implements [flow.Work].
type work struct {
	*plan
	flow.Host
	post *postOffice

	tasks      map[failover.Task]*Task // fixed once the set-up has returned
	unfinished atomic.Int32            // tasks that have not succeeded
	helpers    sync.WaitGroup          // goroutines that save snapshots or relay records
	tornDown   atomic.Bool
}

// SetUp makes every end that can be made before any task runs, and restores its records in
// flight. So no task can write ahead of those.
func (w *work) SetUp(ctx context.Context) error {
	w.unfinished.Store(1)
	w.Part.Defer(w.tearDown)
	w.post.watch(ctx, func() bool { return w.unfinished.Load() > 0 })
	restore, err := w.Restore(ctx)
	if err != nil {
		return err
	}
	for id := range w.Part.Tasks() {
		w.tasks[id] = w.newTask(id, restore)
	}
	for _, step := range []func(*Task, context.Context) error{(*Task).makeWriters, (*Task).makeEarlyGate, (*Task).restoreInFlight, (*Task).offer} {
		for id := range w.Part.Tasks() {
			if err := step(w.tasks[id], ctx); err != nil {
				return fmt.Errorf("wiring %s: %w", w.graph.Name(id), err)
			}
		}
	}
	w.unfinished.Store(int32(len(w.tasks)))
	return nil
}

func (w *work) Run(ctx context.Context, _ int, id failover.Task) error {
	t := w.tasks[id]
	if err := t.live(ctx); err != nil {
		return err
	}
	t.succeeded = true
	w.unfinished.Dec()
	return nil
}

func (w *work) tearDown() error {
	w.tornDown.Store(true)
	w.helpers.Wait()
	for _, t := range w.tasks {
		for _, end := range t.readers {
			end.Close()
		}
	}
	for _, t := range w.tasks {
		for _, writer := range t.writers {
			if !t.succeeded { // Close would keep what a finished writer has queued
				writer.Fail(exchange.ErrClosed)
			}
		}
	}
	return nil
}

func (w *work) Deliver(order checkpoint.Order) {
	id, err := w.graph.Task(order.Operator, order.Index)
	if err != nil || order.Attempt != w.Attempt {
		return
	}
	if w.post.deliver(id, order); order.Kind == checkpoint.Trigger && w.isSource(id) {
		w.post.box(id).complainAfter(sourcePatience, func() {
			if !w.tornDown.Load() {
				slog.Warn("a source holds up checkpoints; it must call Task.Ready between records, and wait with Task.Await",
					"task", w.graph.Name(id), "for", sourcePatience)
			}
		})
	}
}

const sourcePatience = 10 * time.Second

func (w *work) Settle(ctx context.Context) error { return w.post.settle(ctx) }
