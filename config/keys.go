package config

import (
	"math"
	"strings"
	"time"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/pool"
	"github.com/headrace/headrace/restart"
)

const (
	restartPrefix = "restart-strategy."
	networkPrefix = "taskmanager.network.memory."
	memoryPrefix  = "taskmanager.memory."

	keyStrategy     = restartPrefix + "type"
	keyInitial      = restartPrefix + "exponential-delay.initial-backoff"
	keyMaxBackoff   = restartPrefix + "exponential-delay.max-backoff"
	keyCheckpoints  = "execution.checkpointing.interval"
	keyFlushTimeout = "execution.buffer-timeout.interval"
	keySegment      = memoryPrefix + "segment-size"
	keyMinSegment   = memoryPrefix + "min-segment-size"
	keyStartSegment = memoryPrefix + "starting-segment-size"
	keyTotal        = memoryPrefix + "flink.size"
	keyFraction     = memoryPrefix + "network.fraction"
	keyMinMemory    = memoryPrefix + "network.min"
	keyMaxMemory    = memoryPrefix + "network.max"
	keyRequiredMax  = networkPrefix + "read-buffer.required-per-gate.max"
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
	checkpoints time.Duration
	mode        string

	pool                        pool.Config
	exchange                    exchange.Config
	timedFlush                  bool
	fraction                    float64
	total, minMemory, maxMemory int64
}

func defaultValues() *values {
	return &values{
		strategy:    fallback,
		fixed:       restart.DefaultFixedDelay(),
		rate:        restart.DefaultFailureRate(),
		exponential: restart.DefaultExponential(),
		planner:     region,
		mode:        streaming,
		pool:        pool.DefaultConfig(),
		exchange:    exchange.DefaultConfig(),
		timedFlush:  true,
		fraction:    float64(float32(0.1)),
		minMemory:   pool.DefaultConfig().Memory,
		maxMemory:   math.MaxInt64,
	}
}

// An option is one key.
type option struct {
	key, deprecated string
	value
	// field ends the name by which the package that owns the setting refuses it.
	field string
}

// options is the table of keys, tied to v's fields.
func (v *values) options() []option {
	const (
		fixed       = restartPrefix + fixedDelay + "."
		rate        = restartPrefix + failureRate + "."
		exponential = restartPrefix + exponentialDelay + "."
		debloat     = networkPrefix + "buffer-debloat."
	)
	x := &v.exchange
	return []option{
		{keyStrategy, "restart-strategy", choice(&v.strategy, strategyAliases, none, fixedDelay, failureRate, exponentialDelay, fallback), ""},
		{fixed + "attempts", "", integer(&v.fixed.Attempts), "FixedDelay.Attempts"},
		{fixed + "delay", "", millis(&v.fixed.Delay), "FixedDelay.Delay"},
		{rate + "max-failures-per-interval", "", integer(&v.rate.MaxFailures), "FailureRate.MaxFailures"},
		{rate + "failure-rate-interval", "", millis(&v.rate.Interval), "FailureRate.Interval"},
		{rate + "delay", "", millis(&v.rate.Delay), "FailureRate.Delay"},
		{keyInitial, "", millis(&v.exponential.Initial), "Exponential.Initial"},
		{keyMaxBackoff, "", millis(&v.exponential.Max), "Exponential.Max"},
		{exponential + "backoff-multiplier", "", decimal(&v.exponential.Multiplier, 64), "Exponential.Multiplier"},
		{exponential + "jitter-factor", "", decimal(&v.exponential.Jitter, 64), "Exponential.Jitter"},
		{exponential + "reset-backoff-threshold", "", millis(&v.exponential.ResetAfter), "Exponential.ResetAfter"},
		{exponential + "attempts-before-reset-backoff", "", integer(&v.exponential.Attempts), "Exponential.Attempts"},
		{"jobmanager.execution.failover-strategy", "", choice(&v.planner, nil, region, full), ""},

		{keyCheckpoints, "", checkpointInterval(&v.checkpoints), ""},
		{"execution.runtime-mode", "", choice(&v.mode, nil, streaming, batch, automatic), ""},
		{"execution.buffer-timeout.enabled", "", boolean(&v.timedFlush), ""},
		{keyFlushTimeout, "execution.buffer-timeout", flushTimeout(&x.FlushTimeout), ""},

		{keyTotal, "", size(&v.total), ""},
		{keyFraction, networkPrefix + "fraction", decimal(&v.fraction, 32), ""},
		{keyMinMemory, networkPrefix + "min", size(&v.minMemory), ""},
		{keyMaxMemory, networkPrefix + "max", size(&v.maxMemory), ""},
		{keySegment, "", bufferSize(&v.pool.SegmentSize), "SegmentSize"},
		{networkPrefix + "buffers-request-timeout", networkPrefix + "exclusive-buffers-request-timeout-ms", duration(&v.pool.RequestTimeout), "RequestTimeout"},

		{networkPrefix + "buffers-per-channel", "", integer(&x.Buffers.PerChannel), "Sizing.PerChannel"},
		{networkPrefix + "floating-buffers-per-gate", "", integer(&x.Buffers.Floating), "Sizing.Floating"},
		{keyRequiredMax, "", integer(&x.Buffers.RequiredMax), "Sizing.RequiredMax"},
		{networkPrefix + "max-buffers-per-channel", "", integer(&x.MaxBuffersPerChannel), "MaxBuffersPerChannel"},
		{networkPrefix + "max-overdraft-buffers-per-gate", "", integer(&x.Overdraft), "Overdraft"},

		{debloat + "enabled", "", boolean(&x.Debloat.Enabled), ""},
		{debloat + "target", "", millis(&x.Debloat.Target), "Config.Target"},
		{debloat + "period", "", millis(&x.Debloat.Period), "Config.Period"},
		{debloat + "samples", "", integer(&x.Debloat.Samples), "Config.Samples"},
		{debloat + "threshold-percentages", "", integer(&x.Debloat.ThresholdPercent), ""},
		{keyMinSegment, "", bufferSize(&x.Debloat.MinBufferSize), "MinBufferSize"},
		{keyStartSegment, "", bufferSize(&x.Debloat.StartingBufferSize), "StartingBufferSize"},
	}
}

// strategyOf returns the strategy that key is a parameter of, if any.
func strategyOf(key string) (name string, ok bool) {
	rest, ours := strings.CutPrefix(key, restartPrefix)
	name, _, ok = strings.Cut(rest, ".")
	return name, ours && ok
}
