package remote

import (
	"fmt"
	"io"
	"math"

	"go.uber.org/atomic"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/internal/channel"
	"github.com/headrace/headrace/internal/fifo"
)

// An incoming is a channel that this end has requested. It produces into an inlet.
type incoming struct {
	conn  *Conn
	name  Name
	inlet *channel.Inlet
	turn  fifo.Turn[speaker]

	id      uint32 // set before started
	started atomic.Bool
	ended   atomic.Bool // the end frame has arrived

	// These belong to the sender goroutine.
	requested, closed bool
}

// Request returns the channel that the peer offers under a name, now or later,
// to give to [exchange.NewGate]. Nothing is sent, and nothing held, until a gate
// has it. If the connection has ended by then, that gate's read fails.
func (c *Conn) Request(name Name) (*exchange.Channel, error) {
	if err := name.validate(); err != nil {
		return nil, err
	}
	in := &incoming{conn: c, name: name}
	in.turn.Member = in
	in.inlet = channel.NewInlet(in, c.segmentSize)
	return (*exchange.Channel)(in.inlet.Queue), nil
}

func (in *incoming) Start() {
	if err := in.conn.register(in); err != nil {
		in.inlet.Queue.Terminate(err)
		return
	}
	in.started.Store(true)
	in.News()
}

func (c *Conn) register(in *incoming) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.err != nil:
		return c.err
	case len(c.receiving) >= c.peer.MaxChannels:
		return fmt.Errorf("cannot request %v: the peer allows %d channels at once (remote.Config.MaxChannels)", in.name, c.peer.MaxChannels)
	case c.nextID == math.MaxUint32:
		return fmt.Errorf("cannot request %v: the connection has used up its channel numbers", in.name)
	}
	in.id = c.nextID
	c.nextID++
	c.receiving[in.id] = in
	return nil
}

func (in *incoming) News() {
	if in.started.Load() {
		in.conn.speak(&in.turn)
	}
}

// Closed frees the channel's place at once, for a restart that needs it. The
// close frame is in line ahead of any later request.
func (in *incoming) Closed() {
	if in.started.Load() {
		in.conn.speak(&in.turn)
		in.conn.unregister(in)
	}
}

func (c *Conn) unregister(in *incoming) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.receiving, in.id)
}

func (in *incoming) fill(b *batch) {
	if in.closed {
		return
	}
	if !in.requested {
		in.requested = true
		b.addControl(descriptor{kind: kindRequest, channel: in.id, value: uint32(in.inlet.Exclusive())}, appendName(b.controls, in.name))
	}
	if err := in.inlet.Queue.Err(); err != nil {
		in.addClose(b, err)
	} else if credits, progress, news := in.inlet.Announce(); news {
		b.addControl(descriptor{kind: kindCredit, channel: in.id, value: uint32(credits)}, appendProgress(b.controls, progress))
	}
}

func (in *incoming) addClose(b *batch, err error) {
	in.closed = true
	in.conn.unregister(in) // in case it closed before it had started
	switch err {
	case in.conn.Err(): //nolint:errorlint // the goodbye stands for that very error
	case channel.ErrCorrupt:
		b.err = violation("channel %d: %v", in.id, err)
	case io.EOF:
		b.add(descriptor{kind: kindClose, flags: reasonComplete, channel: in.id}, nil)
	default:
		b.addReason(kindClose, in.id, err)
	}
}
