package dataflow

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"math"
	"slices"
	"sync"

	"github.com/headrace/headrace/checkpoint"
	"github.com/headrace/headrace/exchange/spill"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/failover/supervisor"
	"github.com/headrace/headrace/internal/flow"
	"github.com/headrace/headrace/pool"
)

// A driver runs a plan in one process: it joins a supervisor to a coordinator.
type driver struct {
	*plan
	ctx    context.Context
	cancel context.CancelCauseFunc

	budget      *pool.Global
	shares      []*pool.Global // by region
	store       checkpoint.Store
	spill       *spill.Store // nil without blocking edges
	partitions  *partitions
	coordinator *checkpoint.Coordinator
	supervised  *supervisor.Job
	attempts    int // the highest number yet; belongs to the goroutine of Run

	mu     sync.Mutex
	works  []flow.Work   // the latest of each region
	begun  []flow.Work   // the latest that the coordinator knows of
	change chan struct{} // closed when a streaming region has begun
	// finishing is true once every region of a batch job has succeeded.
	finishing bool
}

// An ending is why the driver itself has cancelled the job.
type ending struct{ error }

func newDriver(ctx context.Context, p *plan) *driver {
	regions := p.graph.NumRegions()
	d := &driver{plan: p, works: make([]flow.Work, regions), begun: make([]flow.Work, regions), change: make(chan struct{})}
	d.ctx, d.cancel = context.WithCancelCause(ctx)
	return d
}

func (d *driver) open(store checkpoint.Store) (err error) {
	if err := d.shareBudget(); err != nil {
		return err
	}
	checkpoints := d.config.Checkpoint
	if d.store = store; store == nil {
		d.store, checkpoints.Keep = newMemoryStore(), 1
	}
	if d.coordinator, err = checkpoint.NewCoordinator(d.ctx, d.store, d.graph, checkpoints, d.deliver); err != nil {
		return err
	}
	if slices.Contains(d.batch, true) {
		if d.spill, err = spill.Open(d.config.Spill); err != nil {
			return err
		}
	}
	d.attempts = max(d.coordinator.PriorAttempts(), d.config.Supervisor.PriorAttempts)
	d.partitions = newPartitions(d.plan)
	d.supervised, err = d.newSupervisor()
	return err
}

// shareBudget sets aside what each region requires, so that no neighbour takes it during a restart.
func (d *driver) shareBudget() (err error) {
	if d.budget, err = pool.NewGlobal(d.config.Pool); err != nil {
		return err
	}
	required, sum := make([]int, d.graph.NumRegions()), int64(0)
	for task := range failover.Task(d.graph.NumTasks()) {
		segments := d.Required(task, nil)
		required[d.graph.RegionOf(task)] += segments
		sum += int64(segments)
	}
	if s := d.budget.Stats(); sum > int64(s.Total) {
		return fmt.Errorf("dataflow: the job does not fit its budget: %w",
			&pool.ShortageError{Needed: int(min(sum, math.MaxInt)), Free: s.Total, Total: s.Total, SegmentSize: s.SegmentSize})
	}
	for _, segments := range required {
		share := d.budget
		if segments > 0 {
			if share, err = d.budget.Guarantee(segments); err != nil {
				return err
			}
		}
		d.shares = append(d.shares, share)
	}
	return nil
}

func (d *driver) newSupervisor() (job *supervisor.Job, err error) {
	config := d.config.Supervisor
	tell := config.OnEvent
	if tell == nil {
		tell = supervisor.Log(slog.Default())
	}
	config.PriorAttempts = d.attempts
	config.OnEvent = func(event supervisor.Event) {
		if started, ok := event.(supervisor.RegionStarted); ok {
			d.attempts = max(d.attempts, started.Attempt)
		}
		if expected := d.partitions.follow(event, job); !expected {
			tell(event)
		}
	}
	return supervisor.New(d.graph, d.setUp, config)
}

func (d *driver) run() error {
	var coordinating sync.WaitGroup
	defer coordinating.Wait()
	defer d.cancel(nil)
	coordinating.Go(func() {
		if err := d.coordinator.Run(d.ctx); err != nil {
			d.cancel(ending{err})
		}
	})
	err := d.supervise()
	if own, ok := errors.AsType[ending](context.Cause(d.ctx)); ok && err != nil && !isStuck(err) {
		return own.error
	}
	return err
}

func (d *driver) supervise() error {
	if err := d.supervised.Run(d.ctx); err != nil || d.spill == nil {
		return err
	}
	d.mu.Lock()
	d.finishing = true
	d.mu.Unlock()
	if err := d.coordinator.End(d.ctx); err != nil || !d.CommitsAtEnd() {
		return err
	}
	committing, err := d.newSupervisor()
	if err != nil {
		return err
	}
	return committing.Run(d.ctx)
}

func isStuck(err error) bool {
	_, stuck := errors.AsType[*supervisor.StuckError](err)
	return stuck
}

// close returns the result of the run.
func (d *driver) close(result error) error {
	d.cancel(nil)
	var faults error
	if d.spill != nil {
		faults = d.spill.Close()
	}
	if d.budget != nil {
		faults = errors.Join(faults, d.budget.Close())
	}
	if faults == nil || isStuck(result) { // a task that is stuck still has its buffers
		return result
	}
	return errors.Join(result, faults)
}

func (d *driver) setUp(ctx context.Context, region *supervisor.RegionAttempt) (supervisor.Tasks, error) {
	id, whole := region.Region, &wholeRegion{RegionAttempt: region, graph: d.graph}
	var w flow.Work
	w = d.NewWork(flow.Host{
		Part: whole, Attempt: region.Number, Budget: d.shares[id], Store: d.store, Spill: d.spill, Peers: d.partitions,
		Report: func(report checkpoint.Report) { _ = d.coordinator.Tell(report) }, // a task makes no malformed one
		Restore: func(ctx context.Context) (checkpoint.Restore, error) {
			restore, err := d.coordinator.Begin(ctx, id, region.Number)
			if err == nil {
				context.AfterFunc(ctx, func() { d.coordinator.Cancel(id, region.Number) })
				d.noteBegun(id, w)
			}
			return restore, err
		},
	})
	d.mu.Lock()
	d.works[id] = w
	d.mu.Unlock()

	run := func(ctx context.Context, attempt supervisor.Attempt) error {
		task, _ := d.graph.Task(attempt.Operator, attempt.Index)
		whole.attempts.Store(task, attempt)
		return w.Run(ctx, 0, task)
	}
	tasks := supervisor.Tasks{}
	for task := range whole.Tasks() {
		operator, _ := d.graph.Locate(task)
		tasks[operator] = run
	}
	return tasks, w.SetUp(ctx)
}

func (d *driver) deliver(order checkpoint.Order) {
	task, _ := d.graph.Task(order.Operator, order.Index)
	d.mu.Lock()
	w := d.works[d.graph.RegionOf(task)]
	d.mu.Unlock()
	if w != nil {
		w.Deliver(order)
	}
}

func (d *driver) stats() Stats {
	s := Stats{Budget: d.budget.Stats(), Recovery: d.supervised.Stats(), Checkpoints: d.coordinator.Stats()}
	if d.spill != nil {
		s.Spill = d.spill.Stats()
	}
	return s
}

// A wholeRegion is a supervisor's attempt as a [flow.Part].
type wholeRegion struct {
	*supervisor.RegionAttempt
	graph    *failover.Graph
	attempts sync.Map // of the tasks that have started
}

func (r *wholeRegion) Tasks() iter.Seq[failover.Task] { return r.graph.Tasks(r.Region) }

func (r *wholeRegion) AwaitInputs(ctx context.Context, task failover.Task) error {
	attempt, _ := r.attempts.Load(task)
	return attempt.(supervisor.Attempt).AwaitInputs(ctx)
}
