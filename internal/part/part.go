// Package part runs the tasks that one worker has in one attempt of a region, as a
// [recovery.Machine] orders, and reports what becomes of them.
package part

import (
	"context"
	"errors"
	"iter"
	"sync"

	"go.uber.org/atomic"

	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/internal/recovery"
	"github.com/headrace/headrace/restart"
)

// Work is the code that a part runs. An error, a panic or runtime.Goexit in it is a fault.
type Work interface {
	// SetUp makes what the tasks share. No task runs if it fails.
	SetUp(ctx context.Context) error
	// Run is one task, the ith that [Part.Tasks] yields.
	Run(ctx context.Context, i int, task failover.Task) error
}

// A Part has a goroutine for its set-up and one for each task. The last to end
// runs the tear-down. The zero value is ready to start, and its methods are safe
// for concurrent use from then on.
type Part struct {
	id      recovery.PartID
	graph   *failover.Graph
	workers []recovery.Worker
	waits   map[failover.Task]*wait
	work    Work
	report  func(recovery.Report)
	ctx     context.Context
	cancel  context.CancelCauseFunc
	busy    atomic.Int32 // goroutines

	noteDropped sync.Once

	mu       sync.Mutex
	deferred []func() error
	ends     map[failover.Task][]*end
}

type wait struct {
	streams  bool
	complete chan struct{}
	once     sync.Once
}

// Start carries out a [recovery.Start] that was made for the same graph. The
// part's goroutines call report, which must keep their order and not block.
func (p *Part) Start(ctx context.Context, graph *failover.Graph, order recovery.Answer, work Work, report func(recovery.Report)) {
	p.id, p.graph, p.work, p.report = order.PartID, graph, work, report
	if order.Layout != nil {
		p.workers, p.waits = order.Layout.Workers, map[failover.Task]*wait{}
		for _, w := range order.Layout.Waits {
			p.waits[w.Task] = &wait{streams: w.Streams, complete: make(chan struct{})}
		}
	}
	p.ctx, p.cancel = context.WithCancelCause(ctx)
	p.busy.Store(1)
	go p.run()
}

// Obey carries out a [recovery.Cancel] or [recovery.Proceed], if it is for this part.
func (p *Part) Obey(order recovery.Answer) {
	switch w := p.waits[order.Task]; {
	case order.PartID != p.id:
	case order.Kind == recovery.Cancel:
		p.cancel(order.Cause.Err)
	case order.Kind == recovery.Proceed && w != nil:
		w.once.Do(func() { close(w.complete) })
	}
}

// Cancel ends the context of the part's work.
func (p *Part) Cancel(cause error) { p.cancel(cause) }

// Tasks yields the part's tasks in order.
func (p *Part) Tasks() iter.Seq[failover.Task] {
	return func(yield func(failover.Task) bool) {
		i := 0
		for t := range p.graph.Tasks(p.id.Region) {
			if (p.workers == nil || p.workers[i] == p.id.Worker) && !yield(t) {
				return
			}
			i++
		}
	}
}

// AwaitInputs waits until the task's blocking inputs are complete, or ctx ends.
func (p *Part) AwaitInputs(ctx context.Context, t failover.Task) error {
	w := p.waits[t]
	if w == nil {
		return nil
	}
	select {
	case <-w.complete:
	case <-ctx.Done():
	}
	return context.Cause(ctx)
}

// Defer adds a step to the tear-down. All steps run, the last added first.
func (p *Part) Defer(step func() error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.deferred = append(p.deferred, step)
}

var (
	goexit = &recovery.Fault{Err: errors.New("runtime.Goexit was called")}
	// cancelled is also the outcome of work that succeeds too late. The machine may
	// not be the one that cancelled it, and must not take it for done.
	cancelled = &recovery.Fault{Err: context.Canceled, Echo: true}
)

// try returns the fault of fn, even if it panics.
func (p *Part) try(fn func() error) (fault *recovery.Fault) {
	panicked := restart.Call(p.ctx, func(ctx context.Context) error {
		// The methods of a nil pointer returned as an error may panic. Here, that is a fault.
		fault = classify(ctx, fn())
		return nil
	})
	if panicked != nil {
		return recovery.Classify(p.ctx, panicked)
	}
	return fault
}

func classify(ctx context.Context, err error) *recovery.Fault {
	if err == nil {
		return nil
	}
	if err == context.Canceled { //nolint:errorlint // a short cut for the commonest
		return cancelled
	}
	return recovery.Classify(ctx, err)
}

func (p *Part) isCancelled() bool { return p.ctx.Err() != nil }

func (p *Part) run() {
	report := recovery.Report{Kind: recovery.SetUpReturned, PartID: p.id, Fault: goexit}
	defer p.setUpReturned(&report)
	report.Fault = p.try(func() error { return p.work.SetUp(p.ctx) })
}

func (p *Part) setUpReturned(report *recovery.Report) {
	if report.Fault == nil && p.isCancelled() {
		report.Fault = cancelled
	}
	if p.report(*report); report.Fault == nil {
		p.startTasks()
	}
	p.leave()
}

func (p *Part) startTasks() {
	i := 0
	for t := range p.Tasks() {
		p.busy.Inc()
		go p.runTask(i, t)
		i++
	}
}

// runTask keeps few frames under the task's own. With more, even a task that only
// waits has its stack grown, which costs more than the rest of its start.
func (p *Part) runTask(i int, t failover.Task) {
	report := recovery.Report{Kind: recovery.TaskReturned, PartID: p.id, Task: t, Fault: goexit}
	defer p.taskReturned(&report)
	err := restart.Call(p.ctx, func(ctx context.Context) error {
		if w := p.waits[t]; w != nil && !w.streams {
			if err := p.AwaitInputs(ctx, t); err != nil {
				return err
			}
		}
		return p.work.Run(ctx, i, t)
	})
	report.Fault = p.try(func() error {
		// The ends of a task that failed or was cancelled stay open: to a pipe,
		// Close would pass a cut stream off as a whole one.
		if err != nil {
			return err
		}
		ends, late := p.endsOf(t), p.isCancelled()
		if report.Mistake = mistakeAt(ends, late); late {
			return context.Canceled
		}
		return closeAll(ends)
	})
}

func (p *Part) taskReturned(report *recovery.Report) {
	if report.Fault != nil && !p.isCancelled() {
		report.Fault = p.markIfCutOff(report.Task, report.Fault)
	}
	p.report(*report)
	p.leave()
}

func (p *Part) leave() {
	if p.busy.Dec() == 0 {
		p.cancel(nil)
		p.tearDown()
	}
}

// tearDown runs the deferred steps and reports the end of the part.
func (p *Part) tearDown() {
	exited := true
	defer func() {
		if exited { // a step ended this goroutine
			p.tearDownFailed(goexit)
			go p.tearDown()
		}
	}()
	for step, ok := p.popDeferred(); ok; step, ok = p.popDeferred() {
		if fault := p.try(step); fault != nil {
			p.tearDownFailed(fault)
		}
	}
	exited = false
	p.report(recovery.Report{Kind: recovery.PartEnded, PartID: p.id})
}

func (p *Part) tearDownFailed(fault *recovery.Fault) {
	p.report(recovery.Report{Kind: recovery.TearDownFailed, PartID: p.id, Fault: fault})
}

func (p *Part) popDeferred() (step func() error, ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	last := len(p.deferred) - 1
	if last < 0 {
		return nil, false
	}
	step, p.deferred[last], p.deferred = p.deferred[last], nil, p.deferred[:last]
	return step, true
}
