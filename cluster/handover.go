package cluster

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/headrace/headrace/internal/recovery"
)

var errResigned = errors.New("the leader is handing the job over")

// handOver moves a worker's tasks once they have been checkpointed. If it is the
// leader's own worker, every task stops, since a successor starts them all.
func (l *leader) handOver(from *seat) {
	from.leaving = true
	own := from.link.Peer.ID == l.session.Self().ID
	l.resigning = l.resigning || own
	if l.machine == nil {
		l.evict(from, own)
		return
	}
	ctx, cancel := context.WithTimeout(l.ctx, l.config.HandOver)
	var saving sync.WaitGroup
	if own && l.settings.Checkpoint.Interval > 0 {
		// This only ends the periodic checkpoints. To wait here would be to wait for regions that are not running.
		now, stop := context.WithCancel(ctx)
		stop()
		_ = l.coordinator.Stop(now)
	}
	for _, a := range l.attempts {
		if a != nil && (own || slices.Contains(a.seats, from)) && l.plan.CanCheckpoint(a.region) {
			saving.Go(func() { l.saveAndSettle(ctx, a) })
		}
	}
	l.work.Go(func() {
		defer cancel()
		saving.Wait()
		l.post(func() { l.evict(from, own) })
	})
}

// saveAndSettle takes a checkpoint of an attempt, and waits until its tasks have
// committed that. It gives up if the attempt ends, or ctx does.
func (l *leader) saveAndSettle(ctx context.Context, a *attempt) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(a.ctx, cancel)()
	if a.ctx.Err() != nil {
		return
	}
	if err := l.coordinator.Take(ctx, a.region); err != nil {
		l.post(func() {
			if !a.finished {
				slog.Warn("tasks are handed over without a checkpoint, and will repeat their work since the last", "region", a.region, "error", err)
			}
		})
		return
	}
	for _, seat := range a.seats {
		settled := make(chan struct{})
		l.post(func() { // behind the commits, which have been posted
			l.tokens++
			l.settling[l.tokens] = settled
			a.send(seat, toWorker{Settle: &settle{a.region, l.tokens}})
		})
		select {
		case <-settled:
		case <-ctx.Done():
			return
		}
	}
}

func (l *leader) evict(from *seat, own bool) {
	switch {
	case !own:
		from.evicted = true
		l.tell(recovery.Report{Kind: recovery.WorkerLeaving, Worker: from.id})
		l.dismissIdle()
	case l.machine != nil:
		l.tell(recovery.Report{Kind: recovery.JobStopped, Fault: &recovery.Fault{Err: errResigned}})
	case l.term != nil && l.term.started && l.result == nil:
		l.resign(l.term.concluded)
	case l.result != nil: // it is being published, if etcd is there
		l.work.Go(func() {
			ctx, cancel := context.WithTimeout(l.ctx, l.config.HandOver)
			defer cancel()
			<-ctx.Done()
			l.end(errLeft)
		})
	default:
		l.end(errLeft)
	}
}

// dismissIdle lets the workers go whose tasks have moved.
func (l *leader) dismissIdle() {
	for _, s := range l.seats.all {
		if s.evicted && len(s.required) == 0 {
			s.evicted = false
			s.tell(toWorker{Dismiss: true})
		}
	}
}

// resign tells the successor that the change of leader is no failure.
func (l *leader) resign(history recovery.History) {
	ctx, cancel := context.WithTimeout(l.ctx, max(l.config.HandOver, time.Second))
	context.AfterFunc(ctx, func() { l.end(errLeft) })
	l.chores.Put(func() {
		defer cancel()
		_ = write(ctx, l.history, record{History: history}) // or else it costs an attempt
	})
}
