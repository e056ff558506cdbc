package otelmetrics_test

import (
	"context"
	"fmt"

	sdk "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/headrace/headrace/metrics"
	"github.com/headrace/headrace/metrics/otelmetrics"
	"github.com/headrace/headrace/pool"
)

func ExampleRegister() {
	registry, _ := metrics.NewRegistry(metrics.DefaultConfig())
	reader := sdk.NewManualReader()
	if _, err := otelmetrics.Register(sdk.NewMeterProvider(sdk.WithReader(reader)), registry); err != nil {
		fmt.Println(err)
	}

	budget, _ := pool.NewGlobal(pool.DefaultConfig())
	defer budget.Close()
	defer registry.Budget("main", budget).Close()

	var collected metricdata.ResourceMetrics
	if err := reader.Collect(context.Background(), &collected); err != nil {
		fmt.Println(err)
	}
	m := collected.ScopeMetrics[0].Metrics[0]
	fmt.Println(m.Name, m.Data.(metricdata.Sum[int64]).DataPoints[0].Value, m.Unit)
	// Output: headrace.budget.limit 67108864 By
}
