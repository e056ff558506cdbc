package debloat_test

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/debloat"
)

// at counts from the zero time, which must be as good a start as any.
func at(d time.Duration) time.Time { return time.Time{}.Add(d) }

func TestMeterSplitsBusyFromElapsed(t *testing.T) {
	const ms = time.Millisecond
	var meter debloat.Meter
	meter.Pause(at(0))
	meter.Add(at(100*ms), 1000)
	meter.Pause(at(150 * ms))
	meter.Resume(at(190 * ms))
	require.Equal(t, debloat.Sample{Bytes: 1000, Busy: 60 * ms, Elapsed: 200 * ms, Throughput: 16666}, meter.Sample(at(200*ms)))

	meter.Add(at(250*ms), 500)
	meter.Pause(at(300 * ms))
	require.Equal(t, debloat.Sample{Bytes: 500, Busy: 100 * ms, Elapsed: 300 * ms, Throughput: 5000}, meter.Sample(at(500*ms)))
	require.Equal(t, debloat.Sample{Elapsed: time.Hour, Throughput: 5000}, meter.Sample(at(500*ms+time.Hour)))
}

func TestMeterStartsAtFirstUse(t *testing.T) {
	var meter debloat.Meter
	require.Zero(t, meter.Sample(time.Now()))
}

func TestMeterCountsShortBusySpells(t *testing.T) {
	var meter debloat.Meter
	for _, start := range []time.Duration{0, time.Millisecond, 2 * time.Millisecond, 3 * time.Millisecond} {
		meter.Add(at(start), 1000)
		meter.Pause(at(start + 125*time.Microsecond))
	}
	require.Equal(t, debloat.Sample{Bytes: 4000, Busy: 500 * time.Microsecond, Elapsed: time.Second, Throughput: 8_000_000},
		meter.Sample(at(time.Second)))
}

func TestMeterSurvivesBadInput(t *testing.T) {
	var meter debloat.Meter
	meter.Add(at(time.Hour), 1000)
	meter.Add(at(0), -300)
	require.Equal(t, debloat.Sample{Bytes: 1000, Busy: time.Second, Elapsed: time.Second, Throughput: 1000}, meter.Sample(at(time.Second)))

	meter.Add(at(time.Second), math.MaxInt64)
	meter.Add(at(time.Second), math.MaxInt64)
	require.Equal(t, debloat.Sample{Bytes: math.MaxInt64, Busy: 1, Elapsed: 1, Throughput: math.MaxInt64}, meter.Sample(at(time.Second+1)))
}
