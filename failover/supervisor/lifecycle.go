package supervisor

import (
	"context"
	"errors"

	"github.com/headrace/headrace/failover"
)

func (l *loop) mayStart(r failover.Region) { l.ready = append(l.ready, r) }

// startReady comes after failOver, so that no region starts on an input that is
// already known to be void.
func (l *loop) startReady() {
	for _, r := range l.ready {
		if l.ledger.state(r) != Waiting || l.inputs.unready[r] > 0 {
			continue
		}
		region := &l.regions[r]
		region.attempts++
		a := &attempt{RegionAttempt: RegionAttempt{Region: r, Number: region.attempts, graph: l.graph}, loop: l}
		a.ctx, a.cancel = context.WithCancelCause(l.ctx)
		region.attempt = a
		l.live++
		l.ledger.enter(r, Running)
		emit(l, RegionStarted{r, a.Number})
		go a.run()
	}
	l.ready = l.ready[:0]
}

func (l *loop) setUpReturned(a *attempt, tasksStarted bool, err error) {
	a.isSetUp = true
	if err != nil {
		l.attemptFailed(a, l.stepError(a, setUpStep, err))
	}
	if !tasksStarted {
		return
	}
	for t := range l.graph.Tasks(a.Region) {
		l.running[t] = true
		if a.cause == nil {
			l.inputs.setProgress(t, started)
		}
	}
	if a.cause == nil {
		l.ledger.recovered(a.Region)
	}
}

func (l *loop) taskReturned(a *attempt, t failover.Task, err error, mistake string, cutOff bool) {
	l.running[t] = false
	if mistake != "" {
		a.lapses = append(a.lapses, lapse{t, mistake})
		if a.cause != nil {
			if repeated := l.repeatedLapse(a); repeated != nil {
				l.lateFailure(a, repeated)
			}
		}
	}
	if err != nil {
		failure := l.taskError(a, t, err)
		failure.cutOff = cutOff
		l.attemptFailed(a, failure)
	} else if a.cause == nil {
		l.inputs.setProgress(t, done)
	}
}

func (l *loop) attemptEnded(a *attempt) {
	if a.over {
		return
	}
	a.over = true
	l.live--
	switch {
	case a.cause != nil:
		l.cancelledAttemptEnded(a)
	case a.symptom == nil:
		l.regions[a.Region].attempt = nil
		l.finished++
		l.ledger.enter(a.Region, Finished)
		emit(l, RegionFinished{a.Region, a.Number})
	case !l.inputs.streamsAcross:
		l.failRegion(a, a.symptom) // nothing is left that could tell a better cause
	}
}

// cancelAttempt gives a region's attempt the grace period to stop.
func (l *loop) cancelAttempt(r failover.Region, cause error) {
	a := l.regions[r].attempt
	if a == nil || a.cause != nil {
		return
	}
	a.cause = cause
	a.cancel(cause)
	l.stopTimer(a.timer)
	if a.over {
		l.inbox.post(func() { l.cancelledAttemptEnded(a) })
	} else {
		a.timer = l.after(l.config.Grace, func() { l.abandon(a) })
	}
}

func (l *loop) cancelledAttemptEnded(a *attempt) {
	l.stopTimer(a.timer)
	l.regions[a.Region].attempt = nil
	if a.symptom != nil && !errors.Is(a.cause, a.symptom) {
		l.lateFailure(a, a.symptom)
	}
	for _, pending := range a.awaited {
		l.advance(pending)
	}
}

// abandon ends the job: a goroutine cannot be killed, and a new attempt must
// not run beside it.
func (l *loop) abandon(a *attempt) {
	var names []string
	for t := range l.graph.Tasks(a.Region) {
		if l.running[t] {
			names = append(names, l.graph.Name(t))
		}
	}
	if !a.isSetUp {
		names = []string{stepName(setUpStep, a.Region)}
	} else if names == nil {
		names = []string{stepName(tearDownStep, a.Region)}
	}
	a.over = true
	l.live--
	l.stuck = append(l.stuck, names...)
	emit(l, RegionStuck{a.Region, a.Number, names})
	l.end(a.cause)
}

func (l *loop) notifyWhenComplete(a *attempt, input *link, complete chan struct{}) {
	if input.missing == 0 {
		close(complete)
		return
	}
	if a.awaiting == nil {
		a.awaiting = map[*link][]chan struct{}{}
	}
	a.awaiting[input] = append(a.awaiting[input], complete)
}

func (l *loop) linkCompleted(input *link) {
	if a := l.regions[input.home].attempt; a != nil {
		for _, complete := range a.awaiting[input] {
			close(complete)
		}
		delete(a.awaiting, input)
	}
}
