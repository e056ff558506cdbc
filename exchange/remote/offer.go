package remote

import (
	"errors"
	"fmt"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/internal/channel"
)

// maxReasons is how many readers that left early have their own words kept.
const maxReasons = 1024

// A pairing is where the offer and the request for a stream's latest attempt
// meet, in either order. It is guarded by Conn.mu.
type pairing struct {
	attempt int
	queue   *channel.Queue // once offered
	out     *outgoing      // once requested
	failure error          // of a reader that left before the offer came
}

// Offer lets the peer read a writer's channel under a name, and takes the
// channel. It does not wait: until the peer asks, records queue as for a slow
// reader. If the connection has ended, or a later attempt is known, the channel
// fails, and Offer returns that error too.
func (c *Conn) Offer(name Name, offered *exchange.Channel) error {
	q := (*channel.Queue)(offered)
	if err := name.validate(); err != nil {
		return err
	}
	switch {
	case q == nil || q.Inlet != nil:
		return errors.New("only a writer's channel can be offered")
	case q.SegmentSize != c.segmentSize:
		return fmt.Errorf("the channel has segments of %d bytes, and the connection of %d", q.SegmentSize, c.segmentSize)
	}
	if err := q.Claim(); err != nil {
		return err
	}

	c.mu.Lock()
	p, outdated, err := c.pairingFor(name)
	var out *outgoing
	switch {
	case err != nil:
	case p.queue != nil:
		c.mu.Unlock()
		q.Unclaim()
		return fmt.Errorf("%v is already on offer", name)
	case p.failure != nil:
		err = p.failure
		c.forget(name)
	default:
		p.queue, out = q, p.out
	}
	c.mu.Unlock()

	outdated.supersede()
	if err != nil {
		q.Terminate(err)
	} else if out != nil {
		out.pair(q)
	}
	return err
}

// pairingFor returns the pairing of a name, and the one that it has put out of date, if any.
func (c *Conn) pairingFor(name Name) (p *pairing, outdated pairing, err error) {
	if c.err != nil {
		return nil, outdated, c.err
	}
	p = c.offers[name.stream()]
	switch {
	case p == nil:
	case p.attempt > name.Attempt:
		return nil, outdated, ErrSuperseded
	case p.attempt == name.Attempt:
		return p, outdated, nil
	default:
		outdated = *p
		c.forget(name)
	}
	p = &pairing{attempt: name.Attempt}
	c.offers[name.stream()] = p
	return p, outdated, nil
}

func (c *Conn) forget(name Name) {
	if c.offers[name.stream()].failure != nil {
		c.abandoned--
	}
	delete(c.offers, name.stream())
}

func (p pairing) supersede() {
	if p.queue != nil {
		p.queue.Terminate(&exchange.PeerError{Side: "reader", Cause: ErrSuperseded})
	} else if p.out != nil {
		p.out.refuse(ErrSuperseded)
	}
}

// onRequest runs on the receiver goroutine.
func (c *Conn) onRequest(id uint32, name Name, exclusive uint32) error {
	out := newOutgoing(c, id, name, exclusive)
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
	switch {
	case err != nil:
	case p.out != nil:
		err = fmt.Errorf("%v already has a reader", name)
	default:
		if p.failure != nil {
			p.failure = nil
			c.abandoned--
		}
		p.out, q = out, p.queue
	}
	c.mu.Unlock()

	outdated.supersede()
	if err != nil {
		out.refuse(err)
	} else if q != nil {
		out.pair(q)
	}
	return nil
}

// onClose ends a channel that the peer had requested. The cause is io.EOF if it read everything.
func (c *Conn) onClose(out *outgoing, cause error) (err error) {
	c.mu.Lock()
	delete(c.sending, out.id)
	var q *channel.Queue
	switch p := c.offers[out.name.stream()]; {
	case p == nil || p.out != out:
	case p.queue != nil:
		q = p.queue
		c.forget(out.name)
	default:
		err = c.abandon(p, cause)
	}
	c.mu.Unlock()
	out.closed.Store(true)
	if q != nil {
		q.Terminate(cause)
	}
	c.speakers.Remove(&out.turn)
	return err
}

// abandon remembers that a reader left, so that the writer that comes later does not wait for ever.
func (c *Conn) abandon(p *pairing, cause error) error {
	if c.abandoned >= c.config.MaxChannels {
		return violation("more than %d channels closed before they were offered (remote.Config.MaxChannels)", c.config.MaxChannels)
	}
	if c.abandoned >= maxReasons {
		cause = peerFailure("reader", reasonClosed, nil)
	}
	p.out, p.failure = nil, cause
	c.abandoned++
	return nil
}
