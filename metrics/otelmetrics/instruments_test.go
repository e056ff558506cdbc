package otelmetrics_test

import (
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	sdk "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/headrace/headrace/metrics"
	"github.com/headrace/headrace/metrics/internal/metricstest"
	"github.com/headrace/headrace/metrics/otelmetrics"
)

// An instrument is what a reader got of one, with its values by their attributes.
type instrument struct {
	unit, help string
	kind       metrics.Kind
	values     map[string]float64
}

func newReader(t *testing.T, registry *metrics.Registry, options ...sdk.ManualReaderOption) sdk.Reader {
	reader := sdk.NewManualReader(options...)
	_, err := otelmetrics.Register(sdk.NewMeterProvider(sdk.WithReader(reader)), registry)
	require.NoError(t, err)
	return reader
}

func collect(t *testing.T, reader sdk.Reader) map[string]instrument {
	var collected metricdata.ResourceMetrics
	require.NoError(t, reader.Collect(t.Context(), &collected))
	instruments := map[string]instrument{}
	sums := map[bool]metrics.Kind{true: metrics.Counter, false: metrics.Level}
	for _, scope := range collected.ScopeMetrics {
		for _, m := range scope.Metrics {
			i := instrument{unit: m.Unit, help: m.Description, kind: metrics.Gauge}
			switch data := m.Data.(type) {
			case metricdata.Sum[int64]:
				i.kind, i.values = sums[data.IsMonotonic], values(data.DataPoints)
			case metricdata.Sum[float64]:
				i.kind, i.values = sums[data.IsMonotonic], values(data.DataPoints)
			case metricdata.Gauge[int64]:
				i.values = values(data.DataPoints)
			case metricdata.Gauge[float64]:
				i.values = values(data.DataPoints)
			}
			instruments[m.Name] = i
		}
	}
	return instruments
}

func values[N int64 | float64](points []metricdata.DataPoint[N]) map[string]float64 {
	values := map[string]float64{}
	for _, p := range points {
		values[p.Attributes.Encoded(attribute.DefaultEncoder())] = float64(p.Value)
	}
	return values
}

func TestEveryDefinitionIsAnInstrument(t *testing.T) {
	registry := metricstest.Registry(t, 64)
	metricstest.Everything(t, registry, "x")
	got := collect(t, newReader(t, registry))
	require.Len(t, got, len(metrics.Definitions()))
	for _, d := range metrics.Definitions() {
		require.NotEmpty(t, got[d.Name].values, d.Name)
		require.LessOrEqual(t, len(d.Labels), 2, "a ledger tells series apart by two labels")
		require.Equal(t, instrument{d.Unit, d.Help, d.Kind, got[d.Name].values}, got[d.Name], d.Name)
		for other := range got {
			require.NotContains(t, other, d.Name+".", "a name must not also be a namespace")
		}
	}
	// Neighbours with the same label values keep their own attributes.
	require.Equal(t, map[string]float64{"headrace.budget=x": 1 << 30}, got["headrace.budget.limit"].values)
	require.Equal(t, map[string]float64{"headrace.pool=x": 1}, got["headrace.pool.buffers.limit"].values)
}

func TestRestartsWithEitherTemporality(t *testing.T) {
	registry := metricstest.Registry(t, 1)
	cumulative, delta := newReader(t, registry), newReader(t, registry, sdk.WithTemporalitySelector(sdk.DeltaTemporalitySelector))
	records := func(n float64) map[string]float64 {
		return map[string]float64{"headrace.edge=x,headrace.task=0": n, "headrace.edge=x,headrace.task=other": n, "headrace.edge=x/read>store,headrace.task=0": 0}
	}
	for attempt := 1.0; attempt <= 3; attempt++ {
		metricstest.Everything(t, registry, "x")
		require.Equal(t, records(3*attempt), collect(t, cumulative)["headrace.writer.records"].values)
		require.Equal(t, records(3), collect(t, delta)["headrace.writer.records"].values)
	}
	registry.Forget("x")
	require.Empty(t, collect(t, cumulative))
}

func TestTimesKeepTheirFraction(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		registry, job := metricstest.Registry(t, 64), metricstest.Job(t, 1, 250*time.Millisecond)
		defer registry.Job("j", job).Close()
		require.NoError(t, job.Run(t.Context()))
		require.Equal(t, map[string]float64{"headrace.job_name=j,headrace.region=0": 0.25},
			collect(t, newReader(t, registry))["headrace.region.downtime"].values)
	})
}

func TestNamesStayText(t *testing.T) {
	registry := metricstest.Registry(t, 64)
	for _, name := range metricstest.Names {
		metricstest.Everything(t, registry, name)
	}
	var collected metricdata.ResourceMetrics
	require.NoError(t, newReader(t, registry).Collect(t.Context(), &collected))
	points := collected.ScopeMetrics[0].Metrics[0].Data.(metricdata.Sum[int64]).DataPoints
	require.Len(t, points, len(metricstest.Names))
	for _, p := range points {
		name, ok := p.Attributes.Value("headrace.budget")
		require.True(t, ok && utf8.ValidString(name.AsString()), "%q", name.AsString())
	}
}

func TestUnregister(t *testing.T) {
	registry, reader := metricstest.Registry(t, 64), sdk.NewManualReader()
	metricstest.Everything(t, registry, "x")
	registration, err := otelmetrics.Register(sdk.NewMeterProvider(sdk.WithReader(reader)), registry)
	require.NoError(t, err)
	require.NotEmpty(t, collect(t, reader))
	require.NoError(t, registration.Unregister())
	require.Empty(t, collect(t, reader))
}
