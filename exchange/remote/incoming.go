package remote

import (
	"errors"
	"fmt"
	"io"
	"math"
	"time"

	"go.uber.org/atomic"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/internal/channel"
)

// An incoming is a channel that this end has requested. It is the link of an inlet.
type incoming struct {
	conn  *Conn
	name  Name
	inlet *channel.Inlet
	turn  turn

	id      uint32 // set before started
	started atomic.Bool
	ended   atomic.Bool // the end frame has arrived

	// These belong to whoever fills a batch.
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
		in.inlet.Queue.Terminate(in.conn.errorOn(in.name, err))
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
		return fmt.Errorf("the peer allows %d channels at once (remote.Config.MaxChannels)", c.peer.MaxChannels)
	case c.nextID == math.MaxUint32:
		return errors.New("the connection has used up its channel numbers")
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

func (in *incoming) RoundTrip() time.Duration { return in.conn.pacer.roundTrip.Load() }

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
		b.addControl(descriptor{kind: kindRequest, channel: in.id}, appendName(b.controls, in.name))
	}
	if err := in.inlet.Queue.Err(); err != nil {
		in.addClose(b, err)
	} else if grant, news := in.inlet.Announce(); news {
		b.addGrant(in.id, &grant)
	}
}

func (in *incoming) addClose(b *batch, err error) {
	in.closed = true
	in.conn.unregister(in) // in case it closed before it had started
	switch {
	case in.conn.isOwnError(err): // the goodbye stands for that
	case err == channel.ErrCorrupt: //nolint:errorlint // never wrapped
		b.err = violation("channel %v: %v", in.name, err)
	case err == io.EOF: //nolint:errorlint // a failure may wrap anything
		b.addReason(kindClose, in.id, reason{flags: reasonComplete})
	default:
		b.addReason(kindClose, in.id, reasonFor(err))
	}
}

// apply takes the frame's delivery, whatever it returns.
func (in *incoming) apply(f *frame) (err error) {
	switch {
	case f.kind == kindFail:
		in.inlet.Queue.Terminate(in.conn.peerError("writer", in.name, parseReason(&f.descriptor, f.payload)))
	case in.ended.Load():
		f.delivery.Release()
		err = errors.New("it goes on after its end")
	case f.kind == kindData:
		in.inlet.Deliver(&f.delivery, int(min(f.extra, math.MaxInt32)), f.statedBacklog())
	case f.kind == kindBacklog:
		in.inlet.State(f.statedBacklog())
	case f.kind == kindYield:
		err = in.inlet.Yield(int(int32(f.value)), f.flags == flagIdle)
	case f.kind == kindMarker:
		in.inlet.Mark(parseMarker(f.flags, f.payload))
	case in.inlet.IsOpen():
		err = errors.New("it ends inside a segment")
	default:
		in.ended.Store(true)
		in.inlet.Queue.End()
	}
	if err != nil {
		return violation("channel %v: %v", in.name, err)
	}
	return nil
}
