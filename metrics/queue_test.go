package metrics_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/metrics"
	"github.com/headrace/headrace/metrics/internal/metricstest"
	"github.com/headrace/headrace/queue"
)

func TestATypedQueueShowsItsOldestValueAndItsLease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		registry, budget := metricstest.Registry(t, 64), metricstest.Budget(t)
		q, err := queue.NewTyped(budget, queue.DefaultConfig(), func(s string) int { return len(s) })
		require.NoError(t, err)
		defer q.Close()
		defer registry.Queue("words", q).Close()
		defer registry.Budget("main", budget).Close()
		require.NoError(t, q.TryPut("hello"))
		time.Sleep(time.Minute)

		values, definitions := map[string]float64{}, metrics.Definitions()
		for sample := range registry.Samples() {
			values[definitions[sample.Metric].Name] = sample.Value
		}
		require.Subset(t, values, map[string]float64{
			"headrace.queue.backlog.size": 5, "headrace.queue.oldest_age": 60, "headrace.budget.leased": 32 << 10,
		})
	})
}
