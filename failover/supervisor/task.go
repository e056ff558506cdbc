package supervisor

import (
	"context"
	"io"
	"sync"

	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/internal/part"
)

// Task is the work of one attempt of one task. It returns nil once its output
// is complete, and must return soon after ctx ends; [context.Cause] says why.
type Task func(ctx context.Context, attempt Attempt) error

// Tasks holds the function that each operator's tasks run, by operator name.
// Operators with no task in the region at hand may be present or absent.
type Tasks map[string]Task

// SetUp is the [SetUp] of a job whose tasks share nothing.
func (t Tasks) SetUp(context.Context, *RegionAttempt) (Tasks, error) { return t, nil }

// SetUp prepares one attempt of a region and returns its tasks, which reach
// what they share by closing over it. Different regions are set up concurrently.
// An error or panic is a failure of the region. The context is the tasks' own,
// and ends before the tear-down at the latest.
type SetUp func(ctx context.Context, region *RegionAttempt) (Tasks, error)

// RegionAttempt is one attempt of a region, as its [SetUp] sees it.
type RegionAttempt struct {
	Region failover.Region
	// Number counts the region's attempts, from 1 or after [Config.PriorAttempts].
	Number int

	graph *failover.Graph
	part  part.Part

	mu      sync.Mutex
	links   map[failover.Edge][]failover.Link // the pipelined ones; made by the first call of Wire
	writers map[failover.Edge][]io.Closer     // that Wire has made
}

// Defer adds a step to the attempt's tear-down, which runs when the set-up has
// failed or every task has returned, and ends before the next attempt begins.
// All steps run, the last added first. An error or panic in one is a failure of
// the region.
func (r *RegionAttempt) Defer(step func() error) { r.part.Defer(step) }

// Attempt is one attempt of a task.
type Attempt struct {
	Operator string
	// Index is the task's place in its operator, from 0.
	Index int
	// Number is that of the region's attempt.
	Number int

	part *part.Part
	task failover.Task
}

// AwaitInputs waits until the task's blocking inputs are complete, or ctx ends.
//
// Few tasks need it: those that have both a blocking input from inside their
// own region and an input of another kind. Such a task starts with its region,
// because the blocking input may be unable to complete until the other is read.
// For every other task, blocking inputs are complete when it starts.
func (a Attempt) AwaitInputs(ctx context.Context) error {
	if a.part == nil {
		return nil
	}
	return a.part.AwaitInputs(ctx, a.task)
}
