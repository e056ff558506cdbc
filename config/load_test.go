package config_test

import (
	"errors"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/headrace/headrace/checkpoint"
	"github.com/headrace/headrace/config"
	"github.com/headrace/headrace/debloat"
	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/exchange/spill"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/pool"
	"github.com/headrace/headrace/restart"
)

func TestMain(m *testing.M) {
	debug.SetMemoryLimit(math.MaxInt64)
	goleak.VerifyTestMain(m)
}

// Tests shorten the long prefixes.
var expand = strings.NewReplacer(
	"R.", "restart-strategy.", "X.", "restart-strategy.exponential-delay.",
	"N.", "taskmanager.network.memory.", "M.", "taskmanager.memory.", "C.", "execution.checkpointing.",
).Replace

func yamlFile(text string) config.Source {
	return config.Reader("f", strings.NewReader(expand(text)), config.YAML)
}

func legacyFile(text string) config.Source {
	return config.Reader("f", strings.NewReader(expand(text)), config.Legacy)
}

func load(t *testing.T, sources ...config.Source) config.Settings {
	t.Helper()
	settings, err := config.Load(sources...)
	require.NoError(t, err)
	return settings
}

func refusal(t *testing.T, sources ...config.Source) string {
	t.Helper()
	settings, err := config.Load(sources...)
	require.Error(t, err)
	require.Zero(t, settings)
	return err.Error()
}

func TestDefaultsAreThePackagesOwn(t *testing.T) {
	want := config.Settings{
		Pool: pool.DefaultConfig(), Exchange: exchange.DefaultConfig(), Spill: spill.DefaultConfig(),
		Restart: restart.None{}, Planner: failover.Regional{},
	}
	require.EqualExportedValues(t, want, load(t))
	checkpoints := checkpoint.DefaultConfig()
	checkpoints.Interval = 0
	require.Equal(t, checkpoints, load(t).Checkpoint())
	require.Equal(t, checkpoints, want.Checkpoint())
}

func TestEveryKeyReachesItsField(t *testing.T) {
	got := load(t, yamlFile(`
R.type: exponential-delay
X.initial-backoff: 2001999 micros
X.max-backoff: 3000999 micros
X.backoff-multiplier: 4
X.jitter-factor: 0.3
X.reset-backoff-threshold: 5000999 micros
X.attempts-before-reset-backoff: 6
jobmanager.execution.failover-strategy: full
execution.checkpointing.interval: 7000999 micros
execution.buffer-timeout.interval: 8999 micros
M.flink.size: 1 gb
M.network.fraction: 0.25
M.segment-size: 8 kb
M.min-segment-size: 100
M.starting-segment-size: 200
N.buffers-request-timeout: 9500 micros
N.buffers-per-channel: 0
N.floating-buffers-per-gate: 11
N.read-buffer.required-per-gate.max: 12
N.max-buffers-per-channel: 13
N.max-overdraft-buffers-per-gate: 14
N.buffer-debloat: {enabled: true, target: 15999 micros, period: 16999 micros, samples: 17, threshold-percentages: 18}
`))
	const ms = time.Millisecond
	p := pool.DefaultConfig()
	p.Memory, p.SegmentSize, p.RequestTimeout = 256<<20, 8<<10, 9500*time.Microsecond
	x := exchange.DefaultConfig()
	x.Buffers = pool.Sizing{PerChannel: 0, Floating: 11, RequiredMax: 12}
	x.MaxBuffersPerChannel, x.Overdraft, x.FlushTimeout, x.GrowBuffers = 13, 14, 8*ms, false
	x.Debloat = debloat.Config{
		Enabled: true, Policy: debloat.Adaptive{}, Target: 15 * ms, Period: 16 * ms,
		Samples: 17, ThresholdPercent: 18, MinBufferSize: 100, StartingBufferSize: 200,
	}
	require.EqualExportedValues(t, config.Settings{
		Pool: p, Exchange: x, Spill: spill.DefaultConfig(), Planner: failover.Full{}, CheckpointInterval: 7000 * ms,
		Restart: restart.Exponential{Initial: 2001 * ms, Max: 3000 * ms, Multiplier: 4, Jitter: 0.3, ResetAfter: 5000 * ms, Attempts: 6},
	}, got)

	require.Equal(t, restart.FixedDelay{Attempts: 0, Delay: ms},
		load(t, yamlFile("R.type: fixed-delay\nR.fixed-delay: {attempts: 0, delay: 1999 us}")).Restart)
	require.Equal(t, restart.FailureRate{MaxFailures: 4, Interval: 2 * ms, Delay: ms}, load(t, yamlFile(
		"R.type: failure-rate\nR.failure-rate: {max-failures-per-interval: 4, failure-rate-interval: 2.9 ms, delay: 1.9 ms}")).Restart)
}

func TestJobGoesOverCluster(t *testing.T) {
	const cluster = "R.type: fixed-delay\nR.fixed-delay: {attempts: 7, delay: 2 s}"
	for job, want := range map[string]restart.Strategy{
		"":                           restart.FixedDelay{Attempts: 7, Delay: 2 * time.Second},
		"R.type: Fallback":           restart.FixedDelay{Attempts: 7, Delay: 2 * time.Second},
		"R.fixed-delay.attempts: 3":  restart.FixedDelay{Attempts: 3, Delay: 2 * time.Second},
		"restart-strategy: disable":  restart.None{},
		"R.type: exponential-delay":  restart.DefaultExponential(),
		"R.failure-rate.delay: 10 s": restart.FixedDelay{Attempts: 7, Delay: 2 * time.Second},
	} {
		assert.Equal(t, want, load(t, yamlFile(cluster), yamlFile(job)).Restart, job)
	}

	checkpoints := yamlFile("execution.checkpointing.interval: 1 min")
	want := restart.DefaultExponential()
	want.Initial = 30 * time.Second
	assert.Equal(t, want, load(t, checkpoints, yamlFile("X.initial-backoff: 30 s")).Restart)

	off := load(t, checkpoints, yamlFile("execution.checkpointing.interval: 9223372036854775807"))
	assert.Equal(t, load(t), off)

	assert.Contains(t, refusal(t, yamlFile("M.segment-size: big"), yamlFile("M.segment-size: 4kb")), `got "big"`)
	assert.Equal(t, 4096, load(t, yamlFile("M.segment-size: 5"), yamlFile("M.segment-size: 4kb")).Pool.SegmentSize)
}

func TestBufferCountsTurnGrowthOff(t *testing.T) {
	for _, count := range []string{"N.buffers-per-channel: 2", "N.floating-buffers-per-gate: 8", "N.max-buffers-per-channel: 10"} {
		require.False(t, load(t, yamlFile(count)).Exchange.GrowBuffers, count)
		require.True(t, load(t, yamlFile(count+"\nN.grow-buffers: true")).Exchange.GrowBuffers, count)
	}
}

func TestBatchMode(t *testing.T) {
	const keys = "execution: {checkpointing.interval: 1 s, buffer-timeout.interval: 5, runtime-mode: "
	got := load(t, yamlFile(keys+"batch}"))
	want := load(t)
	want.Batch, want.Exchange.Buffers, want.Exchange.FlushTimeout = true, pool.BatchSizing(), exchange.NeverFlush
	want.Unused = []string{"execution.buffer-timeout.interval", "execution.checkpointing.interval"}
	assert.Equal(t, want, got)

	assert.Equal(t, want, load(t, config.Bounded(), yamlFile(keys+"automatic}")))
	assert.Equal(t, load(t, yamlFile(keys+"streaming}"), config.Bounded()), load(t, yamlFile(keys+"automatic}")))
	assert.Equal(t, 5, load(t, yamlFile(keys+"batch}\nN.read-buffer.required-per-gate.max: 5")).Exchange.Buffers.RequiredMax)
}

func TestKeysThatOnlyResembleOursAreSkipped(t *testing.T) {
	for _, key := range []string{
		"execution.runtime-mode-old", "spark-restart-strategy", "restart-strategy-docs", "M.network-extras",
		// As forks and other versions of Flink have them.
		"N.buffers-per-external-blocking-channel", "N.buffers-per-subpartition", "N.lazyAllocation", "N.buffer-debloat.smoothing",
		"M.network.preallocate", "R.aggregated-failure-rate.delay", "R.fixed-delay.notify", "jobmanager.execution.failover-strategy.region.attempts",
		"M.fraction", "M.off-heap", "taskmanager.heap.size", "taskmanager.network.numberOfBuffers",
	} {
		for _, file := range []func(string) config.Source{yamlFile, legacyFile} {
			settings := load(t, file(key+": x\nN.buffers-per-channel: 4"))
			assert.Equal(t, []string{expand(key)}, settings.Skipped)
			assert.Equal(t, 4, settings.Exchange.Buffers.PerChannel)
		}
	}
}

func TestSuggestionsAreBounded(t *testing.T) {
	message := refusal(t, legacyFile(strings.Repeat("R.typo: 1\n", 150)))
	assert.Equal(t, 150, strings.Count(message, "unknown key"))
	assert.Equal(t, 100, strings.Count(message, "did you mean"))
}

func TestSkippedAndUnusedKeysAreListed(t *testing.T) {
	got := load(t, yamlFile(`
state.backend: rocksdb
cleanup-strategy.fixed-delay.attempts: 3
jobmanager.memory.flink.size: 1g
execution: parallel
fixed-delay: 1 s
type: app
restart-strategy: nonsense
R.type: none
R.fixed-delay.attempts: -1
`), legacyFile("state.backend: hashmap\njobmanager.memory:\n  process.size: 2g"))
	assert.Equal(t, []string{
		"cleanup-strategy.fixed-delay.attempts", "execution", "fixed-delay", "jobmanager.memory.flink.size",
		"process.size", "state.backend", "type",
	}, got.Skipped)
	assert.Equal(t, []string{"restart-strategy", expand("R.fixed-delay.attempts")}, got.Unused)
}

// Each case has exactly the errors given, so none follows from another.
func TestBadValues(t *testing.T) {
	const exponential = "\nR.type: exponential-delay"
	for text, want := range map[string]string{
		"R.type: sometimes\nR.fixed-delay.attempts: -1":     `f:1: R.type: got "sometimes", want one of none, fixed-delay, failure-rate, exponential-delay, fallback`,
		"R.typo: fixed-delay\nR.fixed-delay.attempts: 3":    `f:1: R.typo: unknown key; did you mean R.type?`,
		"R.fixed-delay.attempts: 3":                         `f:1: R.fixed-delay.attempts: has no effect, because the strategy is none by default; set R.type to fixed-delay`,
		"R.type: none\nR.fixed-delay.attempts: 2.5":         `f:2: R.fixed-delay.attempts: got "2.5", want a whole number, at most 2147483647`,
		"R.type: fixed-delay\nR.fixed-delay.attempts: -1":   `f:2: R.fixed-delay.attempts: got "-1", want 0 or more`,
		"X.initial-backoff: 999 micros" + exponential:       `f:1: X.initial-backoff: got "999 micros", want 1 ms or more`,
		"X.initial-backoff: 2 min" + exponential:            `f:1: X.initial-backoff: got "2 min", want at most the maximum, 1m0s`,
		"X.max-backoff: 10 ms" + exponential:                `f:1: X.max-backoff: got "10 ms", but X.initial-backoff is 1 s by default and must be at most the maximum, 10ms`,
		"X.jitter-factor: 0,5" + exponential:                `f:1: X.jitter-factor: got "0,5", want a number such as 2 or 0.5`,
		"execution.checkpointing.interval: 9":               `f:1: execution.checkpointing.interval: got "9", want 10 ms or more`,
		"execution.buffer-timeout.enabled: no":              `f:1: execution.buffer-timeout.enabled: got "no", want true or false`,
		"N.buffer-debloat.samples: {}":                      `f:1: N.buffer-debloat.samples: got "{}", want a whole number, at most 2147483647`,
		"N.buffer-debloat.samples: [1, {a: b}]":             `f:1: N.buffer-debloat.samples: got "[1, {a: b}]", want a whole number, at most 2147483647`,
		"N.buffer-debloat.period: 0":                        `f:1: N.buffer-debloat.period: got "0", want 1 ms or more`,
		"M.segment-size: 512":                               `f:1: M.segment-size: got "512", want a power of two from 4 kb to 1 gb`,
		"M.segment-size: 4294971392":                        `f:1: M.segment-size: got "4294971392", want a power of two from 4 kb to 1 gb`,
		"M.segment-size: 128 mb":                            `f:1: M.segment-size: got "128 mb", which makes a budget of 64 mb in segments of 128 mb, want the size of 1 to 2147483647 segments`,
		"M.flink.size: 1 gb\nN.min: 0\nN.max: 1 kb":         `f:3: N.max: got "1 kb", which makes a budget of 1 kb in segments of 32 kb, want the size of 1 to 2147483647 segments`,
		"M.min-segment-size: 2 kb":                          `f:1: M.min-segment-size: got "2 kb", but M.starting-segment-size is 1 kb by default and must be M.min-segment-size (2048) to the segment size (32768)`,
		"M.flink.size: 0\nN.min: 1 kb\nN.max: 1 gb":         `f:2: N.min: got "1 kb", which makes a budget of 1 kb in segments of 32 kb, want the size of 1 to 2147483647 segments`,
		"N.buffer-debloat.samples: '\"12'":                  `f:1: N.buffer-debloat.samples: got "\"12", want a whole number, at most 2147483647`,
		"M.starting-segment-size: 64 kb":                    `f:1: M.starting-segment-size: got "64 kb", want M.min-segment-size (256) to the segment size (32768)`,
		"M.min-segment-size: x\nM.starting-segment-size: 5": `f:1: M.min-segment-size: got "x", want a size such as "64 mb", in b, kb, mb, gb or tb`,
		"N.max: 32 mb":                                            `f:1: N.max: got "32 mb", want at least M.network.min, which is 64 mb`,
		"N.fraction: 0.99999999999":                               `f:1: N.fraction: got "0.99999999999", want 0 or more, and less than 1`,
		"N.min: 1.5\nN.max: 32 mb":                                `f:1: N.min: got "1.5", want a size such as "64 mb", in b, kb, mb, gb or tb`,
		"N.floating-buffers-per-gate: -1":                         `f:1: N.floating-buffers-per-gate: got "-1", want 1 or more`,
		"N.min: 0\nM.flink.size: lots":                            `f:2: M.flink.size: got "lots", want a size such as "64 mb", in b, kb, mb, gb or tb`,
		"execution.checkpointing.interval: 0\nX.jitter-factor: 0": `f:1: execution.checkpointing.interval: got "0", want 10 ms or more`,
	} {
		assert.Equal(t, expand(want), refusal(t, yamlFile(text)))
	}
	assert.Contains(t, refusal(t, yamlFile("execution.buffer-timeout: -2")), `got "-2"`)
}

func TestAllErrorsAtOnce(t *testing.T) {
	lines := []string{
		"N.max-overdraft-buffers-per-gate: -1", "N.max-buffers-per-channel: 0", "N.buffers-per-channel: -1",
		"N.floating-buffers-per-gate: 0", "N.read-buffer.required-per-gate.max: 0", "N.buffer-debloat.samples: 0",
		"N.buffer-debloat.target: 0", "M.min-segment-size: 0", "N.buffers: 1", "empty:", "X.jitter-factor: 2",
		"X.backoff-multiplier: 1", "X.reset-backoff-threshold: 0", "X.attempts-before-reset-backoff: 0",
		"X.max-backoff: 0", "N.fraction: 1", "M.segment-size: 3",
	}
	_, err := config.Load(yamlFile(strings.Join(lines, "\n")), config.Map("job", map[string]string{
		expand("R.type"): "exponential-delay", "execution.runtime-mode": "fast",
	}))
	var joined interface{ Unwrap() []error }
	require.ErrorAs(t, err, &joined)
	errs := joined.Unwrap()
	require.Len(t, errs, len(lines)+1, "%v", err)
	for i, line := range lines {
		var got *config.Error
		require.ErrorAs(t, errs[i], &got)
		key, _, _ := strings.Cut(expand(line), ":")
		assert.Equal(t, config.Error{Source: "f", Line: i + 1, Key: key, Err: got.Err}, *got)
	}
	assert.EqualError(t, errs[len(lines)], `job: execution.runtime-mode: got "fast", want one of STREAMING, BATCH, AUTOMATIC`)
}

// A field that a package has renamed would be reported without its key.
func TestRangeErrorsOfEachStrategyNameTheirKeys(t *testing.T) {
	for _, line := range []string{
		"R.fixed-delay.attempts: -1", "R.failure-rate.max-failures-per-interval: 0", "R.failure-rate.failure-rate-interval: 0", "X.initial-backoff: 0",
	} {
		key, _, _ := strings.Cut(expand(line), ":")
		assert.Regexp(t, "^f:1: "+key+": got [^\n]*$", refusal(t, yamlFile(line+"\nR.type: "+strings.Split(key, ".")[1])))
	}
}

func TestLoadingLeavesASourceAsItWas(t *testing.T) {
	sources := []config.Source{yamlFile("N.min: x\na:\nb:\nc:")}
	_, before := sources[0].Values()
	first := refusal(t, sources...)
	assert.Equal(t, first, refusal(t, sources...))
	_, after := sources[0].Values()
	assert.Equal(t, before, after)
}

func TestMessagesStayShortAndOnOneLine(t *testing.T) {
	long := strings.Repeat("é", 10000)
	message := refusal(t, config.Map("a\nb", map[string]string{"\n\x1b" + long + expand(".R.type"): "1"}))
	assert.NotContains(t, message, "\n")
	assert.NotContains(t, message, "\x1b")
	assert.Less(t, len(message), 400)
	assert.Less(t, len(refusal(t, config.Map("m", map[string]string{expand("N.min"): long}))), 400)
}

func TestFileNameChoosesTheDialect(t *testing.T) {
	write := func(name string) config.Source {
		path := filepath.Join(t.TempDir(), name)
		require.NoError(t, os.WriteFile(path, []byte("restart-strategy: none\nrestart-strategy: fixed-delay\n"), 0o600))
		return config.File(path)
	}
	assert.Equal(t, restart.DefaultFixedDelay(), load(t, write("flink-conf.yaml")).Restart)
	assert.Contains(t, refusal(t, write("my-flink-conf.yaml")), "my-flink-conf.yaml:2: restart-strategy: repeats the key of line 1")
}

func TestUnreadableSources(t *testing.T) {
	missing := filepath.Join(t.TempDir(), "config.yaml")
	_, err := config.Load(config.File(missing), yamlFile("R.fixed-delay.attempts: 3\nN.max: 1 mb"))
	require.ErrorIs(t, err, fs.ErrNotExist)
	assert.Equal(t, 1, strings.Count(err.Error(), missing))
	assert.NotContains(t, err.Error(), "\n", "rules across keys are not judged without all of the keys")

	refusal(t, config.File(t.TempDir()))
	broken := errors.New("broken")
	_, err = config.Load(config.Reader("r", iotest.ErrReader(broken), config.YAML))
	require.ErrorIs(t, err, broken)
	assert.Contains(t, refusal(t, config.Reader("r", strings.NewReader(""), 2)), "the dialect is 2")
}
