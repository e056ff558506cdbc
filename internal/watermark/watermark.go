// Package watermark finds the lowest watermark over a task's channels.
package watermark

import (
	"encoding/binary"
	"math"
)

// None is the watermark before any has come, and End that after every channel has finished.
const (
	None = math.MinInt64
	End  = math.MaxInt64
)

type status uint8

const (
	active status = iota
	idle
	finished
)

type channel struct {
	mark   int64
	status status
}

// Lowest follows the watermarks of some channels. It has no lock or clock. Invariants:
//   - Its mark never falls, and nor does a channel's.
//   - It rises to the lowest of the active channels' marks. With none active it rises to the
//     highest of the idle ones', so that it does not matter which fell idle last.
//   - It is End once every channel has finished.
type Lowest struct {
	channels []channel
	mark     int64
	isIdle   bool
	holder   int // the channel that held the mark back when last looked at
}

// New returns the lowest of so many channels, all active.
func New(channels int) Lowest {
	l := Lowest{channels: make([]channel, channels), mark: None}
	for i := range l.channels {
		l.channels[i].mark = None
	}
	return l
}

// Mark returns the watermark, and whether every channel that has not finished is idle.
func (l *Lowest) Mark() (mark int64, isIdle bool) { return l.mark, l.isIdle }

// Advance takes a channel's watermark, which makes it active.
func (l *Lowest) Advance(from int, mark int64) {
	l.set(from, channel{max(mark, l.channels[from].mark), active})
}

// Idle has a channel hold nothing back until its next watermark.
func (l *Lowest) Idle(from int) { l.set(from, channel{l.channels[from].mark, idle}) }

// Finish takes the end of a channel.
func (l *Lowest) Finish(from int) { l.set(from, channel{l.channels[from].mark, finished}) }

func (l *Lowest) set(from int, to channel) {
	l.channels[from] = to
	if holder := l.channels[l.holder]; holder.status == active && holder.mark <= l.mark {
		l.isIdle = false
		return
	}
	var lowest, highestIdle int64 = End, None
	var anyActive, anyIdle bool
	for i, c := range l.channels {
		switch {
		case c.status == idle:
			anyIdle, highestIdle = true, max(highestIdle, c.mark)
		case c.status == active && c.mark <= lowest:
			anyActive, lowest, l.holder = true, c.mark, i
		}
	}
	if l.isIdle = anyIdle && !anyActive; l.isIdle {
		lowest = highestIdle
	}
	l.mark = max(l.mark, lowest)
}

const savedChannel = 9 // bytes

// Save returns the marks, and nothing if there are none. A channel that has finished
// is saved as active, since it finishes again after a restore.
func (l *Lowest) Save() []byte {
	if !l.hasAny() {
		return nil
	}
	saved := make([]byte, 0, 8+savedChannel*len(l.channels))
	saved = binary.BigEndian.AppendUint64(saved, uint64(l.mark))
	for _, c := range l.channels {
		saved = append(binary.BigEndian.AppendUint64(saved, uint64(c.mark)), byte(c.status&idle))
	}
	return saved
}

func (l *Lowest) hasAny() bool {
	for _, c := range l.channels {
		if c.mark != None || c.status == idle {
			return true
		}
	}
	return l.mark != None
}

// Restore takes what Save returned for as many channels, and reports whether it was that.
func (l *Lowest) Restore(saved []byte) bool {
	if len(saved) != 8+savedChannel*len(l.channels) {
		return len(saved) == 0
	}
	l.mark, l.isIdle = int64(binary.BigEndian.Uint64(saved)), true
	for i := range l.channels {
		entry := saved[8+savedChannel*i:]
		l.channels[i] = channel{int64(binary.BigEndian.Uint64(entry)), status(entry[8]) & idle}
		l.isIdle = l.isIdle && l.channels[i].status == idle
	}
	return true
}
