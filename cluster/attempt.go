package cluster

import (
	"context"
	"slices"

	"github.com/headrace/headrace/checkpoint"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/internal/recovery"
)

// An attempt is the leader's view of one attempt of a region. Nothing is sent for it
// until its number is durable and its states are known.
type attempt struct {
	region failover.Region
	number int
	// ctx ends when it has been cancelled or has finished.
	ctx      context.Context
	cancel   context.CancelFunc
	finished bool
	seats    []*seat

	begun bool
	// These wait until it has begun.
	parts []pendingPart
	held  []func()
}

type pendingPart struct {
	seat  *seat
	tasks []failover.Task
	start start
}

func (a *attempt) send(to *seat, m toWorker) {
	if a.begun {
		to.tell(m)
	} else {
		a.held = append(a.held, func() { to.tell(m) })
	}
}

func (l *leader) start(answer recovery.Answer) {
	a := l.attempts[answer.Region]
	if a == nil || a.number != answer.Attempt {
		a = &attempt{region: answer.Region, number: answer.Attempt}
		a.ctx, a.cancel = context.WithCancel(l.ctx)
		l.attempts[a.region] = a
		l.chores.Put(func() {
			restore, err := l.coordinator.Begin(l.ctx, a.region, a.number)
			if err != nil {
				l.abort(err)
				return
			}
			l.post(func() { l.begin(a, restore) })
		})
	}
	p := pendingPart{seat: l.seats.byID(answer.Worker), start: start{Answer: answer, Hosts: map[failover.Task]host{}}}
	locate := func(t failover.Task) {
		at := l.machine.Where(t)
		if seat := l.seats.byID(at.Worker); seat != nil {
			p.start.Hosts[t] = host{seat.link.Peer.ID, at.Attempt}
		}
	}
	located := map[failover.Span]bool{}
	for t := range l.graph.Tasks(a.region) {
		if locate(t); l.machine.Where(t).Worker != answer.Worker {
			continue
		}
		p.tasks = append(p.tasks, t)
		for link := range l.graph.Inputs(t) {
			if link.Exchange == failover.Blocking && !located[link.Producers] {
				located[link.Producers] = true
				for producer := range link.Producers.Tasks() {
					locate(producer)
				}
			}
		}
	}
	a.seats, a.parts = append(a.seats, p.seat), append(a.parts, p)
}

func (l *leader) begin(a *attempt, restore checkpoint.Restore) {
	if a.ctx.Err() != nil {
		l.coordinator.Cancel(a.region, a.number) // again, as Begin may have come after
		return
	}
	for _, p := range a.parts {
		var operators []string
		for _, t := range p.tasks {
			operator, index := l.graph.Locate(t)
			if restore.Rescaled && slices.Contains(operators, operator) {
				continue // its tasks all get the same states
			}
			operators = append(operators, operator)
			states, _ := restore.For(operator, index)
			for _, state := range states {
				p.seat.tell(toWorker{Restore: &state})
			}
		}
		p.start.Rescaled = restore.Rescaled
		p.seat.tell(toWorker{Start: &p.start})
	}
	for _, send := range a.held {
		send()
	}
	a.begun, a.parts, a.held = true, nil, nil
}

func (l *leader) cancel(answer recovery.Answer) {
	a, seat := l.attempts[answer.Region], l.seats.byID(answer.Worker)
	if l.drop(a); a.begun {
		seat.tell(toWorker{Obey: &answer})
		return
	}
	// The worker has not heard of it, and with etcd away might not within the grace period.
	l.post(func() {
		seat.release(a.region)
		l.tell(recovery.Report{Kind: recovery.PartEnded, PartID: answer.PartID})
	})
}

// drop stops waiting for an attempt, if there is one.
func (l *leader) drop(a *attempt) {
	if a != nil && (a.finished || a.ctx.Err() == nil) {
		a.finished = false
		a.cancel()
		l.coordinator.Cancel(a.region, a.number)
	}
}

func (l *leader) deliver(order checkpoint.Order) {
	task, err := l.graph.Task(order.Operator, order.Index)
	if err != nil || l.machine == nil {
		return
	}
	if a := l.attempts[l.graph.RegionOf(task)]; a != nil && a.number == order.Attempt && a.ctx.Err() == nil {
		a.send(l.seats.byID(l.machine.Where(task).Worker), toWorker{Order: &order})
	}
}
