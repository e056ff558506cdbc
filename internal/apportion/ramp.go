package apportion

import (
	"slices"
	"time"

	"github.com/headrace/headrace/debloat"
)

const (
	// A flow is proven once it has lasted for proofSlices slices of a period.
	slicesPerPeriod, proofSlices = 4, 6
	// trust is the window, in targets, that a proven flow bears out.
	trust = 1.4
	// Past that, each byte read adds this much: more if the reader has to wait for data.
	fedGain, starvedGain = 1.0 / 16, 1.0 / 2
)

// A ramp is a window that follows its goal down at once, and up as reading bears
// it out. A task that fills the windows after it looks very fast for a moment,
// and each stage before it would multiply that error.
type ramp struct {
	config     *debloat.Config
	size, goal float64
	gain       float64
	earned     float64 // bytes read since size was last set

	flows     [proofSlices]float64 // bytes per target, newest first
	since     time.Time            // when the current slice began
	sliced    float64              // bytes read in it
	unclocked float64              // bytes read since the last look at the clock
}

// count takes in bytes read, and reports whether it is time to call grow.
func (r *ramp) count(bytes float64) bool {
	r.earned += bytes
	r.sliced += bytes
	r.unclocked += bytes
	return r.unclocked >= r.size/64
}

// grow reports whether the size has grown.
func (r *ramp) grow(now time.Time) bool {
	r.unclocked = 0
	if !r.endSlice(now) && r.earned < r.size/2 {
		return false
	}
	before := r.size
	r.size, r.earned = max(before, r.next()), 0
	return r.size > before
}

func (r *ramp) endSlice(now time.Time) bool {
	elapsed := now.Sub(r.since)
	if elapsed <= r.config.Period/slicesPerPeriod {
		return false
	}
	copy(r.flows[1:], r.flows[:])
	r.flows[0] = r.sliced * r.config.Target.Seconds() / elapsed.Seconds()
	r.since, r.sliced = now, 0
	return true
}

// follow moves towards the goal that a sample has led to.
func (r *ramp) follow(sample debloat.Sample) {
	if r.gain = fedGain; sample.Elapsed-sample.Busy > sample.Elapsed/32 {
		r.gain = starvedGain
	}
	r.size, r.earned = r.next(), 0
}

func (r *ramp) next() float64 {
	return min(max(r.size+r.gain*r.earned, trust*slices.Min(r.flows[:])), r.goal)
}
