package exchange

import (
	"math"
	"time"

	"go.uber.org/atomic"

	"github.com/headrace/headrace/debloat"
	"github.com/headrace/headrace/internal/channel"
)

const (
	// headroom is how many times its recent share a channel may have in flight, so
	// that its own window does not keep it from speeding up.
	headroom = 2
	// idleShare is the part of an even share that a silent channel keeps.
	idleShare = 1.0 / 16
	// earlySample is how far reading must outrun the limit to be sampled before the period is over.
	earlySample = 4
	// catchUp is the part of the window that channels which are over their share
	// may add to one round of turns.
	catchUp = 1.0 / 4
)

// A debloater measures a gate and splits its policy's answer between the
// channels. It runs on the reader's goroutine, under Gate.mu. Its timer only
// asks for attention, and is set again by the next read, so an idle gate has none.
type debloater struct {
	gate   *Gate
	sizer  debloat.Sizer
	limit  debloat.Limit
	window ramp // the part of the limit that is in force
	meter  debloat.Meter
	timer  *time.Timer
	due    atomic.Bool

	// The time of the last sample, and the gate's totals then.
	sampled time.Time
	idle    time.Duration
	records int64

	read       int64   // since the last sample
	early      float64 // the reading that brings the next one forward
	throughput int64
	lanes      []lane
	largest    float64 // of the shares
}

// A lane is what a debloater knows of one channel.
type lane struct {
	usage  float64 // bytes read, forgotten as more are
	queued float64 // at the last sample
	share  float64
	turn   int // bytes that it is served at a time
}

func newDebloater(g *Gate, channels int) (*debloater, error) {
	sizer, err := debloat.New(g.config.Debloat, debloat.Input{SegmentSize: g.segmentSize, Channels: channels})
	if err != nil {
		return nil, err
	}
	d := &debloater{gate: g, sizer: sizer, lanes: make([]lane, channels), largest: 1 / float64(channels)}
	d.setLimit(sizer.Limit())
	d.window.config, d.window.size = &g.config.Debloat, d.window.goal
	for i := range d.lanes {
		d.lanes[i].share = d.largest
	}
	d.setTurns()
	return d, nil
}

// channelLimit returns one channel's share of a gate's limit.
func channelLimit(limit debloat.Limit, share float64, segmentSize int) channel.Limit {
	size := min(max(limit.BufferSize, 1), segmentSize)
	if limit.Buffers == debloat.Unlimited {
		return channel.Limit{Window: channel.NoWindow, BufferSize: size}
	}
	return channel.Limit{Window: int64(min(max(float64(limit.Bytes())*share, 1), channel.NoWindow/2)), BufferSize: size}
}

func (d *debloater) setLimit(limit debloat.Limit) {
	config := &d.gate.config.Debloat
	d.limit, d.window.goal = limit, float64(max(limit.Bytes(), 1))
	d.early = earlySample * d.window.goal * config.Period.Seconds() / config.Target.Seconds()
}

// beginTurn returns the length of the current input's turn. The first one starts the measuring.
func (d *debloater) beginTurn() int {
	if d.timer == nil {
		d.sampled, d.idle = time.Now(), d.gate.idle.Elapsed()
		d.meter.Pause(d.sampled)
		d.timer = time.AfterFunc(d.gate.config.Debloat.Period, d.askToSample)
	}
	return d.lanes[d.gate.current.index].turn
}

func (d *debloater) askToSample() {
	d.due.Store(true)
	d.gate.attention.Store(1)
}

func (d *debloater) stop() {
	if d.timer != nil {
		d.timer.Stop()
	}
}

func (d *debloater) count(in *input, bytes int) {
	d.lanes[in.index].usage += float64(bytes)
	if d.read += int64(bytes); float64(d.read) >= d.early {
		d.askToSample()
	}
	if d.window.count(float64(bytes)) {
		d.announce()
	}
}

// measure returns the next sample. The gate times its waits anyway, so the meter
// gets them as one pause, and a wait costs no second look at the clock.
func (d *debloater) measure(now time.Time) debloat.Sample {
	idle := d.gate.idle.Elapsed()
	d.meter.Resume(d.sampled.Add(min(idle-d.idle, now.Sub(d.sampled))))
	d.meter.Add(now, d.read)
	d.meter.Pause(now)
	d.sampled, d.idle = now, idle
	return d.meter.Sample(now)
}

func (d *debloater) sampleIfDue() {
	if !d.due.Load() {
		return
	}
	g := d.gate
	d.due.Store(false)
	now := time.Now() // before the timer is set, or the next sample could seem early
	d.timer.Reset(g.config.Debloat.Period)
	if d.read == 0 { // just woken: a rate of nothing would look like a stop
		return
	}
	sample := d.measure(now)
	for i := range d.lanes {
		depth := g.inputs[i].queue.Depth()
		d.lanes[i].queued = float64(depth.Bytes)
		sample.BuffersInUse += depth.Buffers
	}
	d.largest = d.split()
	sample.ActiveChannels = int(math.Round(1 / d.largest))
	d.setLimit(d.sizer.Update(sample))
	d.window.follow(sample)
	// With room for two records, a lone writer makes one while the other is read.
	record := min(d.read/max(g.records-d.records, 1), int64(g.segmentSize))
	d.window.size = max(d.window.size, 2*float64(record))
	d.announce()

	keep := math.Exp(-float64(d.read) / max(d.window.size, float64(d.read)))
	for i := range d.lanes {
		d.lanes[i].usage *= keep
	}
	d.read, d.records, d.throughput = 0, g.records, sample.Throughput
}

// announce passes on the channels' limits, but for those that have hardly moved.
func (d *debloater) announce() {
	g := d.gate
	// What some channels hold beyond their share, the others cannot have yet.
	inForce := max(d.window.size-d.setTurns(), d.window.size/2) / d.window.goal
	for i := range g.inputs {
		in := &g.inputs[i]
		old, limit := in.progress.Limit, channelLimit(d.limit, inForce*d.lanes[i].share, g.segmentSize)
		moved := max(limit.Window, old.Window)-min(limit.Window, old.Window) > old.Window/32
		if !in.ended && (moved || limit.BufferSize != old.BufferSize) {
			in.progress.Limit = limit
			in.queue.Report(in.progress, 0)
		}
	}
}

// setTurns gives equal turns, so that busy channels are equally fast whatever
// their windows were. One whose share has been cut gets longer ones, or what it
// has queued would wait for many times the target. It returns the bytes by which
// such channels are over.
func (d *debloater) setTurns() (excess float64) {
	window := d.window.size
	over := func(l *lane) float64 { return max(0, l.queued-window*d.largest) }
	for i := range d.lanes {
		excess += over(&d.lanes[i])
	}
	for i := range d.lanes {
		l := &d.lanes[i]
		turn := window*d.largest/channel.Grains + over(l)*min(1, catchUp*window/excess)
		l.turn = int(min(max(turn, channel.HeaderSize), float64(d.gate.segmentSize)))
	}
	return excess
}

// split sets shares that add up to 1, and returns the largest. Channels that ask
// for little get what they ask, and the rest get equal parts: so the noise in
// busy channels' usage, and the pauses of an alignment, change nothing.
func (d *debloater) split() (level float64) {
	var total float64
	for i := range d.lanes {
		l := &d.lanes[i]
		if l.share = 0; !d.gate.inputs[i].ended {
			l.share = l.usage + l.queued
		}
		total += l.share
	}
	open := float64(max(1, d.gate.open))
	for i := range d.lanes {
		if l := &d.lanes[i]; !d.gate.inputs[i].ended {
			l.share = max(idleShare/open, headroom*l.share/max(total, 1))
		}
	}
	for level = 1 / open; ; {
		left, hungry := 1.0, 0.0
		for _, l := range d.lanes {
			if l.share < level {
				left -= l.share
			} else {
				hungry++
			}
		}
		if hungry == 0 || left/hungry <= level {
			break
		}
		level = left / hungry
	}
	for i := range d.lanes {
		d.lanes[i].share = min(d.lanes[i].share, level)
	}
	return level
}

func (d *debloater) describe(stats *GateStats) {
	stats.BufferSize, stats.Throughput = d.limit.BufferSize, d.throughput
	if d.limit.Buffers != debloat.Unlimited {
		stats.ByteLimit = int64(min(d.window.size, channel.NoWindow/2))
	}
	if d.throughput > 0 {
		seconds := float64(stats.QueuedBytes) / float64(d.throughput)
		stats.TimeToConsume = time.Duration(min(seconds, math.MaxInt32) * float64(time.Second))
	}
}
