package recovery

import (
	"time"

	"github.com/headrace/headrace/internal/sequence"
	"github.com/headrace/headrace/restart"
)

// allowance drives one state of the strategy. It makes one outage cost one
// attempt: the state hears only of failures that come when no restart is pending.
type allowance struct {
	state restart.State
	clock sequence.Clock
	spent int // attempts

	// Of the last attempt that this machine spent:
	spentAt int64 // the machine's tick, or 0
	due     time.Time
	restart *pendingRestart // nil until it is planned
}

// fail records a failure, at the given tick, of something that was last
// restarted at the tick releasedAt.
func (a *allowance) fail(strategy restart.Strategy, now time.Time, tick, releasedAt int64) restart.Decision {
	if a.merges(now, releasedAt) {
		return restart.Decision{Restart: true, Merged: true}
	}
	if a.state == nil {
		a.state = strategy.NewState()
	}
	decision := a.state.Fail(a.clock.Fail(now))
	if a.clock.Delay = max(decision.Delay, 0); decision.Restart && !decision.Merged {
		a.spent++
		a.spentAt, a.due, a.restart = tick, now.Add(decision.Delay), nil
	}
	return decision
}

func (a *allowance) merges(now time.Time, releasedAt int64) bool {
	switch {
	case a.spentAt == 0:
		return false
	case now.Before(a.due):
		return true
	case releasedAt > a.spentAt:
		// Restarted work has failed again. On a coarse or fake clock it can do so
		// at the instant it was due, and must not spin there for free.
		return false
	}
	// After its back-off, a restart may still be waiting for tasks to stop.
	return now.Equal(a.due) || a.restart == nil || !a.restart.released
}
