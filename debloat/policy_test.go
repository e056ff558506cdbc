package debloat_test

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/headrace/headrace/debloat"
	"github.com/headrace/headrace/internal/invalid"
)

var policies = []debloat.Policy{debloat.Adaptive{}, debloat.Classic{}}

func newSizer(t *testing.T, channels int, adjust ...func(*debloat.Config)) debloat.Sizer {
	t.Helper()
	sizer, err := debloat.New(configWith(adjust...), debloat.Input{SegmentSize: segmentSize, Channels: channels})
	require.NoError(t, err)
	return sizer
}

func configWith(adjust ...func(*debloat.Config)) debloat.Config {
	config := debloat.DefaultConfig()
	for _, f := range adjust {
		f(&config)
	}
	return config
}

// busyAt is a period of back-pressure.
func busyAt(rate float64, active int) debloat.Sample {
	return debloat.Sample{
		Bytes: int64(rate * period.Seconds()), Busy: period, Elapsed: period,
		Throughput: int64(rate), BuffersInUse: active, ActiveChannels: active,
	}
}

func repeat(sizer debloat.Sizer, n int, sample debloat.Sample) debloat.Limit {
	for range n {
		sizer.Update(sample)
	}
	return sizer.Limit()
}

func TestDefaultsAreFlinksAndComparable(t *testing.T) {
	want := debloat.Config{
		Policy: debloat.Adaptive{}, Target: time.Second, Period: 200 * time.Millisecond,
		Samples: 20, ThresholdPercent: 25, MinBufferSize: 256, StartingBufferSize: 1024,
	}
	require.True(t, want == debloat.DefaultConfig())
}

func TestNewNamesTheInvalidField(t *testing.T) {
	type (
		config = debloat.Config
		input  = debloat.Input
	)
	for _, test := range []struct {
		want  string
		spoil func(*config, *input)
	}{
		{"Config.Policy is <nil>", func(c *config, _ *input) { c.Policy = nil }},
		{"Config.Target is 999µs", func(c *config, _ *input) { c.Target = 999 * time.Microsecond }},
		{"Config.Period is 0s", func(c *config, _ *input) { c.Period = 0 }},
		{"Config.Samples is 0", func(c *config, _ *input) { c.Samples = 0 }},
		{"Config.MinBufferSize is 0", func(c *config, _ *input) { c.MinBufferSize = 0 }},
		{"Config.StartingBufferSize is 255", func(c *config, _ *input) { c.StartingBufferSize = 255 }},
		{"Config.StartingBufferSize is 1024", func(_ *config, in *input) { in.SegmentSize = 1023 }},
		{"Input.SegmentSize is 0", func(_ *config, in *input) { in.SegmentSize = 0 }},
		{"Input.SegmentSize is 1073741825", func(_ *config, in *input) { in.SegmentSize = 1<<30 + 1 }},
		{"Input.Channels is 0", func(_ *config, in *input) { in.Channels = 0 }},
	} {
		c, in := debloat.DefaultConfig(), input{SegmentSize: segmentSize, Channels: 1}
		test.spoil(&c, &in)
		_, err := debloat.New(c, in)
		require.ErrorContains(t, err, test.want)
		require.ErrorAs(t, err, new(*invalid.FieldError))
	}
}

func TestLimitBeforeAnySample(t *testing.T) {
	require.Equal(t, debloat.Limit{Buffers: 7, BufferSize: 1024}, newSizer(t, 7).Limit())
	require.Equal(t, debloat.Limit{Buffers: debloat.Unlimited, BufferSize: 1024}, newSizer(t, 7, using(debloat.Classic{})).Limit())
}

func TestLimitBytes(t *testing.T) {
	require.Equal(t, int64(1)<<40, debloat.Limit{Buffers: 1 << 20, BufferSize: 1 << 20}.Bytes())
	require.Equal(t, int64(math.MaxInt64), debloat.Limit{Buffers: debloat.Unlimited, BufferSize: 1}.Bytes())
	require.Greater(t, debloat.Limit{Buffers: debloat.Unlimited - 1, BufferSize: 1 << 30}.Bytes(), int64(1)<<60)
	require.Zero(t, debloat.Limit{}.Bytes())
}

func TestSmoothingDoesNotRoundToNothing(t *testing.T) {
	for _, policy := range policies {
		sizer := newSizer(t, 4, using(policy), func(c *debloat.Config) { c.StartingBufferSize, c.Samples = 256, 1000 })
		updates := 0
		for ; sizer.Limit().BufferSize < segmentSize && updates < 10_000; updates++ {
			sizer.Update(busyAt(1e9, 4))
		}
		if policy == (debloat.Classic{}) {
			require.InDelta(t, 2400, updates, 50)
		} else {
			require.Equal(t, 1, updates)
		}
	}
}

// Whatever the settings and samples, the answer is usable, an early sample
// never lowers it, and Adaptive finds its way back to a steady rate.
func TestAnySamplesGiveAUsableLimit(t *testing.T) {
	magnitude := rapid.Custom(func(t *rapid.T) int64 {
		return rapid.Int64Range(-1<<60, math.MaxInt64).Draw(t, "bits") >> rapid.IntRange(0, 63).Draw(t, "shift")
	})
	rapid.Check(t, func(t *rapid.T) {
		config := debloat.DefaultConfig()
		config.Policy = rapid.SampledFrom(policies).Draw(t, "policy")
		config.Target = time.Duration(rapid.IntRange(1, 100_000).Draw(t, "target")) * time.Millisecond
		config.Samples = rapid.IntRange(1, 40).Draw(t, "samples")
		config.ThresholdPercent = rapid.IntRange(-5, 200).Draw(t, "threshold")
		config.MinBufferSize = rapid.IntRange(1, 1024).Draw(t, "min")
		sizer, err := debloat.New(config, debloat.Input{SegmentSize: segmentSize, Channels: rapid.IntMin(1).Draw(t, "channels")})
		require.NoError(t, err)
		adaptive := config.Policy == debloat.Adaptive{}

		for range rapid.IntRange(1, 40).Draw(t, "steps") {
			sample := debloat.Sample{
				Bytes: magnitude.Draw(t, "bytes"), Throughput: magnitude.Draw(t, "throughput"),
				Busy: time.Duration(magnitude.Draw(t, "busy")), Elapsed: time.Duration(magnitude.Draw(t, "elapsed")),
				BuffersInUse: rapid.Int().Draw(t, "in use"), ActiveChannels: rapid.Int().Draw(t, "active"),
			}
			before := sizer.Limit()
			limit := sizer.Update(sample)
			require.Equal(t, limit, sizer.Limit())
			require.Positive(t, limit.Buffers)
			require.Equal(t, adaptive, limit.Buffers != debloat.Unlimited)
			require.True(t, config.MinBufferSize <= limit.BufferSize && limit.BufferSize <= segmentSize, "%+v", limit)
			if adaptive && max(sample.Elapsed, sample.Busy) < config.Period {
				require.GreaterOrEqual(t, limit.Bytes(), before.Bytes())
			}
		}
		if adaptive {
			bytes := repeat(sizer, 100, busyAt(1e8, 1)).Bytes()
			require.InDelta(t, 0.925, float64(bytes)/1e8/config.Target.Seconds(), 0.125)
		}
	})
}
