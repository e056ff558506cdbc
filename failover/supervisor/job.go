package supervisor

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"go.uber.org/atomic"

	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/internal/recovery"
)

// Job is one run of a graph. Its methods are safe for concurrent use.
type Job struct {
	loop *loop
	ran  atomic.Bool
}

// New checks the config and returns a job that is ready to run. If the tasks
// share nothing, pass [Tasks.SetUp] as setUp.
func New(graph *failover.Graph, setUp SetUp, config Config) (*Job, error) {
	if graph == nil || graph.NumTasks() == 0 {
		return nil, errors.New("supervisor: no graph, want one from failover.Builder")
	}
	if setUp == nil {
		return nil, errors.New("supervisor: the set-up function is nil")
	}
	if err := config.Validate(); err != nil {
		return nil, err
	}
	return &Job{loop: newLoop(graph, setUp, config)}, nil
}

// Run runs the job, and can be called once. It returns
//   - nil, when every region has finished;
//   - a [*restart.GaveUpError] that wraps the root cause, if the strategy refuses a restart;
//   - an error that wraps the failure, if that is marked [restart.Permanent];
//   - a permanent error that names a task which keeps returning nil in mid-stream: see [Wire];
//   - an error that wraps ctx's error and cause, if ctx ends;
//   - a [*StuckError], if something outlasts [Config.Grace].
//
// Except in the last case, every task has returned and every attempt has been
// torn down by then.
func (j *Job) Run(ctx context.Context) error {
	if j.ran.Swap(true) {
		return errors.New("supervisor: Run was called twice on one job")
	}
	return j.loop.run(ctx)
}

// Fail reports a failure that belongs to no task. It restarts the whole job,
// whatever the planner, or ends it as a task's failure would. Fail does not
// wait: a report takes effect once the job runs, and never after it has ended.
func (j *Job) Fail(err error) {
	if err == nil {
		err = errors.New("no cause was given")
	}
	fault := recovery.Classify(context.Background(), fmt.Errorf("the job was reported as failed: %w", err))
	j.loop.post(recovery.Report{Kind: recovery.JobFailed, Fault: fault})
}

// Lose reports that partitions can no longer be read. Those with a consumer
// that has not finished are produced again at once, which counts as one failure.
// The others cost nothing unless a consumer restarts. Lose does not wait, as
// [Job.Fail] does not. If the graph lacks one of the partitions, it returns an
// error and reports none.
func (j *Job) Lose(partitions ...failover.Partition) error {
	if err := recovery.CheckPartitions(j.loop.graph, partitions); err != nil {
		return err
	}
	j.loop.post(recovery.Report{Kind: recovery.PartitionsLost, Fault: &recovery.Fault{Lost: slices.Clone(partitions)}})
	return nil
}

// Stats returns a snapshot, at a cost that follows the number of regions.
func (j *Job) Stats() Stats { return j.loop.stats() }
