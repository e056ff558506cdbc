package debloat_test

import (
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/debloat"
)

// forEachSink runs a test on sinks that are smooth, that sleep in grains, and
// that read only a handful of records a period at the given rate.
func forEachSink(t *testing.T, slowest float64, test func(*testing.T, *gate)) {
	t.Helper()
	sinks := map[string]func(*gate){
		"smooth": func(*gate) {},
		"grains": func(g *gate) { g.grain, g.bucket = 5*time.Millisecond, 10*time.Millisecond },
		"few records": func(g *gate) {
			g.grain = 5 * time.Millisecond
			g.record = func() int64 { return int64(max(slowest, g.rate/4) * period.Seconds() / 4 * (0.5 + g.random.Float64())) }
		},
	}
	for name, equip := range sinks {
		for seed, goal := range []time.Duration{100 * time.Millisecond, time.Second, 5 * time.Second} {
			t.Run(fmt.Sprintf("%s/%v", name, goal), func(t *testing.T) {
				g := newGate(t, uint64(seed), target(goal))
				equip(g)
				test(t, g)
			})
		}
	}
}

// staysOnTarget reads at rate and checks the delay after each period.
func staysOnTarget(t *testing.T, g *gate, periods int, rate float64) {
	t.Helper()
	for i := range periods {
		require.True(t, g.onTarget(rate), "delay is %.2f targets after %d periods", g.delay(rate), i)
		g.read(1, rate)
	}
}

func TestStepsAreFollowedWithinFourPeriods(t *testing.T) {
	for _, slow := range []float64{20e3, 3e8} {
		for _, factor := range []float64{1.3, 1.5, 2, 3, 10, 100, 1000} {
			t.Run(fmt.Sprintf("%gx%g", slow, factor), func(t *testing.T) {
				forEachSink(t, slow, func(t *testing.T, g *gate) {
					rate := slow
					g.read(30, rate)
					for _, next := range []float64{slow * factor, slow} {
						g.read(g.random.Float64(), rate) // the step falls inside a period
						rate = next
						periods := g.periodsToReach(rate)
						require.LessOrEqual(t, periods, 4)
						g.read(float64(4-periods), rate)
						staysOnTarget(t, g, 30, rate)
					}
				})
			})
		}
	}
}

func TestBigStepsAreFollowedAtOnce(t *testing.T) {
	for _, factor := range []float64{0.01, 0.1, 0.25, 4, 10, 100} {
		sizer := newSizer(t, 4)
		repeat(sizer, 30, busyAt(1e6, 4))
		require.InEpsilon(t, 0.93e6*factor, sizer.Update(busyAt(1e6*factor, 4)).Bytes(), 0.02)
	}
}

func TestMixedPeriodStaysOutOfTheAverage(t *testing.T) {
	for _, factor := range []float64{0.01, 0.1, 0.5, 2, 10} {
		for _, share := range []float64{0.05, 0.5, 0.93} {
			sizer := newSizer(t, 4, func(c *debloat.Config) { c.ThresholdPercent = 0 })
			repeat(sizer, 30, busyAt(1e10, 4))
			sizer.Update(busyAt(1e10*(1-share+share*factor), 4))
			require.InEpsilon(t, 0.93e10*factor, repeat(sizer, 3, busyAt(1e10*factor, 4)).Bytes(), 0.001, "%g, %g", factor, share)
		}
	}
}

func TestClassicNeedsTensOfPeriods(t *testing.T) {
	// Flink's figures, for the comparison with Adaptive's four.
	for _, test := range []struct {
		start, periods int
		rate           float64
	}{{32768, 52, 327_680}, {32768, 65, 32_768}, {3277, 30, 3_276_800}, {328, 50, 3_276_800}} {
		sizer := newSizer(t, 4, using(debloat.Classic{}), func(c *debloat.Config) { c.StartingBufferSize = test.start })
		periods := 0
		for ; math.Abs(float64(sizer.Limit().BufferSize)*100/test.rate-1) > 0.25 && periods < 100; periods++ {
			sizer.Update(busyAt(test.rate, 100))
		}
		require.Equal(t, test.periods, periods)
	}
}

func TestColdStart(t *testing.T) {
	for _, rate := range []float64{5e3, 20e3, 200e3, 5e6, 1e10} {
		t.Run(fmt.Sprint(rate), func(t *testing.T) {
			forEachSink(t, rate, func(t *testing.T, g *gate) {
				start := g.limit()
				require.LessOrEqual(t, g.periodsToReach(rate), 3)
				g.read(2, rate)
				staysOnTarget(t, g, 30, rate)
				require.LessOrEqual(t, float64(g.peak), max(float64(start), 1.25*rate*g.config.Target.Seconds()))
			})
		})
	}
}

func TestSmallLastingErrorsAreCorrected(t *testing.T) {
	for _, factor := range []float64{0.85, 0.94, 1.06, 1.15} {
		sizer := newSizer(t, 4)
		repeat(sizer, 30, busyAt(1e7, 4))
		require.InEpsilon(t, 0.93e7*factor, repeat(sizer, 60, busyAt(1e7*factor, 4)).Bytes(), 0.04)
	}
}

func TestDriftIsTracked(t *testing.T) {
	for _, perPeriod := range []float64{0.98, 0.995, 1.005, 1.02} {
		g, rate := newGate(t, 1), 1e7
		g.read(10, rate)
		for range 200 {
			rate *= perPeriod
			g.read(1, rate)
			require.InDelta(t, 0.93, g.delay(rate), 0.2)
		}
	}
}

func TestThresholdAndSamplesAreObeyed(t *testing.T) {
	after := func(threshold, samples int) int64 {
		sizer := newSizer(t, 4, func(c *debloat.Config) { c.ThresholdPercent, c.Samples = threshold, samples })
		repeat(sizer, 100, busyAt(1e9, 4))
		return sizer.Update(busyAt(1.03e9, 4)).Bytes()
	}
	require.InEpsilon(t, 0.93e9, after(25, 1), 0.001)
	require.InEpsilon(t, 0.93e9*1.03, after(2, 1), 0.001)
	require.InEpsilon(t, 0.93e9*1.01, after(0, 3), 0.001)
}

var noises = map[string]func(*gate) float64{"uniform": (*gate).uniformNoise, "normal": (*gate).normalNoise}

func TestNoiseChangesTheLimitAtMostOnceInFiveSeconds(t *testing.T) {
	const seeds, periods = 12, 300
	for name, noise := range noises {
		for _, rate := range []float64{20e3, 1e9} {
			var changes, onTarget float64
			for seed := range uint64(seeds) {
				g := newGate(t, seed+uint64(rate))
				for range periods {
					g.read(1, rate*noise(g))
					if g.onTarget(rate) {
						onTarget++
					}
				}
				changes += float64(g.changes - g.early)
			}
			changes /= seeds * periods * period.Seconds() / 5
			onTarget /= seeds * periods
			t.Logf("%s at %g B/s: %.2f changes in 5 s, on target %.0f%% of the time", name, rate, changes, 100*onTarget)
			require.LessOrEqual(t, changes, 1.0)
			require.Greater(t, onTarget, 0.85)
		}
	}
}

func TestStepsAreFollowedThroughNoise(t *testing.T) {
	for name, noise := range noises {
		for _, factor := range []float64{0.01, 0.1, 1.0 / 3, 3, 10, 100} {
			var periods []int
			for seed := range uint64(15) {
				g, rate := newGate(t, seed), 2e6
				for range 40 {
					g.read(1, rate*noise(g))
				}
				rate *= factor
				n := 0
				for ; math.Abs(g.delay(rate)-1) > 0.25 && n < 100; n++ {
					g.read(1, rate*noise(g))
				}
				periods = append(periods, n)
			}
			slices.Sort(periods)
			require.LessOrEqual(t, periods[len(periods)/2], 4, "%s, %gx: %v", name, factor, periods)
		}
	}
}

// A sink that takes a fixed time for each record, whatever its size.
func TestAHandfulOfUnevenRecordsAveragesOut(t *testing.T) {
	for _, perPeriod := range []float64{1, 3, 8} {
		g := newGate(t, 1)
		size := 20e3 * period.Seconds() / perPeriod
		g.perRecord = timeFor(int64(size), 20e3)
		g.record = func() int64 { return int64(size * (0.5 + g.random.Float64())) }
		g.read(50, 20e3)
		g.changes = 0
		for range 250 {
			g.read(1, 20e3)
			require.InDelta(t, 0.93, g.delay(20e3), 0.2)
		}
		require.LessOrEqual(t, g.changes, 10)
	}
}

// shaken returns a sizer that has seen 1 GB/s, off by amount to each side in turn.
func shaken(t *testing.T, amount float64, adjust ...func(*debloat.Config)) debloat.Sizer {
	t.Helper()
	sizer := newSizer(t, 4, adjust...)
	for range 40 {
		sizer.Update(busyAt(1e9*(1+amount), 4))
		sizer.Update(busyAt(1e9*(1-amount), 4))
	}
	return sizer
}

func TestWildSamplesDoNotHideBigSteps(t *testing.T) {
	require.InEpsilon(t, 0.93e9/100, repeat(shaken(t, 0.9), 4, busyAt(1e9/100, 4)).Bytes(), 0.01)
	require.InEpsilon(t, 0.93e9*10, repeat(shaken(t, 0.9), 4, busyAt(1e9*10, 4)).Bytes(), 0.01)

	sizer := shaken(t, 0.25)
	repeat(sizer, 2, busyAt(1e8, 4))
	require.InEpsilon(t, 0.93e7, sizer.Update(busyAt(1e7, 4)).Bytes(), 0.01, "a second step on the heels of the first")
}

func TestLoneOutlierLeavesNoTrace(t *testing.T) {
	for _, factor := range []float64{0.01, 0.5, 2.5, 100} {
		sizer := newSizer(t, 4, func(c *debloat.Config) { c.ThresholdPercent = 0 })
		want := repeat(sizer, 30, busyAt(1e9, 4))
		sizer.Update(busyAt(1e9*factor, 4))
		require.Equal(t, want, sizer.Update(busyAt(1e9, 4)), factor)
	}
}

func TestUnluckyStartOfALevelIsAveragedAway(t *testing.T) {
	sizer := shaken(t, 0.25, func(c *debloat.Config) { c.ThresholdPercent = 0 })
	repeat(sizer, 3, busyAt(1.4e7, 4))
	require.InEpsilon(t, 0.93*1.2e7, repeat(sizer, 2, busyAt(1e7, 4)).Bytes(), 0.01)
}
