package remote

import (
	"sync"
	"time"

	"go.uber.org/atomic"

	"github.com/headrace/headrace/internal/pace"
	"github.com/headrace/headrace/internal/signal"
)

// A pacer sends a connection's pings and answers the peer's. It is safe for concurrent use.
type pacer struct {
	roundTrip atomic.Duration // first, for 32-bit alignment
	conn      *Conn
	turn      turn

	mu     sync.Mutex
	rules  pace.Pacer
	isShut bool // data waits for a pong
	answer pace.Pong
}

func (p *pacer) init(c *Conn) { p.conn, p.turn.Member, p.rules = c, p, pace.New() }

// room returns how much data may be written now, and at a time.
func (p *pacer) room() (room, batch int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.rules.Room(), p.rules.Batch()
}

// seal counts a batch as sent, and ends it with a ping if one is due.
func (p *pacer) seal(b *batch) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if b.frames() > 0 {
		p.rules.Send(int64(len(b.header))+b.bytes, b.lastPiece)
	}
	if id, due := p.rules.Ping(p.conn.now()); due && !b.final {
		if b.frames() == 0 {
			p.rules.Send(countSize, 0)
		}
		p.rules.Send(descriptorSize, 0)
		b.add(descriptor{kind: kindPing, value: id})
	}
	if p.isShut = !b.isEmpty(); p.isShut && p.rules.Room() > 0 {
		signal.Nudge(p.conn.wake) // a pong has come since the batch was begun
	}
}

func (p *pacer) onPong(pong pace.Pong) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.rules.Pong(pong, p.conn.now()) {
		return violation("%d bytes reported received, which were not sent or are fewer than before", pong.Received)
	}
	if p.roundTrip.Store(p.rules.RoundTrip()); p.isShut {
		signal.Nudge(p.conn.wake)
	}
	return nil
}

func (p *pacer) onPing(id uint32) {
	p.mu.Lock()
	p.answer.Ping, p.answer.ArrivedAt = id, p.conn.now()
	p.mu.Unlock()
	p.conn.speak(&p.turn)
}

// fill adds a pong, which also serves as a keep-alive.
func (p *pacer) fill(b *batch) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.answer.Received, p.answer.Held = p.conn.bytesReceived.Load(), p.conn.now()-p.answer.ArrivedAt
	b.addPong(p.answer)
}

// arrived returns what the peer has confirmed, and whether data waits for it to confirm more.
func (p *pacer) arrived() (bytes int64, awaited bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.rules.Arrived(), p.isShut
}

// now returns the time by the connection's own clock.
func (c *Conn) now() time.Duration { return time.Since(c.opened) }
