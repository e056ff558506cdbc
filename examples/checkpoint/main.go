// Checkpoint takes checkpoints of a back-pressured job, and recovers from one.
//
//	source[2] ──all to all──► relay[2] ──all to all──► sink[2]
//
// The sinks slow down after about 3 s, and the debloater shrinks the data in
// flight to match. Later a sink fails. The job resumes from its last checkpoint,
// and ends by checking that every record was counted exactly once. A table shows
// what each kind of barrier costs in time and in size.
//
// Usage:
//
//	checkpoint [-mode aligned|unaligned|timeout] [-debloat=false]
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"time"

	"github.com/headrace/headrace/checkpoint"
	"github.com/headrace/headrace/dataflow"
	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/failover/supervisor"
	"github.com/headrace/headrace/restart"
)

const parallelism = 2

// modes choose how barriers travel. The tasks' code is the same for all.
var modes = map[string]func(*checkpoint.Config){
	// An aligned barrier waits behind the queued data, so only state is stored.
	"aligned": func(c *checkpoint.Config) { c.Mode = exchange.Aligned },
	// An unaligned one overtakes that data, which is stored too.
	"unaligned": func(c *checkpoint.Config) { c.Mode = exchange.Unaligned },
	// With a time-out, the data is stored only when waiting takes too long.
	"timeout": func(c *checkpoint.Config) { c.OvertakeAfter = 300 * time.Millisecond },
}

func main() {
	log.SetFlags(0)
	mode := flag.String("mode", "aligned", "barriers: aligned, unaligned or timeout (aligned, then unaligned)")
	debloat := flag.Bool("debloat", true, "limit the data in flight to 250 ms on each edge")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, *mode, *debloat, os.Stdout)
	stop()
	if err != nil {
		log.Fatal("checkpoint: ", err)
	}
}

func run(ctx context.Context, mode string, debloat bool, out io.Writer) error {
	config := dataflow.DefaultConfig()
	config.Pool.SegmentSize = 8 << 10
	config.Exchange.Debloat.Enabled, config.Exchange.Debloat.Target = debloat, 250*time.Millisecond
	config.Checkpoint.Interval, config.Checkpoint.Pause = 400*time.Millisecond, 400*time.Millisecond
	config.Supervisor.Strategy = restart.FixedDelay{Attempts: 3, Delay: 200 * time.Millisecond}
	if modes[mode] == nil {
		return fmt.Errorf("-mode is %q, want aligned, unaligned or timeout", mode)
	}
	modes[mode](&config.Checkpoint)

	dir, err := os.MkdirTemp("", "checkpoint")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	folder, err := checkpoint.OpenFolder(dir)
	if err != nil {
		return err
	}
	defer folder.Close()

	s := &show{out: out}
	job, err := s.newJob(config)
	if err != nil {
		return err
	}
	stopTable := s.start(job)
	err = job.Run(ctx, folder)
	stopTable()
	if err != nil {
		return err
	}

	for n := range records {
		times := 0
		for i := range s.results {
			times += int(s.results[i][n])
		}
		if times != 1 {
			return fmt.Errorf("record %d was counted %d times", n, times)
		}
	}
	_, err = fmt.Fprintf(out, "each of %d records was counted exactly once\n", records)
	return err
}

// A show has what outlives an attempt.
type show struct {
	table
	results [parallelism]counts // each sink's final state
}

func (s *show) newJob(config dataflow.Config) (*dataflow.Job, error) {
	var b failover.Builder
	b.Operator("source", parallelism)
	b.Operator("relay", parallelism)
	b.Operator("sink", parallelism)
	b.Connect("source", "relay", failover.AllToAll, failover.Pipelined)
	b.Connect("relay", "sink", failover.AllToAll, failover.Pipelined)
	graph, err := b.Build()
	if err != nil {
		return nil, err
	}
	config.Supervisor.OnEvent = func(event supervisor.Event) {
		if planned, ok := event.(supervisor.RestartPlanned); ok {
			s.note("%v; restarting in %v", planned.Cause, planned.Delay.Round(time.Millisecond))
		}
	}
	return dataflow.New(graph, dataflow.Operators{
		"source": dataflow.Stateful(source, nil),
		"relay":  dataflow.Stateless(relay),
		"sink":   dataflow.Stateful(s.sink, nil),
	}, config)
}
