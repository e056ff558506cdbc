package config_test

import (
	"io"
	"math"
	"math/rand/v2"
	"runtime/debug"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/config"
	"github.com/headrace/headrace/debloat"
	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/pool"
	"github.com/headrace/headrace/restart"
)

func printed(t *testing.T, settings config.Settings) string {
	t.Helper()
	var text strings.Builder
	require.NoError(t, settings.WriteYAML(&text))
	return text.String()
}

// requireUsable requires that the other packages take the settings, and that they print and load back.
func requireUsable(t *testing.T, settings config.Settings) {
	t.Helper()
	require.NoError(t, settings.Dataflow().Validate())
	_, err := debloat.New(settings.Exchange.Debloat, debloat.Input{SegmentSize: settings.Pool.SegmentSize, Channels: 1})
	require.NoError(t, err)
	budget, err := pool.NewGlobal(settings.Pool)
	require.NoError(t, err)
	if writers, gates, err := exchange.Connect(budget, exchange.AllToAll(1, 1), settings.Exchange); err != nil {
		require.ErrorAs(t, err, new(*pool.ShortageError))
	} else {
		writers[0].Close()
		gates[0].Close()
	}
	require.NoError(t, budget.Close())

	settings.Skipped, settings.Unused = nil, nil
	text := printed(t, settings)
	require.Equal(t, settings, load(t, yamlFile(text)), text)
	require.Equal(t, settings, load(t, legacyFile(text)), text)
}

func TestSettingsWorkAndLoadBack(t *testing.T) {
	choices := [][]string{
		{"R.type", "none", "fixed-delay", "failure-rate", "exponential-delay"},
		{"R.fixed-delay.delay", "0", "90 s", "1.5 d"}, {"R.failure-rate.failure-rate-interval", "1", "106751 d"},
		{"X.jitter-factor", "1e-9", "0.30000000000000004"}, {"X.backoff-multiplier", "1e300", "1.1"},
		{"jobmanager.execution.failover-strategy", "full"}, {"execution.runtime-mode", "batch", "automatic"},
		{"execution.checkpointing.interval", "10", "1 h"}, {"execution.buffer-timeout", "0", "-1 ms", "7"},
		{"execution.buffer-timeout.enabled", "false"}, {"M.flink.size", "1 gb", "1 tb"}, {"N.fraction", "0", "0.17"},
		{"N.min", "1 mb", "33554433"}, {"M.segment-size", "4k", "1m"}, {"M.starting-segment-size", "257"},
		{"N.buffers-request-timeout", "0", "1 ns", "1500 us"}, {"N.buffers-per-channel", "0", "200"},
		{"N.read-buffer.required-per-gate.max", "1", "2147483647"}, {"N.max-overdraft-buffers-per-gate", "0"},
		{"M.process.size", "1728m"}, {"N.buffer-debloat.enabled", "true"}, {"N.buffer-debloat.threshold-percentages", "-5"},
		{"C.mode", "at_least_once"}, {"C.unaligned", "true"}, {"C.aligned-checkpoint-timeout", "3 s"}, {"C.num-retained", "0", "500"},
		{"C.dir", "file:///My Data", "s3://bucket/a: b", "true"}, {"io.tmp.dirs", "/a, /b", "hdfs://host:9000/tmp", ""},
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 100 {
		keys := map[string]string{}
		for i, choice := range choices {
			if i == 0 || random.IntN(2) == 0 {
				keys[expand(choice[0])] = choice[1+random.IntN(len(choice)-1)]
			}
		}
		requireUsable(t, load(t, config.Map("keys", keys)))
	}
}

func TestPrintedBudgetHoldsUnderAnotherMemoryLimit(t *testing.T) {
	settings := load(t)
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(8 << 30))
	assert.Equal(t, settings, load(t, yamlFile(printed(t, settings))))
}

func TestWriteYAML(t *testing.T) {
	settings := load(t)
	settings.Restart = restart.FixedDelay{Attempts: math.MaxInt, Delay: time.Minute}
	settings.Exchange.FlushTimeout = 100 * time.Millisecond
	assert.True(t, strings.HasPrefix(printed(t, settings), expand(`R.type: fixed-delay
R.fixed-delay.attempts: 2147483647
R.fixed-delay.delay: 1 min
jobmanager.execution.failover-strategy: region
C.num-retained: 3
C.min-pause: 0
C.timeout: 10 min
C.tolerable-failed-checkpoints: 3
C.mode: EXACTLY_ONCE
C.unaligned.enabled: false
execution.runtime-mode: STREAMING
execution.buffer-timeout.enabled: true
execution.buffer-timeout.interval: 100 ms
M.network.min: 64 mb
M.network.max: 64 mb
`)), printed(t, settings))
}

func TestWriteYAMLErrors(t *testing.T) {
	settings := load(t)
	reader, writer := io.Pipe()
	reader.Close()
	require.ErrorIs(t, settings.WriteYAML(writer), io.ErrClosedPipe)

	settings.Spill.Folders = []string{"/a,b"}
	require.ErrorContains(t, settings.WriteYAML(io.Discard), `"/a,b"`)
	settings.Spill.Folders = nil
	settings.Restart = restart.Merge(restart.None{})
	require.ErrorContains(t, settings.WriteYAML(io.Discard), "restart strategy")
	settings.Planner = nil
	require.ErrorContains(t, settings.WriteYAML(io.Discard), "planner")
}

func TestSupervisorTakesTheStrategyAndThePlanner(t *testing.T) {
	settings, err := config.Load(config.Map("job", map[string]string{
		"restart-strategy.type": "fixed-delay", "jobmanager.execution.failover-strategy": "full",
	}))
	require.NoError(t, err)
	require.Equal(t, restart.DefaultFixedDelay(), settings.Supervisor().Strategy)
	require.Equal(t, failover.Full{}, settings.Supervisor().Planner)
}
