package pace

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const piece = 8 << 10

// A link is a bottleneck behind a buffer without limit, and a writer that sends all that the pacer allows.
type link struct {
	Pacer
	t         *testing.T
	rate      int64 // bytes a second
	roundTrip time.Duration
	clock     func(time.Duration) time.Duration // the peer's

	now, freeAt time.Duration
	pongs       []pongOnItsWay
}

type pongOnItsWay struct {
	Pong
	due time.Duration
}

// run returns the part of the time that the link was busy, and its longest queue.
func (l *link) run(span time.Duration) (busy float64, queue time.Duration) {
	var idle time.Duration
	for end := l.now + span; l.now < end; {
		for l.Room() > 0 {
			idle += max(0, l.now-l.freeAt)
			l.Send(piece, piece)
			l.freeAt = max(l.freeAt, l.now) + piece*time.Second/time.Duration(l.rate)
			l.ping()
		}
		l.ping()
		require.NotEmpty(l.t, l.pongs, "the window is shut, and no ping is on its way")
		queue, l.now = max(queue, l.freeAt-l.now), max(l.now, l.pongs[0].due)
		require.True(l.t, l.Pong(l.pongs[0].Pong, l.now))
		require.GreaterOrEqual(l.t, l.window, int64(leastWindow))
		l.pongs = l.pongs[1:]
	}
	return 1 - idle.Seconds()/span.Seconds(), queue
}

func (l *link) ping() {
	if id, due := l.Ping(l.now); due {
		arrival := max(l.freeAt, l.now) + l.roundTrip/2
		l.pongs = append(l.pongs, pongOnItsWay{Pong{Ping: id, Received: l.sent, ArrivedAt: l.clock(arrival)}, arrival + l.roundTrip/2})
	}
}

func (l *link) settles(within time.Duration) {
	l.t.Helper()
	l.run(within)
	busy, queue := l.run(5 * time.Second)
	assert.Greater(l.t, busy, 0.9)
	assert.Less(l.t, queue, 6*leastTarget+4*piece*time.Second/time.Duration(l.rate))
}

func newLink(t *testing.T, rate int64, roundTrip time.Duration) *link {
	l := &link{Pacer: New(), t: t, rate: rate, roundTrip: roundTrip, clock: func(now time.Duration) time.Duration { return now - time.Hour }}
	l.ping()
	return l
}

func TestLinkIsKeptFullAndItsQueueShort(t *testing.T) {
	for _, rate := range []int64{100_000, 12_500_000, 50_000_000} {
		for _, roundTrip := range []time.Duration{time.Millisecond, 60 * time.Millisecond, 120 * time.Millisecond} {
			t.Run(fmt.Sprint(rate, " ", roundTrip), func(t *testing.T) {
				l := newLink(t, rate, roundTrip)
				l.settles(5 * time.Second)
				assert.InDelta(t, roundTrip, l.RoundTrip(), float64(2*piece*time.Second/time.Duration(rate)))
			})
		}
	}
}

func TestPacerFollowsAChangeOfItsPath(t *testing.T) {
	for name, change := range map[string]func(*link){
		"slower":             func(l *link) { l.rate /= 10 },
		"faster":             func(l *link) { l.rate *= 4 },
		"shorter":            func(l *link) { l.roundTrip /= 10 },
		"longer":             func(l *link) { l.roundTrip *= 3 },
		"a clock that gains": func(l *link) { l.clock = func(now time.Duration) time.Duration { return now + now/100 } },
		"a clock that loses": func(l *link) { l.clock = func(now time.Duration) time.Duration { return now - now/1000 - 2*time.Hour } },
	} {
		t.Run(name, func(t *testing.T) {
			l := newLink(t, 10_000_000, 40*time.Millisecond)
			l.run(2 * time.Second)
			change(l)
			l.settles(10 * time.Second)
		})
	}
}

func TestSlowClockAtThePeerHidesNoQueue(t *testing.T) {
	l := newLink(t, 10_000_000, 40*time.Millisecond)
	l.clock = func(now time.Duration) time.Duration { return now - now/1000 }
	_, queue := l.run(10 * time.Minute)
	assert.Less(t, queue, 150*time.Millisecond)
}

func TestPongMustConfirmWhatWasSent(t *testing.T) {
	p := New()
	p.Send(100, 0)
	assert.False(t, p.Pong(Pong{Received: 101}, 0))
	assert.True(t, p.Pong(Pong{Ping: 77, Received: 60}, 0), "a keep-alive answers no ping")
	assert.False(t, p.Pong(Pong{Received: 59}, 0))
	assert.EqualValues(t, 60, p.Arrived())
	assert.Zero(t, p.RoundTrip())
}

func TestPingsAreFewAndOnlyTheLastNeedsAnAnswer(t *testing.T) {
	p, last, pings := New(), uint32(0), 0
	for range 1000 {
		if id, due := p.Ping(0); due {
			last, pings = id, pings+1
		}
		p.Send(p.Batch(), piece)
	}
	require.Equal(t, mostPings, pings)
	require.True(t, p.Pong(Pong{Ping: last, Held: 3 * time.Millisecond}, 10*time.Millisecond))
	assert.Equal(t, 7*time.Millisecond, p.RoundTrip())
	assert.Zero(t, p.pings.Len())
}
