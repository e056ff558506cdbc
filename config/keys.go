package config

import (
	"slices"
	"strings"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/exchange/spill"
	"github.com/headrace/headrace/pool"
	"github.com/headrace/headrace/restart"
)

const (
	restartPrefix = "restart-strategy."
	networkPrefix = "taskmanager.network.memory."
	memoryPrefix  = "taskmanager.memory."

	keyStrategy      = restartPrefix + "type"
	keyInitial       = restartPrefix + "exponential-delay.initial-backoff"
	keyMaxBackoff    = restartPrefix + "exponential-delay.max-backoff"
	keySpillFolders  = "io.tmp.dirs"
	keyFlushTimeout  = "execution.buffer-timeout.interval"
	keySegment       = memoryPrefix + "segment-size"
	keyMinSegment    = memoryPrefix + "min-segment-size"
	keyStartSegment  = memoryPrefix + "starting-segment-size"
	keyFloating      = networkPrefix + "floating-buffers-per-gate"
	keyPerChannel    = networkPrefix + "buffers-per-channel"
	keyMaxPerChannel = networkPrefix + "max-buffers-per-channel"
	keyGrow          = networkPrefix + "grow-buffers"
	keyRequiredMax   = networkPrefix + "read-buffer.required-per-gate.max"

	keyProcess          = memoryPrefix + "process.size"
	keyTotal            = memoryPrefix + "flink.size"
	keyHeap             = memoryPrefix + "task.heap.size"
	keyOffHeap          = memoryPrefix + "task.off-heap.size"
	keyFrameworkHeap    = memoryPrefix + "framework.heap.size"
	keyFrameworkOffHeap = memoryPrefix + "framework.off-heap.size"
	keyManaged          = memoryPrefix + "managed.size"
	keyManagedFraction  = memoryPrefix + "managed.fraction"
	keyMetaspace        = memoryPrefix + "jvm-metaspace.size"
	keyOverheadFraction = memoryPrefix + "jvm-overhead.fraction"
	keyMinOverhead      = memoryPrefix + "jvm-overhead.min"
	keyMaxOverhead      = memoryPrefix + "jvm-overhead.max"
	keyFraction         = memoryPrefix + "network.fraction"
	keyMinMemory        = memoryPrefix + "network.min"
	keyMaxMemory        = memoryPrefix + "network.max"
)

// The words that keys take.
const (
	none, fixedDelay, failureRate, exponentialDelay, fallback = "none", "fixed-delay", "failure-rate", "exponential-delay", "fallback"

	region, full = "region", "full"

	streaming, batch, automatic = "STREAMING", "BATCH", "AUTOMATIC"
)

var strategyAliases = map[string]string{
	"off": none, "disable": none, "fixeddelay": fixedDelay, "failurerate": failureRate, "exponentialdelay": exponentialDelay,
}

// values has a field for every key.
type values struct {
	strategy    string
	fixed       restart.FixedDelay
	rate        restart.FailureRate
	exponential restart.Exponential
	planner     string
	checkpoints checkpointing
	mode        string

	pool       pool.Config
	exchange   exchange.Config
	timedFlush bool
	memory     layout
	spill      spill.Config
}

func defaultValues() *values {
	return &values{
		strategy:    fallback,
		fixed:       restart.DefaultFixedDelay(),
		rate:        restart.DefaultFailureRate(),
		exponential: restart.DefaultExponential(),
		planner:     region,
		checkpoints: defaultCheckpointing(),
		mode:        streaming,
		spill:       spill.DefaultConfig(),
		pool:        pool.DefaultConfig(),
		exchange:    exchange.DefaultConfig(),
		timedFlush:  true,
		memory:      defaultLayout(),
	}
}

// An option is one key.
type option struct {
	key string
	// deprecated are its older names. Within a source, the first that is there counts.
	deprecated []string
	value
	// field is the name by which a Validate method refuses the setting.
	field string
	// related are the keys on which that field's range depends.
	related []string
	// optional is true of a key that has no default.
	optional bool
}

func (o option) names() []string { return slices.Concat([]string{o.key}, o.deprecated) }

// options is the table of keys, tied to v's fields. Reading, spelling and
// printing all follow from it. A new key needs a row here and one in
// docs/configuration.md. A new package's config also needs a field in values and
// in Settings, which resolve validates and fills, and Settings.values reads back.
func (v *values) options() []option {
	return slices.Concat(v.recoveryOptions(), v.checkpoints.options(), v.executionOptions(), v.memory.options(), v.bufferOptions(), v.debloatOptions())
}

func (v *values) recoveryOptions() []option {
	const (
		fixed       = restartPrefix + fixedDelay + "."
		rate        = restartPrefix + failureRate + "."
		exponential = restartPrefix + exponentialDelay + "."
	)
	strategies := choice(&v.strategy, strategyAliases, none, fixedDelay, failureRate, exponentialDelay, fallback)
	return []option{
		{key: keyStrategy, value: strategies, deprecated: []string{"restart-strategy"}},
		{key: fixed + "attempts", value: integer(&v.fixed.Attempts), field: "FixedDelay.Attempts"},
		{key: fixed + "delay", value: millis(&v.fixed.Delay), field: "FixedDelay.Delay"},
		{key: rate + "max-failures-per-interval", value: integer(&v.rate.MaxFailures), field: "FailureRate.MaxFailures"},
		{key: rate + "failure-rate-interval", value: millis(&v.rate.Interval), field: "FailureRate.Interval"},
		{key: rate + "delay", value: millis(&v.rate.Delay), field: "FailureRate.Delay"},
		{key: keyInitial, value: millis(&v.exponential.Initial), field: "Exponential.Initial", related: []string{keyMaxBackoff}},
		{key: keyMaxBackoff, value: millis(&v.exponential.Max), field: "Exponential.Max"},
		{key: exponential + "backoff-multiplier", value: decimal(&v.exponential.Multiplier, 64), field: "Exponential.Multiplier"},
		{key: exponential + "jitter-factor", value: decimal(&v.exponential.Jitter, 64), field: "Exponential.Jitter"},
		{key: exponential + "reset-backoff-threshold", value: millis(&v.exponential.ResetAfter), field: "Exponential.ResetAfter"},
		{key: exponential + "attempts-before-reset-backoff", value: integer(&v.exponential.Attempts), field: "Exponential.Attempts"},
		{key: "jobmanager.execution.failover-strategy", value: choice(&v.planner, nil, region, full)},
	}
}

func (v *values) executionOptions() []option {
	return []option{
		{key: "execution.runtime-mode", value: choice(&v.mode, nil, streaming, batch, automatic)},
		{key: "execution.buffer-timeout.enabled", value: boolean(&v.timedFlush)},
		{key: keyFlushTimeout, value: flushTimeout(&v.exchange.FlushTimeout), deprecated: []string{"execution.buffer-timeout"}},
		{key: keySpillFolders, value: folders(&v.spill.Folders), optional: true, deprecated: []string{"taskmanager.tmp.dirs"}},
	}
}

func (m *layout) options() []option {
	return []option{
		{key: keyFraction, value: decimal(&m.network.fraction, 32), deprecated: []string{networkPrefix + "fraction"}},
		{key: keyMinMemory, value: size(&m.network.min), deprecated: []string{networkPrefix + "min"}},
		{key: keyMaxMemory, value: size(&m.network.max), deprecated: []string{networkPrefix + "max"}},
		{key: keyTotal, value: size(&m.total), optional: true},
		{key: keyProcess, value: size(&m.process), optional: true},
		{key: keyHeap, value: size(&m.heap), optional: true},
		{key: keyManaged, value: size(&m.managed), optional: true, deprecated: []string{memoryPrefix + "size"}},
		{key: keyManagedFraction, value: decimal(&m.managedFraction, 32)},
		{key: keyOffHeap, value: size(&m.offHeap)},
		{key: keyFrameworkHeap, value: size(&m.frameworkHeap)},
		{key: keyFrameworkOffHeap, value: size(&m.frameworkOffHeap)},
		{key: keyMetaspace, value: size(&m.metaspace)},
		{key: keyOverheadFraction, value: decimal(&m.overhead.fraction, 32)},
		{key: keyMinOverhead, value: size(&m.overhead.min)},
		{key: keyMaxOverhead, value: size(&m.overhead.max)},
	}
}

func (v *values) bufferOptions() []option {
	x := &v.exchange
	return []option{
		{key: keySegment, value: bufferSize(&v.pool.SegmentSize), field: segmentSizeField},
		{
			key: networkPrefix + "buffers-request-timeout", value: orNever(&v.pool.RequestTimeout, parseDuration, pool.NoTimeout), field: "pool.Config.RequestTimeout",
			deprecated: []string{networkPrefix + "exclusive-buffers-request-timeout-ms"},
		},
		{key: keyPerChannel, value: integer(&x.Buffers.PerChannel), field: "pool.Sizing.PerChannel"},
		{key: keyFloating, value: integer(&x.Buffers.Floating), field: "pool.Sizing.Floating"},
		{key: keyRequiredMax, value: integer(&x.Buffers.RequiredMax), field: "pool.Sizing.RequiredMax"},
		{key: keyMaxPerChannel, value: integer(&x.MaxBuffersPerChannel), field: "exchange.Config.MaxBuffersPerChannel"},
		{key: keyGrow, value: boolean(&x.GrowBuffers)},
		{key: networkPrefix + "max-overdraft-buffers-per-gate", value: integer(&x.Overdraft), field: "exchange.Config.Overdraft"},
	}
}

func (v *values) debloatOptions() []option {
	const prefix = networkPrefix + "buffer-debloat."
	d := &v.exchange.Debloat
	return []option{
		{key: prefix + "enabled", value: boolean(&d.Enabled)},
		{key: prefix + "target", value: millis(&d.Target), field: "debloat.Config.Target"},
		{key: prefix + "period", value: millis(&d.Period), field: "debloat.Config.Period"},
		{key: prefix + "samples", value: integer(&d.Samples), field: "debloat.Config.Samples"},
		{key: prefix + "threshold-percentages", value: integer(&d.ThresholdPercent)},
		{key: keyMinSegment, value: bufferSize(&d.MinBufferSize), field: "debloat.Config.MinBufferSize"},
		{
			key: keyStartSegment, value: bufferSize(&d.StartingBufferSize), field: "debloat.Config.StartingBufferSize",
			related: []string{keyMinSegment, keySegment},
		},
	}
}

// strategyOf returns the strategy that key is a parameter of, if any.
func strategyOf(key string) (name string, ok bool) {
	rest, ours := strings.CutPrefix(key, restartPrefix)
	name, _, ok = strings.Cut(rest, ".")
	return name, ours && ok
}
