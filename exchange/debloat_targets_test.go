package exchange_test

import (
	"flag"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/internal/exchangetest"
)

var sweepDebloating = flag.Bool("debloat.sweep", false, "run every debloating scenario in every style of writing")

// inStyles deals the styles out to the specs that name none, or with
// -debloat.sweep gives each all of them.
func inStyles(specs ...pacedSpec) (styled []pacedSpec) {
	for i, spec := range specs {
		styles := pacedStyles
		if spec.style != "" {
			styles = []pacedStyle{spec.style}
		} else if !*sweepDebloating {
			styles = styles[i%len(styles):][:1]
		}
		for _, spec.style = range styles {
			styled = append(styled, spec)
		}
	}
	return styled
}

func assertBetween(t *testing.T, low, high, value float64, what string) {
	t.Helper()
	t.Logf("%s: %.3f", what, value)
	assert.True(t, low <= value && value <= high, "%s is %.3f, want %g to %g", what, value, low, high)
}

// steadyCheckpoint returns the median time of a checkpoint, in targets.
func (j *pacedJob) steadyCheckpoint() float64 {
	return j.checkpoints(3)[1].Seconds() / j.target.Seconds()
}

// busy returns the part of d that the sinks spend on records.
func (j *pacedJob) busy(d time.Duration) float64 {
	return j.watch(d).total() / float64(j.sinks) / j.sinkRate / d.Seconds()
}

func TestDebloatedCheckpointsBeforeAndAfterADrop(t *testing.T) {
	eachPaced(t, inStyles(pacedSpec{}, pacedSpec{sources: 2, sinks: 2, record: 400, keyed: true}, pacedSpec{sources: 1, sinks: 2, rate: 50e3, record: 100}),
		func(t *testing.T, tr exchangetest.Transport, spec pacedSpec) {
			j := startPaced(t, tr, spec)
			time.Sleep(time.Second)
			assertBetween(t, 0.7, 1.15, j.steadyCheckpoint(), "checkpoint before the drop")

			j.setRate(spec.rate / 10)
			drop := time.Now()
			var recovered time.Duration
			for time.Since(drop) < 15*time.Second {
				if j.checkpoints(1)[0] > 2*time.Second {
					recovered = time.Since(drop)
				}
			}
			assertBetween(t, 5, 11, recovered.Seconds(), "seconds until checkpoints take under 2 s")
			assertBetween(t, 0.7, 1.15, j.steadyCheckpoint(), "checkpoint after the drop")
		})
}

func TestDebloatedCheckpointsWithAShortTarget(t *testing.T) {
	const target = 100 * time.Millisecond
	eachPaced(t, inStyles(pacedSpec{target: target}, pacedSpec{target: target}, pacedSpec{target: target, record: 64, rate: 100e3, sources: 2}),
		func(t *testing.T, tr exchangetest.Transport, spec pacedSpec) {
			j := startPaced(t, tr, spec)
			time.Sleep(time.Second)
			assertBetween(t, 0.5, 1.2, j.steadyCheckpoint(), "checkpoint before the drop")
			j.setRate(spec.rate / 10)
			time.Sleep(2 * time.Second)
			assertBetween(t, 0.2, 1.5, j.steadyCheckpoint(), "checkpoint after the drop")
			assertBetween(t, 0.95, 1.02, j.busy(2*time.Second), "throughput")
		})
}

func TestDebloatedJobsOfOtherShapesMeetTheTarget(t *testing.T) {
	eachPaced(t, inStyles(
		pacedSpec{record: 16, rate: 2e3},
		pacedSpec{record: 4096, rate: 100e3},
		pacedSpec{sources: 1, sinks: 1, record: 17e3, rate: 150e3},
		pacedSpec{sources: 2, sinks: 1, record: 50e3, rate: 400e3, style: pacedAvailable},
		pacedSpec{sources: 1, sinks: 8, rate: 10e3},
		pacedSpec{sources: 16, sinks: 1, rate: 50e3},
		pacedSpec{rate: 40e3, varied: true, keyed: true},
		pacedSpec{sources: 2, sinks: 2, rate: 5e3, target: 10 * time.Second},
		pacedSpec{sources: 2, sinks: 2, rate: 2e6, record: 1000, target: 20 * time.Millisecond},
		pacedSpec{sources: 2, sinks: 2, rate: 50e3, roundTrip: 100 * time.Millisecond},
		pacedSpec{sources: 2, sinks: 2, rate: 40e3, tune: func(s *exchangetest.Setup) { s.FlushTimeout = 0 }},
		pacedSpec{sources: 2, sinks: 2, rate: 30e3, tune: func(s *exchangetest.Setup) { s.FlushTimeout = exchange.NeverFlush }},
		pacedSpec{sources: 2, sinks: 2, rate: 20e3, tune: func(s *exchangetest.Setup) { s.Buffers.PerChannel, s.Overdraft = 0, 0 }},
	), func(t *testing.T, tr exchangetest.Transport, spec pacedSpec) {
		j := startPaced(t, tr, spec)
		time.Sleep(time.Second + spec.target)
		assertBetween(t, 0.95, 1.05, j.busy(max(2*time.Second, spec.target, pacedTime(50*float64(spec.record), spec.rate))), "throughput")
		assertBetween(t, 0.65, 1.15, j.steadyCheckpoint(), "checkpoint")
	})
}

// A relay that fills the windows after it looks very fast for a moment.
func TestDebloatedStagesEachAddOneTarget(t *testing.T) {
	eachPaced(t, inStyles(
		pacedSpec{sources: 2, sinks: 2, relays: 2, rate: 20e3},
		pacedSpec{sources: 1, sinks: 1, relays: 5, rate: 10e3},
		pacedSpec{sources: 3, sinks: 3, relays: 1, rate: 30e3, keyed: true},
		pacedSpec{sources: 2, sinks: 2, relays: 2, rate: 50e3, target: 100 * time.Millisecond},
	), func(t *testing.T, tr exchangetest.Transport, spec pacedSpec) {
		edges := float64(spec.relays + 1)
		j := startPaced(t, tr, spec)
		for _, rate := range []float64{spec.rate, 3 * spec.rate} {
			j.setRate(rate)
			assertBetween(t, 0.5, 2, j.inTargets(j.watch(5*time.Second).peak)/edges, "most in flight for each edge")
			assertBetween(t, 0.5, 1.15, j.steadyCheckpoint()/edges, "checkpoint for each edge")
			assertBetween(t, 0.97, 1.03, j.busy(time.Second), "throughput")
		}
	})
}

func TestUnalignedCheckpointTakesOneRecordAtMost(t *testing.T) {
	eachPaced(t, []pacedSpec{{off: true}, {off: true, rate: 20e3}, {rate: 20e3, style: pacedTryWrite}, {rate: 20e3, relays: 1}},
		func(t *testing.T, tr exchangetest.Transport, spec pacedSpec) {
			j := startPaced(t, tr, spec)
			for range 4 {
				time.Sleep(333 * time.Millisecond)
				assert.LessOrEqual(t, j.checkpoint(exchange.Unaligned), max(10*time.Millisecond, pacedTime(256, spec.rate)))
			}
		})
}

// limitInTargets returns the time that the last gate's limit takes to read.
func (j *pacedJob) limitInTargets() float64 {
	return j.inTargets(j.lastGate().Stats().ByteLimit*int64(j.sinks)) * float64(j.record) / float64(j.record+pacedFraming)
}

func TestDebloatingFollowsAStepWithinFourPeriods(t *testing.T) {
	eachPaced(t, inStyles(
		pacedSpec{sinks: 1, rate: 20e3},
		pacedSpec{sources: 1, sinks: 1, rate: 1e6, record: 8000, target: 100 * time.Millisecond},
		pacedSpec{sources: 2, sinks: 1, rate: 4e3, record: 100, roundTrip: 5 * time.Millisecond},
	), func(t *testing.T, tr exchangetest.Transport, spec pacedSpec) {
		for i, factor := range []float64{3, 10, 100} {
			j := startPaced(t, tr, spec)
			follow := func(what string, rate float64) {
				j.setRate(rate)
				start := time.Now()
				for math.Abs(j.limitInTargets()-1) > 0.25 && time.Since(start) < time.Minute {
					time.Sleep(pacedPeriod / 10)
				}
				assertBetween(t, 0, 4, float64(time.Since(start))/float64(pacedPeriod), "periods to follow "+what)
				time.Sleep(3*pacedPeriod + time.Duration(i)*pacedPeriod/3) // so that steps fall all over a period
				assert.InDelta(t, 1, j.limitInTargets(), 0.25, "after %s", what)
			}
			follow("a cold start", spec.rate)
			follow("a rise", spec.rate*factor)
			follow("a drop", spec.rate)
			j.stop()
		}
	})
}

func TestNoiseRarelyMovesADebloatedGate(t *testing.T) {
	eachPaced(t, inStyles(pacedSpec{sinks: 1, rate: 20e3}, pacedSpec{sources: 1, sinks: 1, rate: 200e3, record: 2000, target: 200 * time.Millisecond}),
		func(t *testing.T, tr exchangetest.Transport, spec pacedSpec) {
			const warmUp, periods = 25, 300
			j, random := startPaced(t, tr, spec), rand.New(rand.NewPCG(1, 2))
			var changes float64
			var last exchange.GateStats
			for i := range warmUp + periods {
				j.setRate(spec.rate * (0.7 + 0.6*random.Float64()))
				time.Sleep(pacedPeriod)
				stats := j.lastGate().Stats()
				if i >= warmUp && (stats.ByteLimit != last.ByteLimit || stats.BufferSize != last.BufferSize) {
					changes++
				}
				last = stats
			}
			assertBetween(t, 0, 1, changes/(periods*pacedPeriod.Seconds()/5), "changes in 5 s")
			j.setRate(spec.rate)
			assertBetween(t, 0.75, 1.15, j.limitInTargets(), "limit")
		})
}

func TestIdleGateIsNotBloatedByAFlood(t *testing.T) {
	lulls := map[string]func(j *pacedJob){
		"from the start": func(*pacedJob) { time.Sleep(time.Minute) },
		"after work": func(j *pacedJob) {
			j.setAllSupplies(pacedFlood)
			time.Sleep(2 * time.Second)
			j.setAllSupplies(0)
			time.Sleep(time.Minute)
		},
		"with a trickle that costs nothing": func(j *pacedJob) {
			j.setRate(1e12)
			j.setAllSupplies(j.rate / 100)
			time.Sleep(10 * time.Second)
			j.setRate(j.rate)
		},
	}
	silent := func(int) float64 { return 0 }
	for name, lull := range lulls {
		t.Run(name, func(t *testing.T) {
			eachPaced(t, inStyles(pacedSpec{sinks: 1, rate: 100e3, supply: silent}, pacedSpec{sources: 16, sinks: 2, rate: 40e3, supply: silent}),
				func(t *testing.T, tr exchangetest.Transport, spec pacedSpec) {
					j := startPaced(t, tr, spec)
					lull(j)
					j.setAllSupplies(pacedFlood)
					flood := j.watch(3 * time.Second)
					assertBetween(t, 0.7, 1.5, j.inTargets(flood.peak), "most in flight")
					assertBetween(t, 0.7, 1.5, slices.Max(flood.oldest).Seconds(), "longest wait")
					assertBetween(t, 0.97, 1.03, flood.total()/3/spec.rate/float64(spec.sinks), "throughput")
				})
		})
	}
}

func TestFloodBesideABusyChannelKeepsToTheLimit(t *testing.T) {
	first := func(source int) float64 {
		if source == 0 {
			return pacedFlood
		}
		return 0
	}
	eachPaced(t, inStyles(pacedSpec{sinks: 1, rate: 100e3, supply: first}), func(t *testing.T, tr exchangetest.Transport, spec pacedSpec) {
		j := startPaced(t, tr, spec)
		time.Sleep(3 * time.Second)
		j.setAllSupplies(pacedFlood)
		flood := j.watch(4 * time.Second)
		assertBetween(t, 0.7, 1.2, j.inTargets(flood.peak), "most in flight")
		// The first channel had the whole limit, and now has a quarter of the reader.
		assertBetween(t, 0.7, 2.4, flood.oldest[0].Seconds(), "longest wait")
		later := j.watch(2 * time.Second)
		assertBetween(t, 0.8, 1, slices.Min(later.bytes)/slices.Max(later.bytes), "slowest channel beside the fastest")
	})
}

// againstOff returns what load measures with debloating, as a part of what it does without.
func againstOff(t *testing.T, tr exchangetest.Transport, spec pacedSpec, load func(*pacedJob) float64) float64 {
	run := func(spec pacedSpec) float64 {
		j := startPaced(t, tr, spec)
		defer j.stop()
		return load(j)
	}
	return run(spec) / run(spec.undebloated())
}

func TestDebloatingKeepsThroughputInBursts(t *testing.T) {
	// cycles runs nine slow periods and a fast one, and returns the bytes read once that is a habit.
	cycles := func(j *pacedJob, slow, fast func()) float64 {
		slow()
		for i := range 5 {
			if i == 2 {
				j.read()
			}
			time.Sleep(2 * pacedPeriod)
			fast()
			time.Sleep(pacedPeriod)
			slow()
			time.Sleep(7 * pacedPeriod)
		}
		return j.read().total()
	}
	specs := inStyles(
		pacedSpec{sinks: 1, rate: 20e3},
		pacedSpec{sources: 2, sinks: 2, rate: 20e3, record: 500, roundTrip: 10 * time.Millisecond},
		pacedSpec{sources: 1, sinks: 1, rate: 50e3, record: 1000, target: 100 * time.Millisecond, roundTrip: time.Millisecond},
	)
	for name, factor := range map[string]float64{"10x": 10, "100x": 100} {
		t.Run("of the reader/"+name, func(t *testing.T) {
			eachPaced(t, specs, func(t *testing.T, tr exchangetest.Transport, spec pacedSpec) {
				assertBetween(t, 0.95, 1.05, againstOff(t, tr, spec, func(j *pacedJob) float64 {
					return cycles(j, func() { j.setRate(spec.rate) }, func() { j.setRate(factor * spec.rate) })
				}), "throughput")
			})
		})
	}
	t.Run("of the writers", func(t *testing.T) {
		eachPaced(t, specs, func(t *testing.T, tr exchangetest.Transport, spec pacedSpec) {
			slow := spec.rate * float64(spec.sinks) / float64(spec.sources)
			spec.rate, spec.supply = 12*spec.rate, func(int) float64 { return slow }
			assertBetween(t, 0.95, 1.05, againstOff(t, tr, spec, func(j *pacedJob) float64 {
				return cycles(j, func() { j.setAllSupplies(slow) }, func() { j.setAllSupplies(10 * slow) })
			}), "throughput")
		})
	})
}

func TestFastAndSlowInputsBothMeetTheTarget(t *testing.T) {
	eachPaced(t, inStyles(
		pacedSpec{sources: 2, sinks: 1, rate: 100e3},
		pacedSpec{sources: 2, sinks: 2, rate: 100e3, roundTrip: 20 * time.Millisecond},
		pacedSpec{sources: 10, sinks: 1, rate: 200e3, target: 200 * time.Millisecond, roundTrip: 20 * time.Millisecond},
	), func(t *testing.T, tr exchangetest.Transport, spec pacedSpec) {
		slow := spec.rate * float64(spec.sinks) / 100
		spec.supply = func(source int) float64 {
			if source == 0 {
				return pacedFlood
			}
			return slow
		}
		assertBetween(t, 0.95, 1.05, againstOff(t, tr, spec, func(j *pacedJob) float64 {
			time.Sleep(2 * time.Second)
			seen := j.watch(3 * time.Second)
			if !j.off {
				assertBetween(t, 0.5, 1.5, seen.oldest[0].Seconds()/spec.target.Seconds(), "wait of the fast input")
				assertBetween(t, 0, 1.5, slices.Max(seen.oldest[1:]).Seconds()/spec.target.Seconds(), "wait of the slow ones")
				assertBetween(t, 0.9, 1.1, seen.bytes[1]/3/slow, "throughput of a slow one")
			}
			return seen.bytes[0]
		}), "throughput of the fast input")
	})
}

func TestAThousandChannelsIntoOneDebloatedGate(t *testing.T) {
	few := func(source int) float64 {
		if source%250 == 0 {
			return pacedFlood
		}
		return 0
	}
	// With 600 KB/s the target is two records a channel, and with 170 KB/s less than one.
	eachPaced(t, inStyles(
		pacedSpec{sources: 1000, sinks: 1, rate: 600e3, roundTrip: 10 * time.Millisecond},
		pacedSpec{sources: 1000, sinks: 1, rate: 170e3, style: pacedAvailable},
		pacedSpec{sources: 1000, sinks: 1, rate: 200e3, roundTrip: 10 * time.Millisecond, supply: few},
	), func(t *testing.T, tr exchangetest.Transport, spec pacedSpec) {
		j := startPaced(t, tr, spec)
		assertBetween(t, 0.9, 1.05, j.busy(7*time.Second), "throughput") // no undebloated sink is above 1
		assertBetween(t, 0.5, 2, j.checkpoint(exchange.Aligned).Seconds(), "checkpoint")
	})
}
