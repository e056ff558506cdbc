package debloat_test

import (
	"cmp"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/headrace/headrace/debloat"
)

const (
	segmentSize = 32 << 10
	period      = 200 * time.Millisecond
	flood       = 1e15 // a supply that no reader keeps up with
)

// A gate simulates a reader behind a sizer's limit, sampled as the exchange
// does it: at the first read after each period, and early once it has read four
// periods' worth of the limit.
type gate struct {
	config debloat.Config
	sizer  debloat.Sizer
	meter  debloat.Meter
	random *rand.Rand

	record    func() int64  // the size of the next record; by default a small part of a period's worth
	perRecord time.Duration // if set, what a record costs whatever its size
	grain     time.Duration // if set, the sink works off its debt in sleeps of 1 to 3 grains
	bucket    time.Duration // the unused time that the sink may catch up on
	roundTrip time.Duration // if set, the reader gets one limit's worth of bytes in each

	now, end, sampled, due, refill time.Time
	unsampled, window, total       int64
	changes, early                 int
	rate                           float64
	peak                           int64
}

func newGate(t *testing.T, seed uint64, adjust ...func(*debloat.Config)) *gate {
	t.Helper()
	start := time.Unix(0, 0)
	g := &gate{config: configWith(adjust...), sizer: newSizer(t, 4, adjust...), random: rand.New(rand.NewPCG(seed, 1))}
	g.now, g.end, g.sampled, g.due = start, start, start, start
	g.meter.Pause(start)
	return g
}

func target(d time.Duration) func(*debloat.Config) {
	return func(c *debloat.Config) { c.Target = d }
}

func using(policy debloat.Policy) func(*debloat.Config) {
	return func(c *debloat.Config) { c.Policy = policy }
}

func timeFor(bytes int64, rate float64) time.Duration {
	return time.Duration(float64(bytes) / rate * float64(time.Second))
}

// read runs a back-pressured reader for some periods, at rate bytes a second.
func (g *gate) read(periods, rate float64) { g.feed(periods, rate, flood) }

// feed runs a reader that could read rate bytes a second and is offered supply.
func (g *gate) feed(periods, rate, supply float64) {
	g.rate = rate
	g.end = g.end.Add(time.Duration(periods * float64(g.config.Period)))
	for g.now.Before(g.end) {
		size := max(int64(min(rate, supply)*g.config.Period.Seconds()/40), 1)
		if g.record != nil {
			size = g.record()
		}
		if g.roundTrip > 0 {
			size = g.awaitWindow(size)
		}
		g.sampleIfDue()
		arrived := g.now
		g.meter.Add(g.now, size)
		g.unsampled += size
		g.total += size
		g.serve(size, rate)
		g.waitUntil(arrived.Add(timeFor(size, supply)))
	}
}

// idle lets time pass with no reads, and so with no samples.
func (g *gate) idle(d time.Duration) {
	g.end = g.end.Add(d)
	g.waitUntil(g.end)
}

func (g *gate) waitUntil(t time.Time) {
	if t.After(g.now) {
		g.meter.Pause(g.now)
		g.now = t
	}
}

func (g *gate) awaitWindow(size int64) int64 {
	if g.window == 0 {
		g.waitUntil(g.refill)
		g.window, g.refill = g.limit(), g.now.Add(g.roundTrip)
	}
	size = min(size, g.window)
	g.window -= size
	return size
}

func (g *gate) serve(size int64, rate float64) {
	if earliest := g.now.Add(-g.bucket); g.due.Before(earliest) {
		g.due = earliest
	}
	g.due = g.due.Add(cmp.Or(g.perRecord, timeFor(size, rate)))
	slack := time.Duration(float64(g.grain) * (1 + 2*g.random.Float64()))
	if g.due.Sub(g.now) > slack {
		g.now = g.due
	}
}

func (g *gate) sampleIfDue() {
	predicted := float64(g.limit()) * g.config.Period.Seconds() / g.config.Target.Seconds()
	if g.now.Sub(g.sampled) < g.config.Period {
		if float64(g.unsampled) < 4*predicted {
			return
		}
		g.early++
	}
	sample := g.meter.Sample(g.now)
	sample.ActiveChannels, sample.BuffersInUse = 4, 100
	if before := g.sizer.Limit(); g.sizer.Update(sample) != before {
		g.changes++
	}
	g.sampled, g.unsampled = g.now, 0
	g.peak = max(g.peak, g.limit())
}

func (g *gate) limit() int64 { return g.sizer.Limit().Bytes() }

// delay is the time that a full window takes at rate, in targets.
func (g *gate) delay(rate float64) float64 {
	return float64(g.limit()) / rate / g.config.Target.Seconds()
}

// periodsToReach reads at rate until the delay is within 25% of the target.
func (g *gate) periodsToReach(rate float64) int {
	periods := 0
	for ; math.Abs(g.delay(rate)-1) > 0.25 && periods < 100; periods++ {
		g.read(1, rate)
	}
	return periods
}

// onTarget reports whether the delay at rate is 0.8 to 1.05 of the target.
func (g *gate) onTarget(rate float64) bool {
	return g.delay(rate) >= 0.8 && g.delay(rate) <= 1.05
}

func (g *gate) uniformNoise() float64 { return 0.7 + 0.6*g.random.Float64() }

func (g *gate) normalNoise() float64 { return max(1+0.3*g.random.NormFloat64(), 0.01) }
