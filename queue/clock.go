package queue

import (
	"sync"
	"time"
)

// Reading the time costs as much as the rest of a Put. So once burst records have
// come within burstTime, all that come in the next coarseTime share one reading.
const (
	burst      = 64
	burstTime  = time.Millisecond
	coarseTime = 10 * time.Millisecond
)

// A clock stamps commits. All but now run under the lock that start was given.
type clock struct {
	coarse bool
	last   time.Duration

	stamps int           // since mark
	mark   time.Duration // when the count began
	epoch  time.Time
	timer  *time.Timer
	refine func()
}

func (c *clock) start(mu *sync.Mutex) {
	c.epoch = time.Now()
	c.refine = func() {
		mu.Lock()
		defer mu.Unlock()
		c.coarse = false
	}
}

func (c *clock) stop() { stopTimer(c.timer) }

func (c *clock) now() time.Duration { return time.Since(c.epoch) }

func (c *clock) stamp() time.Duration {
	if !c.coarse {
		c.read()
	}
	return c.last
}

func (c *clock) read() {
	c.last = c.now()
	if c.stamps++; c.stamps < burst {
		return
	}
	if c.coarse = c.last-c.mark < burstTime; c.coarse {
		setTimer(&c.timer, coarseTime, c.refine)
	}
	c.stamps, c.mark = 0, c.last
}

// An interval adds up the time spent in a state. Its owner's lock guards it.
type interval struct {
	total   time.Duration // less the current run's start, while running
	running bool
}

func (i *interval) begin(now time.Duration) {
	if !i.running {
		i.total, i.running = i.total-now, true
	}
}

func (i *interval) end(now time.Duration) { i.total, i.running = i.elapsed(now), false }

// set begins or ends a run, and reads the clock only if that is a change.
func (i *interval) set(running bool, clock *clock) {
	switch {
	case running == i.running:
	case running:
		i.begin(clock.now())
	default:
		i.end(clock.now())
	}
}

func (i *interval) elapsed(now time.Duration) time.Duration {
	if i.running {
		return i.total + now
	}
	return i.total
}
