package remote

import (
	"fmt"
	"sync"
	"time"

	"go.uber.org/atomic"

	"github.com/headrace/headrace/internal/fifo"
)

// A watchdog sends keep-alives, and ends a connection that has stopped moving.
// It looks at counters a few times per timeout, which costs the data path
// nothing, where a deadline would be set for every read and write.
type watchdog struct {
	conn   *Conn
	turn   fifo.Turn[speaker]
	writes atomic.Uint32 // odd while a write is under way

	mu             sync.Mutex
	timer          *time.Timer // nil once stopped
	period         time.Duration
	heard, written progressSeen
}

type progressSeen struct {
	count int64
	at    time.Time
}

// stillFor returns how long count has not changed.
func (p *progressSeen) stillFor(count int64, now time.Time) time.Duration {
	if count != p.count {
		*p = progressSeen{count, now}
	}
	return now.Sub(p.at)
}

func (w *watchdog) start(c *Conn) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.conn, w.turn.Member = c, w
	// At least four looks for either end's timeout, and a whole number for ours.
	looks := divideUp(4*c.config.Timeout, min(c.config.Timeout, c.peer.Timeout))
	w.period = divideUp(c.config.Timeout, looks)
	w.heard.at, w.written.at = time.Now(), time.Now()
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
	c, now, writes := w.conn, time.Now(), w.writes.Load()
	sinceWrite := w.written.stillFor(int64(writes), now)
	switch {
	case w.heard.stillFor(c.bytesReceived.Load(), now) >= c.config.Timeout:
		return fmt.Errorf("%w: it has sent nothing for %v", ErrTimeout, c.config.Timeout)
	case writes%2 == 1 && sinceWrite >= c.config.Timeout:
		return fmt.Errorf("%w: it has left a write unread for %v", ErrTimeout, c.config.Timeout)
	case writes%2 == 0 && sinceWrite > 0:
		c.speak(&w.turn)
	}
	w.timer.Reset(w.period)
	return nil
}

// fill makes the sender write a batch even if it is empty.
func (w *watchdog) fill(b *batch) { b.due = true }
