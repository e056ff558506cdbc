package credit

import (
	"math/bits"
	"time"

	"github.com/headrace/headrace/internal/fifo"
	"github.com/headrace/headrace/internal/invariants"
)

// A Gate is what an allocator acts on. It keeps one stack of empty buffers for all its channels.
type Gate interface {
	// Take adds a buffer for a channel to the stack, if the pool has one.
	Take(channel int) bool
	// TakeAll adds n buffers or none.
	TakeAll(n int) bool
	// GiveBack returns one buffer from the stack to the pool.
	GiveBack()
	// Fit says how many floating buffers the channels can use, and how many of them they may have.
	Fit(wanted, ceiling int)
	// News says that Announce has something for a channel's sender.
	News(channel int)
}

// An Allocator shares one gate's buffers between its channels. Invariants:
//   - The gate's stack has one buffer for each credit that is not loose.
//   - Once the gate has had all its exclusive buffers, each open channel holds its own for good.
//   - Until then, and without exclusive buffers, credit goes only to data that is sure to be read.
//   - A channel whose record is being assembled gets credit for it, loose if need be.
//   - A channel may hold what its own flow calls for, whatever its neighbours hold. Past that, the
//     channels share the floating buffers of the settings, and none gets one ahead of a backlog while another waits.
type Allocator struct {
	gate      Gate
	receivers []receiver
	waiting   fifo.Ring[int] // channels that lack a floating buffer

	share     int // exclusive buffers of each channel, once they have come
	exclusive int // 0 until then
	base      int // floating buffers that the settings give

	floating        int // held past the exclusive ones
	shared          int // those of them that no channel's flow calls for
	wanted, growth  int // sums over the channels
	fitted, ceiling int
}

// NewAllocator returns an allocator that has granted nothing. Call Retry once the gate is ready for it.
func NewAllocator(gate Gate, channels, exclusive, floating int) *Allocator {
	return &Allocator{
		gate: gate, receivers: make([]receiver, channels), share: exclusive, base: floating,
		wanted: channels * exclusive, fitted: -1,
	}
}

// Starved reports whether no release of the gate's own is sure to bring the buffers that it lacks.
func (a *Allocator) Starved() bool { return a.exclusive < a.share || a.floating == 0 }

// Holds reports whether a channel has any buffer.
func (a *Allocator) Holds(channel int) bool { return a.receivers[channel].held() > 0 }

// Backlog returns what a channel's sender has stated.
func (a *Allocator) Backlog(channel int) Backlog { return a.receivers[channel].backlog }

// Retry asks for buffers that the pool has refused.
func (a *Allocator) Retry() {
	a.takeExclusive()
	a.serveWaiting()
	a.finish()
}

func (a *Allocator) takeExclusive() {
	if a.exclusive == a.share {
		return
	}
	missing := func(r *receiver) int { return max(0, a.share-r.held()) }
	n := 0
	for i := range a.receivers {
		if r := &a.receivers[i]; !r.closed {
			n += missing(r)
		}
	}
	if !a.gate.TakeAll(n) {
		return
	}
	a.exclusive, a.floating, a.shared, a.wanted, a.growth = a.share, 0, 0, 0, 0
	for i := range a.receivers {
		if r := &a.receivers[i]; !r.closed {
			r.granted += int64(missing(r))
			a.count(r, +1)
			a.enlist(i)
			a.gate.News(i)
		}
	}
	a.fit()
}

// update applies a change to a channel, and then gives it and its neighbours what they should have.
func (a *Allocator) update(channel int, change func(*receiver)) {
	r := &a.receivers[channel]
	a.count(r, -1)
	change(r)
	for ; r.unannounced() > r.looseLeft() && r.held() > a.exclusive && a.wantsBack(r); r.recalled++ {
		a.gate.GiveBack()
	}
	a.count(r, +1)
	a.fit()

	a.enlist(channel)
	a.serveWaiting()
	for granted := true; granted && (a.waiting.Len() == 0 || r.isShortOfFlow()) && (a.couldUse(r) || a.lacks(r)); {
		granted = a.grant(channel)
	}
	// Channels that wait for their turn to be assembled can hold every buffer.
	if r.backlog.Final || r.assembling && r.held() == 0 {
		r.loose = max(r.loose, min(r.loose+int64(r.uncovered()), r.looseLimit))
	}
	a.review(channel)
	a.finish()
}

func (a *Allocator) count(r *receiver, sign int) {
	if r.closed {
		return
	}
	a.floating += sign * (r.held() - a.exclusive)
	a.shared += sign * max(0, r.held()-max(a.exclusive, r.flow.credit()))
	a.wanted += sign * (a.most(r) - a.exclusive)
	a.growth += sign * max(0, r.flow.credit()-a.exclusive)
}

// fit is the one place that sets the ceiling.
func (a *Allocator) fit() {
	fitted, ceiling := min(a.wanted, a.base), min(a.wanted, a.base+a.growth)
	if fitted != a.fitted || ceiling != a.ceiling {
		a.fitted, a.ceiling = fitted, ceiling
		a.gate.Fit(fitted, ceiling)
	}
}

func (a *Allocator) most(r *receiver) int {
	if a.exclusive < a.share {
		return a.share // so that the rest of the exclusive buffers is all that is missing
	}
	return max(a.exclusive, min(r.window, max(a.exclusive+a.base, r.flow.credit())))
}

// lacks reports whether the sender has data that no credit covers. A channel that
// an alignment holds back could keep the one buffer that its neighbours need to
// reach their barriers, unless they have exclusive ones.
func (a *Allocator) lacks(r *receiver) bool {
	return !r.closed && r.uncovered() > 0 && r.held() < a.most(r) && (a.exclusive > 0 || !r.pausing)
}

// couldUse reports whether credit ahead of the backlog would save the sender a round trip.
func (a *Allocator) couldUse(r *receiver) bool {
	return !r.closed && a.exclusive > 0 && r.held() < min(a.most(r), max(a.exclusive+2*r.peak, r.flow.credit()))
}

// wantsBack reports whether a channel should do with a floating buffer less: it
// has more than it can use, or credit to spare while a neighbour waits.
func (a *Allocator) wantsBack(r *receiver) bool {
	if r.held() > a.most(r) {
		return true
	}
	ahead := a.exclusive > 0 && r.held() <= max(a.exclusive+2*r.peak, r.flow.credit())
	return r.uncovered() < 0 && (!ahead || a.waiting.Len() > 0)
}

func (a *Allocator) enlist(channel int) {
	if r := &a.receivers[channel]; !r.waiting && a.lacks(r) {
		r.waiting = true
		a.waiting.Push(channel)
	}
}

func (a *Allocator) serveWaiting() {
	for a.waiting.Len() > 0 {
		channel := *a.waiting.At(0)
		if r := &a.receivers[channel]; a.lacks(r) && !a.grant(channel) {
			return
		}
		a.receivers[a.waiting.Pop()].waiting = false
		a.enlist(channel)
		a.review(channel)
	}
}

func (a *Allocator) grant(channel int) bool {
	r := &a.receivers[channel]
	pastLimit := a.floating >= a.ceiling || a.shared >= a.base && !r.isShortOfFlow()
	if pastLimit && a.exclusive == a.share || !a.gate.Take(channel) {
		return false
	}
	a.count(r, -1)
	r.granted++
	a.count(r, +1)
	return true
}

// review asks for a message once enough credit waits to be announced. Fewer,
// larger grants save system calls.
func (a *Allocator) review(channel int) {
	const batch = 16
	r := &a.receivers[channel]
	if r.closed {
		return
	}
	unannounced, terms := r.unannounced(), a.terms(r)
	hidden := r.held()-unannounced <= a.exclusive // a sender that knows of no floating credit would never give it back
	if unannounced > 0 && (2*unannounced >= r.held() || unannounced >= max(batch, r.held()/8) || r.ranDry() || r.looseLeft() > 0 || hidden) ||
		terms.Keep < r.told.Keep && 4*terms.Keep < 3*r.outstanding() || terms.InFlight < r.told.InFlight {
		a.gate.News(channel)
	}
}

func (a *Allocator) terms(r *receiver) Terms {
	terms := Terms{Exclusive: a.exclusive}
	if a.exclusive > 0 {
		terms.Keep = a.most(r)
	}
	if segments := min(r.flow.credit()/2, r.window); segments > a.exclusive {
		terms.InFlight = 1 << bits.Len(uint(segments-1)) // or it would change with every frame
	}
	return terms
}

// Announce returns a channel's new credit and its terms, and whether any of that is news.
func (a *Allocator) Announce(channel int) (credits int, terms Terms, news bool) {
	r := &a.receivers[channel]
	credits, terms = r.unannounced(), a.terms(r)
	news = credits > 0 || terms != r.told
	r.announced += int64(credits)
	r.told = terms
	return credits, terms, news
}

// Spend accounts for a data frame that is about to arrive. It reports whether the
// frame opens a segment, and if so whether that takes a buffer from the stack.
func (a *Allocator) Spend(channel int, closes bool) (opens, buffered bool, err error) {
	r := &a.receivers[channel]
	if opens = !r.open; opens && r.outstanding() < 1 || !closes && r.told.Exclusive == 0 {
		return false, false, ErrOverrun
	}
	r.open = !closes
	switch {
	case !opens:
		return false, false, nil
	case r.looseLeft() > 0:
		r.looseSpent++
	default:
		r.spent++
		buffered = true
	}
	r.arriving++
	return true, buffered, nil
}

// State takes a sender's word on its backlog, after a segment has arrived or not.
func (a *Allocator) State(channel int, backlog Backlog, arrived bool) {
	a.update(channel, func(r *receiver) {
		if arrived {
			r.arriving--
		}
		r.backlog, r.peak = backlog, max(r.peak, backlog.Buffers)
	})
}

// Yield takes back credit that a sender has no use for.
func (a *Allocator) Yield(channel int, y Yield) error {
	if y.Credits < 0 || y.Credits > a.receivers[channel].outstanding() {
		return ErrOverrun
	}
	a.update(channel, func(r *receiver) {
		loose := min(y.Credits, r.looseLeft())
		r.looseSpent += int64(loose)
		// The buffers stay until update finds that the channel need not keep them.
		r.yielded += int64(y.Credits - loose)
		r.granted += int64(y.Credits - loose)
		if r.backlog = (Backlog{}); y.Idle {
			r.peak, r.flow = 0, flow{}
		}
	})
	return nil
}

// A Reading is what a gate has done with a channel since it last said so.
type Reading struct {
	// Freed is the number of buffers that have been read and are back on the stack.
	Freed int
	// Window is the number of buffers that a debloater's window can use.
	Window int
	// Assembling says that other channels may be waiting for the end of this one's record.
	Assembling bool
	// RoundTrip is that of the channel's link, or 0 if its credit is not to grow.
	RoundTrip time.Duration
	Now       time.Time
}

// Read takes a gate's progress.
func (a *Allocator) Read(channel int, reading *Reading) {
	a.update(channel, func(r *receiver) {
		r.window, r.assembling = reading.Window, reading.Assembling
		for range reading.Freed {
			r.flow.read(reading.Now, reading.RoundTrip)
			if r.released++; r.held() < a.exclusive {
				r.granted++
			} else {
				a.gate.GiveBack()
			}
		}
		if r.assembling && r.held() == 0 {
			r.looseLimit = max(r.looseLimit, r.looseSpent+1)
		}
	})
	if reading.Freed > 0 && a.exclusive < a.share {
		a.Retry()
	}
}

// Pause says whether data that arrives now may have to wait for an alignment.
func (a *Allocator) Pause(channel int, pausing bool) {
	a.update(channel, func(r *receiver) { r.pausing = pausing })
}

// Hurry lets a finished sender deliver up to so many segments on loose credit,
// without waiting for the reader.
func (a *Allocator) Hurry(channel, segments int) {
	a.update(channel, func(r *receiver) { r.looseLimit = r.loose + int64(segments) })
}

// Close gives back a channel's credit. What it had filled is gone, and no more is to be said of it.
func (a *Allocator) Close(channel int) {
	a.update(channel, func(r *receiver) {
		for range r.empty() {
			a.gate.GiveBack()
		}
		*r = receiver{closed: true, waiting: r.waiting}
	})
}

func (a *Allocator) finish() {
	if !invariants.Enabled {
		return
	}
	floating := 0
	for i := range a.receivers {
		r := &a.receivers[i]
		invariants.Assert(r.empty() >= 0 && r.filled() >= 0 && r.unannounced() >= 0 && r.outstanding() >= 0, "no count is negative")
		invariants.Assert(r.closed || r.held() >= a.exclusive, "a channel keeps its exclusive buffers")
		invariants.Assert(r.waiting || !a.lacks(r), "a channel that lacks a buffer waits for one")
		if !r.closed {
			floating += r.held() - a.exclusive
		}
	}
	invariants.Assert(floating == a.floating, "the floating buffers add up")
}
