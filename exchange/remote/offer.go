package remote

import (
	"errors"
	"fmt"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/internal/channel"
)

// A pairing is where the offer and the request for a stream's latest attempt
// meet, in either order. It is guarded by Conn.mu.
type pairing struct {
	conn  *Conn
	name  Name
	queue *channel.Queue // once offered
	out   *outgoing      // once requested
	left  *departure     // of an end that left before the other came
}

// Offer lets the peer read a writer's channel under a name, and takes the
// channel. It does not wait: until the peer asks, records queue as for a slow
// reader. If the connection has ended, or a later attempt is known, the channel
// fails, and Offer returns that error too.
//
// An earlier offer of the same name that has no reader yet fails with
// [ErrSuperseded]. While one has a reader and has not ended, the name is refused.
func (c *Conn) Offer(name Name, offered *exchange.Channel) error {
	q := (*channel.Queue)(offered)
	if err := name.validate(); err != nil {
		return err
	}
	switch {
	case q == nil || len(channel.Inlets([]*channel.Queue{q})) > 0:
		return errors.New("only a writer's channel can be offered")
	case q.SegmentSize() != c.segmentSize:
		return fmt.Errorf("the channel has segments of %d bytes, and the connection of %d", q.SegmentSize(), c.segmentSize)
	}
	if err := q.Claim(); err != nil {
		return err
	}
	p, outdated, err := c.place(name, q)
	outdated.supersede()
	switch {
	case errors.Is(err, errInUse):
		q.Unclaim()
	case err != nil:
		q.Terminate(err)
	default:
		p.attach(q)
	}
	return err
}

var errInUse = errors.New("is being read from another writer")

func (c *Conn) place(name Name, q *channel.Queue) (p *pairing, outdated pairing, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	p, outdated, err = c.pairingFor(name)
	switch {
	case err != nil:
		return nil, outdated, c.errorOn(name, err)
	case p.left != nil && p.left.wasReader:
		err = c.peerError("reader", name, p.left.reason)
		c.forget(p)
		return nil, outdated, err
	case p.queue == nil:
		c.departures.remove(p)
	case p.out == nil:
		outdated = *p
		p = c.newPairing(name)
	case p.queue.HasEnded():
		p = c.newPairing(name) // its reader may go on, but no later one gets it
	default:
		return nil, outdated, c.errorOn(name, errInUse)
	}
	p.queue = q
	return p, outdated, nil
}

// attach gives the queue its consumer: the outgoing, or the pairing until there is one.
func (p *pairing) attach(q *channel.Queue) {
	q.Attach(p, false)
	p.conn.mu.Lock()
	out := p.out
	p.conn.mu.Unlock()
	if out != nil {
		out.pair(q)
	}
}

// Ready implements channel.Consumer.
func (p *pairing) Ready() {}

// Urgent lets go of a writer that has failed before its request.
func (p *pairing) Urgent() {
	c := p.conn
	c.mu.Lock()
	q := p.queue
	c.mu.Unlock()
	if q == nil || q.Err() == nil {
		return
	}
	why := reasonFor(q.Err())
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.offers[p.name.stream()] == p && p.queue == q && p.out == nil {
		p.queue = nil
		c.remember(p, why, false)
	}
}

// pairingFor returns the pairing of a name, and the one that it has put out of date, if any.
func (c *Conn) pairingFor(name Name) (p *pairing, outdated pairing, err error) {
	if c.err != nil {
		return nil, outdated, c.err
	}
	p = c.offers[name.stream()]
	switch {
	case p == nil:
	case p.name.compareAttempts(name) > 0:
		return nil, outdated, ErrSuperseded
	case p.name == name:
		return p, outdated, nil
	default:
		outdated = *p
		c.forget(p)
	}
	return c.newPairing(name), outdated, nil
}

func (c *Conn) newPairing(name Name) *pairing {
	p := &pairing{conn: c, name: name}
	c.offers[name.stream()] = p
	return p
}

func (c *Conn) forget(p *pairing) {
	c.departures.remove(p)
	delete(c.offers, p.name.stream())
}

func (p *pairing) supersede() {
	if p.queue != nil {
		p.queue.Terminate(p.conn.peerError("reader", p.name, reason{flags: reasonSuperseded}))
	} else if p.out != nil {
		p.out.refuse(reason{flags: reasonSuperseded})
	}
}

// onRequest runs on the receiver goroutine.
func (c *Conn) onRequest(id uint32, name Name) error {
	out := newOutgoing(c, id, name)
	c.mu.Lock()
	switch {
	case c.sending[id] != nil:
		c.mu.Unlock()
		return violation("channel %d is requested twice", id)
	case len(c.sending) >= c.config.MaxChannels:
		c.mu.Unlock()
		return violation("more than %d channels requested at once (remote.Config.MaxChannels)", c.config.MaxChannels)
	}
	c.sending[id] = out
	p, outdated, err := c.pairingFor(name)
	var q *channel.Queue
	var refusal *reason
	switch {
	case err != nil:
		refusal = new(reasonFor(err))
	case p.out != nil:
		refusal = new(reasonFor(fmt.Errorf("%v already has a reader", name)))
	case p.left != nil && !p.left.wasReader:
		refusal = &p.left.reason
		c.forget(p)
	default:
		c.departures.remove(p)
		p.out, q = out, p.queue
	}
	answer := c.answer
	c.mu.Unlock()

	outdated.supersede()
	switch {
	case refusal != nil:
		out.refuse(*refusal)
	case q != nil:
		out.pair(q)
	default:
		out.ask(answer)
	}
	return nil
}

// onClose ends a channel that the peer had requested.
func (c *Conn) onClose(out *outgoing, why reason) {
	c.mu.Lock()
	delete(c.sending, out.id)
	q := out.queue.Load()
	switch p := c.offers[out.name.stream()]; {
	case p == nil || p.out != out:
	case p.queue != nil:
		q = p.queue
		c.forget(p)
	default:
		p.out = nil
		c.remember(p, why, true)
	}
	c.mu.Unlock()
	out.close(q, why)
}
