package debloat_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/debloat"
)

const slowRate = 1e5

// A pattern is a sink that alternates between slowRate and factor times that.
type pattern struct{ slow, fast, factor float64 }

func (p pattern) average() float64 { return slowRate * (p.slow + p.factor*p.fast) / (p.slow + p.fast) }

// run goes through whole cycles, and returns the range of the delay at the average rate.
func (p pattern) run(g *gate, cycles int) (lowest, highest float64) {
	lowest = 1e9
	read := func(periods, rate float64) {
		for range 4 {
			g.read(periods/4, rate)
			lowest, highest = min(lowest, g.delay(p.average())), max(highest, g.delay(p.average()))
		}
	}
	for range cycles {
		read(p.fast, slowRate*p.factor)
		read(p.slow, slowRate)
	}
	return lowest, highest
}

func slowGate(t *testing.T, seed uint64) *gate {
	t.Helper()
	g := newGate(t, seed)
	g.grain = 5 * time.Millisecond
	g.read(30+g.random.Float64(), slowRate)
	return g
}

func TestRecurringBurstsAreSizedForTheirAverage(t *testing.T) {
	for _, factor := range []float64{10, 91, 1000} {
		for _, duty := range [][2]float64{{9, 1}, {4, 1}, {19, 1}, {8, 2}, {5, 5}, {3, 9}, {9.5, 0.5}, {7.3, 1.4}} {
			p := pattern{duty[0], duty[1], factor}
			t.Run(fmt.Sprint(p), func(t *testing.T) {
				for seed := range uint64(3) {
					g := slowGate(t, seed)
					p.run(g, 2)
					require.InDelta(t, 0.93, g.delay(p.average()), 0.25)
					p.run(g, 2)
					g.changes = 0
					lowest, highest := p.run(g, 8)
					require.GreaterOrEqual(t, lowest, 0.8)
					require.LessOrEqual(t, highest, 1.05)
					require.LessOrEqual(t, g.changes, 2)
					// The drop shows only once the next burst is overdue.
					require.LessOrEqual(t, float64(g.periodsToReach(slowRate)), p.slow/4+5)
				}
			})
		}
	}
}

func TestIrregularBurstsAreSizedNearTheirAverage(t *testing.T) {
	g, near := slowGate(t, 1), 0
	average := pattern{9, 1, 91}.average()
	for range 100 {
		pattern{6 + 6*g.random.Float64(), 1, 91}.run(g, 1)
		if delay := g.delay(average); delay > 0.7 && delay < 1.3 {
			near++
		}
	}
	require.GreaterOrEqual(t, near, 90)
}

// Each refill takes a round trip, so a limit that is too small costs throughput.
func TestBurstsKeepTheirThroughput(t *testing.T) {
	for _, p := range []pattern{{9, 1, 91}, {9, 1, 10}, {4, 1, 1000}, {5, 5, 91}} {
		for name, cycle := range map[string]func(*gate){
			"sink":   func(g *gate) { p.run(g, 1) },
			"source": func(g *gate) { g.feed(p.fast, 1e9, slowRate*p.factor); g.feed(p.slow, 1e9, slowRate) },
		} {
			total := func(roundTrip time.Duration) float64 {
				g := slowGate(t, 1)
				g.roundTrip = roundTrip
				for range 15 {
					cycle(g)
				}
				return float64(g.total)
			}
			kept := total(10*time.Millisecond) / total(0)
			t.Logf("bursty %s %v keeps %.1f%%", name, p, 100*kept)
			require.GreaterOrEqual(t, kept, 0.95)
		}
	}
}

func TestLeavingAPattern(t *testing.T) {
	p := pattern{9, 9, 20}
	for _, test := range []struct {
		name    string
		lead    pattern // the part of a cycle that comes first
		rate    float64
		periods int
	}{
		{"far below the slow rate", pattern{2, 9, 20}, slowRate / 10, 2},
		{"far above the fast rate", pattern{}, slowRate * 2000, 2},
		{"stays fast", pattern{}, slowRate * 20, 16},
	} {
		g := slowGate(t, 1)
		p.run(g, 4)
		test.lead.run(g, 1)
		require.LessOrEqual(t, g.periodsToReach(test.rate), test.periods, test.name)
		g.read(2, test.rate)
		staysOnTarget(t, g, 30, test.rate)
	}
}

func TestSlowAlternationIsFollowedAsSteps(t *testing.T) {
	g := slowGate(t, 1)
	for range 5 {
		for _, rate := range []float64{10 * slowRate, slowRate} {
			g.read(3, rate)
			staysOnTarget(t, g, 12, rate)
		}
	}
}

func TestColdStartIsNotTheFirstBurst(t *testing.T) {
	g := newGate(t, 1)
	for _, rate := range []float64{1e8, 1e6, 1e8, 1e6} {
		g.read(3, rate)
		staysOnTarget(t, g, 5, rate)
	}
}

func TestLoneSpikeOrStallIsForgotten(t *testing.T) {
	for _, factor := range []float64{0.001, 0.1, 0.5, 2, 2.9, 10, 1000} {
		for seed := range uint64(5) {
			g := slowGate(t, seed)
			for range 3 {
				g.read(1, slowRate*factor)
				g.read(3, slowRate)
				staysOnTarget(t, g, 30, slowRate)
			}
		}
	}
}

// A token bucket that has filled up swallows a spike far faster than it can go on.
func TestLoneSpikeIntoAnIdleGateIsForgotten(t *testing.T) {
	for name, lull := range map[string]func(*gate){
		"trickle": func(g *gate) { g.feed(30, slowRate, slowRate/100) },
		"silence": func(g *gate) {
			g.feed(2, slowRate, slowRate/100)
			g.idle(6 * time.Second)
			g.feed(0.1, slowRate, slowRate/100)
		},
	} {
		g := slowGate(t, 1)
		g.bucket = 5 * time.Second
		g.feed(50, slowRate, slowRate/100)
		g.feed(0.5, slowRate, 40*slowRate)
		require.Greater(t, g.delay(slowRate), 3.0, name)
		lull(g)
		require.True(t, g.onTarget(slowRate), "%s: delay is %.2f targets", name, g.delay(slowRate))
	}
}

func TestPatternIsForgottenOverALull(t *testing.T) {
	sizer := newSizer(t, 4)
	for range 5 {
		repeat(sizer, 8, busyAt(1e7, 4))
		sizer.Update(busyAt(91e7, 4))
		sizer.Update(busyAt(1e7, 4))
	}
	require.InEpsilon(t, 0.93e8, sizer.Limit().Bytes(), 0.01)
	sizer.Update(debloat.Sample{Elapsed: time.Minute})
	require.InEpsilon(t, 0.93e7, sizer.Update(busyAt(1e7, 4)).Bytes(), 0.01)
}

func TestAverageFollowsAChangingPattern(t *testing.T) {
	g, weaker := slowGate(t, 1), pattern{9, 1, 45}
	pattern{9, 1, 91}.run(g, 20)
	weaker.run(g, 8)
	require.True(t, g.onTarget(weaker.average()), "delay is %.2f targets", g.delay(weaker.average()))
}

func TestBurstsAreNoticedAfterALongDrift(t *testing.T) {
	g, p := newGate(t, 1), pattern{8, 2, 10}
	for rate := 100 * slowRate; rate > slowRate; rate *= 0.98 {
		g.read(1, rate)
	}
	p.run(g, 3)
	require.True(t, g.onTarget(p.average()), "delay is %.2f targets", g.delay(p.average()))
}

func TestRecurringStallsAreSizedForTheirAverage(t *testing.T) {
	sizer := newSizer(t, 4)
	for range 2 {
		repeat(sizer, 9, busyAt(1e9, 4))
		sizer.Update(busyAt(1e8, 4))
	}
	average := sizer.Update(earlyAt(1e9, 0.4))
	require.InEpsilon(t, 0.93*0.91e9, average.Bytes(), 0.01)

	repeat(sizer, 8, busyAt(1e9, 4))
	require.Equal(t, average, sizer.Update(busyAt(1e6, 4)), "a stall that happens to fill a sample")
}

func TestShortSamplesAreNotStalls(t *testing.T) {
	sizer := newSizer(t, 4)
	for range 5 {
		repeat(sizer, 3, busyAt(1e9, 4))
		sizer.Update(earlyAt(1e9, 0.1))
	}
	sizer.Update(busyAt(1e9, 4))
	require.InEpsilon(t, 0.93e8, sizer.Update(busyAt(1e8, 4)).Bytes(), 0.01)
}
