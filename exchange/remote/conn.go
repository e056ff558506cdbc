package remote

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"go.uber.org/atomic"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/internal/channel"
	"github.com/headrace/headrace/internal/fifo"
	"github.com/headrace/headrace/internal/signal"
	"github.com/headrace/headrace/pool"
)

const (
	// goodbyeTimeout bounds the wait for a peer to take our last words.
	goodbyeTimeout = time.Second
	// closeTimeout bounds the wait for it to take those of the net.Conn.
	closeTimeout = 10 * time.Millisecond
)

// A Conn carries channels over one net.Conn, with one goroutine that sends and
// one that receives. Its methods are safe for concurrent use.
type Conn struct {
	bytesSent, bytesReceived atomic.Int64 // first, for 32-bit alignment
	pacer                    pacer

	conn         net.Conn
	address      string // the peer's
	opened       time.Time
	segmentSize  int
	config, peer Config

	// speakers have frames to send. Each keeps only its latest state, so a peer
	// that does not read makes nothing pile up.
	speakers fifo.Roster[speaker]
	wake     chan struct{}
	farewell farewell
	watchdog watchdog
	hangUp   func() // closes conn and stops the sender, once
	hungUp   atomic.Bool
	running  atomic.Int32
	done     chan struct{}

	mu         sync.Mutex
	err        error
	lastWords  *time.Timer
	offers     map[stream]*pairing
	answer     func(Name) (*exchange.Channel, error)
	sending    map[uint32]*outgoing
	receiving  map[uint32]*incoming
	nextID     uint32
	departures departures
}

// Open shakes hands over conn and starts to serve it. It takes conn, and closes
// it if it fails. The context, and any deadline that conn has, bound only the handshake. Both ends must have
// budgets of the same segment size.
func Open(ctx context.Context, conn net.Conn, budget *pool.Global, config Config) (*Conn, error) {
	c := &Conn{
		conn: conn, address: fmt.Sprint(conn.RemoteAddr()), segmentSize: budget.SegmentSize(), config: config,
		wake: make(chan struct{}, 1), done: make(chan struct{}),
		offers: map[stream]*pairing{}, sending: map[uint32]*outgoing{}, receiving: map[uint32]*incoming{},
	}
	err := config.Validate()
	if err == nil {
		if c.peer, err = handshake(ctx, conn, c.segmentSize, config); err != nil {
			err = fmt.Errorf("%w with %s: %w", ErrHandshake, c.address, signal.NotEOF(err))
		}
	}
	if err != nil {
		closePromptly(conn)
		return nil, err
	}
	_ = conn.SetDeadline(time.Time{}) // fails only if it has none, or has closed
	c.opened = time.Now()
	c.pacer.init(c)
	c.hangUp = sync.OnceFunc(func() {
		c.hungUp.Store(true)
		signal.Nudge(c.wake)
		closePromptly(conn)
	})
	c.farewell.turn.Member = &c.farewell
	c.watchdog.start(c)
	c.running.Store(2)
	go c.run(c.send)
	go c.run(newReceiver(c).receive)
	return c, nil
}

// closePromptly closes conn, and cuts short what that writes. A tls.Conn sets
// a deadline of its own, five seconds away, so ours has to come after it.
func closePromptly(conn net.Conn) {
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		conn.Close()
	}()
	for {
		select {
		case <-closed:
			return
		case <-time.After(closeTimeout):
			_ = conn.SetWriteDeadline(time.Now()) // fails only if there is nothing to cut short
		}
	}
}

func (c *Conn) run(loop func() error) {
	c.end(loop())
	if c.running.Dec() > 0 {
		return
	}
	c.hangUp()
	c.watchdog.stop()
	c.mu.Lock()
	if c.lastWords != nil {
		c.lastWords.Stop()
	}
	c.mu.Unlock()
	close(c.done)
}

// end ends the connection for a cause, or does nothing for nil.
func (c *Conn) end(cause error) {
	switch {
	case cause == nil:
	case errors.Is(cause, ErrProtocol):
		c.sayGoodbye(cause, clip(cause.Error()))
	default:
		c.failChannels(cause)
		c.hangUp()
	}
}

// sayGoodbye sends what the channels have left to say, and then why it ends.
func (c *Conn) sayGoodbye(cause error, complaint string) {
	if !c.failChannels(cause) {
		return
	}
	c.mu.Lock()
	c.lastWords = time.AfterFunc(goodbyeTimeout, c.hangUp)
	c.mu.Unlock()
	c.farewell.complaint = complaint
	c.speak(&c.farewell.turn)
}

// failChannels records the first cause, and reports whether this was it.
func (c *Conn) failChannels(cause error) bool {
	c.mu.Lock()
	if c.err != nil {
		c.mu.Unlock()
		return false
	}
	c.err = &ConnError{Err: signal.NotEOF(cause), Peer: c.address}
	queues := map[*channel.Queue]Name{}
	for _, p := range c.offers {
		queues[p.queue] = p.name
	}
	for _, out := range c.sending {
		queues[out.queue.Load()] = out.name
	}
	for _, in := range c.receiving {
		if !in.ended.Load() { // a stream that has arrived whole can still be read
			queues[in.inlet.Queue] = in.name
		}
	}
	delete(queues, nil)
	clear(c.offers)
	c.departures.Init()
	c.mu.Unlock()
	for q, name := range queues {
		q.Terminate(c.errorOn(name, c.err))
	}
	return true
}

// errorOn says which channel an error is about, and where.
func (c *Conn) errorOn(name Name, err error) error {
	if _, saysWhere := err.(*ConnError); saysWhere { //nolint:errorlint // never wrapped
		return fmt.Errorf("channel %v: %w", name, err)
	}
	return fmt.Errorf("channel %v to %s: %w", name, c.address, err)
}

// Close fails the channels that are not complete, tells the peer, and closes the
// net.Conn. It waits for the peer about a second at most, and returns nil. To
// lose nothing, call [exchange.Writer.Wait] first.
func (c *Conn) Close() error {
	c.sayGoodbye(ErrClosed, "")
	<-c.done
	return nil
}

// Done returns a channel that is closed once the connection has ended.
func (c *Conn) Done() <-chan struct{} { return c.done }

// Err returns nil while the connection works, and then a [*ConnError].
func (c *Conn) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.err
}

// Stats is a snapshot of a connection.
type Stats struct {
	// BytesSent and BytesReceived count all that followed the handshake.
	BytesSent, BytesReceived int64
	// Sending and Receiving count the channels that the peer and this end have
	// requested and not yet closed.
	Sending, Receiving int
}

// Stats returns a snapshot.
func (c *Conn) Stats() Stats {
	stats := Stats{BytesSent: c.bytesSent.Load(), BytesReceived: c.bytesReceived.Load()}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err == nil {
		stats.Sending, stats.Receiving = len(c.sending), len(c.receiving)
	}
	return stats
}
