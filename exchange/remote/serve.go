package remote

import (
	"errors"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/internal/channel"
)

// Serve has answer called for each request of the peer's that has no offer, also
// for those that are waiting already. It is for data that can be read at any time,
// such as the partitions of package spill.
//
// A channel that answer returns is offered under the name. An error fails the
// peer's gate, which learns whether it is permanent or reports a lost partition.
// With neither, the request goes on waiting for [Conn.Offer].
//
// The connection receives nothing while answer runs, so that must not block. It
// may be called from two goroutines at once. A later Serve replaces it.
func (c *Conn) Serve(answer func(Name) (*exchange.Channel, error)) {
	var waiting []*outgoing
	c.mu.Lock()
	c.answer = answer
	for _, p := range c.offers {
		if p.out != nil && p.queue == nil {
			waiting = append(waiting, p.out)
		}
	}
	c.mu.Unlock()
	for _, out := range waiting {
		out.ask(answer)
	}
}

// ask looks for the channel of a request that has no offer.
func (out *outgoing) ask(answer func(Name) (*exchange.Channel, error)) {
	if answer == nil || out.refusal.Load() != nil {
		return
	}
	offered, err := answer(out.name)
	if err == nil && offered != nil {
		if err = out.conn.Offer(out.name, offered); err != nil && !errors.Is(err, channel.ErrAttached) {
			(*channel.Queue)(offered).Terminate(err) // nobody else would
		}
	}
	if err != nil {
		out.refuse(reasonFor(err))
	}
}
