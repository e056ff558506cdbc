package debloat

import "math"

const (
	// noiseSamples is the length of the average behind the noise estimate.
	noiseSamples = 32
	// maxDeviation keeps steps detectable however wild the samples are.
	maxDeviation = 0.5
	// minStep is the relative change that is a step even without noise. Smaller
	// ones are left to the average.
	minStep = 0.08
	// confidence is the number of standard deviations that chance does not explain.
	// It is high because the deviation is itself only an estimate.
	confidence = 3.8
)

// noise estimates how much samples scatter around their level. It compares
// samples with each other, so that a step or a trend hardly counts as noise.
type noise struct {
	deviation float64 // standard deviation, relative to the level
	// Neighbours look too much alike when one disturbance reaches into both, so
	// each sample is also compared with the last but one.
	lags [2]struct{ rate, deviation, count float64 }
}

func (n *noise) add(rate float64) {
	for i := range n.lags {
		if lag := &n.lags[i]; lag.rate > 0 {
			// For normal noise, this has the standard deviation as its mean.
			scatter := math.Sqrt(math.Pi) * math.Abs(rate-lag.rate) / (rate + lag.rate)
			lag.count = min(lag.count+1, noiseSamples)
			lag.deviation += (min(scatter, n.reach()) - lag.deviation) / lag.count
		}
	}
	n.deviation = min(max(n.lags[0].deviation, n.lags[1].deviation), maxDeviation)
	n.lags[0].rate, n.lags[1].rate = rate, n.lags[0].rate
}

// reach is the largest relative error to expect of one sample.
func (n *noise) reach() float64 { return max(confidence*n.deviation, minStep) }

// widen raises a factor between two rates by what noise could add to it.
func widen(factor, deviation float64) float64 { return factor + 10*deviation }

// apart reports whether two rates differ by more than a factor and noise.
func (n *noise) apart(a, b, factor float64) bool {
	return max(a/b, b/a) > widen(factor, n.deviation)
}

// agree reports whether rate could be a sample of level.
func (n *noise) agree(rate, level float64) bool {
	return math.Abs(rate/level-1) <= n.reach() && !n.apart(rate, level, 1+minStep)
}
