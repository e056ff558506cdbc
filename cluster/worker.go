package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"sync"
	"time"

	"go.uber.org/atomic"

	"github.com/headrace/headrace/cluster/internal/mesh"
	"github.com/headrace/headrace/cluster/internal/registry"
	"github.com/headrace/headrace/dataflow"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/internal/flow"
	"github.com/headrace/headrace/internal/recovery"
	"github.com/headrace/headrace/pool"
)

// ErrRefused reports a worker that the leader will not work with, because it could not
// be authenticated, or has another job, graph or version. The error's text says which.
var ErrRefused = mesh.ErrRefused

// RegionUnplaced is the event that says that a region waits for workers, and what it
// lacks. Like all of a job's events, it goes to the leader's supervisor.Config.OnEvent.
type RegionUnplaced = recovery.RegionUnplaced

// A Worker is one process's part in a job. Its methods are safe for concurrent use.
type Worker struct {
	job      *dataflow.Job
	config   Config
	settings dataflow.Config
	graph    *failover.Graph
	plan     flow.Plan
	budget   *pool.Global

	hasRun   atomic.Bool
	underway atomic.Bool // the job has had its Config.Workers
	life     atomic.Pointer[life]

	// Run sets these.
	shelf *shelf
	since registry.ID // of its first life
}

// NewWorker returns a worker for a job, which must not be run in any other way. Each
// worker has a budget of its own, of the size in the job's config.
func NewWorker(job *dataflow.Job, config Config) (*Worker, error) {
	if job == nil {
		return nil, errors.New("cluster: the job is nil")
	}
	if err := config.Validate(); err != nil {
		return nil, err
	}
	config.Address = config.address()
	config.Name = cmp.Or(config.Name, config.Address)
	budget, err := pool.NewGlobal(job.Config().Pool)
	if err != nil {
		return nil, err
	}
	return &Worker{job: job, config: config, settings: job.Config(), graph: job.Graph(), plan: flow.PlanOf(job), budget: budget}, nil
}

// Run works on the job until that ends, and returns its result. Of a task's error,
// that keeps the text and whether it is permanent. Run can be called once.
//
// When ctx ends, the worker hands its tasks over after a checkpoint, and returns ctx's
// error. The job goes on without it, or waits for the next worker to be started.
func (w *Worker) Run(ctx context.Context) (err error) {
	if w.hasRun.Swap(true) {
		return errors.New("cluster: the worker has been run before")
	}
	defer w.budget.Close()
	accepted, stopAccepting := accept(w.config.Listener)
	defer stopAccepting()
	if w.shelf, err = openShelf(w.graph, w.budget, w.settings.Spill); err != nil {
		return err
	}
	defer w.shelf.close()

	for {
		self := registry.Member{Name: w.config.Name, Address: w.config.Address}
		session, err := registry.Join(ctx, w.config.Etcd, "headrace/"+w.config.Job+"/", w.config.Lease, self)
		if err == nil {
			w.since = cmp.Or(w.since, session.Self().ID)
			err = newLife(w, session).run(ctx, accepted)
			session.Close()
		}
		switch {
		case errors.Is(err, errFinished):
			return nil
		case errors.Is(err, errLeft), ctx.Err() != nil && (err == context.Cause(ctx) || err == registry.ErrExpired): //nolint:errorlint // not a task's
			return ctx.Err()
		case err != registry.ErrExpired: //nolint:errorlint // nor this
			return err
		}
		slog.WarnContext(ctx, "the worker was given up for lost, and joins again", "worker", w.config.Name)
	}
}

// accept passes a listener's connections on until stop, which closes it.
func accept(listener net.Listener) (_ <-chan net.Conn, stop func()) {
	accepted, stopped := make(chan net.Conn), make(chan struct{})
	var accepting sync.WaitGroup
	accepting.Go(func() {
		for {
			conn, err := listener.Accept()
			if errors.Is(err, net.ErrClosed) {
				return
			}
			pass, again := accepted, (<-chan time.Time)(nil)
			if err != nil { // such as a lack of file descriptors
				slog.Warn("accepting a connection failed", "error", err)
				pass, again = nil, time.After(time.Second)
			}
			select {
			case pass <- conn:
			case <-again:
			case <-stopped:
				if err == nil {
					conn.Close()
				}
				return
			}
		}
	})
	return accepted, func() {
		close(stopped)
		listener.Close()
		accepting.Wait()
	}
}

// identity names the operators as well as the digest, so that a refusal shows the likeliest difference.
func (w *Worker) identity() mesh.Identity {
	var operators strings.Builder
	for name, tasks := range w.graph.Operators() {
		fmt.Fprintf(&operators, "%s[%d] ", name, tasks.Len)
	}
	graph := fmt.Sprintf("%.400s(digest %s)", operators.String(), w.plan.Identity())
	return mesh.Identity{Protocol: protocol, Job: w.config.Job, Version: w.config.Version, Graph: graph}
}
