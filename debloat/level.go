package debloat

import "math"

const (
	// bigStep is the factor beyond which one sample is enough to act on.
	bigStep = 3
	// settlingSamples is the number of agreeing samples that make a new level.
	settlingSamples = 2
	// caution is the number of standard errors by which an estimate must move to
	// be worth announcing.
	caution = 2.3
)

// level tracks a rate that is steady between steps.
//
// Samples that stray to one side of the average are held back as a run. If the
// run grows beyond what noise explains, it is believed, and soon replaces the
// average. Until then the average is intact, so a lone spike or stall is undone
// by the next ordinary sample.
type level struct {
	settled span
	samples float64 // the most time that settled may cover
	noise   noise
	run     run
}

type run struct {
	length   int
	all      span
	believed bool
	// latest is the end of the run that agrees with itself. The sample that made
	// the run believed serves only until the next, as it may mix the rates before
	// and after the step.
	latest   span
	agreeing int
}

func newLevel(guess float64, samples int) level {
	const weight = 1e-6 // so that any measurement outweighs the guess
	return level{settled: span{guess * weight, weight}, samples: float64(samples)}
}

func (l *level) estimate() float64 {
	if l.run.believed {
		return l.run.latest.rate()
	}
	return l.settled.rate()
}

// uncertainty is the relative amount by which noise alone moves the average.
func (l *level) uncertainty() float64 {
	return caution * l.noise.deviation / math.Sqrt(l.samples)
}

// add takes in a measured rate.
func (l *level) add(sample span) {
	l.sort(sample)
	l.noise.add(sample.rate())
}

// addBound takes in a rate that the reader has shown it can exceed. Noise does
// not explain that away, so the second in a row is believed.
func (l *level) addBound(sample span) {
	l.run.believed = l.run.believed || l.rising()
	l.sort(sample)
}

// sort gives a sample to the run or to the average.
func (l *level) sort(sample span) {
	offset := l.offset(sample)
	strays := math.Abs(offset) > max(minStep, l.noise.deviation/2)
	if l.run.length > 0 && (!strays || l.rising() != (offset > 0)) {
		l.endRun()
	}
	if strays {
		l.extendRun(sample)
	} else {
		l.settle(sample)
	}
}

func (l *level) rising() bool { return l.run.length > 0 && l.offset(l.run.all) > 0 }

// expect starts a believed run, at a rate that has been seen only briefly.
func (l *level) expect(rate float64) {
	seen := span{rate, 1}
	l.run = run{length: 1, all: seen, latest: seen, believed: true}
}

// forgetRise drops a rise that no later sample has confirmed.
func (l *level) forgetRise() {
	if l.rising() {
		l.run = run{}
	}
}

func (l *level) offset(s span) float64 { return s.rate()/l.settled.rate() - 1 }

func (l *level) extendRun(sample span) {
	r := &l.run
	r.all = r.all.plus(sample)
	r.length++
	switch {
	case !r.believed:
		r.believed, r.latest = l.isStep(sample), sample
	case r.agreeing > 0 && l.noise.agree(sample.rate(), r.latest.rate()):
		r.latest = r.latest.plus(sample)
		r.agreeing++
	default:
		r.latest, r.agreeing = sample, 1
	}
	if r.agreeing == settlingSamples {
		l.settled, l.run = r.latest, run{}
	} else if !r.believed && r.length > 1 && r.all.time >= l.settled.time {
		l.endRun() // a young average is as likely to be off as the run
	}
}

// isStep reports whether the run, which ends in sample, is more than noise.
func (l *level) isStep(sample span) bool {
	if l.noise.apart(sample.rate(), l.settled.rate(), bigStep) {
		return true
	}
	standardError := math.Sqrt(1/float64(l.run.length) + 1/max(l.settled.time, settlingSamples))
	return l.run.length > 1 && math.Abs(l.offset(l.run.all)) > l.noise.reach()*standardError
}

// endRun returns a run to the average if it was only noise.
func (l *level) endRun() {
	if math.Abs(l.offset(l.run.all)) <= l.noise.reach() {
		l.settle(l.run.all)
	}
	l.run = run{}
}

func (l *level) settle(s span) {
	keep := min(max(l.samples-s.time, 0)/l.settled.time, 1)
	l.settled = span{l.settled.bytes * keep, l.settled.time * keep}.plus(s)
}
