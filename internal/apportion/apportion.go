// Package apportion splits a debloating policy's answer between the channels of
// a gate. It has no lock and no clock: it is given what was read, the depths of
// the channels and the time, and answers with limits and the lengths of turns.
package apportion

import (
	"math"
	"time"

	"github.com/headrace/headrace/debloat"
	"github.com/headrace/headrace/internal/admit"
	"github.com/headrace/headrace/internal/invariants"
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
	// briefRound is the part of the target that a round of turns may always take, so
	// that a fast reader has long turns while its window is still small.
	briefRound = 1.0 / 32
)

// A Splitter measures one gate. Invariants:
//   - The shares of the open channels are positive, and add up to at most 1.
//   - The window in force falls with the policy's limit at once, and passes it only
//     to hold two records.
//   - A turn is at least one byte and at most a segment.
type Splitter struct {
	config      debloat.Config
	segmentSize int
	sizer       debloat.Sizer
	limit       debloat.Limit
	window      ramp // the part of the limit that is in force
	meter       debloat.Meter

	last       Totals  // at the last sample
	read       int64   // since then
	early      float64 // the reading that brings the next one forward
	throughput int64

	lanes   []lane
	open    int
	largest float64 // of the shares
	inForce float64 // the part of the limit that the shares are cut from
}

// A lane is what a Splitter knows of one channel.
type lane struct {
	usage  float64 // bytes read, forgotten as more are
	queued float64 // at the last sample
	share  float64
	turn   int // bytes that it is served at a time
	ended  bool
}

// Totals are a gate's running figures at one time.
type Totals struct {
	Now     time.Time
	Idle    time.Duration // spent waiting for writers
	Records int64
}

// New validates its arguments, and returns a splitter that gives all channels equal shares.
func New(config debloat.Config, segmentSize, channels int) (*Splitter, error) {
	sizer, err := debloat.New(config, debloat.Input{SegmentSize: segmentSize, Channels: channels})
	if err != nil {
		return nil, err
	}
	s := &Splitter{
		config: config, segmentSize: segmentSize, sizer: sizer,
		lanes: make([]lane, channels), open: channels, largest: 1 / float64(channels),
	}
	s.setLimit(sizer.Limit())
	s.window.config, s.window.size = &s.config, s.window.goal
	for i := range s.lanes {
		s.lanes[i].share = s.largest
	}
	s.setTurns()
	return s, nil
}

// Limit returns one channel's part of the limit.
func (s *Splitter) Limit(channel int) admit.Limit {
	size := min(max(s.limit.BufferSize, 1), s.segmentSize)
	if s.limit.Buffers == debloat.Unlimited {
		return admit.Limit{Window: admit.NoWindow, BufferSize: size}
	}
	window := float64(s.limit.Bytes()) * s.inForce * s.lanes[channel].share
	return admit.Limit{Window: int64(min(max(window, 1), admit.NoWindow/2)), BufferSize: size}
}

// Turn returns how many bytes of a channel are to be read at a time.
func (s *Splitter) Turn(channel int) int { return s.lanes[channel].turn }

// Start begins the measuring.
func (s *Splitter) Start(totals Totals) {
	s.last = totals
	s.meter.Pause(totals.Now)
}

// End gives a channel's share to the others, from the next sample on.
func (s *Splitter) End(channel int) {
	s.lanes[channel].ended = true
	s.open--
}

// Read counts bytes as read, and reports whether it is time to call Grow.
func (s *Splitter) Read(channel, bytes int) bool {
	s.lanes[channel].usage += float64(bytes)
	s.read += int64(bytes)
	return s.window.count(float64(bytes))
}

// Grow widens the window as far as reading bears it out, and reports whether the limits have changed.
func (s *Splitter) Grow(now time.Time) bool {
	grown := s.window.grow(now)
	if grown {
		s.setTurns()
	}
	return grown
}

// Outrun reports whether reading is so far ahead of the limit that a sample
// should not wait for the end of the period.
func (s *Splitter) Outrun() bool { return float64(s.read) >= s.early }

// Sample asks the policy, given each channel's queued buffers and bytes.
func (s *Splitter) Sample(totals Totals, depth func(channel int) (buffers int, bytes int64)) {
	if s.read == 0 { // just woken: a rate of nothing would look like a stop
		return
	}
	sample := s.measure(totals)
	for i := range s.lanes {
		buffers, bytes := depth(i)
		s.lanes[i].queued = float64(bytes)
		sample.BuffersInUse += buffers
	}
	s.largest = s.split()
	sample.ActiveChannels = int(math.Round(1 / s.largest))
	s.setLimit(s.sizer.Update(sample))
	s.window.follow(sample)
	s.throughput = sample.Throughput
	// With room for two records, a lone writer makes one while the other is read.
	record := min(s.read/max(totals.Records-s.last.Records, 1), int64(s.segmentSize))
	s.window.size = max(s.window.size, 2*float64(record))
	s.setTurns()

	keep := math.Exp(-float64(s.read) / max(s.window.size, float64(s.read)))
	for i := range s.lanes {
		s.lanes[i].usage *= keep
	}
	s.last, s.read = totals, 0
	if invariants.Enabled {
		s.check(float64(record))
	}
}

// measure gives the meter the gate's waits as one pause, so that a wait costs no
// second look at the clock.
func (s *Splitter) measure(totals Totals) debloat.Sample {
	s.meter.Resume(s.last.Now.Add(min(totals.Idle-s.last.Idle, totals.Now.Sub(s.last.Now))))
	s.meter.Add(totals.Now, s.read)
	s.meter.Pause(totals.Now)
	return s.meter.Sample(totals.Now)
}

func (s *Splitter) setLimit(limit debloat.Limit) {
	s.limit, s.window.goal = limit, float64(max(limit.Bytes(), 1))
	s.early = earlySample * s.window.goal * s.config.Period.Seconds() / s.config.Target.Seconds()
}

// setTurns gives equal turns, so that busy channels are equally fast whatever
// their windows were. One whose share has been cut gets longer ones, or what it
// has queued would wait for many times the target.
func (s *Splitter) setTurns() {
	window, excess := s.window.size, 0.0
	brief := float64(s.throughput) * s.config.Target.Seconds() * briefRound / float64(max(1, s.open))
	over := func(l *lane) float64 { return max(0, l.queued-window*s.largest) }
	for i := range s.lanes {
		excess += over(&s.lanes[i])
	}
	for i := range s.lanes {
		l := &s.lanes[i]
		turn := window*s.largest/admit.Grains + over(l)*min(1, catchUp*window/excess)
		l.turn = int(min(max(turn, brief, 1), float64(s.segmentSize)))
	}
	// What some channels hold beyond their share, the others cannot have yet.
	s.inForce = max(window-excess, window/2) / s.window.goal
}

// split sets shares that add up to 1, and returns the largest. Channels that ask
// for little get what they ask, and the rest get equal parts: so the noise in
// busy channels' usage, and the pauses of an alignment, change nothing.
func (s *Splitter) split() (level float64) {
	var total float64
	for i := range s.lanes {
		l := &s.lanes[i]
		if l.share = 0; !l.ended {
			l.share = l.usage + l.queued
		}
		total += l.share
	}
	open := float64(max(1, s.open))
	for i := range s.lanes {
		if l := &s.lanes[i]; !l.ended {
			l.share = max(idleShare/open, headroom*l.share/max(total, 1))
		}
	}
	for level = 1 / open; ; {
		left, hungry := 1.0, 0.0
		for _, l := range s.lanes {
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
	for i := range s.lanes {
		s.lanes[i].share = min(s.lanes[i].share, level)
	}
	return level
}

// A State is what a gate's statistics show of its debloating.
type State struct {
	BufferSize int
	ByteLimit  int64 // 0 if the policy limits only the buffer size
	Throughput int64
}

// State returns the figures in force.
func (s *Splitter) State() State {
	state := State{BufferSize: s.limit.BufferSize, Throughput: s.throughput}
	if s.limit.Buffers != debloat.Unlimited {
		state.ByteLimit = int64(min(s.window.size, admit.NoWindow/2))
	}
	return state
}

func (s *Splitter) check(record float64) {
	var sum float64
	for _, l := range s.lanes {
		sum += l.share
		invariants.Assert(l.ended || l.share > 0, "an open channel has a share")
		invariants.Assert(l.turn >= 1 && l.turn <= s.segmentSize, "a turn is at most a segment")
	}
	invariants.Assert(sum <= 1+1e-6, "the shares add up to at most 1")
	invariants.Assert(s.window.size <= max(s.window.goal, 2*record), "the window keeps to the limit")
}
