package metrics_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/failover/supervisor"
	"github.com/headrace/headrace/metrics"
	"github.com/headrace/headrace/pool"
	"github.com/headrace/headrace/restart"
)

// Each of three attempts has a new writer and writes one record. One series counts them all.
func ExampleRegistry_Edge() {
	registry, _ := metrics.NewRegistry(metrics.DefaultConfig())
	budget, _ := pool.NewGlobal(pool.DefaultConfig())
	defer budget.Close()

	var b failover.Builder
	b.Operator("split", 1)
	b.Operator("count", 1)
	words := b.Connect("split", "count", failover.AllToAll, failover.Pipelined)
	graph, _ := b.Build()

	setUp := func(_ context.Context, region *supervisor.RegionAttempt) (supervisor.Tasks, error) {
		writers, gates, err := supervisor.Wire(region, words, exchange.Connector(budget, exchange.DefaultConfig()))
		if err != nil {
			return nil, err
		}
		region.Defer(registry.Edge("words", writers, gates).Close)

		return supervisor.Tasks{
			"split": func(ctx context.Context, a supervisor.Attempt) error {
				if err := writers[a.Index].Write(ctx, 0, []byte("mill")); err != nil {
					return err
				}
				if a.Number < 3 {
					return errors.New("crash")
				}
				return writers[a.Index].Finish()
			},
			"count": func(ctx context.Context, a supervisor.Attempt) error {
				for _, err := range gates[a.Index].Records(ctx) {
					if err != nil {
						return err
					}
				}
				return nil
			},
		}, nil
	}
	config := supervisor.DefaultConfig()
	config.Strategy = restart.FixedDelay{Attempts: 2}
	job, _ := supervisor.New(graph, setUp, config)
	defer registry.Job("wordcount", job).Close()
	if err := job.Run(context.Background()); err != nil {
		log.Print(err)
	}

	definitions := metrics.Definitions()
	for sample := range registry.Samples() {
		if name := definitions[sample.Metric].Name; name == "headrace.writer.records" || name == "headrace.job.restarts" {
			fmt.Println(name, sample.Labels, sample.Value)
		}
	}
	// Output:
	// headrace.writer.records [words 0] 3
	// headrace.job.restarts [wordcount] 2
}
