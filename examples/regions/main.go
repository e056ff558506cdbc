// Regions shows how little of a job a failure needs to restart.
//
// Four pipelined lanes feed a blocking edge, whose records go through files:
//
//	read[i] ──pipelined──► square[i] ──blocking──► sum[0]
//
// One lane fails halfway, and later one lane's file is deleted. The job runs once
// under each planner, and prints what restarted, why, and the work redone.
package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headrace/headrace/dataflow"
	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/failover/supervisor"
	"github.com/headrace/headrace/restart"
)

const (
	lanes       = 4
	perLane     = 25_000 // records
	failingLane = 2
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

// A show has the faults and the figures, which outlive an attempt.
type show struct {
	squared  atomic.Int64 // records, over all attempts
	loseFile func() error // only the first time
	result   uint64
}

// run runs the job, and returns how many records it had to process again.
func run(ctx context.Context, planner failover.Planner, out io.Writer) (redone int64, _ error) {
	folder, err := os.MkdirTemp("", "regions")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(folder)
	s := show{loseFile: sync.OnceValue(func() error { return deleteOneFile(folder) })}

	var b failover.Builder
	b.Operator("read", lanes)
	b.Operator("square", lanes)
	b.Operator("sum", 1)
	b.Connect("read", "square", failover.Pointwise, failover.Pipelined)
	b.Connect("square", "sum", failover.AllToAll, failover.Blocking)
	graph, err := b.Build()
	if err != nil {
		return 0, err
	}

	config := dataflow.DefaultConfig()
	config.Spill.Folders = []string{folder}
	config.Supervisor.Planner = planner
	config.Supervisor.Strategy = restart.FixedDelay{Attempts: 3, Delay: 10 * time.Millisecond}
	config.Supervisor.OnEvent = func(event supervisor.Event) {
		if planned, ok := event.(supervisor.RestartPlanned); ok {
			explain(out, graph, planned)
		}
	}
	job, err := dataflow.New(graph, dataflow.Operators{
		"read":   dataflow.Stateless(read),
		"square": dataflow.Stateless(s.square),
		"sum":    dataflow.Stateful(s.sum, nil),
	}, config)
	if err != nil {
		return 0, err
	}
	if err := job.Run(ctx, nil); err != nil {
		return 0, err
	}

	const n = lanes * perLane
	if want := uint64(n * (n + 1) * (2*n + 1) / 6); s.result != want {
		return 0, fmt.Errorf("the sum of squares is %d, want %d", s.result, want)
	}
	fmt.Fprintf(out, "  the sum of squares is exact: %d\n", s.result)
	return s.squared.Load() - n, nil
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

// read needs no state: a region with a blocking edge starts again from its beginning.
func read(ctx context.Context, t *dataflow.Task) error {
	numbers := exchange.NewEncoder(t.Output("square"), binary.BigEndian.AppendUint64)
	for i := range perLane {
		if err := numbers.Write(ctx, 0, uint64(t.Index*perLane+i+1)); err != nil {
			return err
		}
		if i%1000 == 0 {
			time.Sleep(time.Millisecond) // as for a disk, so that the lanes advance together
		}
	}
	return nil
}

func (s *show) square(ctx context.Context, t *dataflow.Task) error {
	squares := exchange.NewEncoder(t.Output("sum"), binary.BigEndian.AppendUint64)
	var records int64
	defer func() { s.squared.Add(records) }()
	for record, err := range t.Records(ctx) {
		if err != nil {
			return err
		}
		if t.Index == failingLane && t.Attempt == 1 && records == perLane/2 {
			return errors.New("simulated crash")
		}
		n := binary.BigEndian.Uint64(record)
		if err := squares.Write(ctx, 0, n*n); err != nil {
			return err
		}
		records++
	}
	return nil
}

// sum starts only once every lane has finished, because its input is blocking.
func (s *show) sum(ctx context.Context, t *dataflow.Task, total *uint64) error {
	if err := s.loseFile(); err != nil {
		return err
	}
	for record, err := range t.Records(ctx) {
		if err != nil {
			return err // which names the lane whose file is gone
		}
		*total += binary.BigEndian.Uint64(record)
	}
	s.result = *total
	return nil
}

func deleteOneFile(folder string) error {
	files, _ := filepath.Glob(filepath.Join(folder, "*", "*"))
	if len(files) == 0 {
		return fmt.Errorf("%s has no file to delete", folder)
	}
	return os.Remove(files[0])
}
