package debloat_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/debloat"
)

func TestIdleThenFlooded(t *testing.T) {
	lulls := map[string]func(g *gate, rate float64){
		"silence":   func(g *gate, _ float64) { g.idle(time.Hour) },
		"trickle":   func(g *gate, rate float64) { g.feed(100, rate, rate/100) },
		"half load": func(g *gate, rate float64) { g.feed(100, rate, rate/2) },
		"driblets": func(g *gate, rate float64) {
			for range 50 {
				g.read(0.05, rate)
				g.idle(3 * time.Second)
			}
		},
	}
	for name, lull := range lulls {
		for _, rate := range []float64{100 << 10, 1e9} {
			for _, bucket := range []time.Duration{0, 10 * time.Millisecond, 50 * time.Millisecond, period} {
				t.Run(fmt.Sprintf("%s/%g/%v", name, rate, bucket), func(t *testing.T) {
					g := newGate(t, 1)
					g.grain = 5 * time.Millisecond
					g.read(20, rate)
					g.bucket, g.peak = bucket, 0
					lull(g, rate)
					require.True(t, g.onTarget(rate), "delay is %.2f targets after the lull", g.delay(rate))
					g.read(4, rate)
					staysOnTarget(t, g, 20, rate)
					require.LessOrEqual(t, float64(g.peak)/rate, 1.1)
				})
			}
		}
	}
}

func TestFloodAfterATrickleFromTheStart(t *testing.T) {
	for _, rate := range []float64{20e3, 200e3, 1e8} {
		for _, bucket := range []time.Duration{0, 10 * time.Millisecond, 50 * time.Millisecond} {
			g := newGate(t, 1)
			g.grain, g.bucket = 5*time.Millisecond, bucket
			g.feed(100, rate, rate/50)
			require.Less(t, g.delay(rate), 0.25, "a trickle justifies little")
			g.read(4, rate)
			staysOnTarget(t, g, 20, rate)
			require.LessOrEqual(t, float64(g.peak)/rate, 1.5)
		}
	}
}

func TestSinkThatSlowsWhileMostlyIdleIsNoticed(t *testing.T) {
	g := newGate(t, 1)
	g.read(20, 1e7)
	g.feed(30, 1e6, 1e5)
	require.True(t, g.onTarget(1e6), "delay is %.2f targets", g.delay(1e6))
}

func TestHiccupInATrickleDoesNotShrink(t *testing.T) {
	sizer := newSizer(t, 4)
	want := repeat(sizer, 20, busyAt(1e9, 4))
	require.Equal(t, want, repeat(sizer, 5, debloat.Sample{Bytes: 100, Busy: 10 * time.Millisecond, Elapsed: period}))
	require.Equal(t, want, repeat(sizer, 1000, debloat.Sample{Elapsed: period}))
}

func TestNoiseDoesNotWearDownAHalfIdleGate(t *testing.T) {
	var delay float64
	for seed := range uint64(5) {
		g := newGate(t, seed)
		for range 60 {
			g.read(1, 1e6*g.uniformNoise())
		}
		before := g.limit()
		g.peak = 0
		for range 300 {
			g.feed(1, 1e6*g.uniformNoise(), 0.5e6)
		}
		require.LessOrEqual(t, g.peak, before)
		delay += g.delay(1e6) / 5
	}
	require.Greater(t, delay, 0.82)
}

// The reader is held back only by the limit, and waits for each refill.
func TestWindowLimitedReaderRampsUp(t *testing.T) {
	const rate = 1e8
	for _, test := range []struct {
		target, roundTrip time.Duration
		periods           int
	}{
		{time.Second, 50 * time.Microsecond, 2},
		{time.Second, 10 * time.Millisecond, 3},
		{time.Second, 150 * time.Millisecond, 9},
		{100 * time.Millisecond, time.Millisecond, 2},
		{100 * time.Millisecond, 20 * time.Millisecond, 6},
		{100 * time.Millisecond, 50 * time.Millisecond, 15},
		{100 * time.Millisecond, 80 * time.Millisecond, 35},
	} {
		t.Run(fmt.Sprint(test), func(t *testing.T) {
			g := newGate(t, 1, target(test.target))
			g.roundTrip = test.roundTrip
			periods := g.periodsToReach(rate)
			t.Logf("%d periods", periods)
			require.LessOrEqual(t, periods, test.periods)
			g.read(4, rate)
			staysOnTarget(t, g, 40, rate)
		})
	}
}

func TestEarlySamplesRampWithoutOvershoot(t *testing.T) {
	sizer := newSizer(t, 4)
	early := func(rate float64) (before, after int64) {
		before = sizer.Limit().Bytes()
		bytes := 4 * before / 5
		took := timeFor(bytes, rate)
		return before, sizer.Update(debloat.Sample{Bytes: bytes, Busy: took, Elapsed: took}).Bytes()
	}
	for range 7 {
		before, after := early(1e9)
		require.InDelta(t, 4.5, float64(after)/float64(before), 0.5)
	}
	_, after := early(1e9)
	require.InEpsilon(t, 0.93e9, after, 0.05)

	require.Equal(t, after, sizer.Update(debloat.Sample{Bytes: 1, Busy: period - 1, Elapsed: period - 1}).Bytes())
	require.Equal(t, after, sizer.Update(debloat.Sample{Elapsed: period}).Bytes(), "an idle period takes nothing back")
	require.InEpsilon(t, 0.93e8, sizer.Update(busyAt(1e8, 4)).Bytes(), 0.01, "a busy one does")
}

// partlyIdle is a period in which a reader of the given speed gets only flow.
func partlyIdle(flow, speed float64) debloat.Sample {
	sample := busyAt(flow, 4)
	sample.Busy = timeFor(sample.Bytes, speed)
	return sample
}

// earlyAt is a sample that is cut short after part of a period.
func earlyAt(rate, part float64) debloat.Sample {
	sample := busyAt(rate*part, 4)
	sample.Elapsed = timeFor(sample.Bytes, rate)
	sample.Busy = sample.Elapsed
	return sample
}

func TestEarlySampleStopsAtTheReadersSpeed(t *testing.T) {
	require.InEpsilon(t, 0.93e9, newSizer(t, 4).Update(earlyAt(1e9, 0.99)).Bytes(), 0.001)
}

func TestSpeedWithoutFlowDoesNotGrowANoisyGate(t *testing.T) {
	sizer := shaken(t, 0.15)
	want := sizer.Limit()
	require.Equal(t, want, repeat(sizer, 100, partlyIdle(0.7e9, 1.3e9)))
}

func TestFlowGrowsANoisyGateByTheSecondSample(t *testing.T) {
	require.InEpsilon(t, 0.93*1.25*1.2e9, repeat(shaken(t, 0.15), 2, partlyIdle(1.2e9, 1e12)).Bytes(), 0.001)
}

func TestRaiseIsKeptWhileTheFlowBearsItOut(t *testing.T) {
	sizer := newSizer(t, 4)
	want := sizer.Update(earlyAt(1e10, 0.1))
	for range 100 {
		require.Equal(t, want, sizer.Update(partlyIdle(0.9e9, 1e10)))
	}
	require.Equal(t, want, sizer.Update(debloat.Sample{Elapsed: time.Hour}))
}

func TestOnlyALongLullUndoesOnlyARaise(t *testing.T) {
	lull := debloat.Sample{Elapsed: period}
	sizer := newSizer(t, 4)
	settled := repeat(sizer, 20, busyAt(1e8, 4))
	repeat(sizer, 100, lull)

	raised := sizer.Update(partlyIdle(1e9, 1e12))
	require.Greater(t, raised.Bytes(), 10*settled.Bytes())
	require.Equal(t, raised, repeat(sizer, 20, lull))
	require.Equal(t, settled, repeat(sizer, 10, lull))

	sizer.Update(busyAt(1e6, 4))
	repeat(sizer, 100, lull)
	require.InEpsilon(t, 0.93*0.4e8, sizer.Update(busyAt(0.4e8, 4)).Bytes(), 0.01, "the drop still stands")
}
