package metrics_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/metrics/internal/metricstest"
)

func TestOneCallWatchesAWholeDataflow(t *testing.T) {
	registry := metricstest.Registry(t, 64)
	for run := 1.0; run <= 2; run++ {
		job := metricstest.Dataflow(t)
		watch := registry.Dataflow("j", job)
		requireValues(t, registry, map[string]float64{"gate.records j/store 1": 10 * (run - 1), "task.watermark j/read 0": 0})
		require.NoError(t, job.Run(t.Context(), nil))
		if run == 1 {
			requireValues(t, registry, map[string]float64{
				"budget.limit j": 64 << 20, "job.regions j finished": 3, "task.watermark j/read 0": 42, "task.running j/store 1": 0,
				"spill.written j": float64(job.Stats().Spill.BytesWritten), "checkpoint.size j": float64(job.Stats().Checkpoints.Size),
			})
		}
		require.NoError(t, watch.Close())
		requireValues(t, registry, map[string]float64{
			"writer.records j/read>store 0": 5 * run, "gate.records j/store 0": 0, "gate.records j/store 1": 10 * run,
			"job.restarts j": run, "region.restarts j 2": run, "checkpoint.completed j": run,
		})
	}
	require.Positive(t, scrape(t, registry)["task.busy j/read 0"])
	registry.Forget("j")
	require.Empty(t, scrape(t, registry))
}
