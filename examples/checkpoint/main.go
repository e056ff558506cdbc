// Checkpoint takes checkpoints of a back-pressured job, and recovers from one.
//
//	source[2] ──all to all──► relay[2] ──all to all──► sink[2]
//
// The sinks slow down after about 3 s, and the debloater shrinks the data in
// flight to match. Later a sink fails. The job resumes from its last checkpoint,
// and ends by checking that every record was counted exactly once.
//
// Headrace carries the barriers and captures the data that they overtake. The
// rest is the application's: tasks.go has what a task does at a barrier,
// coordinator.go starts and completes checkpoints, and store.go keeps them.
//
// Usage:
//
//	checkpoint [-mode alternate|aligned|unaligned|timeout] [-debloat=false]
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"sync"
	"time"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/failover/supervisor"
	"github.com/headrace/headrace/pool"
	"github.com/headrace/headrace/restart"
)

const parallelism = 2

func main() {
	log.SetFlags(0)
	mode := flag.String("mode", "alternate", "barriers: aligned, unaligned, alternate (each in turn) or timeout (aligned, then unaligned)")
	debloat := flag.Bool("debloat", true, "limit the data in flight to 250 ms on each edge")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, *mode, *debloat, os.Stdout)
	stop()
	if err != nil {
		log.Fatal("checkpoint: ", err)
	}
}

// A job holds what outlives an attempt.
type job struct {
	budget          *pool.Global
	config          exchange.Config
	toRelay, toSink failover.Edge
	supervised      *supervisor.Job
	newBarrier      func(id uint64) exchange.Barrier
	store           store
	table           *table
	counts          [parallelism][]byte // each sink's final state
}

func run(ctx context.Context, mode string, debloat bool, out io.Writer) (err error) {
	j := job{config: exchange.DefaultConfig(), newBarrier: modes[mode], table: &table{out: out}}
	if j.newBarrier == nil {
		return fmt.Errorf("-mode is %q, want alternate, aligned, unaligned or timeout", mode)
	}
	j.config.Debloat.Enabled = debloat
	j.config.Debloat.Target = 250 * time.Millisecond

	dir, err := os.MkdirTemp("", "checkpoint")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	j.store = store{filepath.Join(dir, "latest")}

	memory := pool.DefaultConfig()
	memory.SegmentSize = 8 << 10
	if j.budget, err = pool.NewGlobal(memory); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, j.budget.Close()) }()

	if j.supervised, err = j.supervise(); err != nil {
		return err
	}
	stopTable := j.table.start()
	err = j.supervised.Run(ctx)
	stopTable()
	if err != nil {
		return err
	}

	for n := range records {
		times := 0
		for _, counts := range j.counts {
			times += int(counts[n])
		}
		if times != 1 {
			return fmt.Errorf("record %d was counted %d times", n, times)
		}
	}
	_, err = fmt.Fprintf(out, "each of %d records was counted exactly once\n", records)
	return err
}

func (j *job) supervise() (*supervisor.Job, error) {
	var b failover.Builder
	b.Operator("source", parallelism)
	b.Operator("relay", parallelism)
	b.Operator("sink", parallelism)
	j.toRelay = b.Connect("source", "relay", failover.AllToAll, failover.Pipelined)
	j.toSink = b.Connect("relay", "sink", failover.AllToAll, failover.Pipelined)
	graph, err := b.Build()
	if err != nil {
		return nil, err
	}
	config := supervisor.DefaultConfig()
	config.Strategy = restart.FixedDelay{Attempts: 3, Delay: 200 * time.Millisecond}
	config.OnEvent = func(event supervisor.Event) {
		if planned, ok := event.(supervisor.RestartPlanned); ok {
			j.table.note("%v; restarting in %v", planned.Cause, planned.Delay.Round(time.Millisecond))
		}
	}
	return supervisor.New(graph, j.setUp, config)
}

// setUp begins an attempt from the last checkpoint. The whole job is one region.
func (j *job) setUp(ctx context.Context, region *supervisor.RegionAttempt) (supervisor.Tasks, error) {
	connect := exchange.Connector(j.budget, j.config)
	sourceOut, relayIn, err := supervisor.Wire(region, j.toRelay, connect)
	if err != nil {
		return nil, err
	}
	relayOut, sinkIn, err := supervisor.Wire(region, j.toSink, connect)
	if err != nil {
		return nil, err
	}
	j.table.watch(relayIn, sinkIn)

	last, err := j.store.load()
	if err != nil {
		return nil, restart.Permanent(err)
	}
	if region.Number > 1 {
		j.table.note("resuming from checkpoint %d, of %d bytes", last.ID, last.size())
	}
	c := newCoordinator(last, parallelism, 3*parallelism)
	var coordinating sync.WaitGroup
	coordinating.Go(func() {
		if err := c.run(ctx, j.newBarrier, j.store, j.table.completed); ctx.Err() == nil {
			j.supervised.Fail(err)
		}
	})
	// The next attempt must not load while this one still stores.
	region.Defer(func() error { coordinating.Wait(); return nil })

	return supervisor.Tasks{
		"source": func(ctx context.Context, a supervisor.Attempt) error {
			return source(ctx, a, c, sourceOut[a.Index])
		},
		"relay": func(ctx context.Context, a supervisor.Attempt) error {
			return relay(ctx, a, c, relayIn[a.Index], relayOut[a.Index])
		},
		"sink": func(ctx context.Context, a supervisor.Attempt) (err error) {
			j.counts[a.Index], err = sink(ctx, a, c, sinkIn[a.Index], j.table)
			return err
		},
	}, nil
}
