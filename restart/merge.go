package restart

import "time"

// Merge makes one outage cost one attempt under any strategy. A failure that
// comes while a restart is pending, up to and including the instant it is due,
// joins that restart and never reaches the wrapped strategy.
func Merge(strategy Strategy) Strategy { return merging{inner: strategy} }

type merging struct{ inner Strategy }

func (s merging) Validate() error { return validate(s.inner) }

func (s merging) NewState() State { return &mergingState{inner: s.inner.NewState()} }

type mergingState struct {
	inner State
	last  Decision // the last one that inner made
	due   time.Time
}

func (s *mergingState) Fail(now time.Time) Decision {
	if s.last.Restart && !now.After(s.due) {
		// The limit matters only if the caller's clock has stepped back.
		return Decision{Restart: true, Delay: min(s.due.Sub(now), s.last.Delay), Merged: true}
	}
	s.last = s.inner.Fail(now)
	s.due = now.Add(s.last.Delay)
	return s.last
}
