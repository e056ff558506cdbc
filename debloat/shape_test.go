package debloat_test

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/debloat"
)

// wanting is a sample for which Adaptive wants the given bytes in flight.
func wanting(bytes float64, active int) debloat.Sample { return busyAt(bytes/0.93, active) }

func TestFewerBuffersComeBeforeSmallerOnes(t *testing.T) {
	for _, test := range []struct {
		bytes  float64
		active int
		want   debloat.Limit
	}{
		{1000.4 * segmentSize, 4, debloat.Limit{Buffers: 1000, BufferSize: segmentSize}},
		{8.01 * segmentSize, 4, debloat.Limit{Buffers: 8, BufferSize: segmentSize}},
		{93_000, 4, debloat.Limit{Buffers: 8, BufferSize: 11_625}},
		{93_000, 1, debloat.Limit{Buffers: 3, BufferSize: 31_000}},
		{93_000, 1000, debloat.Limit{Buffers: 363, BufferSize: 256}},
		{930, 4, debloat.Limit{Buffers: 3, BufferSize: 310}},
		{93, 4, debloat.Limit{Buffers: 1, BufferSize: 256}},
		{0, 4, debloat.Limit{Buffers: 1, BufferSize: 256}},
	} {
		require.Equal(t, test.want, repeat(newSizer(t, 1000), 5, wanting(test.bytes, test.active)), "%+v", test)
	}
}

func TestShapeKeepsTheBytesWanted(t *testing.T) {
	for _, minSize := range []int{1, 256, 1024} {
		for _, active := range []int{1, 3, 64, 1000} {
			for bytes := 1024.0; bytes < 1e13; bytes *= 1.37 {
				sizer := newSizer(t, active, func(c *debloat.Config) { c.MinBufferSize, c.ThresholdPercent = minSize, 0 })
				limit := repeat(sizer, 5, wanting(bytes, active))
				require.InEpsilon(t, bytes, limit.Bytes(), 0.025, "%+v", limit)
				if limit.Buffers < 2*active {
					require.Less(t, limit.BufferSize, 2*minSize)
				}
				if bytes > float64(max(2*active, 25)*segmentSize)*1.01 {
					require.Equal(t, segmentSize, limit.BufferSize)
				}
			}
		}
	}
}

func TestShapeFollowsTheActiveChannels(t *testing.T) {
	sizer := newSizer(t, 10)
	require.Equal(t, 4, repeat(sizer, 5, wanting(93_000, 2)).Buffers)
	require.Equal(t, 10, sizer.Update(wanting(93_000, 5)).Buffers)
	require.Equal(t, 10, sizer.Update(wanting(93_000, 0)).Buffers, "none reported")
	require.Equal(t, 20, sizer.Update(wanting(93_000, 99)).Buffers, "more than there are")
}

func TestHugeLimitSaturatesShortOfUnlimited(t *testing.T) {
	sample := debloat.Sample{Bytes: math.MaxInt64, Busy: period, Elapsed: period}
	limit := newSizer(t, 1, target(100*time.Hour)).Update(sample)
	require.Equal(t, debloat.Limit{Buffers: debloat.Unlimited - 1, BufferSize: segmentSize}, limit)
}
