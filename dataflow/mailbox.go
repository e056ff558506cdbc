package dataflow

import (
	"context"
	"errors"
	"sync"
	"time"

	"go.uber.org/atomic"

	"github.com/headrace/headrace/checkpoint"
	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/internal/signal"
)

// A mailbox gets a task's attention, wherever it waits. Posting never blocks.
type mailbox struct {
	due  atomic.Bool // there may be an order or a tick
	wake chan struct{}

	mu     sync.Mutex
	orders []checkpoint.Order
	tick   bool
	gate   *exchange.Gate
	unread *time.Timer // runs out if the orders are not taken
}

func (m *mailbox) post(order checkpoint.Order) {
	m.ring(func() { m.orders = append(m.orders, order) })
}

func (m *mailbox) postTick() { m.ring(func() { m.tick = true }) }

// attach has the mailbox interrupt a gate's loop, also for what it holds already.
func (m *mailbox) attach(gate *exchange.Gate) { m.ring(func() { m.gate = gate }) }

func (m *mailbox) ring(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change()
	m.due.Store(true)
	if signal.Nudge(m.wake); m.gate != nil {
		m.gate.Interrupt()
	}
}

// complainAfter calls complain if the orders that are there now stay for so long.
func (m *mailbox) complainAfter(patience time.Duration, complain func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.unread == nil && len(m.orders) > 0 {
		m.unread = time.AfterFunc(patience, complain)
	}
}

func (m *mailbox) take() (orders []checkpoint.Order, tick bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	orders, tick, m.orders, m.tick = m.orders, m.tick, nil, false
	m.due.Store(false)
	if m.unread != nil {
		m.unread.Stop()
		m.unread = nil
	}
	return orders, tick
}

// A postOffice has the mailboxes of a work, and knows whether its commits are done.
type postOffice struct {
	mu      sync.Mutex
	boxes   map[failover.Task]*mailbox
	commits int           // delivered, and not yet carried out
	failed  func() bool   // the attempt is over, and has not succeeded
	changed chan struct{} // made by a waiter, and closed for it
}

func newPostOffice() *postOffice { return &postOffice{boxes: map[failover.Task]*mailbox{}} }

func (p *postOffice) box(task failover.Task) *mailbox {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.boxes[task] == nil {
		p.boxes[task] = &mailbox{wake: make(chan struct{}, 1)}
	}
	return p.boxes[task]
}

func (p *postOffice) deliver(task failover.Task, order checkpoint.Order) {
	if order.Kind == checkpoint.Commit {
		p.update(func() { p.commits++ })
	}
	p.box(task).post(order)
}

func (p *postOffice) committed() { p.update(func() { p.commits-- }) }

// watch takes the context of the attempt.
func (p *postOffice) watch(ctx context.Context, unfinished func() bool) {
	p.update(func() { p.failed = func() bool { return ctx.Err() != nil && unfinished() } })
	context.AfterFunc(ctx, func() { p.update(func() {}) })
}

func (p *postOffice) update(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if change(); p.changed != nil {
		close(p.changed)
		p.changed = nil
	}
}

var errAttemptOver = errors.New("the attempt ended before it had committed")

func (p *postOffice) settle(ctx context.Context) error {
	for {
		p.mu.Lock()
		if p.changed == nil {
			p.changed = make(chan struct{})
		}
		commits, failed, changed := p.commits, p.failed, p.changed
		p.mu.Unlock()
		if failed != nil && failed() {
			return errAttemptOver
		} else if commits == 0 {
			return nil
		}
		if err := signal.Wait(ctx, changed); err != nil {
			return err
		}
	}
}
