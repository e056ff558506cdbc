package supervisor

import (
	"context"
	"errors"
	"fmt"

	"github.com/headrace/headrace/restart"
)

// attemptFailed sorts an attempt's error into stale, secondary or a root cause.
func (l *loop) attemptFailed(a *attempt, err *AttemptError) {
	switch {
	case a.cause != nil:
		l.lateFailure(a, err)
	case !isSecondary(err) || l.config.CauseWait == 0:
		l.failRegion(a, err)
	case a.symptom == nil:
		a.symptom = err
		a.timer = l.after(l.config.CauseWait, func() { l.failRegion(a, a.symptom) })
	case restart.IsPermanent(err) && !restart.IsPermanent(a.symptom):
		a.symptom = err
	}
}

func (l *loop) tearDownFailed(a *attempt, cause error) {
	err := l.stepError(a, tearDownStep, cause)
	if a.symptom != nil && a.cause == nil {
		l.failRegion(a, a.symptom) // which came first, so the tear-down did not cause it
	}
	l.attemptFailed(a, err)
}

func (l *loop) failRegion(a *attempt, err *AttemptError) {
	region := &l.regions[a.Region]
	a.provoked = err.cutOff && lostIn(err) == nil
	if repeated := l.repeatedLapse(a); repeated != nil {
		err = repeated
	} else if a.provoked && len(a.lapses) > 0 {
		err.Err = fmt.Errorf("%w (%s returned nil %s)", err.Err, l.graph.Name(a.lapses[0].task), a.lapses[0].mistake)
	}
	charged := &l.budget
	if l.config.BudgetPerRegion {
		if region.budget == nil {
			region.budget = &budget{}
		}
		charged = region.budget
	}
	if !l.charge(charged, region.releasedAt, err) {
		return
	}
	region.due = charged.due
	l.outage.tasks = append(l.outage.tasks, err.task)
	if l.loseReported(err, err.task); l.err == nil {
		l.retire(a.Region, err)
	}
}

// lateFailure handles an error from a cancelled attempt. It costs no restart,
// but what it says about the job and its partitions still holds.
func (l *loop) lateFailure(a *attempt, err *AttemptError) {
	echo := isSecondary(err) || errors.Is(err, a.cause) || errors.Is(err, context.Canceled) ||
		errors.Is(err, a.ctx.Err()) || errors.Is(err, context.Cause(a.ctx))
	permanent := restart.IsPermanent(err)
	if echo && (!permanent || l.err != nil) {
		return
	}
	emit(l, Failed{Err: err, Stale: true})
	switch {
	case l.err == nil && permanent:
		l.end(fmt.Errorf("%w; then %w", a.cause, err))
	case l.err == nil:
		if l.loseReported(err, noTask) {
			l.joinRestartOf(a.Region, err)
		}
	case !l.amended && (permanent || isSecondary(l.err)):
		l.err, l.amended = fmt.Errorf("%w; then %w", l.err, err), true
	}
}

func (l *loop) failJob(err error) {
	if l.err == nil && l.charge(&l.budget, l.lastRelease, err) {
		l.outage.wholeJob = true
	}
}

// charge adds a failure to the outage if the budget allows a restart, and ends
// the job if not. What failed was last restarted at the tick releasedAt.
func (l *loop) charge(b *budget, releasedAt int64, err error) bool {
	emit(l, Failed{Err: err})
	if restart.IsPermanent(err) {
		l.end(err)
		return false
	}
	l.tick++
	decision := b.fail(l.config.Strategy, l.tick, releasedAt)
	if !decision.Restart {
		l.end(&restart.GaveUpError{Attempt: b.spent + 1, Err: err})
		return false
	}
	if !decision.Merged {
		l.outage.charged = append(l.outage.charged, b)
		l.ledger.countRestart()
	}
	l.outage.add(err, b.due)
	return true
}
