package supervisor

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/internal/recovery"
)

// loop drives a job's machine on the goroutine that calls Job.Run. This process
// is the only worker, so each attempt is one part.
type loop struct {
	graph    *failover.Graph
	setUp    SetUp
	onEvent  func(Event)
	machine  *recovery.Machine
	attempts []*attempt // by region, until they end
	inbox    inbox
	report   func(recovery.Report) // post, made once

	alarm   *time.Timer
	alarmAt time.Time

	// The machine calls the user's planner and strategy, which may ask for Stats.
	// So the lock guards a copy.
	mu     sync.Mutex
	ledger recovery.Ledger
}

func newLoop(graph *failover.Graph, setUp SetUp, config Config) *loop {
	l := &loop{
		graph:   graph,
		setUp:   setUp,
		onEvent: config.OnEvent,
		machine: recovery.New(graph, recovery.Config{
			Strategy: config.Strategy, Planner: config.Planner, BudgetPerRegion: config.BudgetPerRegion,
			Grace: config.Grace, CauseWait: config.CauseWait, History: recovery.History{Attempts: config.PriorAttempts},
			OnlyTrouble: config.OnEvent == nil,
		}),
		attempts: make([]*attempt, graph.NumRegions()),
		inbox:    inbox{wake: make(chan struct{}, 1), usual: min(graph.NumTasks()+2*graph.NumRegions(), 64)},
		ledger:   recovery.NewLedger(graph),
	}
	if l.report = l.post; l.onEvent == nil {
		l.onEvent = func(e Event) { recovery.Log(slog.Default(), e) }
	}
	return l
}

func (l *loop) run(ctx context.Context) error {
	defer l.close()

	stop := ctx.Done()
	var spare []recovery.Report
	for {
		// The time is read before the batch is taken, so that no wait expires ahead of
		// its report. ctx is looked at after, so that no error which its end provoked
		// is handled as a failure.
		now := time.Now()
		batch := l.inbox.take(spare)
		if stop != nil && ctx.Err() != nil {
			stop = nil
			l.tell(now, recovery.Report{Kind: recovery.JobStopped, Fault: &recovery.Fault{Err: stopReason(ctx)}})
		}
		for _, report := range batch {
			l.tell(now, report)
		}
		spare = l.inbox.recycle(batch)
		l.machine.Expire(now)
		if answers := l.machine.Answers(); len(answers) > 0 {
			l.carryOut(ctx, answers)
			now = time.Now() // the hook may have taken its time
		}
		l.machine.Decide(now)
		l.carryOut(ctx, l.machine.Answers())

		// A failure that was reported in time must not be answered with success.
		if ended, err := l.machine.Result(); ended && (err != nil || l.inbox.isEmpty()) {
			return err
		}
		l.setAlarm(now)
		select {
		case <-l.inbox.wake:
		case <-stop:
		}
	}
}

func (l *loop) post(report recovery.Report) { l.inbox.post(report, l.machine.IsUrgent(&report)) }

func (l *loop) tell(now time.Time, report recovery.Report) {
	if report.Kind == recovery.PartEnded {
		l.attempts[report.Region] = nil
	}
	_ = l.machine.Tell(now, report) // this process makes no malformed report
}

func (l *loop) carryOut(ctx context.Context, answers []recovery.Answer) {
	l.mu.Lock()
	l.machine.Publish(&l.ledger)
	l.mu.Unlock()
	for _, answer := range answers {
		switch answer.Kind {
		case recovery.Emit:
			l.onEvent(answer.Event)
		case recovery.Start:
			a := &attempt{Region: answer.Region, Number: answer.Attempt, graph: l.graph, setUp: l.setUp}
			l.attempts[answer.Region] = a
			a.part.Start(ctx, l.graph, answer, a, l.report)
		case recovery.Cancel, recovery.Proceed:
			if a := l.attempts[answer.Region]; a != nil {
				a.part.Obey(answer)
			}
		}
	}
}

// setAlarm leaves an alarm that is too early alone: an idle turn costs less than
// moving it for each cancellation.
func (l *loop) setAlarm(now time.Time) {
	at, needed := l.machine.Deadline()
	if !needed || l.alarmAt.After(now) && !l.alarmAt.After(at) {
		return
	}
	if l.alarmAt = at; l.alarm == nil {
		l.alarm = time.AfterFunc(time.Until(at), l.inbox.nudge)
	} else {
		l.alarm.Reset(time.Until(at))
	}
}

func (l *loop) close() {
	l.inbox.close()
	for _, a := range l.attempts {
		if a != nil { // it is stuck, or a hook has panicked
			a.part.Cancel(nil)
		}
	}
	if l.alarm != nil {
		l.alarm.Stop()
	}
}

func (l *loop) stats() Stats {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.ledger.Stats(time.Now())
}

func stopReason(ctx context.Context) error {
	cause := context.Cause(ctx)
	if errors.Is(cause, ctx.Err()) {
		return cause
	}
	return fmt.Errorf("%w: %w", ctx.Err(), cause)
}
