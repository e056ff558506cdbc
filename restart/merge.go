package restart

import "time"

// Merge makes one outage cost one attempt under any strategy. A failure that
// comes while a restart is pending, up to and including the instant it is due,
// joins that restart and never reaches the wrapped strategy.
func Merge(strategy Strategy) Strategy { return merging{inner: strategy} }

type merging struct{ inner Strategy }

func (s merging) Validate() error { return validate(s.inner) }

func (s merging) NewState() State { return &mergingState{Inner: s.inner.NewState()} }

type mergingState struct {
	Inner State
	Last  Decision // the last one that Inner made
	Due   time.Time
}

func (s *mergingState) Fail(now time.Time) Decision {
	if s.Last.Restart && !now.After(s.Due) {
		// The limit matters only if the caller's clock has stepped back.
		return Decision{Restart: true, Delay: min(s.Due.Sub(now), s.Last.Delay), Merged: true}
	}
	s.Last = s.Inner.Fail(now)
	s.Due = now.Add(s.Last.Delay)
	return s.Last
}
