package exchange

import (
	"sync"
	"sync/atomic"
	"time"
)

// A flusher hands published records over in time. Its timer runs only while
// something is unflushed. It is safe for concurrent use.
type flusher struct {
	timeout time.Duration
	fired   atomic.Uint32
	gate    atomic.Pointer[Gate] // whose loop may have a burst open

	mu        sync.Mutex
	unflushed []*cursor
	timer     *time.Timer
	stopped   bool
}

// Flush hands every record written so far to its reader.
func (w *Writer) Flush() {
	w.enter()
	defer w.leave()
	w.flushAll()
}

func (w *Writer) flushAll() {
	if w.publishBurst(); w.flusher.timeout > 0 {
		w.flusher.flushUnflushed()
		return
	}
	w.all.flush() // it has every queue
}

func (w *Writer) flush(c *cursor) {
	w.catchUp(c)
	c.flush()
}

// schedule sees to it that what has just been published is flushed in time.
func (f *flusher) schedule(c *cursor) {
	if f.timeout <= 0 {
		if f.timeout == 0 {
			c.flush()
		}
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if c.unflushed || f.stopped {
		return
	}
	c.unflushed, f.unflushed = true, append(f.unflushed, c)
	switch {
	case len(f.unflushed) > 1:
	case f.timer == nil:
		f.timer = time.AfterFunc(f.timeout, f.fire)
	default:
		f.timer.Reset(f.timeout)
	}
}

// flushUnflushed leaves the timer running, which is cheaper than to set it for the next record.
func (f *flusher) flushUnflushed() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, c := range f.unflushed {
		c.flush()
	}
}

func (f *flusher) fire() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.fired.Add(1)
	for _, c := range f.unflushed {
		c.unflushed = false
		c.tail.Raise() // the next record starts a new timeout
		c.flush()
	}
	f.unflushed = f.unflushed[:0]
	if g := f.gate.Load(); g != nil {
		g.attention.Store(1)
	}
}

func (f *flusher) stop() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.stopped = true; f.timer != nil {
		f.timer.Stop()
	}
}
