package supervisor

import (
	"time"

	"github.com/headrace/headrace/restart"
)

// budget drives one state of the strategy, under [restart.Merge]. That merges by
// time alone, so budget bends the time that it passes on in the two cases where
// the clock misleads.
type budget struct {
	state restart.State
	told  time.Time // the last time passed to state
	spent int       // attempts

	// Of the last attempt spent:
	spentAt      int64 // the loop's tick
	due, toldDue time.Time
	restart      *pendingRestart // nil until it is planned
}

// fail records a failure, at the given tick, of something that was last
// restarted at the tick releasedAt.
func (b *budget) fail(strategy restart.Strategy, tick, releasedAt int64) restart.Decision {
	if b.state == nil {
		b.state = restart.Merge(strategy).NewState()
	}
	now := time.Now()
	at := now
	switch {
	case b.spent == 0 || now.Before(b.due):
	case releasedAt > b.spentAt:
		// Restarted work has failed again. On a coarse or fake clock it can do so
		// at the instant it was due, and must not spin there for free.
		at = later(now, b.toldDue.Add(time.Nanosecond))
	case b.restart == nil || b.restart.waits > 0:
		// The back-off is over, but the restart still waits for tasks to stop.
		at = b.toldDue
	}
	b.told = later(b.told, at)

	decision := b.state.Fail(b.told)
	if decision.Restart && !decision.Merged {
		b.spent++
		b.spentAt, b.restart = tick, nil
		b.due, b.toldDue = now.Add(decision.Delay), b.told.Add(decision.Delay)
	}
	return decision
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
