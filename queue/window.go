package queue

import (
	"time"

	"github.com/headrace/headrace/debloat"
)

const (
	// grains is the number of steps in which a window opens and is handed out.
	grains = 16
	// earlySample is how far taking must outrun the limit to be sampled before the period is over.
	earlySample = 4
)

// A window debloats a queue: it limits the cost of the records that are queued or
// reserved. A nil window admits everything.
type window struct {
	core   *core
	config debloat.Config

	// These change under the producers' lock.
	pending int64 // the weight of the open reservations
	round   uint32
	heavy   int64 // the most that one reservation weighs
	excuse  *time.Timer
	excuses bool // that timer is set

	// These change under the consumers' lock.
	sizer debloat.Sizer
	goal  int64 // the policy's answer
	// limit follows goal down at once, and up by half of what is taken. Consumers look
	// very fast while they fill up their own hands, or the queue after them.
	limit      int64
	shortfall  int64 // the cost to be taken before the line is served, or 0
	meter      debloat.Meter
	taken      int64 // since the last sample
	early      float64
	sampled    time.Duration
	idle       time.Duration // the queue's total at the last sample
	throughput int64
	timer      *time.Timer // is set again by the next take, so an idle queue has none
	due        bool
}

// A ticket is what one reservation counts for in a window.
type ticket struct {
	weight int64
	round  uint32
}

func newWindow(c *core, config debloat.Config) (*window, error) {
	sizer, err := debloat.New(config, debloat.Input{SegmentSize: c.segment, Channels: 1})
	if err != nil {
		return nil, err
	}
	w := &window{core: c, config: config, sizer: sizer, due: true}
	w.aim(sizer.Limit())
	w.limit = w.goal
	return w, nil
}

func (w *window) stop() {
	if w != nil {
		stopTimer(w.timer)
		stopTimer(w.excuse)
	}
}

// aim takes a policy's answer. One that sets only the size of buffers gets as many
// as the queue has segments.
func (w *window) aim(answer debloat.Limit) {
	if answer.Buffers == debloat.Unlimited {
		answer.Buffers = w.core.ceiling
	}
	w.goal = max(answer.Bytes(), 1)
	w.limit = min(w.limit, w.goal)
	w.early = earlySample * float64(w.goal) * w.config.Period.Seconds() / w.config.Target.Seconds()
}

// admits reports, under both locks, whether a record may enter. Any enters an empty queue.
func (w *window) admits(cost int64) bool {
	if w == nil {
		return true
	}
	c := w.core
	queued := c.costOf(c.queued())
	w.heavy = w.limit / 2
	if load := queued + w.pending; load == 0 || load+cost <= w.limit {
		return true
	}
	c.in.allowance = 0 // or small records would keep this one out
	w.shortfall = max(queued+w.pending+cost-w.limit, w.limit/grains)
	if queued == 0 && !w.excuses {
		w.excuses = true
		setTimer(&w.excuse, w.config.Period, w.excuseSlowFills)
	}
	return false
}

// renew lets the next few records in without a look at the consumers' side.
func (w *window) renew() {
	if w != nil {
		c := w.core
		c.in.allowance = min(w.limit-c.costOf(c.queued())-w.pending, w.limit/grains)
	}
}

// enter counts a reservation, for so little that one slow fill keeps nobody out.
func (w *window) enter(cost int64) ticket {
	t := ticket{min(cost, max(w.heavy, 1)), w.round}
	w.pending += t.weight
	return t
}

func (w *window) leave(t ticket) {
	if t.round == w.round {
		w.pending -= t.weight
	}
}

// excuseSlowFills stops counting reservations that leave the consumers with nothing.
func (w *window) excuseSlowFills() {
	c := w.core
	c.lock()
	defer c.unlock()
	if w.excuses = false; c.queued().records == 0 {
		w.round, w.pending = w.round+1, 0
		c.serveAll()
	}
}

// count takes in a delivery. A sample comes first, so that a record's bytes and
// the time spent on it fall into the same one.
func (w *window) count(cost int64) {
	before := w.limit
	if w.due {
		w.sample()
	}
	w.taken += cost
	w.due = float64(w.taken) >= w.early
	w.limit += min(cost/2+1, w.goal-w.limit)
	if w.shortfall > 0 {
		if w.shortfall -= cost + w.limit - before; w.shortfall <= 0 {
			w.core.poke()
		}
	}
}

// sample gives the meter the queue's idle time as one pause.
func (w *window) sample() {
	c := w.core
	epoch, now := c.in.clock.epoch, c.in.clock.now() // before the timer is set, or the next sample could seem early
	idle := c.out.idle.elapsed(now)
	if w.timer == nil {
		w.timer = time.AfterFunc(w.config.Period, w.askToSample)
	} else {
		w.timer.Reset(w.config.Period)
		w.meter.Resume(epoch.Add(w.sampled + idle - w.idle))
		w.meter.Add(epoch.Add(now), w.taken)
		sample := w.meter.Sample(epoch.Add(now))
		sample.BuffersInUse, sample.ActiveChannels = c.ceiling, 1
		w.aim(w.sizer.Update(sample))
		w.throughput = sample.Throughput
	}
	w.meter.Pause(epoch.Add(now))
	w.sampled, w.idle, w.taken = now, idle, 0
}

func (w *window) askToSample() {
	w.core.out.Lock()
	defer w.core.out.Unlock()
	w.due = true
}
