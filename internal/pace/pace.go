// Package pace keeps the queues along a connection short. It has no lock and no clock.
//
// Whatever has been written waits in the order of its writing: in the socket, in
// TLS, in proxies and in routers. A frame can only go first while it is still
// ours, so bulk data is written no faster than the link takes it.
package pace

import (
	"time"

	"github.com/headrace/headrace/internal/fifo"
)

const (
	firstWindow = 256 << 10
	leastWindow = 8 << 10
	// The queue is kept near leastTarget, and up to twice that on a long link.
	leastTarget = 10 * time.Millisecond
	// A busy link is asked at least this often, once it has carried leastWindow.
	pingInterval = 5 * time.Millisecond
	mostPings    = 64
	// A queue is doubted once it has lasted for so many round trips, at under this part of the best rate.
	doubtAfter, doubtBelow = 6, 0.8
)

// A Pacer limits the bytes that are written and not known to have arrived. It
// learns from pings, which the peer answers with a Pong. Times are those of each
// end's own clock. Invariants:
//   - The window is at least leastWindow, and the last piece that was sent does not count against it.
//   - While the window is shut, a ping is due or on its way.
//   - A queue that stays while the rate has fallen is drained, to tell it from a longer path.
//   - The window grows only while the queue towards the peer is shorter than the target.
type Pacer struct {
	sent, arrived int64
	window        int64
	lastPiece     int64

	pings    fifo.Ring[ping]
	nextPing uint32
	pinged   ping // the last one
	answered ping // the last one, with the time of its arrival

	soundAt time.Duration // when a pong last gave no reason for doubt
	best    float64       // rate since the last draining
	wasLate bool          // the last ping that was behind next to nothing
	drainTo int64         // unless 0, the window is shut until a ping has left with that much confirmed

	queuedAt  time.Duration // when a pong last showed a queue
	measured  bool
	roundTrip time.Duration // the least
	oneWay    time.Duration // the least, with the difference of the clocks
}

type ping struct {
	id             uint32
	at             time.Duration
	sent, inFlight int64
}

// A Pong is a peer's answer to the last ping that it has had.
type Pong struct {
	Ping uint32
	// Received is all that has reached the peer.
	Received int64
	// ArrivedAt is when the ping did, and Held how long the answer took to leave.
	ArrivedAt, Held time.Duration
}

// New returns a pacer that wants a first ping.
func New() Pacer { return Pacer{window: firstWindow} }

// Room returns how many more bytes of bulk data may be written.
func (p *Pacer) Room() int64 {
	if p.drainTo > 0 {
		return 0
	}
	return p.window + p.lastPiece - (p.sent - p.arrived)
}

// Batch returns the most to write at a time. Each batch ends with a ping, whose pong
// makes room for the next at once, so the link must take it in less than the target.
func (p *Pacer) Batch() int64 {
	return p.window / int64(min(max(4, (p.roundTrip+leastTarget)/pingInterval), mostPings/2))
}

// RoundTrip returns that of the idle link, or 0 before it is known.
func (p *Pacer) RoundTrip() time.Duration { return p.roundTrip }

// Arrived returns the bytes that the peer has confirmed.
func (p *Pacer) Arrived() int64 { return p.arrived }

// Send counts bytes that are about to be written. The last piece of data among them may be 0.
func (p *Pacer) Send(bytes, lastPiece int64) {
	if p.sent += bytes; lastPiece > 0 {
		p.lastPiece = lastPiece
	}
}

// Ping reports whether a ping should follow what has been sent, and gives its number.
func (p *Pacer) Ping(now time.Duration) (id uint32, due bool) {
	unasked := p.sent - p.pinged.sent
	due = p.nextPing == 0 && !p.measured || unasked >= p.Batch() || unasked >= leastWindow && now-p.pinged.at >= pingInterval
	if due = due && p.pings.Len() < mostPings || p.Room() <= 0 && p.pings.Len() == 0; !due {
		return 0, false
	}
	p.nextPing++
	p.pinged = ping{p.nextPing, now, p.sent, p.sent - p.arrived}
	p.pings.Push(p.pinged)
	return p.nextPing, true
}

// Pong takes an answer, and reports false if it confirms what was not sent.
func (p *Pacer) Pong(pong Pong, now time.Duration) bool {
	if pong.Received < p.arrived || pong.Received > p.sent {
		return false
	}
	p.arrived = pong.Received
	for p.pings.Len() > 0 && int32(pong.Ping-p.pings.At(0).id) >= 0 {
		if asked := p.pings.Pop(); asked.id == pong.Ping {
			elapsed := now - asked.at
			p.follow(asked, elapsed, min(max(elapsed-pong.Held, 0), elapsed), pong.ArrivedAt-asked.at)
			p.answered, p.answered.at = asked, pong.ArrivedAt
		}
	}
	return true
}

func (p *Pacer) follow(asked ping, elapsed, roundTrip, oneWay time.Duration) {
	if p.isNewPath(asked, oneWay) {
		p.measured, p.roundTrip, p.oneWay = true, roundTrip, oneWay
	}
	p.roundTrip = min(p.roundTrip, roundTrip)
	// The queue towards the peer is a part of all that has been added. Holding to that corrects a drift of the clocks.
	p.oneWay = min(max(p.oneWay, oneWay-(roundTrip-p.roundTrip)), oneWay)

	queue, target := oneWay-p.oneWay, leastTarget+min(p.roundTrip/8, leastTarget)
	now, rate := asked.at+elapsed, float64(asked.inFlight)/float64(max(elapsed, 1))
	p.doubt(queue > target, rate, now, elapsed)
	if queue >= target/2 {
		p.queuedAt = now
	} else if asked.at >= p.queuedAt { // and not just the gap between two bursts
		p.window = max(p.window, 2*asked.inFlight)
		return
	}
	// A burst queues even if the link was idle before it. Two pings in one queue show what the link can do.
	if gap := asked.at + oneWay - p.answered.at; gap > 0 && gap <= queue {
		rate = max(rate, float64(asked.sent-p.answered.sent)/float64(gap))
	}
	fitting := int64(rate * float64(elapsed-queue+target))
	if queue <= target {
		p.window = max(p.window, fitting)
	} else {
		p.window = max(min(p.window, fitting), p.window/2, leastWindow)
	}
}

// isNewPath reports whether a ping was late though it met no queue of ours.
func (p *Pacer) isNewPath(asked ping, oneWay time.Duration) bool {
	late := oneWay-p.oneWay > leastTarget
	switch {
	case p.drainTo > 0 && asked.sent-asked.inFlight >= p.drainTo:
		p.drainTo = 0
		return late
	case asked.inFlight > 2*leastWindow:
		return !p.measured
	}
	twice := p.wasLate && late // once may be a peer that was not scheduled
	p.wasLate = late && !twice
	return !p.measured || twice || p.window == leastWindow
}

// doubt drains a queue that stays while the link carries less than it did. It may be a longer path.
func (p *Pacer) doubt(queued bool, rate float64, now, elapsed time.Duration) {
	if p.best = max(p.best, rate); !queued || rate >= doubtBelow*p.best {
		p.soundAt = now
	} else if now-p.soundAt > doubtAfter*elapsed {
		p.drainTo, p.best, p.soundAt = p.sent, rate, now
	}
}
