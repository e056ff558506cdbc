package dataflow

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.uber.org/atomic"

	"github.com/headrace/headrace/checkpoint"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/internal/flow"
	"github.com/headrace/headrace/internal/signal"
)

// ErrStopped is what [Job.Run] returns after a clean [Job.Stop].
var ErrStopped = errors.New("the job was stopped")

// A Job is one run of a graph of operators. Its methods are safe for concurrent use.
type Job struct {
	handle
	plan *plan

	ran            atomic.Bool
	driver         *driver // set before started is closed
	result         error   // set before ended is closed
	started, ended chan struct{}

	mu     sync.Mutex
	finder bottleneckFinder
}

type handle = flow.Handle

// New checks that the graph, the operators and the config fit together, and starts nothing.
// Edges are pipelined or blocking, and at most one leads from one operator to another.
func New(graph *failover.Graph, operators Operators, config Config) (*Job, error) {
	p, err := newPlan(graph, operators, config)
	if err != nil {
		return nil, fmt.Errorf("dataflow: %w", err)
	}
	return &Job{handle: flow.Hide(p), plan: p, started: make(chan struct{}), ended: make(chan struct{})}, nil
}

// Graph returns the graph that the job runs, whose edges [Config.Batch] may have made blocking.
func (j *Job) Graph() *failover.Graph { return j.plan.graph }

// Config returns the config that the job was made with.
func (j *Job) Config() Config { return j.plan.config }

// Run runs the job in this process, from the latest checkpoint in the store, and can be called
// once. With a nil store checkpoints are kept in memory: the job then recovers from the failure
// of a task, but another run starts from nothing. Run returns
//   - nil, when every task has finished and all output is committed;
//   - [ErrStopped], after [Job.Stop];
//   - a *pool.ShortageError, before anything starts, with the budget that would do;
//   - an error that wraps [checkpoint.ErrMismatch] or [checkpoint.ErrDamaged], if it cannot resume;
//   - the store's error, if more checkpoints in a row could not be saved than are tolerated;
//   - or an error of a supervisor's Run, such as a permanent failure or the end of ctx.
func (j *Job) Run(ctx context.Context, store checkpoint.Store) (err error) {
	if j.ran.Swap(true) {
		return errors.New("dataflow: Run was called twice on one job")
	}
	defer func() {
		j.result = err
		close(j.ended)
	}()
	if store == (*checkpoint.Folder)(nil) {
		return errors.New("dataflow: the store is a nil *checkpoint.Folder; to keep checkpoints in memory, pass a plain nil")
	}
	d := newDriver(ctx, j.plan)
	defer func() { err = d.close(err) }()
	if err := d.open(store); err != nil {
		return err
	}
	j.driver = d
	close(j.started)
	return d.run()
}

// Stop takes a last checkpoint, commits it, and ends the job. That checkpoint has no records
// in flight, so the job can resume from it at another parallelism. Regions with blocking
// edges take none, and start again from nothing.
//
// It returns nil if that was done or the job had finished, and otherwise what Run returns. If
// ctx ends first the job ends all the same, and resumes from an earlier checkpoint.
func (j *Job) Stop(ctx context.Context) error {
	if j.awaitStart(ctx) {
		j.driver.stop(ctx)
		<-j.ended
	}
	switch {
	case !signal.Poll(j.ended):
		return fmt.Errorf("dataflow: the job had not started: %w", context.Cause(ctx))
	case errors.Is(j.result, ErrStopped):
		return nil
	}
	return j.result
}

// Checkpoint takes an aligned checkpoint without waiting for the interval, and returns when
// it is durable. It waits for the tasks, so none of them can call it on its own goroutine.
func (j *Job) Checkpoint(ctx context.Context) error {
	if !j.awaitStart(ctx) {
		return errors.Join(errors.New("dataflow: the job is not running"), context.Cause(ctx))
	}
	return j.driver.coordinator.Take(ctx)
}

// awaitStart reports whether the job has a driver.
func (j *Job) awaitStart(ctx context.Context) bool {
	select {
	case <-j.started:
	case <-j.ended:
	case <-ctx.Done():
	}
	return signal.Poll(j.started)
}

// Stats returns a snapshot, at a cost that follows the number of channels.
func (j *Job) Stats() Stats {
	var s Stats
	if signal.Poll(j.started) {
		s = j.driver.stats()
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	graph := j.plan.graph
	s.Tasks = make([]TaskStats, graph.NumTasks())
	for i := range s.Tasks {
		s.Tasks[i] = j.plan.meters[i].stats()
		s.Tasks[i].Operator, s.Tasks[i].Index = graph.Locate(failover.Task(i))
	}
	if i, ok := j.finder.find(time.Now(), s.Tasks); ok {
		s.Bottleneck, s.Tasks[i].IsBottleneck = graph.Name(failover.Task(i)), true
	}
	return s
}
