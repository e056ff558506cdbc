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
)

// A debloater measures a gate and splits its policy's answer between the
// channels. It runs on the reader's goroutine, under Gate.mu. Its timer only
// asks for attention, and is set again by the next read, so an idle gate has none.
type debloater struct {
	gate  *Gate
	sizer debloat.Sizer
	limit debloat.Limit
	meter debloat.Meter
	timer *time.Timer
	due   atomic.Bool

	turn       int   // bytes that a channel is served at a time
	read       int64 // since the last sample
	early      float64
	throughput int64
	usage      []float64 // each channel's bytes, forgotten as more are read
	shares     []float64
}

func newDebloater(g *Gate, channels int) (*debloater, error) {
	sizer, err := debloat.New(g.config.Debloat, debloat.Input{SegmentSize: g.segmentSize, Channels: channels})
	if err != nil {
		return nil, err
	}
	d := &debloater{gate: g, sizer: sizer, usage: make([]float64, channels), shares: make([]float64, channels)}
	d.setLimit(sizer.Limit(), 1/float64(channels))
	for i := range d.usage {
		d.usage[i] = float64(d.limit.BufferSize)
	}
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

func (d *debloater) setLimit(limit debloat.Limit, largestShare float64) {
	g := d.gate
	d.limit = limit
	// Equal turns make busy channels equally fast, whatever their windows were.
	grain := channelLimit(limit, largestShare, g.segmentSize).Window / channel.Grains
	d.turn = int(min(max(grain, channel.HeaderSize), int64(g.segmentSize)))
	d.early = earlySample * float64(limit.Bytes()) * g.config.Debloat.Period.Seconds() / g.config.Debloat.Target.Seconds()
}

func (d *debloater) setIdle(idle bool) {
	if idle {
		d.meter.Pause(time.Now())
	} else {
		d.meter.Resume(time.Now())
	}
}

// beginTurn returns the length of a turn. The first one starts the measuring.
func (d *debloater) beginTurn() int {
	if d.timer == nil {
		d.meter.Resume(time.Now())
		d.timer = time.AfterFunc(d.gate.config.Debloat.Period, d.askToSample)
	}
	return d.turn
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
	d.usage[in.index] += float64(bytes)
	if d.read += int64(bytes); float64(d.read) >= d.early {
		d.askToSample()
	}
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
	d.meter.Add(now, d.read)
	sample := d.meter.Sample(now)
	d.setIdle(g.isIdle)
	largest := d.split()
	sample.BuffersInUse, sample.ActiveChannels = g.depth().Buffers, int(math.Round(1/largest))
	d.setLimit(d.sizer.Update(sample), largest)

	keep := math.Exp(-float64(d.read) / float64(max(d.limit.Bytes(), d.read)))
	for i := range g.inputs {
		d.usage[i] *= keep
		d.announce(&g.inputs[i], channelLimit(d.limit, d.shares[i], g.segmentSize))
	}
	d.read, d.throughput = 0, sample.Throughput
}

// announce passes on a channel's limit, unless it has hardly moved.
func (d *debloater) announce(in *input, limit channel.Limit) {
	old := in.progress.Limit
	moved := max(limit.Window, old.Window)-min(limit.Window, old.Window) > old.Window/32
	if !in.ended && (moved || limit.BufferSize != old.BufferSize) {
		in.progress.Limit = limit
		in.queue.Report(in.progress, 0)
	}
}

// split sets shares that add up to 1, and returns the largest. Channels that ask
// for little get what they ask, and the rest get equal parts: so the noise in
// busy channels' usage, and the pauses of an alignment, change nothing.
func (d *debloater) split() (level float64) {
	var total float64
	for i, usage := range d.usage {
		if !d.gate.inputs[i].ended {
			total += usage
		}
	}
	open := float64(max(1, d.gate.open))
	for i, usage := range d.usage {
		d.shares[i] = 0
		if !d.gate.inputs[i].ended {
			d.shares[i] = idleShare / open
			if usage > 0 {
				d.shares[i] = max(d.shares[i], headroom*usage/total)
			}
		}
	}
	for level = 1 / open; ; {
		left, hungry := 1.0, 0.0
		for _, share := range d.shares {
			if share < level {
				left -= share
			} else {
				hungry++
			}
		}
		if hungry == 0 || left/hungry <= level {
			break
		}
		level = left / hungry
	}
	for i := range d.shares {
		d.shares[i] = min(d.shares[i], level)
	}
	return level
}

func (d *debloater) describe(stats *GateStats) {
	stats.BufferSize, stats.Throughput = d.limit.BufferSize, d.throughput
	if d.limit.Buffers != debloat.Unlimited {
		stats.ByteLimit = d.limit.Bytes()
	}
	if d.throughput > 0 {
		seconds := float64(stats.QueuedBytes) / float64(d.throughput)
		stats.TimeToConsume = time.Duration(min(seconds, math.MaxInt32) * float64(time.Second))
	}
}
