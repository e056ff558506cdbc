package prommetrics_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/headrace/headrace/metrics"
	"github.com/headrace/headrace/metrics/prommetrics"
	"github.com/headrace/headrace/pool"
)

func ExampleNewCollector() {
	registry, _ := metrics.NewRegistry(metrics.DefaultConfig())
	gatherer := prometheus.NewRegistry()
	gatherer.MustRegister(prommetrics.NewCollector(registry))
	handler := promhttp.HandlerFor(gatherer, promhttp.HandlerOpts{})

	budget, _ := pool.NewGlobal(pool.DefaultConfig())
	defer budget.Close()
	defer registry.Budget("main", budget).Close()

	response := httptest.NewRecorder()
	handler.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for line := range strings.Lines(response.Body.String()) {
		if strings.HasPrefix(line, "headrace_budget_segment_size") {
			fmt.Print(line)
		}
	}
	// Output: headrace_budget_segment_size_bytes{budget="main"} 32768
}
