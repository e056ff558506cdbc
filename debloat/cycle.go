package debloat

import "slices"

const (
	// The rate must turn by a factor of minSwing to start a new phase, or up to
	// maxSwing if it is noisy. The swings themselves pass for noise in part.
	minSwing, maxSwing = 2, 2.5
	// repeatPhases make a pattern: a burst, a gap and another burst, or the reverse.
	repeatPhases = 3
	// maxPhases is the number of phases to keep: four whole cycles.
	maxPhases = 9
	// A phase is overdue once it has lasted overrun times the longest of its kind,
	// plus blur.
	overrun = 1.25
	// blur is the time by which sampling can stretch a phase or hide its true rate.
	blur = 1.5
)

// cycle recognises a rate that alternates between fast and slow phases.
// Following each swing would fill the channels in every burst with data that
// then has to drain at the slow rate.
type cycle struct {
	started bool
	current phase
	past    []phase // the unbroken pattern so far, oldest first
}

type direction int

const (
	unrelated direction = iota // not part of a pattern
	up
	down
)

type phase struct {
	span
	direction direction // of the swing that began it
	age       float64   // includes the time that gave no evidence
	extreme   float64   // the highest rate of a fast phase, the lowest of a slow one
}

// pace takes a phase as lasting a period at least, since a reader can be
// arbitrarily fast for a moment.
func (p *phase) pace() float64 { return span{p.bytes, max(p.time, 1)}.rate() }

// average returns the mean rate of the last whole cycles, as long as the
// current phase is like those before it.
func (c *cycle) average() (float64, bool) {
	if len(c.past) < repeatPhases {
		return 0, false
	}
	var (
		total         span
		onTime, alike bool
	)
	for i, p := range c.past {
		// Cycles are cut where they rise: the tail of a burst often lies in the
		// first sample of the slow phase.
		if p.direction == up && i+1 < len(c.past) {
			total = total.plus(p.span).plus(c.past[i+1].span)
		}
		if p.direction == c.current.direction {
			onTime = onTime || c.current.age <= overrun*p.age+blur
			alike = alike || !c.current.exceeds(p)
		}
	}
	return total.rate(), onTime && alike
}

// exceeds reports whether p goes far beyond an earlier phase of its kind.
func (p *phase) exceeds(earlier phase) bool {
	if p.direction == up {
		return p.extreme > bigStep*earlier.extreme
	}
	// A brief dip may never have had a sample to itself.
	return earlier.age > blur && bigStep*p.extreme < earlier.extreme
}

// wait lets time pass, and forgets a pattern whose cycle has grown too long.
func (c *cycle) wait(elapsed float64) {
	c.current.age += elapsed
	length := c.current.age
	if n := len(c.past); n > 0 {
		length += c.past[n-1].age
	}
	if length > memory {
		c.past = c.past[:0]
	}
	if c.current.age > memory {
		c.current = phase{span: span{c.current.pace(), 1}}
	}
}

// add takes in the evidence of a sample that covers elapsed.
func (c *cycle) add(sample span, elapsed, deviation float64) {
	rate, pace := sample.rate(), c.current.pace()
	if elapsed < 1 {
		if !c.started {
			return // the ramp of a cold start is no burst
		}
		// Part of a period can show a rise, but not a fall.
		rate = max(sample.bytes, pace)
	}
	swing := min(widen(minSwing, deviation), maxSwing)
	switch {
	case !c.started:
		c.started = true
	case rate > pace*swing:
		c.turn(up, rate)
	case rate < pace/swing:
		c.turn(down, rate)
	}

	p := &c.current
	p.span = p.plus(sample)
	if p.direction == up {
		p.extreme = max(p.extreme, rate, p.pace())
	} else {
		p.extreme = min(p.extreme, rate)
	}
	c.wait(elapsed)
}

func (c *cycle) turn(to direction, rate float64) {
	if to == c.current.direction {
		return
	}
	if c.current.direction != unrelated {
		if len(c.past) == maxPhases {
			c.past = slices.Delete(c.past, 0, 1)
		}
		c.past = append(c.past, c.current)
	}
	c.current = phase{direction: to, extreme: rate}
}
