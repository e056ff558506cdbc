package otelmetrics_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	sdk "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/metrics"
	"github.com/headrace/headrace/metrics/internal/metricstest"
	"github.com/headrace/headrace/metrics/otelmetrics"
)

const records, overflow = "headrace.writer.records", "otel.metric.overflow=true"

func total(values map[string]float64) (sum float64) {
	for _, value := range values {
		sum += value
	}
	return sum
}

// limited returns a cumulative and a delta reader of one provider, with one limit for it and for us.
func limited(t *testing.T, registry *metrics.Registry, limit int) (cumulative, delta sdk.Reader) {
	cumulative, delta = sdk.NewManualReader(), sdk.NewManualReader(sdk.WithTemporalitySelector(sdk.DeltaTemporalitySelector))
	provider := sdk.NewMeterProvider(sdk.WithReader(cumulative), sdk.WithReader(delta), sdk.WithCardinalityLimit(limit))
	_, err := otelmetrics.Register(provider, registry, otelmetrics.WithCardinalityLimit(limit))
	require.NoError(t, err)
	return cumulative, delta
}

func TestJobWiderThanTheDefaultLimit(t *testing.T) {
	const edges, tasks = 33, 64
	registry := metricstest.Registry(t, metrics.DefaultConfig().MaxIndexes)
	edge := metricstest.Connect(t, metricstest.Budget(t), exchange.Pointwise(tasks, tasks))
	defer edge.Close()
	edge.Pass(t, 1)
	for e := range edges {
		defer registry.Edge(fmt.Sprintf("e%02d", e), edge.Writers, nil).Close()
	}
	delta := newReader(t, registry, sdk.WithTemporalitySelector(sdk.DeltaTemporalitySelector))
	first := collect(t, delta)[records].values
	require.Len(t, first, 2000)
	require.EqualValues(t, edges*tasks, total(first))

	registry.Forget("e00") // makes room, which no series may move into
	idle := collect(t, delta)[records].values
	require.Contains(t, idle, overflow)
	require.Len(t, idle, 2000-tasks)
	require.Equal(t, []float64{0}, slices.Compact(slices.Collect(maps.Values(idle))))

	unlimited, _ := limited(t, registry, 0)
	require.Len(t, collect(t, unlimited)[records].values, (edges-1)*tasks)
}

func TestIncreasesAreTheRecordsWrittenWhateverComesAndGoes(t *testing.T) {
	const tasks = 2
	for _, limit := range []int{1, 4, 7, 100} {
		random := rand.New(rand.NewPCG(1, uint64(limit)))
		registry, budget := metricstest.Registry(t, 64), metricstest.Budget(t)
		cumulative, delta := limited(t, registry, limit)
		live, before := map[string]metricstest.Edge{}, map[string]float64{}
		for range 100 {
			var written int
			for _, name := range []string{"a", "b", "c", "d", "e", "f"} {
				edge, watched := live[name]
				switch toggle := random.IntN(4) == 0; {
				case toggle && watched:
					registry.Forget(name)
					edge.Close()
					delete(live, name)
					continue
				case toggle:
					edge = metricstest.Connect(t, budget, exchange.Pointwise(tasks, tasks))
					live[name] = edge
					registry.Edge(name, edge.Writers, edge.Gates)
				case !watched:
					continue
				}
				n := random.IntN(3)
				edge.Pass(t, n)
				written += n * tasks
			}

			got := collect(t, cumulative)
			now, increases := got[records].values, map[string]float64{}
			for series, value := range now {
				increases[series] = value - before[series]
				require.GreaterOrEqual(t, value, before[series], series)
			}
			before = now
			require.LessOrEqual(t, len(now), limit)
			require.EqualValues(t, written, total(increases))
			require.True(t, maps.Equal(increases, collect(t, delta)[records].values))

			var buffers int
			for _, edge := range live {
				for _, w := range edge.Writers {
					buffers += w.Stats().Pool.Size
				}
			}
			require.EqualValues(t, buffers, total(got["headrace.writer.buffers.limit"].values))
		}
		for _, edge := range live {
			edge.Close()
		}
	}
}

func TestOverflowOfAGaugeIsTheLargest(t *testing.T) {
	registry := metricstest.Registry(t, 64)
	for _, name := range []string{"a", "b"} {
		defer registry.Budget(name, metricstest.Budget(t)).Close()
	}
	require.NoError(t, registry.Budget("c", metricstest.Budget(t)).Close()) // reads 0
	reader, _ := limited(t, registry, 1)
	require.Equal(t, map[string]float64{overflow: 32 << 10}, collect(t, reader)["headrace.budget.segment_size"].values)
}

func TestANameThatReturnsBetweenCollectionsDoesNotFall(t *testing.T) {
	registry := metricstest.Registry(t, 64)
	_, delta := limited(t, registry, 10)
	for _, written := range []int{5, 2} {
		edge := metricstest.Connect(t, metricstest.Budget(t), exchange.AllToAll(1, 1))
		defer edge.Close()
		registry.Forget("e")
		defer registry.Edge("e", edge.Writers, nil).Close()
		edge.Pass(t, written)
		require.EqualValues(t, written, total(collect(t, delta)[records].values))
	}
}

func TestReadersMayCollectAtOnce(t *testing.T) {
	registry := metricstest.Registry(t, 64)
	metricstest.Everything(t, registry, "x")
	cumulative, delta := limited(t, registry, 2)
	var readers sync.WaitGroup
	for _, reader := range []sdk.Reader{cumulative, delta} {
		readers.Go(func() {
			for range 20 {
				assert.NoError(t, reader.Collect(t.Context(), new(metricdata.ResourceMetrics)))
			}
		})
	}
	readers.Wait()
	require.EqualValues(t, 6, total(collect(t, cumulative)[records].values))
}
