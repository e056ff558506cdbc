package prommetrics_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/metrics"
	"github.com/headrace/headrace/metrics/internal/metricstest"
	"github.com/headrace/headrace/metrics/prommetrics"
)

func scrape(t *testing.T, registry *metrics.Registry) string {
	return scrapeUnder(t, nil, prommetrics.NewCollector(registry))
}

func scrapeUnder(t *testing.T, constant prometheus.Labels, collector prometheus.Collector) string {
	gatherer := prometheus.NewPedanticRegistry()
	require.NoError(t, prometheus.WrapRegistererWith(constant, gatherer).Register(collector))
	server := httptest.NewServer(promhttp.HandlerFor(gatherer, promhttp.HandlerOpts{}))
	defer server.Close()
	response, err := server.Client().Get(server.URL)
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	require.Equal(t, http.StatusOK, response.StatusCode, string(body))
	return string(body)
}

func TestScrapeAcrossARestart(t *testing.T) {
	registry := metricstest.Registry(t, 1)
	require.Empty(t, scrape(t, registry))
	metricstest.Everything(t, registry, "x")
	before := scrape(t, registry)
	metricstest.Everything(t, registry, "x")
	after := scrape(t, registry)

	require.Equal(t, strings.Count(before, "\n"), strings.Count(after, "\n"))
	require.Contains(t, before, `headrace_writer_records_total{edge="x",task="0"} 3`+"\n")
	require.Subset(t, strings.Split(after, "\n"), []string{
		`# TYPE headrace_writer_records_total counter`,
		`headrace_writer_records_total{edge="x",task="0"} 6`,
		`headrace_gate_read_bytes_total{edge="x",task="other"} 60`,
		`# TYPE headrace_gate_buffer_size_bytes gauge`,
		`headrace_gate_buffer_size_bytes{edge="x",task="0"} 32768`,
		`headrace_budget_limit_bytes{budget="x"} 1.073741824e+09`,
		`headrace_pool_buffers_limit{pool="x"} 1`,
		`headrace_connection_up{peer="x"} 1`,
		`headrace_job_restarts_total{job_name="x"} 2`,
		`headrace_job_regions{job_name="x",state="finished"} 1`,
		`headrace_region_restarts_total{failover_region="0",job_name="x"} 2`,
	})
}

func TestUsualConstantLabelsAreFree(t *testing.T) {
	registry := metricstest.Registry(t, 64)
	metricstest.Everything(t, registry, "x")
	constant := prometheus.Labels{"region": "eu"}
	require.Contains(t, scrapeUnder(t, constant, prommetrics.NewCollector(registry)),
		`headrace_region_restarts_total{failover_region="0",job_name="x",region="eu"} 1`)
	for name := range strings.FieldsSeq("job instance zone cluster namespace pod node host service app env version") {
		constant[name] = "y"
	}
	require.Equal(t, len(metrics.Definitions()), strings.Count(scrapeUnder(t, constant, prommetrics.NewCollector(registry)), "# TYPE "))
}

func TestAPrefixFreesEveryLabel(t *testing.T) {
	registry := metricstest.Registry(t, 64)
	metricstest.Everything(t, registry, "x")
	constant := prometheus.Labels{}
	for _, d := range metrics.Definitions() {
		for _, label := range d.Labels {
			constant[label] = "y"
		}
	}
	require.Regexp(t, `headrace_writer_records_total{.*,edge="y",.*our_edge="x",our_task="1",.*task="y"} 3`,
		scrapeUnder(t, constant, prommetrics.NewCollector(registry, prommetrics.WithLabelPrefix("our_"))))
}

func TestEveryMetricPassesTheLinter(t *testing.T) {
	registry := metricstest.Registry(t, 64)
	metricstest.Everything(t, registry, "x")
	text := scrape(t, registry)
	require.Equal(t, len(metrics.Definitions()), strings.Count(text, "# TYPE "))
	problems, err := promlint.New(strings.NewReader(text)).Lint()
	require.NoError(t, err)
	require.Empty(t, problems)
}

func TestNamesStayText(t *testing.T) {
	registry := metricstest.Registry(t, 64)
	for _, name := range metricstest.Names {
		metricstest.Everything(t, registry, name)
	}
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(scrape(t, registry)))
	require.NoError(t, err)
	require.Len(t, families, len(metrics.Definitions()))
	var names []string
	for _, m := range families["headrace_budget_pools"].GetMetric() {
		names = append(names, m.GetLabel()[0].GetValue())
	}
	require.Len(t, names, len(metricstest.Names))
	require.Subset(t, names, []string{`"a\xff"`, `"a\xfe"`, "x\"} 1\n# HELP \\", "größe\x00"})
}

func TestDocsListEveryMetricAndNoOther(t *testing.T) {
	page, err := os.ReadFile("../../docs/metrics.md")
	require.NoError(t, err)
	registry := metricstest.Registry(t, 64)
	metricstest.Everything(t, registry, "x")
	text := scrape(t, registry)

	kinds := map[metrics.Kind]string{metrics.Counter: "counter", metrics.Level: "level", metrics.Gauge: "gauge"}
	var rows []string
	for _, d := range metrics.Definitions() {
		stem := strings.ReplaceAll(d.Name, ".", "_")
		name := regexp.MustCompile(`# HELP (` + stem + `\w*) ` + regexp.QuoteMeta(d.Help)).FindStringSubmatch(text)
		require.NotNil(t, name, d.Name)
		rows = append(rows, fmt.Sprintf("| `%s` | `%s` | %s | `%s` | %s | %s |",
			name[1], d.Name, kinds[d.Kind], d.Unit, strings.Replace(strings.Join(d.Labels, ", "), "region", "failover_region", 1), d.Help))
	}
	documented := regexp.MustCompile("(?m)^\\| `headrace_\\w+` \\| `headrace\\..*$").FindAllString(string(page), -1)
	require.Equal(t, rows, documented, "the table should be:\n%s", strings.Join(rows, "\n"))

	for _, name := range regexp.MustCompile(`headrace_\w+`).FindAllString(string(page), -1) {
		require.True(t, strings.Contains(text, "# TYPE "+name+" "), "the docs mention %s", name)
	}
}
