package cluster

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/headrace/headrace/checkpoint"
	"github.com/headrace/headrace/cluster/internal/mailbox"
	"github.com/headrace/headrace/cluster/internal/mesh"
	"github.com/headrace/headrace/cluster/internal/registry"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/internal/recovery"
)

// A leader drives the job's recovery machine and its checkpoint coordinator. Every life
// has one, which idles until it is elected, and so loses no early word from a worker.
//
// One goroutine owns its fields, and never waits for etcd, the store or a peer. Others
// post functions to it.
type leader struct {
	*Worker
	session *registry.Session
	mesh    *mesh.Mesh
	inbox   *mailbox.Box[func()]
	// chores wait for etcd, one after the other: no attempt starts ahead of the history that counts it.
	chores  *mailbox.Box[func()]
	ctx     context.Context
	end     context.CancelCauseFunc
	work    sync.WaitGroup
	history *registry.Cell

	seats    seating
	memory   map[failover.Task]int64 // that each requires
	term     *term                   // nil until the store is open
	machine  *recovery.Machine       // nil while no task is to run
	now      time.Time
	attempts []*attempt // the last of each region
	settling map[int]chan struct{}
	tokens   int
	// resigning is true once this worker has asked to leave.
	resigning bool
	// result is errFinished or the job's error, once that is known.
	result error

	// The machine calls the user's code, which may ask for Stats. So the lock guards copies.
	mu          sync.Mutex
	ledger      *recovery.Ledger
	coordinator *checkpoint.Coordinator
}

func newLeader(w *Worker, session *registry.Session, links *mesh.Mesh) *leader {
	return &leader{
		Worker: w, session: session, mesh: links, inbox: mailbox.New[func()](), chores: mailbox.New[func()](),
		history: session.Cell(registry.History), settling: map[int]chan struct{}{},
		seats: seating{placedAt: map[failover.Region]recovery.Worker{}}, memory: map[failover.Task]int64{},
	}
}

func (l *leader) post(event func()) { l.inbox.Put(event) }

// run returns when ctx ends, or with why the life must.
func (l *leader) run(ctx context.Context) error {
	defer l.work.Wait()
	l.ctx, l.end = context.WithCancelCause(ctx)
	defer l.end(nil)
	l.work.Go(l.doChores)
	l.work.Go(l.takeOffice)
	alarm := time.NewTimer(0)
	defer alarm.Stop()
	for {
		select {
		case <-l.inbox.Ready():
		case <-alarm.C:
		case <-l.ctx.Done():
		}
		// The time is read first, so that no wait expires ahead of its report.
		l.now = time.Now()
		for _, event := range l.inbox.Take() {
			if l.ctx.Err() == nil { // or else the links are breaking for that reason
				event()
			}
		}
		if l.ctx.Err() != nil {
			return context.Cause(l.ctx)
		}
		if l.machine == nil {
			continue
		}
		l.machine.Expire(l.now)
		l.carryOut()
		l.machine.Decide(time.Now())
		l.carryOut()
		l.dismissIdle()
		if ended, err := l.machine.Result(); ended {
			l.conclude(err)
		} else if at, ok := l.machine.Deadline(); ok {
			alarm.Reset(time.Until(at))
		}
	}
}

func (l *leader) doChores() {
	for {
		select {
		case <-l.chores.Ready():
			for _, chore := range l.chores.Take() {
				chore()
			}
		case <-l.ctx.Done():
			return
		}
	}
}

// tell gives the machine a report of the leader's own making.
func (l *leader) tell(report recovery.Report) {
	if l.machine != nil {
		_ = l.machine.Tell(l.now, report) // it is well formed
	}
}

// abort ends the job, from any goroutine.
func (l *leader) abort(err error) {
	l.post(func() { l.tell(recovery.Report{Kind: recovery.JobStopped, Fault: &recovery.Fault{Err: err}}) })
}

func (l *leader) hear(link *mesh.Link, m *toLeader) {
	seat := l.seats.byLink(link)
	var err error
	switch {
	case seat == nil && m.Join != nil:
		l.admit(link, m.Join)
	case seat == nil:
	case m.Report != nil:
		err = l.hearReport(seat, *m.Report)
	case m.Saved != nil && l.term != nil:
		err = l.coordinator.Tell(*m.Saved)
	case m.Settled != nil:
		if settled := l.settling[m.Settled.Token]; settled != nil {
			delete(l.settling, m.Settled.Token)
			close(settled)
		}
	case m.Probe != "":
		l.work.Go(func() { l.lookForProbe(link, m.Probe) })
	case m.Leave:
		l.handOver(seat)
	}
	if err != nil {
		link.Break(err)
	}
}

func (l *leader) hearReport(from *seat, r recovery.Report) error {
	if r.Worker != from.id || r.Kind > recovery.PartEnded {
		return errors.New("it has sent a report that is not its own")
	}
	if l.machine == nil {
		return nil
	}
	if err := l.machine.Tell(l.now, r); err != nil {
		return err
	}
	if r.Kind == recovery.PartEnded {
		from.release(r.Region)
	}
	return nil
}

func (l *leader) admit(link *mesh.Link, offer *join) {
	seat := l.seats.add(link, offer.Memory)
	context.AfterFunc(link.Context(), func() { l.post(func() { l.lose(seat) }) })
	if l.term != nil && l.term.underway {
		seat.tell(toWorker{Underway: true})
	}
	l.tell(recovery.Report{Kind: recovery.WorkersChanged})
	l.startIfGathered()
}

// lose takes a broken link for a death. A worker that lives cancels its tasks, and joins again.
func (l *leader) lose(seat *seat) {
	l.seats.remove(seat)
	err := fmt.Errorf("worker %q was lost: %w", seat.link.Peer.Name, context.Cause(seat.link.Context()))
	l.tell(recovery.Report{Kind: recovery.WorkerLost, Worker: seat.id, Fault: &recovery.Fault{Err: err}})
}

func (l *leader) carryOut() {
	for answers := l.machine.Answers(); len(answers) > 0; answers = l.machine.Answers() {
		l.mu.Lock()
		l.machine.Publish(l.ledger)
		l.mu.Unlock()
		for _, answer := range slices.Clone(answers) { // an event can lead to a report
			switch answer.Kind {
			case recovery.Save:
				l.saveHistory()
			case recovery.Start:
				l.start(answer)
			case recovery.Cancel:
				l.cancel(answer)
			case recovery.Proceed:
				l.attempts[answer.Region].send(l.seats.byID(answer.Worker), toWorker{Obey: &answer})
			case recovery.Emit:
				l.emit(answer.Event)
			}
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.machine.Publish(l.ledger)
}

func (l *leader) emit(event recovery.Event) {
	switch e := event.(type) {
	case recovery.RestartPlanned:
		for _, task := range e.Plan.Tasks() {
			l.drop(l.attempts[l.graph.RegionOf(task)])
		}
	case recovery.RegionFinished:
		l.finish(e.Region)
	case recovery.PartitionLost:
		if l.term.spent[e.Partition] {
			delete(l.term.spent, e.Partition)
			return
		}
	}
	if hook := l.settings.Supervisor.OnEvent; hook != nil {
		hook(event)
	} else {
		recovery.Log(slog.Default(), event)
	}
}

// finish removes the inputs of a region that no other has yet to read.
func (l *leader) finish(region failover.Region) {
	l.attempts[region].finished = true
	l.attempts[region].cancel()
	l.seats.unload(region)
	spent := l.plan.Spent(region, func(r failover.Region) bool { return l.attempts[r] != nil && l.attempts[r].finished })
	for _, partition := range spent {
		producer, _ := l.graph.Producer(partition)
		l.discard(partition, l.machine.Where(producer))
		l.term.spent[partition] = true
	}
	if len(spent) > 0 {
		l.tell(recovery.Report{Kind: recovery.PartitionsLost, Fault: &recovery.Fault{Err: errors.New("no longer needed"), Lost: spent}})
	}
}

func (l *leader) discard(partition failover.Partition, at recovery.Location) {
	l.seats.byID(at.Worker).tell(toWorker{Discard: &discard{partition, at.Attempt}})
}
