package conformance

import (
	"encoding/json"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/debloat"
)

type debloatVector struct {
	Kind, Name, Error string
	Config, Steps     json.RawMessage
}

func TestDebloat(t *testing.T) {
	checks := map[string]func(*testing.T, debloatVector) string{
		"throughput": checkMeter,
		"ema":        checkSizeAverage,
		"debloater":  checkDebloater,
	}
	outcomes := newTally(t)
	for _, vector := range readVectors[debloatVector](t, "debloat.jsonl") {
		t.Run(vector.Name, func(t *testing.T) {
			require.Contains(t, checks, vector.Kind)
			outcomes[checks[vector.Kind](t, vector)]++
		})
	}
}

func decodeDebloat[V any](t *testing.T, data json.RawMessage) (value V) {
	t.Helper()
	require.NoError(t, json.Unmarshal(data, &value))
	return value
}

type meterStep struct {
	action string
	value  int64
}

func (s *meterStep) UnmarshalJSON(data []byte) error {
	return json.Unmarshal(data, &[]any{&s.action, &s.value})
}

func checkMeter(t *testing.T, vector debloatVector) string {
	var (
		meter       debloat.Meter
		now         = time.Unix(0, 0)
		steppedBack bool
	)
	steps := decodeDebloat[[]meterStep](t, vector.Steps)
	for i, step := range steps {
		switch step.action {
		case "wait":
			now = now.Add(time.Duration(step.value) * time.Millisecond)
			steppedBack = steppedBack || step.value < 0
		case "data":
			meter.Add(now, step.value)
		case "pause":
			meter.Pause(now)
		case "resume":
			meter.Resume(now)
		case "calc":
			sample := meter.Sample(now)
			if vector.Error != "" && i == len(steps)-1 {
				require.True(t, steppedBack, "Flink fails for a reason that no rule covers")
				require.Zero(t, sample.Busy)
				return "a clock that steps back counts as standing still"
			}
			require.Equal(t, step.value, sample.Throughput, "step %d", i)
		default:
			require.FailNow(t, "unknown step", step.action)
		}
	}
	require.Empty(t, vector.Error)
	return matched
}

// With a target of 1 s and no threshold, Classic answers its bare average.
func checkSizeAverage(t *testing.T, vector debloatVector) string {
	settings := decodeDebloat[struct{ Start, Min, Max, Samples int }](t, vector.Config)
	config := debloat.DefaultConfig()
	config.Policy = debloat.Classic{}
	config.StartingBufferSize, config.MinBufferSize = settings.Start, settings.Min
	config.Samples, config.ThresholdPercent = settings.Samples, 0
	input := debloat.Input{SegmentSize: settings.Max, Channels: 1}
	sizer, err := debloat.New(config, input)
	require.NoError(t, err)

	var history []debloat.Sample
	for i, step := range decodeDebloat[[][]int64](t, vector.Steps) {
		history = append(history, debloat.Sample{Throughput: step[0], BuffersInUse: int(step[1])})
		limit := sizer.Update(history[i])
		if len(step) == 2 {
			return checkRefusedSample(t, config, input, history, limit)
		}
		require.Equal(t, debloat.Limit{Buffers: debloat.Unlimited, BufferSize: int(step[2])}, limit, "step %d", i)
	}
	require.Empty(t, vector.Error)
	return matched
}

func checkDebloater(t *testing.T, vector debloatVector) string {
	settings, err := loadKeys(decodeDebloat[map[string]string](t, vector.Config))
	steps := decodeDebloat[[][]*int64](t, vector.Steps)
	if vector.Error != "" && len(steps) == 0 {
		require.Error(t, err)
		return matched
	}
	require.NoError(t, err)
	config, input := settings.Exchange.Debloat, debloat.Input{SegmentSize: settings.Pool.SegmentSize, Channels: 1}
	config.Policy = debloat.Classic{}
	sizer, err := debloat.New(config, input)
	require.NoError(t, err)

	// Flink estimates the time to consume from the average that it has not
	// announced, which a sizer without a threshold reveals.
	eager := config
	eager.ThresholdPercent = 0
	average, err := debloat.New(eager, input)
	require.NoError(t, err)

	var history []debloat.Sample
	outcome, size := matched, config.StartingBufferSize
	for i, step := range steps {
		sample := debloat.Sample{Throughput: *step[0], BuffersInUse: int(*step[1])}
		history = append(history, sample)
		limit := sizer.Update(sample)
		if len(step) == 2 {
			return checkRefusedSample(t, config, input, history, limit)
		}
		if announced := step[2]; announced != nil {
			size = int(*announced)
		}
		require.Equal(t, debloat.Limit{Buffers: debloat.Unlimited, BufferSize: size}, limit, "step %d", i)

		queued := debloat.Limit{Buffers: max(sample.BuffersInUse, 1), BufferSize: average.Update(sample).BufferSize}.Bytes()
		if queued > math.MaxInt32 {
			outcome = "same sizes, but bytes in flight do not overflow at 2 GiB"
			queued = int64(int32(queued))
		}
		require.Equal(t, *step[3], queued*1000/max(sample.Throughput, 1), "estimate at step %d", i)
	}
	require.Empty(t, vector.Error)
	return outcome
}

// checkRefusedSample covers the last sample of a history, at which Flink throws.
// Our answer must be the one for the nearest sample that Flink accepts.
func checkRefusedSample(t *testing.T, config debloat.Config, input debloat.Input, history []debloat.Sample, got debloat.Limit) string {
	last := &history[len(history)-1]
	nearest := debloat.Sample{
		Throughput:   min(max(last.Throughput, 0), math.MaxInt64/config.Target.Milliseconds()),
		BuffersInUse: max(last.BuffersInUse, 1),
	}
	require.NotEqual(t, nearest, *last, "Flink fails for a reason that no rule covers")
	*last = nearest

	sizer, err := debloat.New(config, input)
	require.NoError(t, err)
	for _, sample := range history {
		sizer.Update(sample)
	}
	require.Equal(t, sizer.Limit(), got)
	return "a sample out of range is clamped"
}
