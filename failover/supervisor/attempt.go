package supervisor

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.uber.org/atomic"

	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/restart"
)

// attempt is one attempt of a region. Its methods run the user's code on the
// attempt's own goroutines, and post each outcome to the loop. The order of the
// posts is: set-up, the tasks in any order, errors of the tear-down, the end.
type attempt struct {
	RegionAttempt
	loop   *loop
	ctx    context.Context
	cancel context.CancelCauseFunc
	// busy counts the goroutines. The last one to leave runs the tear-down.
	busy atomic.Int32

	// The rest belongs to the loop.
	isSetUp  bool
	over     bool          // ended, or given up as stuck
	cause    error         // why the loop cancelled the attempt, if it has
	symptom  *AttemptError // a secondary error that waits for its root cause
	timer    *time.Timer   // of the wait for a root cause, or of the grace period
	provoked bool          // its failure came from a neighbour's going away
	lapses   []lapse
	awaited  []*pendingRestart
	awaiting map[*link][]chan struct{}
}

// The steps of an attempt that are not tasks, as errors name them.
const (
	setUpStep    = "set-up"
	tearDownStep = "tear-down"
)

var errGoexit = errors.New("runtime.Goexit was called")

// call passes fn's outcome to done, even if fn panics or ends the goroutine.
func (a *attempt) call(fn func(context.Context) error, done func(error)) {
	err := errGoexit
	defer func() { done(err) }()
	err = restart.Call(a.ctx, func(ctx context.Context) error {
		err := fn(ctx)
		if err != nil {
			// The methods of a nil pointer returned as an error may panic. Have
			// them do so here, where that is a failure, and not on the loop.
			_, _, _ = lostIn(err), isSecondary(err), errors.Is(err, context.Canceled)
		}
		return err
	})
}

func (a *attempt) isCancelled() bool { return a.ctx.Err() != nil }

func (a *attempt) run() {
	var tasks []startable
	a.busy.Store(1)
	a.call(func(ctx context.Context) (err error) {
		tasks, err = a.prepare(ctx)
		return err
	}, func(err error) {
		start := err == nil && !a.isCancelled()
		a.loop.inbox.post(func() { a.loop.setUpReturned(a, start, err) })
		if start {
			a.busy.Add(int32(len(tasks)))
			for i := range tasks {
				go a.runTask(&tasks[i])
			}
		}
		a.leave()
	})
}

type startable struct {
	Attempt
	run Task
}

// prepare runs the set-up, and finds a function for each of the region's tasks.
func (a *attempt) prepare(ctx context.Context) ([]startable, error) {
	byOperator, err := a.loop.setUp(ctx, &a.RegionAttempt)
	if err != nil {
		return nil, err
	}
	tasks := make([]startable, 0, a.loop.regions[a.Region].size)
	for t := range a.graph.Tasks(a.Region) {
		operator, index := a.graph.Locate(t)
		run := byOperator[operator]
		if run == nil {
			return nil, restart.Permanent(fmt.Errorf("no task for operator %q", operator))
		}
		tasks = append(tasks, startable{Attempt{operator, index, a.Number, a, t}, run})
	}
	return tasks, nil
}

func (a *attempt) runTask(t *startable) {
	var mistake string
	a.call(func(ctx context.Context) error {
		if !a.loop.inputs.tasks[t.task].streams {
			if err := a.awaitInputs(ctx, t.task); err != nil {
				return err
			}
		}
		// The ends of a task that failed or was cancelled stay open: to a pipe,
		// Close would pass a cut stream off as a whole one.
		if err := t.run(ctx, t.Attempt); err != nil {
			return err
		}
		cancelled := a.isCancelled()
		if mistake = a.mistakeOf(t.task, cancelled); cancelled {
			return nil
		}
		return a.closeEnds(t.task)
	}, func(err error) {
		mistake, cutOff := mistake, err != nil && !a.isCancelled() && a.isCutOff(t.task)
		if cutOff {
			a.noteDroppedEnds()
		}
		a.loop.inbox.post(func() { a.loop.taskReturned(a, t.task, err, mistake, cutOff) })
		a.leave()
	})
}

func (a *attempt) awaitInputs(ctx context.Context, t failover.Task) error {
	for _, link := range a.loop.inputs.tasks[t].inner {
		complete := make(chan struct{})
		a.loop.inbox.post(func() { a.loop.notifyWhenComplete(a, link, complete) })
		select {
		case <-complete:
		case <-ctx.Done():
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
	}
	return nil
}

func (a *attempt) leave() {
	if a.busy.Dec() == 0 {
		a.cancel(nil)
		a.tearDown()
	}
}

// tearDown runs the deferred steps and posts the end of the attempt.
func (a *attempt) tearDown() {
	exited := true
	defer func() {
		if exited { // a step ended this goroutine
			go a.tearDown()
		}
	}()
	for step, ok := a.popDeferred(); ok; step, ok = a.popDeferred() {
		a.call(func(context.Context) error { return step() }, func(err error) {
			if err != nil {
				a.loop.inbox.post(func() { a.loop.tearDownFailed(a, err) })
			}
		})
	}
	exited = false
	a.loop.inbox.post(func() { a.loop.attemptEnded(a) })
}
