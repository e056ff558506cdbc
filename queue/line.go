package queue

import (
	"context"
	"math/bits"
	"slices"

	"github.com/headrace/headrace/internal/signal"
)

// A line is the producers that wait for room. Blocked calls are served in order,
// and while there are any, nobody else gets new memory. Whoever finds that there
// is room sets it aside for them, so the line is gone as soon as all of it fits.
type line struct {
	first, last *waiter
	length      int
	spare       *waiter
	// announcements are the channels of Available, smallest size first.
	announcements []announcement

	hard, soft interval // while there are waiters, and announcements
	refused    int64
}

// A waiter is a call that is blocked in line.
type waiter struct {
	request
	prev, next *waiter
	done       chan struct{} // has room for one token

	answered bool
	got      room
	err      error
}

type announcement struct {
	size  int
	ready chan struct{}
}

func (l *line) isOccupied() bool { return l.first != nil || len(l.announcements) > 0 }

func (l *line) push(r request) *waiter {
	w := l.spare
	if w != nil {
		l.spare = w.next
	} else {
		w = &waiter{done: make(chan struct{}, 1)}
	}
	*w = waiter{request: r, prev: l.last, done: w.done}
	if l.last == nil {
		l.first = w
	} else {
		l.last.next = w
	}
	l.last = w
	l.length++
	return w
}

func (l *line) remove(w *waiter) {
	if w.prev == nil {
		l.first = w.next
	} else {
		w.prev.next = w.next
	}
	if w.next == nil {
		l.last = w.prev
	} else {
		w.next.prev = w.prev
	}
	l.length--
}

// obtain answers a request, in line if it has to wait. The caller holds the
// producers' lock, and holds it again afterwards.
func (c *core) obtain(ctx context.Context, r request) (room, error) {
	c.out.Lock()
	news := c.news.Load()
	got, err := c.admitInTurn(r)
	if err != ErrWouldBlock || ctx == noWait { //nolint:errorlint // never wrapped
		if err == ErrWouldBlock { //nolint:errorlint // never wrapped
			c.line.refused++
		}
		c.out.Unlock()
		return got, err
	}
	w := c.line.push(r)
	if c.line.first == w {
		c.expect(news)
	}
	c.unlock()

	cause := signal.Wait(ctx, w.done)
	c.in.Lock()
	if got, err = w.got, w.err; !w.answered {
		c.out.Lock()
		c.line.remove(w)
		c.line.refused++
		c.serveAll()
		c.out.Unlock()
		err = cause
	}
	if cause != nil {
		signal.Poll(w.done)
	}
	w.next, c.line.spare = c.line.spare, w
	return got, err
}

// admitInTurn is admit for a request that has not waited, and so comes after those that have.
func (c *core) admitInTurn(r request) (room, error) {
	if c.line.first != nil && !c.wanted.Load() {
		c.serveAll() // there is news that attend has yet to act on
	}
	if c.line.first != nil && !c.refuses(r) {
		return room{}, ErrWouldBlock
	}
	return c.admit(r)
}

// Available returns a channel that is closed when a record of that size is worth
// trying: there is room for it, or it would fail with an error other than
// [ErrWouldBlock]. Call it again for each wait. Unlike a call that blocks, it holds
// no place in line, so others can take the room first.
func (c *core) Available(size int) <-chan struct{} {
	if size < UnknownSize || size > c.maxSize {
		return signal.Now
	}
	c.lock()
	defer c.unlock()
	news := c.news.Load()
	if _, err := c.admitInTurn(request{size: size, probe: true}); err != ErrWouldBlock { //nolint:errorlint // never wrapped
		return signal.Now
	}
	size = min(sizeClass(size), c.maxSize)
	i, found := slices.BinarySearchFunc(c.line.announcements, size, func(a announcement, size int) int { return a.size - size })
	if !found {
		c.line.announcements = slices.Insert(c.line.announcements, i, announcement{size, make(chan struct{})})
	}
	ready := c.line.announcements[i].ready
	c.expect(news)
	return ready
}

// sizeClass rounds up by at most a sixteenth, so that abandoned channels cannot pile up.
func sizeClass(size int) int {
	if size <= 0 {
		return size
	}
	return size | (1<<max(0, bits.Len(uint(size))-5) - 1)
}

// notified hears from the pool, perhaps inside a call that holds the locks.
func (c *core) notified() {
	c.news.Inc()
	c.poke()
}

// poke has the line served soon, if anybody waits. It may be called under any lock.
func (c *core) poke() {
	if c.wanted.Load() && c.wanted.CompareAndSwap(true, false) {
		go c.serve()
	}
}

func (c *core) attend() {
	c.lock()
	defer c.unlock()
	c.serveAll()
}

// serveAll answers everybody who need not wait any longer, under both locks.
func (c *core) serveAll() {
	news := c.news.Load()
	c.wanted.Store(false)
	l, blocked := &c.line, false
	for w := l.first; w != nil && (!blocked || c.finished); w = w.next {
		if blocked && !c.refuses(w.request) {
			continue
		}
		if w.got, w.err = c.admit(w.request); w.err == ErrWouldBlock { //nolint:errorlint // never wrapped
			blocked = true
			continue
		}
		w.answered = true
		l.remove(w)
		signal.Nudge(w.done)
	}
	for len(l.announcements) > 0 && (!blocked || c.finished) {
		a := l.announcements[0]
		if _, err := c.admit(request{size: a.size, probe: true}); err == ErrWouldBlock { //nolint:errorlint // never wrapped
			break
		}
		close(a.ready)
		l.announcements = slices.Delete(l.announcements, 0, 1)
	}
	if c.ending() != nil {
		c.alert().nudge()
	}
	c.expect(news)
}

// expect makes sure that those who wait hear of all that has happened since the
// pool's news were counted.
func (c *core) expect(news uint32) {
	c.keepOrder()
	waiters, announcements := c.line.first != nil, len(c.line.announcements) > 0
	c.line.hard.set(waiters, &c.in.clock)
	c.line.soft.set(announcements, &c.in.clock)
	if waiters || announcements || c.finished && c.ending() == nil {
		c.wanted.Store(true)
		if c.news.Load() != news {
			c.poke()
		}
	}
}
