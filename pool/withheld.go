package pool

import (
	"log/slog"
	"time"
)

// This file times a pool's wait for required segments that other pools still
// hold. It runs under ledger.mu.

// longWait is when such a wait is logged.
const longWait = 10 * time.Second

// A withholding lasts from a refusal until a segment comes, from the budget or by
// a release of the pool's own. Stats reads the first two fields without a lock.
type withholding struct {
	earlier      time.Duration // the sum of the pool's earlier ones
	since        time.Time     // zero if this only stands for those
	warn, expire *time.Timer   // either may be nil
	overdue      bool
}

func (w *withholding) isUnderWay() bool { return w != nil && !w.since.IsZero() }

func (w *withholding) total() time.Duration {
	switch {
	case w == nil:
		return 0
	case w.isUnderWay():
		return w.earlier + time.Since(w.since)
	}
	return w.earlier
}

// isOverdue reports whether a refusal should be ErrRequestTimeout.
func (w *withholding) isOverdue() bool { return w != nil && w.overdue }

func (l *ledger) beginWithholding(p *Local) {
	if p.withheld.Load() {
		return
	}
	w := &withholding{earlier: p.withholding.Load().total(), since: time.Now()}
	p.withholding.Store(w)
	p.withheld.Store(true)
	if !p.warned {
		w.warn = time.AfterFunc(longWait, func() { l.warn(p, w) })
	}
	if timeout := l.config.RequestTimeout; timeout != NoTimeout {
		w.expire = time.AfterFunc(timeout, func() { l.expire(p, w) })
	}
}

func (l *ledger) endWithholding(p *Local) {
	if !p.withheld.Load() {
		return
	}
	p.withheld.Store(false)
	w := p.withholding.Load()
	total := w.total()
	p.withholding.Store(&withholding{earlier: total})
	l.withheld += total - w.earlier
	for _, timer := range []*time.Timer{w.warn, w.expire} {
		if timer != nil {
			timer.Stop()
		}
	}
}

func (l *ledger) expire(p *Local, w *withholding) {
	l.mu.Lock()
	defer l.unlock()
	w.overdue = true
	l.line.touch(p)
	l.notifyLater(p)
}

func (l *ledger) warn(p *Local, w *withholding) {
	l.mu.Lock()
	due := p.withholding.Load() == w
	p.warned = p.warned || due
	required, held := p.standing.Required, p.Held()
	l.mu.Unlock()
	if due {
		slog.Warn("a pool is waiting for required buffers that other pools still hold; a larger pool.Config.Memory avoids that",
			"waited", longWait, "required", required, "held", held, "total", l.total)
	}
}
