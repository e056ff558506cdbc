package restart

import "time"

// sequence drives a state for a caller that makes one attempt at a time, and so
// never fails while a restart is pending.
type sequence struct {
	state    State
	earliest time.Time // just after the last restart was due
}

// fail counts a failure as a new one even if the clock has not passed the last
// restart. Otherwise a fake or coarse clock would merge every failure, and a
// crash loop would spin without using up its attempts.
func (s *sequence) fail(now time.Time) Decision {
	if now.Before(s.earliest) {
		now = s.earliest
	}
	decision := s.state.Fail(now)
	decision.Delay = max(decision.Delay, 0) // cenkalti/backoff takes -1 to mean "stop".
	s.earliest = now.Add(decision.Delay).Add(time.Nanosecond)
	return decision
}
