package conformance

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/big"
	"os"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v4"

	"github.com/headrace/headrace/config"
	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/pool"
	"github.com/headrace/headrace/restart"
)

const (
	strategyKey    = "restart-strategy.type"
	checkpointsKey = "execution.checkpointing.interval"
	modeKey        = "execution.runtime-mode"
	memoryKeys     = "taskmanager.memory."
	networkKeys    = "taskmanager.network.memory."
	totalKey       = memoryKeys + "flink.size"
	processKey     = memoryKeys + "process.size"

	fallbackRule   = "the type fallback is accepted"
	spacesRule     = "spaces around a value are dropped"
	unknownKeyRule = "a misspelt key is an error"
	noSegmentRule  = "a budget without one segment is an error"
)

type configVector struct {
	Kind, Key, Type, Text, Error string
	Config, Job, Cluster         map[string]string
	Want                         json.RawMessage
	NetworkAlone                 string `json:"network_alone"`
}

func TestConfig(t *testing.T) {
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(math.MaxInt64))
	vectors := readVectors[configVector](t, "config.jsonl")
	checks := map[string]func(*testing.T, configVector) string{
		"option": checkOption, "value": valueChecker(t, vectors), "get": checkDeprecatedName,
		"restart": checkStrategyChoice, "failover": checkPlannerChoice, "buffer_timeout": checkFlushTimeout,
		"network": checkBufferCounts, "network_memory": checkBudget, "yaml": checkYAMLFile, "legacy_yaml": checkLegacyFile,
		"all_keys": checkAllKeys,
	}
	outcomes := newTally(t)
	for i, vector := range vectors {
		t.Run(fmt.Sprintf("%s/%d", vector.Kind, i+1), func(t *testing.T) {
			require.Contains(t, checks, vector.Kind)
			outcomes[checks[vector.Kind](t, vector)]++
		})
	}
}

// loadKeys loads a bounded job, as the oracle's is.
func loadKeys(layers ...map[string]string) (config.Settings, error) {
	sources := []config.Source{config.Bounded()}
	for _, keys := range layers {
		sources = append(sources, config.Map("vector", keys))
	}
	return config.Load(sources...)
}

func mustLoadKeys(t *testing.T, layers ...map[string]string) config.Settings {
	t.Helper()
	settings, err := loadKeys(layers...)
	require.NoError(t, err)
	return settings
}

func wanted[V any](t *testing.T, vector configVector) (want V) {
	t.Helper()
	require.NoError(t, json.Unmarshal(vector.Want, &want))
	return want
}

// refusedKeys lists the keys that an error of Load names.
func refusedKeys(t *testing.T, err error) (keys []string) {
	t.Helper()
	var joined interface{ Unwrap() []error }
	require.ErrorAs(t, err, &joined)
	for _, err := range joined.Unwrap() {
		var mistake *config.Error
		require.ErrorAs(t, err, &mistake)
		keys = append(keys, mistake.Key)
	}
	return keys
}

// isLayoutKey reports a key that sizes some other part of a process than the network's.
var isLayoutKey = regexp.MustCompile(`^taskmanager\.memory\.(size|(flink|process|task|managed|framework|jvm-\w+)\..*)$`).MatchString

// surroundings returns the keys without which key would have no effect.
func surroundings(key string) map[string]string {
	if isLayoutKey(key) {
		switch {
		case key == totalKey || key == processKey:
			return nil
		case strings.HasPrefix(key, memoryKeys+"jvm-"):
			return map[string]string{processKey: "4 gb"}
		}
		return map[string]string{totalKey: "4 gb", memoryKeys + "task.heap.size": "1 gb"}
	}
	keys := map[string]string{totalKey: "4 gb"}
	if parts := strings.Split(key, "."); parts[0] == "restart-strategy" && len(parts) == 3 {
		keys[strategyKey] = parts[1]
	}
	return keys
}

// checkOption requires that Flink's default changes nothing, and that another
// value does, under each of the key's names.
func checkOption(t *testing.T, vector configVector) string {
	want := wanted[struct {
		Type       string
		Default    json.RawMessage
		Deprecated []string `json:"deprecated_keys"`
	}](t, vector)
	around := surroundings(vector.Key)
	usual, standard := mustLoadKeys(t, around), strings.Trim(string(want.Default), `"`)
	outcome := matched
	if ours, differs := ownDefaults[vector.Key]; differs {
		outcome = ownDefaultRule
		require.Equal(t, usual, mustLoadKeys(t, around, map[string]string{vector.Key: ours}))
	} else if standard != "null" {
		text := standard + map[string]string{"Duration": " ns"}[want.Type]
		require.Equal(t, usual, mustLoadKeys(t, around, map[string]string{vector.Key: text}))
	}

	candidates := map[string][]string{
		"Boolean": {"true", "false"}, "Integer": {"7"}, "Duration": {"7 s"}, "Double": {"0.5", "7"}, "Float": {"0.5"},
		"MemorySize": {"512", "8 kb", "256 mb", "1 gb", "2 gb"}, "String": {"full", "fixed-delay"}, "RuntimeExecutionMode": {"BATCH"},
	}[want.Type]
	at := slices.IndexFunc(candidates, func(text string) bool {
		settings, err := loadKeys(around, map[string]string{vector.Key: text})
		return err == nil && settings.Unused == nil && fmt.Sprintf("%#v", settings) != fmt.Sprintf("%#v", usual)
	})
	require.GreaterOrEqual(t, at, 0, "no value of %s has an effect", vector.Key)
	for _, old := range want.Deprecated {
		require.Equal(t,
			mustLoadKeys(t, around, map[string]string{vector.Key: candidates[at]}),
			mustLoadKeys(t, around, map[string]string{old: candidates[at]}))
	}
	return outcome
}

// checkAllKeys requires that no key of Flink's is taken for a mistake.
func checkAllKeys(t *testing.T, vector configVector) string {
	for _, key := range wanted[[]string](t, vector) {
		if _, err := loadKeys(map[string]string{key: "?"}); err != nil {
			require.ErrorContains(t, err, key+`: got "?", want `)
		}
	}
	return matched
}

// checkDeprecatedName covers which of a key's names counts. Flink's values here
// are often out of range, and then the error must be about the one it read.
func checkDeprecatedName(t *testing.T, vector configVector) string {
	var around map[string]string
	if isLayoutKey(vector.Key) {
		around = surroundings(vector.Key)
	}
	settings, err := loadKeys(around, vector.Config)
	names := slices.Sorted(maps.Keys(vector.Config))
	if vector.Error != "" {
		require.Equal(t, []string{vector.Key}, refusedKeys(t, err))
		return matched
	}
	if names[0] != vector.Key && strings.EqualFold(names[0], vector.Key) {
		require.ErrorContains(t, err, "did you mean "+vector.Key+"?")
		return unknownKeyRule
	}
	read := strings.TrimSuffix(strings.TrimSuffix(strings.Trim(string(vector.Want), `"`), ".0"), "000000")
	want, wantErr := loadKeys(around, map[string]string{vector.Key: read})
	if wantErr != nil {
		require.Len(t, refusedKeys(t, err), 1)
		require.ErrorContains(t, err, "got "+strconv.Quote(read))
		return matched
	}
	require.NoError(t, err)
	settings.Unused = nil
	require.Equal(t, want, settings)
	return matched
}

func valueChecker(t *testing.T, vectors []configVector) func(*testing.T, configVector) string {
	// What Flink makes of "3 unit" gives the scale of each of its units.
	scales := map[string]map[string]int64{"duration": {}, "memory": {}}
	for _, vector := range vectors {
		if unit, ok := strings.CutPrefix(vector.Text, "3 "); ok && scales[vector.Type] != nil && vector.Error == "" {
			n, err := strconv.ParseInt(wanted[string](t, vector), 10, 64)
			require.NoError(t, err)
			scales[vector.Type][strings.ToLower(strings.TrimSpace(unit))] = n / 3
		}
	}
	maps.Copy(scales["duration"], map[string]int64{"us": 1000, "\u03bcs": 1000})
	maps.Copy(scales["memory"], map[string]int64{"kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30, "tib": 1 << 40})

	return func(t *testing.T, vector configVector) string {
		if units := scales[vector.Type]; units != nil {
			return checkQuantity(t, vector, units)
		}
		return checkScalar(t, vector)
	}
}

var quantityPattern = regexp.MustCompile(`^ *([0-9]+(\.[0-9]+)?)[ \x{a0}]*(\pL+)$`)

func checkQuantity(t *testing.T, vector configVector, scales map[string]int64) string {
	var (
		duration config.Duration
		size     config.Size
	)
	target := map[string]interface{ Set(string) error }{"duration": &duration, "memory": &size}[vector.Type]
	err := target.Set(vector.Text)

	var want *big.Int
	outcome := matched
	if vector.Error == "" {
		want, _ = new(big.Int).SetString(wanted[string](t, vector), 10)
		if !want.IsInt64() {
			outcome = "a duration beyond time.Duration is refused"
		}
	} else if parts := quantityPattern.FindStringSubmatch(vector.Text); parts != nil && scales[strings.ToLower(parts[3])] > 0 {
		number, _, err := big.ParseFloat(parts[1], 10, 256, big.ToPositiveInf)
		require.NoError(t, err)
		if want, _ = number.Mul(number, new(big.Float).SetInt64(scales[strings.ToLower(parts[3])])).Int(nil); want.IsInt64() {
			outcome = "fractions, KiB and Go's way to write a duration are accepted"
		}
	} else if d, err := time.ParseDuration(vector.Text); err == nil && vector.Type == "duration" && !strings.ContainsAny(vector.Text, "+-") {
		want, outcome = big.NewInt(int64(d)), "fractions, KiB and Go's way to write a duration are accepted"
	}

	if want == nil || !want.IsInt64() {
		require.Error(t, err, "%q", vector.Text)
		return outcome
	}
	require.NoError(t, err)
	require.Equal(t, want.Int64(), int64(duration)+int64(size), "%q", vector.Text)
	return outcome
}

func checkScalar(t *testing.T, vector configVector) string {
	got, err := readScalar(vector.Type, vector.Text)
	trimmed := strings.TrimSpace(vector.Text)
	switch {
	case vector.Error != "" && trimmed != vector.Text:
		want, wantErr := readScalar(vector.Type, trimmed)
		require.NoError(t, errors.Join(err, wantErr))
		require.Equal(t, want, got)
		return spacesRule
	case vector.Error != "":
		require.Error(t, err, "%q", vector.Text)
	case vector.Type == "double" && (strings.ContainsAny(trimmed, "dfx") || vector.Want[0] == '"'):
		require.Error(t, err, "%q", vector.Text)
		return "the oddities of Java's numbers are refused"
	default:
		require.NoError(t, err)
		require.Equal(t, wanted[any](t, vector), got)
	}
	return matched
}

// readScalar reads text through a key of the given type, and returns it as JSON would.
func readScalar(kind, text string) (any, error) {
	switch kind {
	case "int":
		s, err := loadKeys(map[string]string{networkKeys + "buffer-debloat.threshold-percentages": text})
		return float64(s.Exchange.Debloat.ThresholdPercent), err
	case "bool":
		s, err := loadKeys(map[string]string{networkKeys + "buffer-debloat.enabled": text})
		return s.Exchange.Debloat.Enabled, err
	case "double": // One key takes 0 to 1, and the other all that is more.
		const prefix = "restart-strategy.exponential-delay."
		if s, err := loadKeys(map[string]string{strategyKey: "exponential-delay", prefix + "jitter-factor": text}); err == nil {
			return s.Restart.(restart.Exponential).Jitter, nil
		}
		s, err := loadKeys(map[string]string{strategyKey: "exponential-delay", prefix + "backoff-multiplier": text})
		strategy, _ := s.Restart.(restart.Exponential)
		return strategy.Multiplier, err
	case "runtime-mode":
		keys := map[string]string{modeKey: text}
		bounded, _ := loadKeys(keys)
		endless, err := config.Load(config.Map("vector", keys))
		modes := map[[2]bool]string{{false, false}: "STREAMING", {true, false}: "AUTOMATIC", {true, true}: "BATCH"}
		return modes[[2]bool{bounded.Batch, endless.Batch}], err
	}
	panic("unknown type " + kind)
}

// recordedStrategy is a strategy as the oracle prints it.
type recordedStrategy struct {
	Type               string
	Attempts           int
	MaxFailures        int           `json:"max_failures"`
	Delay              time.Duration `json:"delay_ms"`
	Interval           time.Duration `json:"interval_ms"`
	Initial            time.Duration `json:"initial_ms"`
	Max                time.Duration `json:"max_ms"`
	Reset              time.Duration `json:"reset_ms"`
	Multiplier, Jitter float64
}

func (r recordedStrategy) strategy() restart.Strategy {
	const ms = 1e6
	return map[string]restart.Strategy{
		"none":         restart.None{},
		"fixed-delay":  restart.FixedDelay{Attempts: r.Attempts, Delay: r.Delay * ms},
		"failure-rate": restart.FailureRate{MaxFailures: r.MaxFailures, Interval: r.Interval * ms, Delay: r.Delay * ms},
		"exponential-delay": restart.Exponential{
			Initial: r.Initial * ms, Max: r.Max * ms, Multiplier: r.Multiplier, Jitter: r.Jitter, ResetAfter: r.Reset * ms, Attempts: r.Attempts,
		},
	}[r.Type]
}

func strategyType(keys map[string]string) (name string, set bool) {
	if name, set = keys[strategyKey]; !set {
		name, set = keys["restart-strategy"]
	}
	return name, set
}

func isParameter(key, _ string) bool {
	return strings.HasPrefix(key, "restart-strategy.") && key != strategyKey
}

func checkStrategyChoice(t *testing.T, vector configVector) string {
	settings, err := loadKeys(vector.Cluster, vector.Job)
	jobType, jobChooses := strategyType(vector.Job)
	clusterType, clusterChooses := strategyType(vector.Cluster)
	const misspelt = "restart-strategy.fixed-delay.attempt"
	if only := jobType + clusterType; only == "fallback" || only == " none" {
		require.NoError(t, err)
		require.Equal(t, restart.None{}, settings.Restart)
		if only == "fallback" {
			return fallbackRule
		}
		return spacesRule
	}
	if _, ok := vector.Job[misspelt]; ok {
		require.Contains(t, refusedKeys(t, err), misspelt)
		return unknownKeyRule
	}

	// Without the keys that Flink drops, the answer must be Flink's.
	job, cluster := maps.Clone(vector.Job), maps.Clone(vector.Cluster)
	delete(cluster, checkpointsKey)
	if !jobChooses {
		maps.DeleteFunc(job, isParameter)
	}
	if !clusterChooses || jobChooses && (vector.Error == "" || jobType != "none") {
		maps.DeleteFunc(cluster, isParameter)
	}
	asFlink, errAsFlink := loadKeys(cluster, job)
	if vector.Error != "" {
		require.Error(t, errAsFlink)
	} else {
		require.NoError(t, errAsFlink)
		require.Equal(t, wanted[recordedStrategy](t, vector).strategy(), asFlink.Restart)
	}
	if settings.Restart == asFlink.Restart {
		return matched
	}

	// With them, it must be the answer for one job that has them all and names its type.
	merged := maps.Clone(vector.Cluster)
	maps.Copy(merged, vector.Job)
	outcome := "a parameter of the strategy in effect is used, wherever it is set"
	name := cmp.Or(jobType, clusterType, "none")
	if !jobChooses && !clusterChooses {
		if merged[checkpointsKey] != "" {
			name = "exponential-delay"
			if vector.Job[checkpointsKey] == "" {
				outcome = "the cluster's checkpoint interval holds for a job without one"
			}
		}
		for key := range merged {
			if isParameter(key, "") && !strings.HasPrefix(key, "restart-strategy."+name+".") {
				require.Contains(t, refusedKeys(t, err), key)
				return "a parameter of another strategy than the default, with no type set, is an error"
			}
		}
	}
	merged[strategyKey] = name
	want, wantErr := loadKeys(merged)
	require.Equal(t, wantErr == nil, err == nil, "got %v, want %v", err, wantErr)
	require.Equal(t, want.Restart, settings.Restart)
	return outcome
}

func checkPlannerChoice(t *testing.T, vector configVector) string {
	planners := map[string]failover.Planner{"region": failover.Regional{}, "full": failover.Full{}}
	settings, err := loadKeys(vector.Config)
	if vector.Error == "" {
		require.NoError(t, err)
		require.Equal(t, planners[wanted[string](t, vector)], settings.Planner)
		return matched
	}
	if want, ok := planners[strings.TrimSpace(vector.Config["jobmanager.execution.failover-strategy"])]; ok {
		require.Equal(t, want, settings.Planner)
		return spacesRule
	}
	require.Error(t, err)
	return matched
}

func checkFlushTimeout(t *testing.T, vector configVector) string {
	got := mustLoadKeys(t, vector.Config).Exchange.FlushTimeout
	if vector.Error != "" {
		require.Equal(t, []string{"-1"}, slices.Collect(maps.Values(vector.Config)))
		require.Equal(t, exchange.NeverFlush, got)
		return "a buffer timeout of -1 means never"
	}
	want := time.Duration(wanted[int64](t, vector)) * time.Millisecond
	if want < 0 {
		want = exchange.NeverFlush
	} else if !slices.ContainsFunc(slices.Collect(maps.Keys(vector.Config)), func(key string) bool { return !strings.HasSuffix(key, ".enabled") }) {
		require.Equal(t, exchange.DefaultConfig().FlushTimeout, got)
		return ownDefaultRule
	}
	require.Equal(t, want, got)
	return matched
}

type bufferCounts struct {
	SegmentSize   int   `json:"segment_size"`
	Segments      int64 `json:"segments_in_64mb"`
	PerChannel    int   `json:"per_channel"`
	MaxPerChannel int   `json:"max_per_channel"`
	RequiredMax   int   `json:"required_max"`

	Floating, Overdraft int
}

func checkBufferCounts(t *testing.T, vector configVector) string {
	s, err := loadKeys(vector.Config)
	if vector.Error != "" {
		require.Error(t, err)
		return matched
	}
	want := wanted[bufferCounts](t, vector)
	if want.Segments == 0 {
		require.ErrorContains(t, err, "makes a budget of 64 mb")
		return noSegmentRule
	}
	require.Equal(t, 20, want.Overdraft)
	want.Overdraft, want.RequiredMax = 5, cmp.Or(want.RequiredMax, pool.Unlimited)

	outcome := "matched, but for an overdraft of 5"
	for name, count := range map[string]struct {
		field *int
		least int
	}{
		"buffers-per-channel": {&want.PerChannel, 0}, "floating-buffers-per-gate": {&want.Floating, 1},
		"max-buffers-per-channel": {&want.MaxPerChannel, 1}, "max-overdraft-buffers-per-gate": {&want.Overdraft, 0},
	} {
		if text, ok := vector.Config[networkKeys+name]; ok {
			outcome = "the four buffer counts are obeyed"
			n, syntax := strconv.Atoi(text)
			if *count.field = n; syntax != nil || n < count.least {
				require.Equal(t, []string{networkKeys + name}, refusedKeys(t, err))
				return outcome
			}
		}
	}
	require.NoError(t, err)
	x := s.Exchange
	require.Equal(t, want, bufferCounts{
		SegmentSize: s.Pool.SegmentSize, Segments: s.Pool.Memory / int64(s.Pool.SegmentSize),
		PerChannel: x.Buffers.PerChannel, Floating: x.Buffers.Floating, RequiredMax: x.Buffers.RequiredMax,
		MaxPerChannel: x.MaxBuffersPerChannel, Overdraft: x.Overdraft,
	})
	return outcome
}

func checkBudget(t *testing.T, vector configVector) string {
	settings, err := loadKeys(vector.Config)
	switch {
	case vector.NetworkAlone != "":
		require.NoError(t, err)
		require.Equal(t, vector.NetworkAlone, strconv.FormatInt(settings.Pool.Memory, 10))
		return "the parts of a JVM that do not size the budget need not add up"
	case vector.Error != "":
		require.Error(t, err)
	case wanted[string](t, vector) == "0":
		require.ErrorContains(t, err, "makes a budget of 0")
		return noSegmentRule
	default:
		require.NoError(t, err)
		require.Equal(t, wanted[string](t, vector), strconv.FormatInt(settings.Pool.Memory, 10))
	}
	return matched
}

func checkYAMLFile(t *testing.T, vector configVector) string {
	got, err := config.Reader("vector", strings.NewReader(vector.Text), config.YAML).Values()
	if tidy := strings.TrimSuffix(strings.ReplaceAll(vector.Text, "\t", " "), "---\n"); vector.Error != "" && err == nil && tidy != vector.Text {
		want, err := config.Reader("vector", strings.NewReader(tidy), config.YAML).Values()
		require.NoError(t, err)
		require.Equal(t, want, got)
		require.NotRegexp(t, `(?m)^\t+[^#\s]`, vector.Text)
		return "a tab that indents nothing, and an empty second document, are accepted"
	}
	if vector.Error != "" {
		require.Error(t, err)
		return matched
	}
	require.NoError(t, err)
	want, outcome := wanted[map[string]string](t, vector), matched
	for key, text := range got {
		// Flink prints a number, a truth value or a list afresh.
		ours, notOurs := strconv.ParseFloat(text, 64)
		theirs, notTheirs := strconv.ParseFloat(want[key], 64)
		sameNumber := notOurs == nil && notTheirs == nil && ours == theirs
		sameTruth := (want[key] == "true" || want[key] == "false") && strings.EqualFold(text, want[key])
		sameList := strings.HasPrefix(text, "[") && text == strings.ReplaceAll(want[key], "'", "")
		if text != want[key] && (sameNumber || sameTruth || sameList) {
			require.Contains(t, vector.Text, key+": "+text+"\n")
			want[key], outcome = text, "same values, spelt as in the file"
		}
	}
	require.Equal(t, want, got)
	return outcome
}

var ourHeading = regexp.MustCompile(`(?m)^(restart-strategy|execution):$`)

func checkLegacyFile(t *testing.T, vector configVector) string {
	got, err := config.Reader("vector", strings.NewReader(vector.Text), config.Legacy).Values()
	if ourHeading.MatchString(vector.Text) {
		require.ErrorContains(t, err, "is nested")
		return "our keys nested in flink-conf.yaml are an error"
	}
	require.NoError(t, err)
	want, outcome := map[string]string{}, matched
	for key, text := range wanted[map[string]string](t, vector) {
		key, marked := strings.CutPrefix(key, "\ufeff")
		if want[key] = text; marked {
			outcome = "a byte-order mark is no part of a key"
		}
	}
	require.Equal(t, want, got)
	return outcome
}

func TestConfigSamples(t *testing.T) {
	paths, err := filepath.Glob(vectorPath("config-samples/*.yaml"))
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	outcomes := newTally(t)
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) { outcomes[checkSample(t, path)]++ })
	}
}

// isUnrecorded reports a key of ours on which the samples' answers are silent.
func isUnrecorded(key string) bool {
	return isLayoutKey(key) || slices.Contains([]string{"io.tmp.dirs", "taskmanager.tmp.dirs", "state.backend.fs.checkpointdir"}, key) ||
		strings.HasPrefix(key, "state.checkpoints.") || strings.HasPrefix(key, "execution.checkpointing.") && key != "execution.checkpointing.interval"
}

func checkSample(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	recorded, err := os.ReadFile(strings.TrimSuffix(path, ".yaml") + ".want.json")
	require.NoError(t, err)
	var want map[string]any
	require.NoError(t, json.Unmarshal(recorded, &want))

	// The total makes the budget show the fraction, and then the maximum.
	written, err := sampleSource(t, filepath.Base(path), text).Values()
	maps.DeleteFunc(written, func(key, _ string) bool { return isUnrecorded(key) })
	load := func(total string) (config.Settings, error) {
		return config.Load(config.Map("sample", written), config.Map("test", map[string]string{totalKey: total}))
	}
	readable := err == nil
	if readable {
		_, err = load("0")
	}
	if cause, ok := want["error"].(string); ok {
		key, _, _ := strings.Cut(cause, ":")
		require.Equal(t, []string{key}, refusedKeys(t, err))
		return matched
	}
	require.True(t, readable, "%v", err)
	outcome := matched
	if err != nil {
		// Only keys that Flink did not read may be refused. The rest must match.
		outcome = unknownKeyRule
		for _, key := range refusedKeys(t, err) {
			require.NotContains(t, want, key)
			require.ErrorContains(t, err, key+": unknown key; did you mean ")
			delete(written, key)
		}
	}

	keys := map[string]string{}
	for key, value := range want {
		keys[key] = fmt.Sprint(value)
		if number, ok := value.(float64); ok {
			keys[key] = strconv.FormatFloat(number, 'f', -1, 64)
		}
	}
	for _, total := range []string{"0", "4 gb", "1 tb"} {
		got, err := load(total)
		require.NoError(t, err)
		got.Skipped = nil
		require.Equal(t, mustLoadKeys(t, keys, map[string]string{totalKey: total}), got)
	}
	return outcome
}

// sampleSource reads a sample as the second word of its name says.
func sampleSource(t *testing.T, name string, text []byte) config.Source {
	kind := strings.Split(name, "-")[1]
	if kind != "manifest" {
		path := filepath.Join(t.TempDir(), map[string]string{"legacy": "flink-conf.yaml", "yaml": "config.yaml"}[kind])
		require.NoError(t, os.WriteFile(path, text, 0o600))
		return config.File(path)
	}
	var manifests []struct {
		Spec struct {
			Keys map[string]string `yaml:"flinkConfiguration"`
		}
	}
	require.NoError(t, yaml.Load(text, &manifests, yaml.WithAllDocuments()))
	keys := map[string]string{}
	for _, manifest := range manifests {
		maps.Copy(keys, manifest.Spec.Keys)
	}
	return config.Map(name, keys)
}

const ownDefaultRule = "the default timeouts are our own"

var ownDefaults = map[string]string{"taskmanager.network.memory.buffers-request-timeout": "-1", "execution.buffer-timeout.interval": "1 ms"}
