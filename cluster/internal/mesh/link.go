package mesh

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"

	"github.com/headrace/headrace/cluster/internal/mailbox"
	"github.com/headrace/headrace/cluster/internal/registry"
	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/exchange/remote"
	"github.com/headrace/headrace/internal/signal"
	"github.com/headrace/headrace/pool"
)

// MaxMessage is the size of the largest control message, in bytes.
const MaxMessage = 16 << 20

// controlName is that of the channel which carries the messages, one each way.
var controlName = remote.Name{Edge: "control"}

// A Link joins two workers, or a worker to itself. It carries messages in order, and
// never works again once it has broken.
type Link struct {
	Peer registry.Member
	// Conn carries the job's channels too. It is nil in a worker's link to itself.
	Conn *remote.Conn

	ctx    context.Context
	cancel context.CancelCauseFunc
	outbox *mailbox.Box[[]byte]
}

func newLink(ctx context.Context, peer registry.Member) *Link {
	l := &Link{Peer: peer, outbox: mailbox.New[[]byte]()}
	l.ctx, l.cancel = context.WithCancelCause(ctx)
	return l
}

// Context ends when the link breaks, with the reason as its cause.
func (l *Link) Context() context.Context { return l.ctx }

// Broken reports whether the link has ended. It knows that before any of its channels fails.
func (l *Link) Broken() bool { return l.ctx.Err() != nil || l.Conn != nil && l.Conn.Err() != nil }

// Break ends the link at once, whatever is on its way.
func (l *Link) Break(cause error) {
	if cut, ok := errors.AsType[*remote.ConnError](cause); ok {
		cause = cut // which channel noticed is of no interest
	}
	l.cancel(signal.NotEOF(cause))
}

// Send queues a message, as JSON. It does not wait. One that is too large breaks the link.
func (l *Link) Send(message any) {
	encoded, err := json.Marshal(message)
	switch {
	case err != nil:
		l.Break(err)
	case len(encoded) > MaxMessage:
		l.Break(fmt.Errorf("a control message has %d bytes, and the limit is %d", len(encoded), MaxMessage))
	case l.ctx.Err() == nil:
		l.outbox.Put(encoded)
	}
}

// drain passes on what is sent, until the link breaks.
func (l *Link) drain(pass func([]byte) error) {
	for signal.Wait(l.ctx, l.outbox.Ready()) == nil {
		for _, message := range l.outbox.Take() {
			if err := pass(message); err != nil {
				l.Break(err)
				return
			}
		}
	}
}

// control is the pair of channels that carries a link's messages. It has a budget of
// its own, so that a job which has used up the worker's can still be cancelled.
type control struct {
	budget *pool.Global
	writer *exchange.Writer
	gate   *exchange.Gate
}

// open starts to speak the exchange's protocol on conn, which it takes.
func (l *Link) open(conn net.Conn, config Config) (c control, err error) {
	settings := exchange.DefaultConfig()
	settings.MaxRecordSize, settings.FlushTimeout, settings.GrowBuffers = MaxMessage, 0, false
	sizes := pool.DefaultConfig()
	sizes.SegmentSize, sizes.Memory = config.SegmentSize, 32*int64(config.SegmentSize)
	if c.budget, err = pool.NewGlobal(sizes); err != nil {
		return c, errors.Join(err, conn.Close())
	}
	if l.Conn, err = remote.Open(l.ctx, conn, c.budget, config.Remote); err != nil {
		return c, err
	}
	if c.writer, err = exchange.NewWriter(c.budget, 1, settings); err != nil {
		return c, err
	}
	if err = l.Conn.Offer(controlName, c.writer.Channel(0)); err != nil {
		return c, err
	}
	incoming, err := l.Conn.Request(controlName)
	if err != nil {
		return c, err
	}
	c.gate, err = exchange.NewGate(c.budget, []*exchange.Channel{incoming}, settings)
	return c, err
}

// carry moves messages both ways until the link breaks.
func (l *Link) carry(c control, receive func([]byte) error) {
	var sending sync.WaitGroup
	defer sending.Wait()
	sending.Go(func() { l.drain(func(message []byte) error { return c.writer.Write(l.ctx, 0, message) }) })
	for {
		message, err := c.gate.Read(l.ctx)
		if err == nil {
			err = receive(message)
		}
		if err != nil {
			l.Break(err)
			return
		}
	}
}

func (l *Link) release(c control) {
	closeIfMade(l.Conn)
	closeIfMade(c.gate)
	closeIfMade(c.writer)
	closeIfMade(c.budget)
}

func closeIfMade[T any, P interface {
	*T
	io.Closer
}](p P) {
	if p != nil {
		_ = p.Close() // the link has its cause already
	}
}
