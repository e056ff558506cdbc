package exchangetest

import (
	"bytes"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/headrace/headrace/internal/fifo"
	"github.com/headrace/headrace/internal/signal"
)

// A Path is a simulated network that loses nothing, and is the same in both
// directions. It needs no goroutine, and inside a bubble no real time.
type Path struct {
	// Rate is in bytes a second. With 0 there is no limit.
	Rate      int
	RoundTrip time.Duration
	// Buffer is how many written bytes can wait for their turn on the wire, as in a socket.
	Buffer int
}

// Reroute changes the round trip of the connection that conn, made by Pair, is an end of.
func Reroute(conn net.Conn, roundTrip time.Duration) {
	for _, e := range []*pathEnd{conn.(*pathEnd), conn.(*pathEnd).peer} {
		e.delay.Store(int64(roundTrip / 2))
	}
}

// Transport returns the path as one.
func (p Path) Transport() Transport { return Transport{"path", true, p.Pair} }

// Pair returns the ends of a new connection. They ignore deadlines.
func (p Path) Pair(tb testing.TB) (net.Conn, net.Conn) {
	newEnd := func() *pathEnd {
		pipe, _ := net.Pipe()
		return closeAtEnd(tb, &pathEnd{Conn: pipe, Path: p, arrived: make(chan struct{}, 1), closed: make(chan struct{})})
	}
	a, b := newEnd(), newEnd()
	a.peer, b.peer = b, a
	Reroute(a, p.RoundTrip)
	return a, b
}

type pathEnd struct {
	net.Conn // for its addresses
	Path
	peer            *pathEnd
	arrived, closed chan struct{}
	delay           atomic.Int64
	closing         sync.Once

	mu     sync.Mutex
	freeAt time.Time // when the wire towards the peer has taken all that is written
	inbox  fifo.Ring[packet]

	reading packet
}

// A packet without data is the end of the stream.
type packet struct {
	data []byte
	due  time.Time
}

func (p Path) timeFor(size int) time.Duration {
	if p.Rate == 0 {
		return 0
	}
	return time.Duration(size) * time.Second / time.Duration(p.Rate)
}

func (e *pathEnd) Write(data []byte) (n int, _ error) {
	size := len(data)
	if e.Rate > 0 {
		size = max(1400, e.Rate/2000) // larger on a fast wire, to spare the test's time
	}
	for n < len(data) {
		if signal.Poll(e.closed) {
			return n, net.ErrClosed
		}
		part := data[n:min(n+size, len(data))]
		n += len(part)
		e.sleepUntil(e.send(bytes.Clone(part)).Add(-e.timeFor(e.Buffer)))
	}
	return n, nil
}

// send returns when the wire will have taken the data.
func (e *pathEnd) send(data []byte) time.Time {
	e.mu.Lock()
	taken := time.Now().Add(max(0, time.Until(e.freeAt)) + e.timeFor(len(data)))
	e.freeAt = taken
	e.mu.Unlock()
	e.peer.mu.Lock()
	defer e.peer.mu.Unlock()
	e.peer.inbox.Push(packet{data, taken.Add(time.Duration(e.delay.Load()))})
	signal.Nudge(e.peer.arrived)
	return taken
}

func (e *pathEnd) sleepUntil(at time.Time) {
	if wait := time.Until(at); wait > 0 {
		select {
		case <-time.After(wait):
		case <-e.closed:
		}
	}
}

func (e *pathEnd) Read(data []byte) (int, error) {
	for e.reading.due.IsZero() && !signal.Poll(e.closed) && !e.takePacket() {
		select {
		case <-e.arrived:
		case <-e.closed:
		}
	}
	switch e.sleepUntil(e.reading.due); {
	case signal.Poll(e.closed):
		return 0, net.ErrClosed
	case e.reading.data == nil:
		return 0, io.EOF
	}
	n := copy(data, e.reading.data)
	if e.reading.data = e.reading.data[n:]; len(e.reading.data) == 0 {
		e.reading = packet{}
	}
	return n, nil
}

func (e *pathEnd) takePacket() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.inbox.Len() == 0 {
		return false
	}
	e.reading = e.inbox.Pop()
	return true
}

func (e *pathEnd) Close() error {
	e.closing.Do(func() {
		close(e.closed)
		e.send(nil)
	})
	return nil
}
