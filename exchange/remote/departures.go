package remote

import (
	"container/list"
	"time"
)

const (
	// rememberFor is how long an end that left before the other came is remembered.
	rememberFor = 10 * time.Minute
	// maxTexts is how many of those have their own words kept.
	maxTexts = 1024
)

// A departure spares the end that comes later a wait without end.
type departure struct {
	reason
	wasReader bool
	at        time.Duration
	place     *list.Element
}

// departures lists the pairings that have one, oldest first. It is guarded by Conn.mu.
type departures struct{ list.List }

func (c *Conn) remember(p *pairing, why reason, wasReader bool) {
	if c.departures.Len() >= maxTexts && why.flags&reasonMask == reasonFailed {
		why.text = "it failed early, as did too many others to remember why"
	}
	p.left = &departure{why, wasReader, c.now(), c.departures.PushBack(p)}
	c.forgetOld()
}

func (d *departures) remove(p *pairing) {
	if p.left != nil {
		d.Remove(p.left.place)
		p.left = nil
	}
}

func (c *Conn) forgetOld() {
	for c.departures.Len() > 0 {
		oldest := c.departures.Front().Value.(*pairing)
		if c.departures.Len() <= max(c.config.MaxChannels, maxTexts) && c.now()-oldest.left.at < rememberFor {
			return
		}
		c.forget(oldest)
	}
}
