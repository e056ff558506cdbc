package main

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/headrace/headrace/checkpoint"
	"github.com/headrace/headrace/config"
	"github.com/headrace/headrace/dataflow"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/failover/supervisor"
	"github.com/headrace/headrace/metrics"
	"github.com/headrace/headrace/metrics/prommetrics"
)

const parallelism = 4 // of count; a checkpoint can be resumed with another

// A service holds what outlives an attempt.
type service struct {
	settings config.Settings
	url      string // the broker's
	store    checkpoint.Store
	logger   *slog.Logger
	// writtenOff is the sequence up to which messages may be missing from the stream
	// uncounted. Set it to start on a stream that has a past, or to go on after a loss.
	writtenOff uint64
	// process stands for the work on a message. After a failure it sees some
	// messages again; only the totals, which are checkpointed, are exactly once.
	process func(message) error
	report  report

	feed  *feed         // the source's, while it is connected
	hurry chan struct{} // asks for a checkpoint before the interval is up
}

func newGraph(counters int) (*failover.Graph, error) {
	var b failover.Builder
	b.Operator("source", 1)
	b.Operator("count", counters)
	b.Connect("source", "count", failover.AllToAll, failover.Pipelined)
	return b.Build()
}

// run counts messages, and serves /metrics on listener, until ctx ends or the
// restart strategy gives up.
func (s *service) run(ctx context.Context, listener net.Listener) error {
	if s.settings.CheckpointInterval == 0 {
		return errors.New("set execution.checkpointing.interval: without checkpoints nothing is acknowledged")
	}
	graph, err := newGraph(parallelism)
	if err != nil {
		return err
	}
	jobConfig := s.settings.Dataflow()
	jobConfig.Supervisor.OnEvent = supervisor.Log(s.logger)
	job, err := dataflow.New(graph, dataflow.Operators{
		"source": dataflow.Stateful(s.source, nil).WithCommit(s.acknowledge),
		"count":  dataflow.Stateful(s.count, takeShare).WithCommit(s.report.commit),
	}, jobConfig)
	if err != nil {
		return err
	}

	registry, err := metrics.NewRegistry(metrics.DefaultConfig())
	if err != nil {
		return err
	}
	defer registry.Dataflow("events", job).Close()
	gatherer, mux := prometheus.NewRegistry(), http.NewServeMux()
	gatherer.MustRegister(prommetrics.NewCollector(registry))
	mux.Handle("GET /metrics", promhttp.HandlerFor(gatherer, promhttp.HandlerOpts{}))
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}

	var helpers sync.WaitGroup
	defer helpers.Wait()
	defer server.Close()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	helpers.Go(func() { cancel(server.Serve(listener)) })
	s.hurry = make(chan struct{}, 1)
	helpers.Go(func() {
		for {
			select {
			case <-s.hurry:
				_ = job.Checkpoint(ctx) // the source goes on asking, and Run reports what matters
			case <-ctx.Done():
				return
			}
		}
	})
	return job.Run(ctx, s.store)
}
