package exchangetest

import (
	"context"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/exchange/remote"
	"github.com/headrace/headrace/pool"
)

// Context returns a context that ends after 20 s, on the fake clock inside a
// bubble, so that a hang fails its own test.
func Context(tb testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(tb.Context(), 20*time.Second)
	tb.Cleanup(cancel)
	return ctx
}

// RequestTimeout is that of each Budget.
const RequestTimeout = 30 * time.Second

// Budget returns a budget without headroom, which fails the test if a buffer is held at its end.
func Budget(tb testing.TB, segments, segmentSize int) *pool.Global {
	budget, err := pool.NewGlobal(pool.Config{
		Memory: int64(segments) * int64(segmentSize), SegmentSize: segmentSize, RequestTimeout: RequestTimeout,
	})
	require.NoError(tb, err)
	tb.Cleanup(func() { assert.NoError(tb, budget.Close()) })
	return budget
}

// OpenPair opens both ends of a connection.
func OpenPair(tb testing.TB, a, b net.Conn, budgetA, budgetB *pool.Global, config remote.Config) (connA, connB *remote.Conn) {
	var group errgroup.Group
	open := func(opened **remote.Conn, conn net.Conn, budget *pool.Global) {
		group.Go(func() (err error) {
			if *opened, err = remote.Open(tb.Context(), conn, budget, config); err == nil {
				closeAtEnd(tb, *opened)
			}
			return err
		})
	}
	open(&connA, a, budgetA)
	open(&connB, b, budgetB)
	require.NoError(tb, group.Wait())
	return connA, connB
}

// A Link takes channels from writers to gates over one transport.
type Link struct {
	// Sender and Receiver are the ends of the connection, or nil for Local.
	Sender, Receiver *remote.Conn

	tb      testing.TB
	carried int
}

// Link connects a budget for writers to one for gates. They may be the same.
func (tr Transport) Link(tb testing.TB, sending, receiving *pool.Global) *Link {
	link := &Link{tb: tb}
	if tr.IsRemote() {
		a, b := tr.Pair(tb)
		config := remote.DefaultConfig()
		config.Timeout = time.Hour // so that no keep-alive makes up for a lost wake-up
		link.Sender, link.Receiver = OpenPair(tb, a, b, sending, receiving, config)
	}
	return link
}

// Carry takes a writer's channel, and returns the one to give to a gate.
func (l *Link) Carry(c *exchange.Channel) *exchange.Channel {
	if l.Sender == nil {
		return c
	}
	name := remote.Name{Edge: "link", Producer: l.carried}
	l.carried++
	require.NoError(l.tb, l.Sender.Offer(name, c))
	requested, err := l.Receiver.Request(name)
	require.NoError(l.tb, err)
	return requested
}

// NewWriter is [exchange.NewWriter] for a test.
func NewWriter(tb testing.TB, budget *pool.Global, targets int, config exchange.Config) *exchange.Writer {
	w, err := exchange.NewWriter(budget, targets, config)
	require.NoError(tb, err)
	return closeAtEnd(tb, w)
}

// NewGate is [exchange.NewGate] for a test.
func NewGate(tb testing.TB, budget *pool.Global, config exchange.Config, channels ...*exchange.Channel) *exchange.Gate {
	g, err := exchange.NewGate(budget, channels, config)
	require.NoError(tb, err)
	return closeAtEnd(tb, g)
}
