package supervisor

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/headrace/headrace/failover"
)

// loop makes every decision about a job, on the goroutine that calls Job.Run.
// Other goroutines post to its inbox, and read only what never changes.
type loop struct {
	graph  *failover.Graph
	setUp  SetUp
	config Config
	inbox  inbox
	ledger ledger
	inputs *inputs

	ctx    context.Context // the parent of every attempt's
	cancel context.CancelCauseFunc
	timers map[*time.Timer]struct{}

	regions  []region
	ready    []failover.Region // may be able to start
	running  []bool            // by task
	live     int               // attempts that are not over
	finished int               // regions

	budget budget
	// tick orders charges to budgets and releases of restarts, which a clock may not.
	tick, lastRelease int64
	outage            outage
	lost              map[failover.Partition]bool

	err     error // why the job is ending, if it is
	amended bool  // err has been given a second error
	stuck   []string
}

type region struct {
	size     int      // tasks; never changes
	attempts int      // started so far
	attempt  *attempt // nil once it is over and its outcome known
	budget   *budget  // of its own, from its first failure
	lost     []failover.Partition
	lapsedIn map[string]int // by operator, the last attempt that a lapse failed

	owner      *pendingRestart // the latest one that includes the region
	due        time.Time       // the end of the back-off for its own last failure
	releasedAt int64           // the tick at which it last left a restart
}

func newLoop(graph *failover.Graph, setUp SetUp, config Config) *loop {
	l := &loop{
		graph:   graph,
		setUp:   setUp,
		config:  config,
		inbox:   inbox{wake: make(chan struct{}, 1)},
		ledger:  ledger{regions: make([]regionRecord, graph.NumRegions())},
		timers:  map[*time.Timer]struct{}{},
		regions: make([]region, graph.NumRegions()),
		ready:   make([]failover.Region, graph.NumRegions()),
		running: make([]bool, graph.NumTasks()),
		lost:    map[failover.Partition]bool{},
	}
	for t := range failover.Task(graph.NumTasks()) {
		r := graph.RegionOf(t)
		l.regions[r].size++
		l.ready[r] = r
	}
	l.inputs = newInputs(graph, l.mayStart, l.linkCompleted)
	return l
}

func (l *loop) run(ctx context.Context) error {
	l.ctx, l.cancel = context.WithCancelCause(ctx)
	defer l.close()

	stop := ctx.Done()
	var batch []func()
	for {
		// ctx is looked at after the batch is taken, so that no error which
		// its end provoked is handled as a failure.
		batch = l.inbox.take(batch)
		if stop != nil && ctx.Err() != nil {
			stop = nil
			l.end(stopReason(ctx))
		}
		for _, work := range batch {
			work()
		}
		l.failOver()
		l.startReady()

		// A failure that was reported in time must not be answered with success.
		if l.live == 0 && (l.err != nil || l.finished == len(l.regions) && l.inbox.isEmpty()) {
			return l.result()
		}
		select {
		case <-l.inbox.wake:
		case <-stop:
		}
	}
}

func stopReason(ctx context.Context) error {
	cause := context.Cause(ctx)
	if errors.Is(cause, ctx.Err()) {
		return cause
	}
	return fmt.Errorf("%w: %w", ctx.Err(), cause)
}

func (l *loop) result() error {
	if len(l.stuck) > 0 {
		return &StuckError{Names: l.stuck, Grace: l.config.Grace, Cause: l.err}
	}
	return l.err
}

func (l *loop) close() {
	l.cancel(nil)
	l.inbox.close()
	for timer := range l.timers {
		timer.Stop()
	}
}

// end stops the job for the first reason it is given.
func (l *loop) end(reason error) {
	if l.err != nil {
		return
	}
	l.err = reason
	l.cancel(reason)
	for r := range failover.Region(len(l.regions)) {
		l.cancelAttempt(r, reason)
		if l.ledger.state(r) != Finished {
			l.ledger.enter(r, Stopped)
		}
	}
}

// after runs work on the loop once delay has passed, unless the timer has been
// stopped by then.
func (l *loop) after(delay time.Duration, work func()) *time.Timer {
	var timer *time.Timer
	timer = time.AfterFunc(delay, func() {
		l.inbox.post(func() {
			if _, wanted := l.timers[timer]; wanted {
				delete(l.timers, timer)
				work()
			}
		})
	})
	l.timers[timer] = struct{}{}
	return timer
}

func (l *loop) stopTimer(timer *time.Timer) {
	if timer != nil {
		timer.Stop()
		delete(l.timers, timer)
	}
}

// emit is generic so that an event is not boxed unless there is a hook.
func emit[E Event](l *loop, event E) {
	if l.config.OnEvent != nil {
		l.config.OnEvent(event)
	} else if event.isTrouble() {
		event.log(slog.Default())
	}
}
