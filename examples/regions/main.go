// Regions shows how little of a job a failure needs to restart.
//
// Four pipelined lanes feed a blocking stage:
//
//	read[i] ──exchange──► square[i] ──stored result──► sum[0]
//
// One lane fails halfway, and later another lane's result is lost. The job runs
// once under each planner, and prints what restarted, why, and the work redone.
package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/failover/supervisor"
	"github.com/headrace/headrace/pool"
	"github.com/headrace/headrace/restart"
)

const (
	lanes       = 4
	perLane     = 25_000 // records
	failingLane = 2
	lostLane    = 0
)

func main() {
	if err := compare(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func compare(ctx context.Context, out io.Writer) error {
	fmt.Fprintln(out, "With the region planner:")
	regional, err := run(ctx, failover.Regional{}, out)
	if err != nil {
		return err
	}
	fmt.Fprintln(out, "\nWith the full planner:")
	full, err := run(ctx, failover.Full{}, out)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(out, "\nOf %d records, region redid %d and full redid %d.\n", lanes*perLane, regional, full)
	return err
}

// A job holds what outlives an attempt.
type job struct {
	budget          *pool.Global
	numbers, totals failover.Edge
	stored          sync.Map     // each lane's result, where a real job would keep files
	squared         atomic.Int64 // records, over all attempts
	loseOnce        sync.Once
	result          uint64
}

// run runs the job, and returns how many records it had to process again.
func run(ctx context.Context, planner failover.Planner, out io.Writer) (redone int64, err error) {
	var j job
	if j.budget, err = pool.NewGlobal(pool.DefaultConfig()); err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, j.budget.Close()) }()

	var b failover.Builder
	b.Operator("read", lanes)
	b.Operator("square", lanes)
	b.Operator("sum", 1)
	j.numbers = b.Connect("read", "square", failover.Pointwise, failover.Pipelined)
	j.totals = b.Connect("square", "sum", failover.AllToAll, failover.Blocking)
	graph, err := b.Build()
	if err != nil {
		return 0, err
	}

	config := supervisor.DefaultConfig()
	config.Planner = planner
	config.Strategy = restart.FixedDelay{Attempts: 3, Delay: 10 * time.Millisecond}
	config.OnEvent = func(event supervisor.Event) {
		if planned, ok := event.(supervisor.RestartPlanned); ok {
			explain(out, graph, planned)
		}
	}
	supervised, err := supervisor.New(graph, j.setUp, config)
	if err != nil {
		return 0, err
	}
	if err := supervised.Run(ctx); err != nil {
		return 0, err
	}

	const n = lanes * perLane
	if want := uint64(n * (n + 1) * (2*n + 1) / 6); j.result != want {
		return 0, fmt.Errorf("the sum of squares is %d, want %d", j.result, want)
	}
	fmt.Fprintf(out, "  the sum of squares is exact: %d\n", j.result)
	return j.squared.Load() - n, nil
}

func explain(out io.Writer, graph *failover.Graph, planned supervisor.RestartPlanned) {
	fmt.Fprintf(out, "  %v\n  restarting %d of %d tasks:\n", planned.Cause, len(planned.Plan.Tasks()), graph.NumTasks())
	for region, reason := range planned.Plan.Reasons() {
		var names []string
		for task := range graph.Tasks(region) {
			names = append(names, graph.Name(task))
		}
		fmt.Fprintf(out, "    %-20s %v\n", fmt.Sprint(names), reason)
	}
}

// setUp runs for each attempt of each region, so a lane that restarts gets new
// channels while the others keep theirs.
func (j *job) setUp(_ context.Context, region *supervisor.RegionAttempt) (supervisor.Tasks, error) {
	writers, gates, err := supervisor.Wire(region, j.numbers, exchange.Connector(j.budget, exchange.DefaultConfig()))
	return supervisor.Tasks{
		"read":   func(ctx context.Context, a supervisor.Attempt) error { return read(ctx, a, writers[a.Index]) },
		"square": func(ctx context.Context, a supervisor.Attempt) error { return j.square(ctx, a, gates[a.Index]) },
		"sum":    j.sum,
	}, err
}

func read(ctx context.Context, a supervisor.Attempt, w *exchange.Writer) error {
	numbers := exchange.NewEncoder(w, binary.BigEndian.AppendUint64)
	for i := range perLane {
		if err := numbers.Write(ctx, 0, uint64(a.Index*perLane+i+1)); err != nil {
			return err
		}
		if i%1000 == 0 {
			time.Sleep(time.Millisecond) // as for a disk, so that the lanes advance together
		}
	}
	return w.Finish()
}

func (j *job) square(ctx context.Context, a supervisor.Attempt, gate *exchange.Gate) error {
	var total uint64
	var records int64
	defer func() { j.squared.Add(records) }()
	for record, err := range gate.Records(ctx) {
		if err != nil {
			return err
		}
		if a.Index == failingLane && a.Number == 1 && records == perLane/2 {
			return errors.New("simulated crash")
		}
		n := binary.BigEndian.Uint64(record)
		total += n * n
		records++
	}
	j.stored.Store(a.Index, total)
	return nil
}

// sum starts only once every lane has finished, because its input is blocking.
func (j *job) sum(context.Context, supervisor.Attempt) error {
	j.loseOnce.Do(func() { j.stored.Delete(lostLane) })
	j.result = 0
	for lane := range lanes {
		total, ok := j.stored.Load(lane)
		if !ok {
			return &supervisor.LostError{
				Partition: failover.Partition{Edge: j.totals, Producer: lane},
				Err:       errors.New("simulated disk failure"),
			}
		}
		j.result += total.(uint64)
	}
	return nil
}
