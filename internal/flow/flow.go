// Package flow is what a driver needs to run the tasks of a dataflow job. Package
// dataflow is the driver for one process, and module cluster for several.
package flow

import (
	"context"
	"iter"

	"github.com/headrace/headrace/checkpoint"
	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/exchange/spill"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/internal/part"
	"github.com/headrace/headrace/pool"
)

// A Plan is a job that has been checked. Its methods are safe for concurrent use.
type Plan interface {
	// Identity is a digest of what two processes must agree on: the operators, which of
	// them keep state or commit, their parallelism, the edges and the segment size.
	Identity() string
	// Required returns the segments that a task requires, if remote says which tasks are
	// in other processes. Nil means that none is.
	Required(task failover.Task, remote func(failover.Task) bool) int
	// IsBatch reports whether a region reads or writes a blocking edge.
	IsBatch(failover.Region) bool
	// CanCheckpoint is false for a region with a source that has no state. To request a
	// checkpoint of it would end the job.
	CanCheckpoint(failover.Region) bool
	// CommitsAtEnd reports whether every region must run once more, after the job has
	// succeeded and [checkpoint.Coordinator.End] has returned. Its tasks are then
	// restored as finished, open no partition, and commit.
	CommitsAtEnd() bool
	// Spent returns those of a region's input partitions whose consumers have all finished.
	Spent(region failover.Region, finished func(failover.Region) bool) []failover.Partition
	// NewWork returns one process's share of one attempt of a region. It does no I/O.
	NewWork(Host) Work
}

// A Handle hides a plan in the type that embeds it.
type Handle struct{ hidden Plan }

// Hide returns a handle on the plan.
func Hide(plan Plan) Handle { return Handle{plan} }

func (h Handle) reveal() Plan { return h.hidden }

// PlanOf returns the plan of a *dataflow.Job.
func PlanOf(job interface{ reveal() Plan }) Plan { return job.reveal() }

// A Host is what a driver gives to a [Work].
type Host struct {
	// Part is first used in the set-up.
	Part    Part
	Attempt int
	// Budget may be a guarantee.
	Budget *pool.Global
	Store  checkpoint.Store
	// Spill may be nil if the graph has no blocking edge.
	Spill *spill.Store
	// Restore is called once, in the set-up. The result needs the states of the part's
	// tasks or, if it is rescaled, of their operators.
	Restore func(context.Context) (checkpoint.Restore, error)
	// Report is called on any goroutine, and must not block.
	Report func(checkpoint.Report)
	Peers  Peers
}

// Part is what a work needs of a [part.Part].
type Part interface {
	Tasks() iter.Seq[failover.Task]
	Defer(step func() error)
	AwaitInputs(context.Context, failover.Task) error
}

// A Channel names the stream from one task to another.
type Channel struct {
	Edge     failover.Edge
	From, To failover.Task
	// Producer and Consumer are their indexes in their operators.
	Producer, Consumer int
}

// Partition returns the partition that the channel belongs to.
func (c Channel) Partition() failover.Partition {
	return failover.Partition{Edge: c.Edge, Producer: c.Producer}
}

// Peers joins a part to the tasks outside it. Its methods are called in the set-up and
// on the goroutines of tasks, and may block.
type Peers interface {
	// Offer and Request are for pipelined channels whose other end is not in the part.
	Offer(context.Context, Channel, *exchange.Channel) error
	Request(context.Context, Channel) (*exchange.Channel, error)
	// Keep takes a partition that is about to be written, in place of any that an
	// earlier attempt wrote.
	Keep(failover.Partition, *spill.Partition)
	// Open finds a complete blocking input. It returns a partition of this process, or
	// a remote channel, or an error such as a [*failover.LostError].
	Open(context.Context, Channel) (*spill.Partition, *exchange.Channel, error)
}

// Work is the tasks that one process has in one attempt of a region. It closes its ends
// in the part's tear-down, and a task returns only when its remote readers have all it wrote.
type Work interface {
	part.Work
	// Deliver never blocks, can precede the set-up, and drops orders for other attempts.
	Deliver(checkpoint.Order)
	// Settle waits until the commits that have been delivered are carried out. It fails
	// if the attempt is torn down first.
	Settle(context.Context) error
}
