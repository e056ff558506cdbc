package debloat

import (
	"math"
	"time"
)

// A Sample is what a reader did since the previous sample. [Meter.Sample] fills
// the first four fields, and the owner of the gate the others.
type Sample struct {
	// Bytes is the amount read.
	Bytes int64
	// Busy is the part of Elapsed in which the reader was not waiting for data.
	Busy time.Duration
	// Elapsed is the time that the sample covers.
	Elapsed time.Duration
	// Throughput is Bytes per second of Busy. If Busy is 0, it repeats the
	// previous sample's.
	Throughput int64
	// BuffersInUse is the number of buffers queued for the gate.
	BuffersInUse int
	// ActiveChannels is the number of channels that are carrying data.
	ActiveChannels int
}

// A Meter measures how fast a reader reads while it has something to read.
// The zero value is ready to use, and paused. It is not safe for concurrent use.
//
// A time earlier than the one before it counts as no time having passed.
type Meter struct {
	next    Sample // collected so far, with the previous throughput
	last    time.Time
	started bool
	running bool
}

// Add counts bytes as read, and resumes the meter. A negative count is taken as 0.
func (m *Meter) Add(now time.Time, bytes int64) {
	m.Resume(now)
	m.next.Bytes += min(max(bytes, 0), math.MaxInt64-m.next.Bytes)
}

// Pause says that the reader has found nothing to read. Repeats are harmless.
func (m *Meter) Pause(now time.Time) {
	m.advance(now)
	m.running = false
}

// Resume says that the reader is at work again. Repeats are harmless.
func (m *Meter) Resume(now time.Time) {
	m.advance(now)
	m.running = true
}

// Sample returns what was measured since the previous sample, or since the
// meter's first use. It leaves the meter running or paused, as it was.
func (m *Meter) Sample(now time.Time) Sample {
	m.advance(now)
	sample := m.next
	if sample.Busy > 0 {
		// Going through milliseconds makes the result round as Flink's does.
		millis := float64(sample.Busy) / float64(time.Millisecond)
		sample.Throughput = truncate(float64(sample.Bytes) / millis * 1000)
	}
	m.next = Sample{Throughput: sample.Throughput}
	return sample
}

func (m *Meter) advance(now time.Time) {
	if passed := now.Sub(m.last); m.started && passed > 0 {
		m.next.Elapsed += passed
		if m.running {
			m.next.Busy += passed
		}
	}
	m.last, m.started = now, true
}
