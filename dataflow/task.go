package dataflow

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/headrace/headrace/checkpoint"
	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/internal/invalid"
	"github.com/headrace/headrace/internal/stopwatch"
	"github.com/headrace/headrace/restart"
)

// A Task is one attempt of one of an operator's parallel instances. Its methods belong to
// the goroutine that runs the operator's function. One that is called where it makes no
// sense panics, which ends the job with an error that says why.
type Task struct {
	Operator string
	// Index is the task's place among the Parallelism tasks of its operator, from 0.
	Index, Parallelism int
	// Attempt grows with each restart of the task, also over restarts of the process.
	Attempt int

	ends
	mail     *mailbox
	mayPause bool // it is a source, or has read all its input

	ctx      context.Context // of the attempt, for the handlers
	id       failover.Task
	work     *work
	operator Operator
	isBatch  bool
	start    start
	instance instance

	handlers  Handlers
	ticker    *time.Timer
	inHandler bool
	failure   error // of a handler, in case the function drops it
	deferred  []func() error
	marks     marks
	idle      stopwatch.Stopwatch // in Await

	staging     staging
	restored    []string // what was staged in the states that it started from
	lastBarrier uint64

	returned, committedAll, succeeded bool
}

func (w *work) newTask(id failover.Task, restore checkpoint.Restore) *Task {
	name, index := w.graph.Locate(id)
	t := &Task{
		Operator: name, Index: index, Parallelism: w.parallelism[name], Attempt: w.Attempt,
		id: id, work: w, operator: w.operators[name], isBatch: w.batch[w.graph.RegionOf(id)], mail: w.post.box(id),
	}
	t.start.rescaled = restore.Rescaled
	t.start.states, t.start.finished = restore.For(name, index)
	return t
}

// Handlers are called on the task's goroutine, between two records: inside the loop over
// [Task.Records], or inside [Task.Ready] and [Task.Await]. So they can use the state and
// the outputs without a lock. An error from one fails the task. Any may be nil.
type Handlers struct {
	// Checkpoint is called just before the state is saved. It is the place to make output
	// durable and [Task.Stage] it. It is called a last time after the function has returned
	// nil, so release what it needs with [Task.Defer] and not with defer.
	Checkpoint func() error
	// Watermark is called when the lowest watermark over the task's inputs has risen, and
	// with math.MaxInt64 when they have all finished. Idle and finished inputs do not hold
	// it back. It then goes on to the outputs, behind what the handler has written.
	Watermark func(mark int64) error
	// Tick is called when TickEvery has passed since it last returned.
	Tick      func() error
	TickEvery time.Duration
}

// Handle sets the task's handlers, in place of any earlier ones. Call it before the loop.
func (t *Task) Handle(handlers Handlers) {
	if handlers.Tick != nil && handlers.TickEvery <= 0 {
		t.misuse("%w", invalid.Field("Handlers.TickEvery", handlers.TickEvery, "more than 0"))
	}
	t.stopTicker()
	if t.handlers = handlers; handlers.Tick != nil {
		t.ticker = time.AfterFunc(handlers.TickEvery, t.mail.postTick)
	}
}

func (t *Task) stopTicker() {
	if t.ticker != nil {
		t.ticker.Stop()
	}
	t.handlers.Tick = nil
}

// Records is the loop over all of the task's inputs. It ends when they have all finished,
// or after an error, which the task returns. Each record is lent for one iteration.
//
// Checkpoints are taken between two iterations, so by the end of each the record must
// have had its whole effect on the state and the outputs. The loop waits for room in the
// outputs before each record. Call their Flush before its body waits for anything else.
func (t *Task) Records(ctx context.Context) iter.Seq2[[]byte, error] {
	if t.gate == nil {
		panic(errNoInput) // a call would keep the loop from being inlined
	}
	return t.gate.Records(ctx, t.writers...)
}

var errNoInput = restart.Permanent(errors.New("dataflow: a source has no input to read"))

// From returns the operator that the record at hand came from.
func (t *Task) From() string { return t.senders[t.gate.Source()] }

// Output returns the writer of the edge to an operator. Use it to write records, and leave
// barriers, events and the end of the stream to the task.
func (t *Task) Output(to string) *exchange.Writer {
	for i := range t.outputs {
		if t.outputs[i].to == to {
			return t.writers[i]
		}
	}
	t.misuse("the graph has no edge from it to %q", to)
	return nil
}

// Stage has the operator's commit function called with staged, once the next checkpoint is
// durable. If the task fails before that checkpoint, it is forgotten. It is saved with the
// state, and is usually the name of a file or a transaction that is durable but not yet visible.
func (t *Task) Stage(staged string) {
	if t.operator.commit == nil {
		t.misuse("it stages output, and its operator has no commit function; see Operator.WithCommit")
	}
	if !t.staging.add(staged) {
		t.misuse("it stages output after its last checkpoint")
	}
}

// Staged returns what earlier attempts staged and may not have committed, by this task or,
// after a change of parallelism, by any. Whatever else they have left behind will never be
// committed, and can be removed.
func (t *Task) Staged() []string { return slices.Clone(t.restored) }

// Defer adds a step that runs when the attempt ends, well or not, after its last handler and
// commit. The last to be added runs first. An error from one fails the task.
func (t *Task) Defer(step func() error) { t.deferred = append(t.deferred, step) }

// misuse reports a mistake in the program, which no restart can mend.
func (t *Task) misuse(format string, args ...any) {
	panic(restart.Permanent(fmt.Errorf("dataflow: %s: %w", t.work.graph.Name(t.id), fmt.Errorf(format, args...))))
}
