package main

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/headrace/headrace/config"
	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/failover/supervisor"
	"github.com/headrace/headrace/metrics"
	"github.com/headrace/headrace/metrics/prommetrics"
	"github.com/headrace/headrace/pool"
	"github.com/headrace/headrace/restart"
)

const parallelism = 4 // of count; a checkpoint can be resumed with another

// A service holds what outlives an attempt.
type service struct {
	settings config.Settings
	url      string // the broker's
	store    store
	logger   *slog.Logger
	// writtenOff is the sequence up to which messages may be missing from the stream
	// uncounted. Set it to start on a stream that has a past, or to go on after a loss.
	writtenOff uint64
	// process stands for the work on a message. After a failure it sees some
	// messages again; only the totals, which are checkpointed, are exactly once.
	process func(supervisor.Attempt, message) error

	budget   *pool.Global
	registry *metrics.Registry
	edge     failover.Edge
}

// run counts messages, and serves /metrics on listener, until ctx ends or the
// restart strategy gives up.
func (s *service) run(ctx context.Context, listener net.Listener) (err error) {
	if s.settings.CheckpointInterval == 0 {
		return errors.New("set execution.checkpointing.interval: without checkpoints nothing is acknowledged")
	}
	if s.budget, err = pool.NewGlobal(s.settings.Pool); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.budget.Close()) }()

	var b failover.Builder
	b.Operator("source", 1)
	b.Operator("count", parallelism)
	s.edge = b.Connect("source", "count", failover.AllToAll, failover.Pipelined)
	graph, err := b.Build()
	if err != nil {
		return err
	}
	recovery := s.settings.Supervisor()
	recovery.OnEvent = supervisor.Log(s.logger)
	job, err := supervisor.New(graph, s.setUp, recovery)
	if err != nil {
		return err
	}

	if s.registry, err = metrics.NewRegistry(metrics.DefaultConfig()); err != nil {
		return err
	}
	defer s.registry.Budget("main", s.budget).Close()
	defer s.registry.Job("events", job).Close()
	gatherer, mux := prometheus.NewRegistry(), http.NewServeMux()
	gatherer.MustRegister(prommetrics.NewCollector(s.registry))
	mux.Handle("GET /metrics", promhttp.HandlerFor(gatherer, promhttp.HandlerOpts{}))
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	defer server.Close()
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			job.Fail(restart.Permanent(err))
		}
	}()

	return job.Run(ctx)
}

// setUp begins an attempt from the last checkpoint. The whole job is one region.
func (s *service) setUp(_ context.Context, region *supervisor.RegionAttempt) (supervisor.Tasks, error) {
	last, err := s.store.load()
	if err != nil {
		return nil, restart.Permanent(err)
	}
	writers, gates, err := supervisor.Wire(region, s.edge, exchange.Connector(s.budget, s.settings.Exchange))
	if err != nil {
		return nil, err
	}
	region.Defer(s.registry.Edge("by-subject", writers, gates).Close)

	states := make(chan totals, parallelism) // one checkpoint at a time, so no send waits
	return supervisor.Tasks{
		"source": func(ctx context.Context, _ supervisor.Attempt) error {
			return s.source(ctx, last, writers[0], states)
		},
		"count": func(ctx context.Context, a supervisor.Attempt) error {
			return s.count(ctx, a, last, gates[a.Index], states)
		},
	}, nil
}
