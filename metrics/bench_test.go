package metrics_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/require"
	sdk "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/metrics"
	"github.com/headrace/headrace/metrics/internal/metricstest"
	"github.com/headrace/headrace/metrics/otelmetrics"
	"github.com/headrace/headrace/metrics/prommetrics"
)

// promScrape returns a function that does all of a scrape but the network.
func promScrape(b *testing.B, registry *metrics.Registry) func() {
	gatherer := prometheus.NewRegistry()
	gatherer.MustRegister(prommetrics.NewCollector(registry))
	handler, request := promhttp.HandlerFor(gatherer, promhttp.HandlerOpts{}), httptest.NewRequest(http.MethodGet, "/metrics", nil)
	return func() {
		response := &httptest.ResponseRecorder{}
		if handler.ServeHTTP(response, request); response.Code != http.StatusOK {
			b.Error("the scrape's status is", response.Code)
		}
	}
}

func countSamples(registry *metrics.Registry) (n int) {
	for range registry.Samples() {
		n++
	}
	return n
}

// BenchmarkDataPath times a record of 64 bytes from a writer to a gate on another
// goroutine, while Prometheus scrapes them far more often than anybody would.
func BenchmarkDataPath(b *testing.B) {
	for _, period := range []time.Duration{0, 100 * time.Millisecond, 10 * time.Millisecond} {
		name := fmt.Sprint("scraped-every-", period)
		if period == 0 {
			name = "unwatched"
		}
		b.Run(name, func(b *testing.B) {
			registry, budget := metricstest.Registry(b, 64), metricstest.Budget(b)
			edge := metricstest.Connect(b, budget, exchange.AllToAll(1, 1))
			defer edge.Close()
			var background sync.WaitGroup
			defer background.Wait()
			done := make(chan struct{})
			defer close(done)
			if period > 0 {
				defer registry.Budget("main", budget).Close()
				defer registry.Edge("e", edge.Writers, edge.Gates).Close()
				scrape := promScrape(b, registry)
				background.Go(func() {
					for ticks := time.Tick(period); ; scrape() {
						select {
						case <-ticks:
						case <-done:
							return
						}
					}
				})
			}
			ctx, writer, record := b.Context(), edge.Writers[0], make([]byte, 64)
			b.ResetTimer()
			background.Go(func() {
				for range b.N {
					if err := writer.Write(ctx, 0, record); err != nil {
						writer.Fail(err)
						return
					}
				}
				if err := writer.Finish(); err != nil {
					b.Error(err)
				}
			})
			read := 0
			for _, err := range edge.Gates[0].Records(ctx) {
				if err != nil {
					b.Fatal(err)
				}
				read++
			}
			b.StopTimer()
			require.Equal(b, b.N, read)
		})
	}
}

// BenchmarkScrape times one scrape of a budget, an edge and a job.
func BenchmarkScrape(b *testing.B) {
	for _, size := range []struct {
		name    string
		shape   exchange.Edge
		regions int
	}{
		{"4x4", exchange.AllToAll(4, 4), 1},
		{"64x64", exchange.AllToAll(64, 64), 1},
		{"10000-lanes", exchange.Pointwise(10_000, 10_000), 10_000},
	} {
		b.Run(size.name, func(b *testing.B) {
			registry, budget := metricstest.Registry(b, metrics.DefaultConfig().MaxIndexes), metricstest.Budget(b)
			edge := metricstest.Connect(b, budget, size.shape)
			defer budget.Close()
			defer registry.Budget("main", budget).Close()
			defer registry.Edge("e", edge.Writers, edge.Gates).Close()
			defer registry.Job("j", metricstest.Job(b, size.regions, 0)).Close()

			reader := sdk.NewManualReader()
			_, err := otelmetrics.Register(sdk.NewMeterProvider(sdk.WithReader(reader)), registry)
			require.NoError(b, err)
			var collected metricdata.ResourceMetrics
			run := func(name string, scrape func()) {
				b.Run(name, func(b *testing.B) {
					b.ReportAllocs()
					for b.Loop() {
						scrape()
					}
					b.ReportMetric(float64(countSamples(registry)), "series")
				})
			}
			run("samples", func() { countSamples(registry) })
			run("prometheus", promScrape(b, registry))
			run("otel", func() { require.NoError(b, reader.Collect(b.Context(), &collected)) })
		})
	}
}
