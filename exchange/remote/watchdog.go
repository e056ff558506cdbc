package remote

import (
	"fmt"
	"sync"
	"time"

	"go.uber.org/atomic"
)

// A watchdog sends keep-alives, and ends a connection that has stopped moving.
// It looks at counters a few times per timeout, which costs the data path
// nothing, where a deadline would be set for every read and write.
type watchdog struct {
	conn    *Conn
	writing atomic.Bool
	// These count the batches that have arrived without data, and the reads of data.
	// The peer's word on what it has received can be far behind data, but not behind the rest.
	bareBatches, data atomic.Uint32

	mu             sync.Mutex
	timer          *time.Timer // nil once stopped
	period         time.Duration
	heard, taken   progressSeen
	bareWhenUnread uint32
}

type progressSeen struct {
	count int64
	at    time.Duration
}

// stillFor returns how long count has not changed.
func (p *progressSeen) stillFor(count int64, now time.Duration) time.Duration {
	if count != p.count {
		*p = progressSeen{count, now}
	}
	return now - p.at
}

func (w *watchdog) start(c *Conn) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.conn = c
	// At least four looks for either end's timeout, and a whole number for ours.
	looks := divideUp(4*c.config.Timeout, min(c.config.Timeout, c.peer.Timeout))
	w.period = divideUp(c.config.Timeout, looks)
	w.timer = time.AfterFunc(w.period, func() { c.end(w.check()) })
}

func divideUp(a, b time.Duration) time.Duration { return (a + b - 1) / b }

func (w *watchdog) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.timer.Stop()
	w.timer = nil
}

func (w *watchdog) check() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.timer == nil {
		return nil
	}
	c := w.conn
	switch now := c.now(); {
	case w.heard.stillFor(c.bytesReceived.Load(), now) >= c.config.Timeout:
		return fmt.Errorf("%w: it has sent nothing for %v", ErrTimeout, c.config.Timeout)
	case w.unreadFor(now) >= c.config.Timeout:
		return fmt.Errorf("%w: it has read nothing for %v", ErrTimeout, c.config.Timeout)
	}
	c.speak(&c.pacer.turn)
	c.mu.Lock()
	c.forgetOld()
	c.mu.Unlock()
	w.timer.Reset(w.period)
	return nil
}

// unreadFor returns how long the peer has kept us waiting, while it had the chance to say that it reads on.
func (w *watchdog) unreadFor(now time.Duration) time.Duration {
	arrived, awaited := w.conn.pacer.arrived()
	still, bare := w.taken.stillFor(arrived+int64(w.data.Load()), now), w.bareBatches.Load()
	switch {
	case still == 0:
		w.bareWhenUnread = bare
	case bare != w.bareWhenUnread && (awaited || w.writing.Load()):
		return still
	}
	return 0
}
