// Package metrics turns the Stats of budgets, pools, queues, writers, gates,
// connections and jobs into time series.
//
// Give a [Registry] the objects to watch, and give the registry to package
// prommetrics for Prometheus or otelmetrics for OpenTelemetry. This package
// imports neither library.
//
//	registry, err := metrics.NewRegistry(metrics.DefaultConfig())
//	prometheus.MustRegister(prommetrics.NewCollector(registry))
//	defer registry.Budget("main", budget).Close()
//	region.Defer(registry.Edge("words", writers, gates).Close) // in a supervisor's set-up
//
// A series belongs to a name, not to an object. When a restart puts a new object
// under an old name, the counters carry on and no series is added.
//
// Nothing runs between scrapes, and nothing is added to a write or a read.
// docs/metrics.md lists the metrics and their names in Flink.
package metrics
