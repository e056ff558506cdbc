package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/internal/signal"
)

// A Coordinator drives a [Tracker] and an [Archive] for one run of a job. Its
// methods are safe for concurrent use.
type Coordinator struct {
	archive *Archive
	prior   int
	deliver func(Order)
	wake    chan struct{}

	mu      sync.Mutex
	tracker *Tracker
	fatal   error // for Run to return
	waiters map[*waiter]struct{}
	stopped error // why Run has returned, until it is called again
}

// A waiter waits for regions to reach a checkpoint.
type waiter struct {
	id      uint64
	regions []failover.Region
	result  chan error
}

// NewCoordinator opens the store as [OpenArchive] does, and resumes from its latest
// checkpoint. Run calls deliver with one order at a time. It must not wait for a
// task, but may call Tell, Cancel and Stats.
func NewCoordinator(ctx context.Context, store Store, graph *failover.Graph, config Config, deliver func(Order)) (*Coordinator, error) {
	if deliver == nil {
		return nil, errors.New("checkpoint: the function that delivers orders is nil")
	}
	archive, latest, err := OpenArchive(ctx, store, graph, config)
	if err != nil {
		return nil, err
	}
	tracker, err := NewTracker(graph, config, latest)
	if err != nil {
		return nil, err
	}
	return &Coordinator{
		archive: archive, prior: archive.Attempts(), deliver: deliver, tracker: tracker,
		wake: make(chan struct{}, 1), waiters: map[*waiter]struct{}{},
	}, nil
}

// PriorAttempts returns the highest attempt number that earlier runs have used.
// Give it to the supervisor's config.
func (c *Coordinator) PriorAttempts() int { return c.prior }

// Begin reserves the attempt's number in the store, and then is [Tracker.Begin].
// Orders for the attempt can be delivered before it returns.
func (c *Coordinator) Begin(ctx context.Context, region failover.Region, attempt int) (Restore, error) {
	if attempt <= c.prior {
		return Restore{}, reusedAttempt(region, attempt, c.prior)
	}
	if err := c.archive.Reserve(ctx, attempt); err != nil {
		return Restore{}, err
	}
	c.mu.Lock()
	defer c.unlockAndWake()
	return c.tracker.Begin(region, attempt)
}

// Cancel is [Tracker.Cancel].
func (c *Coordinator) Cancel(region failover.Region, attempt int) {
	c.mu.Lock()
	defer c.unlockAndWake()
	c.tracker.Cancel(region, attempt)
}

// Tell is [Tracker.Tell]. It does not wait.
func (c *Coordinator) Tell(report Report) error {
	c.mu.Lock()
	defer c.unlockAndWake()
	return c.tracker.Tell(time.Now(), report)
}

// Stats returns a snapshot.
func (c *Coordinator) Stats() Stats {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.tracker.Stats()
}

// Take requests an aligned checkpoint of the regions, or of all if none is given. It
// waits until that is saved and the orders to commit it have been delivered, or
// until ctx ends or Run returns.
func (c *Coordinator) Take(ctx context.Context, regions ...failover.Region) error {
	return c.await(ctx, regions, func() error { return nil })
}

// Stop is Take for a job that is about to be stopped. No periodic checkpoint follows,
// so the latest has no records in flight, and the job can resume at another parallelism.
func (c *Coordinator) Stop(ctx context.Context) error {
	return c.await(ctx, nil, func() error { c.tracker.Suspend(); return nil })
}

// End calls [Tracker.End], and waits for the last checkpoint as Take does.
func (c *Coordinator) End(ctx context.Context) error {
	return c.await(ctx, nil, func() error { return c.tracker.End(time.Now()) })
}

// unlockAndWake has Run decide again.
func (c *Coordinator) unlockAndWake() {
	c.mu.Unlock()
	signal.Nudge(c.wake)
}

func (c *Coordinator) await(ctx context.Context, regions []failover.Region, first func() error) error {
	w := &waiter{regions: regions, result: make(chan error, 1)}
	if err := c.enlist(w, first); err != nil {
		return err
	}
	select {
	case err := <-w.result:
		return err
	case <-ctx.Done():
		c.mu.Lock()
		defer c.unlockAndWake()
		delete(c.waiters, w)
		return context.Cause(ctx)
	}
}

func (c *Coordinator) enlist(w *waiter, first func() error) error {
	c.mu.Lock()
	defer c.unlockAndWake()
	if c.stopped != nil {
		return c.stopped
	}
	if err := first(); err != nil {
		return err
	}
	w.id = c.tracker.Request(w.regions...)
	c.waiters[w] = struct{}{}
	return nil
}

// Run takes checkpoints until ctx ends, and then returns nil. It returns an error if
// more in a row than the config tolerates could not be saved. It can then be called
// again, for example by restart.Run. Failed checkpoints are logged to [slog.Default].
func (c *Coordinator) Run(ctx context.Context) (err error) {
	var background sync.WaitGroup
	ctx, cancel := context.WithCancel(ctx)
	c.setStopped(nil)
	defer func() {
		cancel()
		background.Wait()
		c.setStopped(cmp.Or(err, errStopped))
	}()
	sweeps := make(chan *Horizon, 1)
	background.Go(func() { c.sweep(ctx, sweeps) })
	alarm := time.NewTimer(0)
	defer alarm.Stop()

	for logged := c.Stats().Failed; ; {
		d, reached, stats, err := c.decide()
		if err != nil {
			return err
		}
		if d.Save != nil {
			background.Go(func() { c.save(ctx, d.Save) })
		}
		for _, order := range d.Orders {
			c.deliver(order)
		}
		for _, w := range reached {
			w.result <- nil
		}
		if d.Sweep != nil {
			select {
			case <-sweeps: // the newer horizon will do for both
			default:
			}
			sweeps <- d.Sweep
		}
		if stats.Failed > logged && ctx.Err() == nil {
			slog.WarnContext(ctx, "checkpoint failed", "error", stats.LastFailure, "failures", stats.Failed)
			logged = stats.Failed
		}

		if d.Next.IsZero() {
			alarm.Stop()
		} else {
			alarm.Reset(time.Until(d.Next))
		}
		select {
		case <-c.wake:
		case <-alarm.C:
		case <-ctx.Done():
			return nil
		}
	}
}

var errStopped = errors.New("checkpoint: the coordinator has stopped")

// decide also returns the waiters that are done once the decision's orders are delivered.
func (c *Coordinator) decide() (d Decision, reached []*waiter, _ Stats, _ error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.fatal != nil {
		return d, nil, Stats{}, c.fatal
	}
	for w := range c.waiters {
		if c.tracker.Reached(w.id, w.regions...) {
			reached = append(reached, w)
			delete(c.waiters, w)
		}
	}
	d = c.tracker.Decide(time.Now())
	return d, reached, c.tracker.Stats(), nil
}

func (c *Coordinator) setStopped(why error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stopped, c.fatal = why, nil; why != nil {
		for w := range c.waiters {
			w.result <- why
		}
		clear(c.waiters)
	}
}

func (c *Coordinator) save(ctx context.Context, checkpoint *Checkpoint) {
	outcome := c.archive.Save(ctx, checkpoint)
	c.mu.Lock()
	defer c.unlockAndWake()
	if err := c.tracker.Saved(time.Now(), outcome); ctx.Err() == nil {
		c.fatal = err
	}
}

func (c *Coordinator) sweep(ctx context.Context, horizons <-chan *Horizon) {
	for {
		select {
		case horizon := <-horizons:
			if err := c.archive.Sweep(ctx, horizon); err != nil && ctx.Err() == nil {
				slog.WarnContext(ctx, "old checkpoints could not be removed", "error", err)
			}
		case <-ctx.Done():
			return
		}
	}
}
