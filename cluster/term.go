package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/headrace/headrace/checkpoint"
	"github.com/headrace/headrace/cluster/internal/registry"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/internal/recovery"
	"github.com/headrace/headrace/restart"
)

// A record is what a leader leaves in etcd for its successor.
type record struct {
	History recovery.History `json:"history"`
	// Leader is 0 if it has resigned. Otherwise its loss costs the job an attempt.
	Leader     registry.ID `json:"leader,omitzero"`
	LeaderName string      `json:"leaderName,omitzero"`
}

// A term is what a leader knows of its time in office.
type term struct {
	inherited record
	// gatherUntil is how long it waits for workers to join.
	gatherUntil time.Time
	started     bool // its first machine
	underway    bool // it no longer waits for Config.Workers
	committing  bool // the regions run once more, to commit
	// concluded is the history of its last machine, once that has ended.
	concluded recovery.History
	spent     map[failover.Partition]bool
}

// takeOffice waits to be elected, and then opens what its predecessor has left.
func (l *leader) takeOffice() {
	select {
	case <-l.session.Elected():
	case <-l.ctx.Done():
		return
	}
	// A view without the predecessor has any result that it published.
	view := l.session.View()
	for ; view.Members[0].ID != l.session.Self().ID; view = l.session.View() {
		if !l.awaitNext(view) {
			return
		}
	}
	if l.resultIn(view) != nil {
		return
	}
	t, coordinator, err := l.inherit(view)
	if err != nil {
		l.post(func() { l.publish(err) })
		return
	}
	l.post(func() {
		l.mu.Lock()
		l.term, l.coordinator = t, coordinator
		l.mu.Unlock()
	})
	l.work.Go(func() { l.coordinate(coordinator) })
	defer time.AfterFunc(time.Until(t.gatherUntil), func() { l.post(l.startIfGathered) }).Stop()
	for ok := true; ok; ok = l.awaitNext(view) {
		view = l.session.View()
		l.post(l.startIfGathered)
	}
}

func (l *leader) awaitNext(view registry.View) bool {
	select {
	case <-view.Outdated.Done():
		return true
	case <-l.ctx.Done():
		return false
	}
}

func (l *leader) inherit(view registry.View) (*term, *checkpoint.Coordinator, error) {
	t := &term{gatherUntil: time.Now().Add(patience(l.session)), spent: map[failover.Partition]bool{}}
	encoded, err := l.history.Get(l.ctx)
	if err == nil {
		err = json.Unmarshal(encoded, &t.inherited)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, nil, fmt.Errorf("the job's history in etcd: %w", err)
	}
	if t.inherited.Leader != 0 && view.ResultAt > t.inherited.Leader {
		// That run has ended, so this one has the whole allowance of restarts.
		t.inherited = record{History: recovery.History{Attempts: t.inherited.History.Attempts}}
		// A finished job only repeats its commits, and the workers that it had may never come back.
		t.underway = errors.Is(decodeResult(view.Result), errFinished)
	}

	var coordinator *checkpoint.Coordinator
	store := fencedStore{l.config.Store, l.session.Cell(registry.Head)}
	deliver := func(order checkpoint.Order) { l.post(func() { l.deliver(order) }) }
	err = restart.Run(l.ctx, l.settings.Supervisor.Strategy, func(ctx context.Context) (err error) {
		if coordinator, err = checkpoint.NewCoordinator(ctx, store, l.graph, l.settings.Checkpoint, deliver); errors.Is(err, fs.ErrNotExist) {
			return restart.Permanent(err)
		}
		return err
	})
	if err != nil {
		return nil, nil, fmt.Errorf("opening the job's checkpoints: %w", err)
	}
	t.inherited.History.Attempts = max(t.inherited.History.Attempts, coordinator.PriorAttempts(), l.settings.Supervisor.PriorAttempts)
	return t, coordinator, nil
}

// coordinate makes a store that keeps failing a failure of the job, for the strategy to judge.
func (l *leader) coordinate(coordinator *checkpoint.Coordinator) {
	for err := coordinator.Run(l.ctx); err != nil; err = coordinator.Run(l.ctx) {
		l.post(func() { l.tell(recovery.Report{Kind: recovery.JobFailed, Fault: recovery.Classify(l.ctx, err)}) })
	}
}

// startIfGathered waits for the workers that are still stopping the last leader's tasks, or
// the first to join would get them all. One without a link may be dead, with lease to spare.
func (l *leader) startIfGathered() {
	if l.term == nil || l.term.started || l.resigning {
		return
	}
	absent := func(m registry.Member) bool { return !l.seats.has(m.ID) && l.mesh.Reaches(m.ID) }
	if slices.ContainsFunc(l.session.View().Members, absent) && time.Now().Before(l.term.gatherUntil) {
		return
	}
	l.term.started = true
	l.startMachine(l.term.inherited.History)
	if last := l.term.inherited; last.Leader != 0 {
		l.tell(recovery.Report{Kind: recovery.JobFailed, Fault: &recovery.Fault{Err: fmt.Errorf("leader %q was lost", last.LeaderName)}})
	}
}

func (l *leader) startMachine(history recovery.History) {
	s := l.settings.Supervisor
	l.attempts = make([]*attempt, l.graph.NumRegions())
	l.machine = recovery.New(l.graph, recovery.Config{
		Strategy: s.Strategy, Planner: s.Planner, BudgetPerRegion: s.BudgetPerRegion, Place: l.place, History: history,
		// A silent worker is not stuck, and not the last word on a cause: its link will break first.
		Grace:     s.Grace + 2*l.config.Remote.Timeout,
		CauseWait: max(s.CauseWait, patience(l.session)),
	})
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ledger = new(recovery.NewLedger(l.graph))
	l.machine.Publish(l.ledger)
}

func (l *leader) saveHistory() {
	self := l.session.Self()
	r := record{l.machine.History(), self.ID, self.Name}
	l.chores.Put(func() {
		if err := write(l.ctx, l.history, r); err != nil {
			l.end(err) // no attempt may start that it does not count
		}
	})
}

func write(ctx context.Context, cell *registry.Cell, value any) error {
	encoded, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return cell.Set(ctx, encoded)
}

// conclude acts on a machine that has nothing left to run.
func (l *leader) conclude(outcome error) {
	history := l.machine.History()
	l.machine, l.term.concluded = nil, history
	switch {
	case l.resigning && errors.Is(outcome, errResigned):
		l.resign(history)
	case outcome != nil || l.term.committing:
		l.publish(outcome)
	default:
		l.work.Go(func() {
			err := l.coordinator.End(l.ctx)
			l.post(func() {
				if l.term.committing = err == nil && l.plan.CommitsAtEnd(); !l.term.committing {
					l.publish(err)
				} else if !l.resigning {
					l.startMachine(history)
				}
			})
		})
	}
}

// publish ends the job for every worker, this one included. It is fenced, since a leader
// that has been replaced can see errors that are none of the job's.
func (l *leader) publish(failure error) {
	r := result{Leader: l.config.Name}
	if l.result = errFinished; failure != nil {
		l.result, r.Failure = failure, &recovery.Fault{Err: failure, Permanent: restart.IsPermanent(failure)}
	}
	l.chores.Put(func() {
		if err := write(l.ctx, l.session.Cell(registry.Result), r); err != nil {
			l.end(err)
		}
	})
}
