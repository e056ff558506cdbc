package soak

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"runtime/pprof"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headrace/headrace/checkpoint"
	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/failover/supervisor"
	"github.com/headrace/headrace/restart"
)

const (
	// stallAfter is how long a job may go without moving a record. A whole job can
	// take longer: on one busy processor, Go polls the network only every 10 ms.
	stallAfter = 10 * time.Second
	// giveUpAfter catches a job that moves and never ends.
	giveUpAfter = 3 * time.Minute
)

// A Tally counts what jobs went through, so that a test can tell that it tested something.
type Tally struct {
	Jobs, Records int
	Faults        [Cut + 1]int
	// Checkpoints counts those that were completed, and Aborted the others.
	Checkpoints, Aborted int
	// EndsInCheckpoint counts the sources that stopped as one began, and GateTriggers
	// the barriers that began at a gate.
	EndsInCheckpoint, GateTriggers int
	// Restores counts the attempts that began from a checkpoint, Replays those whose
	// checkpoint held data in flight, and WithFinished those in which a task had finished.
	Restores, Replays, WithFinished int
	// CancelledCalls were given up, and Abandoned records were half read by then.
	CancelledCalls, Abandoned int
	Slowest                   time.Duration // of the jobs
}

// Add adds other to t.
func (t *Tally) Add(other Tally) {
	t.Jobs += other.Jobs
	t.Records += other.Records
	for fault, n := range other.Faults {
		t.Faults[fault] += n
	}
	t.Checkpoints += other.Checkpoints
	t.Aborted += other.Aborted
	t.Restores += other.Restores
	t.Replays += other.Replays
	t.EndsInCheckpoint += other.EndsInCheckpoint
	t.GateTriggers += other.GateTriggers
	t.WithFinished += other.WithFinished
	t.Abandoned += other.Abandoned
	t.CancelledCalls += other.CancelledCalls
	t.Slowest = max(t.Slowest, other.Slowest)
}

// A run is what outlives the attempts of a job, which never overlap.
type run struct {
	Job
	cluster    *Cluster
	supervised *supervisor.Job
	// violate ends the run for something that must not happen.
	violate context.CancelCauseFunc

	store       checkpoint.Store
	coordinator *checkpoint.Coordinator

	faultsUsed int
	latest     atomic.Pointer[attempt] // that was wired

	counting sync.Mutex
	tally    Tally
}

func (r *run) count(change func(*Tally)) {
	r.counting.Lock()
	defer r.counting.Unlock()
	change(&r.tally)
}

// Run runs a job to its end. It fails if a record is lost, doubled, damaged or
// out of order, if the job stalls, or if anything fails that it did not break itself.
func (c *Cluster) Run(ctx context.Context, job Job) (Tally, error) {
	ctx, violate := context.WithCancelCause(ctx)
	defer violate(nil)
	r := &run{Job: job, cluster: c, violate: violate, tally: Tally{Jobs: 1}}
	var watchdog sync.WaitGroup
	watching, stopWatching := context.WithCancel(ctx)
	watchdog.Go(func() { r.watch(watching) })
	defer watchdog.Wait()
	defer stopWatching()

	start := time.Now()
	err := r.supervise(ctx)
	r.tally.Slowest = time.Since(start)
	if err == nil {
		err = errors.Join(context.Cause(ctx), r.checkTotals())
	}
	if err != nil {
		return Tally{}, fmt.Errorf("job %+v: %w", job, err)
	}
	return r.tally, nil
}

// progress tells one moment of a job from another.
type progress struct {
	attempt *attempt
	records int64
}

func (r *run) progress() progress {
	p := progress{attempt: r.latest.Load()}
	if p.attempt == nil {
		return p
	}
	for _, t := range p.attempt.tasks {
		if t.in != nil {
			p.records += t.in.Stats().Records
		}
		if t.out != nil {
			p.records += t.out.Stats().Records
		}
	}
	return p
}

func (r *run) watch(ctx context.Context) {
	var last progress
	start := time.Now()
	moved := start
	for tick := time.Tick(time.Second); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
		if now := r.progress(); now != last {
			last, moved = now, time.Now()
		}
		if time.Since(moved) > stallAfter || time.Since(start) > giveUpAfter {
			r.violate(r.stalled(time.Since(start), time.Since(moved)))
			return
		}
	}
}

func (r *run) stalled(running, still time.Duration) error {
	var scene strings.Builder
	if a := r.latest.Load(); a != nil {
		for _, t := range a.tasks {
			if t.in != nil {
				fmt.Fprintf(&scene, "%v on host %d reads %+v\n", t, t.host, t.in.Stats())
			}
			if t.out != nil {
				fmt.Fprintf(&scene, "%v on host %d writes %+v\n", t, t.host, t.out.Stats())
			}
		}
	}
	fmt.Fprintf(&scene, "budgets: %+v, %+v\n", r.cluster.Budgets[0].Stats(), r.cluster.Budgets[1].Stats())
	_ = pprof.Lookup("goroutine").WriteTo(&scene, 1)
	return fmt.Errorf("not done after %v, and no record has moved for %v\n%s", running, still, &scene)
}

func operator(stage int) string { return "stage" + strconv.Itoa(stage) }

func (r *run) supervise(ctx context.Context) error {
	var b failover.Builder
	for stage, tasks := range r.Stages {
		b.Operator(operator(stage), tasks)
		if stage > 0 {
			b.Connect(operator(stage-1), operator(stage), failover.AllToAll, failover.Pipelined)
		}
	}
	graph, err := b.Build()
	if err != nil {
		return err
	}
	config := supervisor.DefaultConfig()
	config.Strategy, config.OnEvent = restart.FixedDelay{Attempts: restart.Unlimited, Delay: time.Millisecond}, func(supervisor.Event) {}
	if r.supervised, err = supervisor.New(graph, r.setUp, config); err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "soak")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	folder, err := checkpoint.OpenFolder(dir)
	if err != nil {
		return err
	}
	defer folder.Close()
	r.store = folder
	return r.coordinate(ctx, graph)
}

// coordinate takes checkpoints for as long as the supervised job runs.
func (r *run) coordinate(ctx context.Context, graph *failover.Graph) (err error) {
	config := checkpoint.DefaultConfig()
	if config.Interval, config.Tolerated = 0, math.MaxInt; len(r.Styles) > 0 {
		config.Interval, config.Pause = time.Millisecond, upTo(r.newRandom(0, 0), 3*time.Millisecond)
	}
	if r.coordinator, err = checkpoint.NewCoordinator(ctx, r.store, graph, config, r.deliver); err != nil {
		return err
	}
	coordinating, stop := context.WithCancel(ctx)
	var coordinator sync.WaitGroup
	coordinator.Go(func() {
		if err := r.coordinator.Run(coordinating); err != nil {
			r.violate(err)
		}
	})
	err = r.supervised.Run(ctx)
	stop()
	coordinator.Wait()
	stats := r.coordinator.Stats()
	r.count(func(tally *Tally) { tally.Checkpoints, tally.Aborted = stats.Completed, stats.Failed })
	return err
}

func (r *run) newRandom(attempt, purpose int) *rand.Rand {
	return rand.New(rand.NewPCG(r.Seed, uint64(attempt)<<16|uint64(purpose)))
}

// checkTotals checks that nothing is missing at the end of a stream. The tasks
// have checked all before it.
func (r *run) checkTotals() error {
	want := make([]int, r.Stages[0]*keys)
	for source, t := range r.latest.Load().stages[0] {
		for seq := range t.state.Last {
			want[streamOf(source, seq)]++
			r.tally.Records++
		}
	}
	last := len(r.Stages) - 1
	for _, sink := range r.latest.Load().stages[last] {
		for stream, got := range sink.state.Seen {
			want := want[stream]
			if target := r.route(stream, last); target != sink.index && target != exchange.All {
				want = 0
			}
			if got != want {
				return fmt.Errorf("%v counted %d records of stream %d, want %d", sink, got, stream, want)
			}
		}
	}
	return nil
}
