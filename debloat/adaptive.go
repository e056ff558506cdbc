package debloat

import "math"

// Adaptive is the default policy. It estimates the rate at which the reader
// reads when it has work, and allows a little less than Config.Target's worth
// of bytes in flight.
//
//   - A steady rate is averaged over Config.Samples. The answer follows the
//     average once it has moved by more than the measured noise explains, or by
//     Config.ThresholdPercent if that is less.
//   - A step beyond about 3x is followed at once, and a smaller one by the second
//     sample after it. Noise raises both bars.
//   - A rate that keeps swinging between fast and slow, in cycles of up to 25
//     periods, is sized for its average from the second cycle on. Swings under
//     about 5x, or as short as a period or two, may be followed as steps instead.
//   - Idle time changes nothing. A reader may look very fast on a trickle, so the
//     answer grows only as far as the bytes that really flowed justify. A lone
//     spike is forgotten at the next busy period, or after 25 idle ones.
//
// The bytes are divided into full-size buffers while that leaves two for each
// active channel. Below that the buffers get smaller, down to
// Config.MinBufferSize, and then fewer again, down to one. Where there are few
// buffers, their size gives way so that the product stays right.
//
// Before any sample, the answer is one buffer of Config.StartingBufferSize for
// each channel. To grow quickly from there, take a sample early whenever the
// reader has read four times what the limit predicts for a whole period. A
// sample shorter than Config.Period can only raise the limit, nearly fivefold.
type Adaptive struct{}

const (
	// fill is the share of the target to aim for, so that errors stay below it.
	fill = 0.93
	// headroom is how far the estimate may exceed what flowed. Above 1/fill, a
	// reader that is held back only by the limit gets a larger one.
	headroom = 1.25
	// minCorrection is the smallest relative error worth a new answer.
	minCorrection = 0.04
	// minBusy is the busy time, in periods, needed to tell the reader's speed. In
	// less, one sleep or preemption would decide it.
	minBusy = 0.5
	// memory is the number of periods for which a burst is expected to recur.
	memory = 25
)

// Start implements [Policy].
func (Adaptive) Start(config Config, input Input) Sizer {
	a := &adaptiveSizer{
		config:   config,
		input:    input,
		active:   input.Channels,
		inFlight: fill * float64(config.Target) / float64(config.Period),
		limit:    Limit{Buffers: min(input.Channels, Unlimited-1), BufferSize: config.StartingBufferSize},
	}
	a.rate = float64(a.limit.Bytes()) / a.inFlight
	a.level = newLevel(a.rate, config.Samples)
	return a
}

// adaptiveSizer decides what a sample proves and when to change the answer. The
// estimates come from level and cycle. All three count time in periods, and
// rates in bytes per period.
type adaptiveSizer struct {
	config   Config
	input    Input
	inFlight float64 // periods of data to allow

	level  level
	cycle  cycle
	scraps span    // samples with too little busy time to be judged alone
	quiet  float64 // time since a sample last proved anything

	limit  Limit
	rate   float64 // what limit is sized for
	active int
}

// A span is an amount of reading and the time it took.
type span struct{ bytes, time float64 }

func (s span) plus(t span) span { return span{s.bytes + t.bytes, s.time + t.time} }

// rate is never 0, so that rates can be divided by each other.
func (s span) rate() float64 { return max(s.bytes/s.time, 1e-9) }

func (a *adaptiveSizer) Limit() Limit { return a.limit }

func (a *adaptiveSizer) Update(sample Sample) Limit {
	period := float64(a.config.Period)
	elapsed := float64(max(sample.Elapsed, sample.Busy, 0)) / period
	work := span{float64(max(sample.Bytes, 0)), float64(max(sample.Busy, 0)) / period}
	justified := headroom * work.bytes / max(elapsed, 1)
	if elapsed < 1 {
		a.raise(work, elapsed, justified, sample.ActiveChannels)
		return a.limit
	}

	a.learn(work, elapsed, justified)
	rate := a.level.estimate()
	if average, ok := a.cycle.average(); ok {
		rate = average
	}
	if headroom*work.time < elapsed { // the reader was waiting for data
		rate = min(rate, max(a.rate, justified))
	}
	tolerance := min(max(a.level.uncertainty(), minCorrection), float64(a.config.ThresholdPercent)/100)
	active := a.activeChannels(sample.ActiveChannels)
	if math.Abs(rate-a.rate) > tolerance*a.rate {
		a.resize(rate, active)
	} else if active != a.active {
		a.resize(a.rate, active)
	}
	return a.limit
}

// learn passes on what a whole period proves about the reader's speed.
func (a *adaptiveSizer) learn(work span, elapsed, justified float64) {
	var evidence span
	if bound, ok := a.lowerBound(work, justified); ok {
		evidence, a.scraps = span{bound, 1}, span{}
		a.level.addBound(evidence)
	} else if evidence, ok = a.measurement(work, justified); ok {
		a.level.add(evidence)
	} else {
		a.cycle.wait(elapsed)
		if a.quiet += elapsed; a.quiet > memory {
			a.level.forgetRise()
		}
		return
	}
	a.quiet = 0
	a.cycle.add(evidence, elapsed, a.level.noise.deviation)
}

// lowerBound covers a reader that had time to spare, yet read enough to call
// for a larger limit, or nearly enough to bear out one that was just raised.
func (a *adaptiveSizer) lowerBound(work span, justified float64) (float64, bool) {
	bound := max(justified, a.rate)
	enough := justified > a.rate || a.level.rising() && headroom*justified > a.rate
	return bound, enough && bound*work.time < work.bytes
}

// measurement returns the reader's speed, unless there was too little work to
// tell, or it is higher than either the flow or the past supports.
func (a *adaptiveSizer) measurement(work span, justified float64) (span, bool) {
	if work.time < minBusy {
		a.scraps = a.scraps.plus(work)
		if work = a.scraps; work.time < minBusy {
			return span{}, false
		}
	}
	a.scraps = span{}
	// Fast samples within the noise count too, or the slow ones alone would drag
	// the average down.
	return work, work.rate() <= max(justified, a.rate*(1+a.level.noise.reach()))
}

// raise handles an early sample, which gives only a lower bound of the rate.
func (a *adaptiveSizer) raise(work span, elapsed, justified float64, active int) {
	a.cycle.add(span{work.bytes, elapsed}, elapsed, a.level.noise.deviation)
	rate := justified
	if work.time > 0 {
		rate = min(rate, work.rate())
	}
	average, recurring := a.cycle.average()
	if recurring {
		rate = average
	}
	if rate*a.inFlight <= float64(a.limit.Bytes())*(1+minCorrection) {
		return
	}
	a.quiet = 0
	a.level.expect(rate)
	a.resize(rate, a.activeChannels(active))
}

// activeChannels keeps the last count while the gate is idle.
func (a *adaptiveSizer) activeChannels(reported int) int {
	if reported < 1 {
		return a.active
	}
	return min(reported, a.input.Channels)
}

func (a *adaptiveSizer) resize(rate float64, active int) {
	a.rate, a.active = rate, active
	a.limit = shape(rate*a.inFlight, active, a.config.MinBufferSize, a.input.SegmentSize)
}
