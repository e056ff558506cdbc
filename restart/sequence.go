package restart

import "time"

// sequence drives a state for a caller that makes one attempt at a time, and so
// never fails while a restart is pending.
//
// The state gets a clock of its own, which runs with the caller's but jumps past
// the last restart if it has to. Otherwise a fake or coarse clock would merge
// every failure, and a crash loop would spin without using up its attempts.
type sequence struct {
	state     State
	failedAt  time.Time // the last failure, by the caller's clock
	stateTime time.Time // the same, by the state's
	delay     time.Duration
}

func (s *sequence) fail(now time.Time) Decision {
	switch elapsed := now.Sub(s.failedAt); {
	case s.failedAt.IsZero():
		s.stateTime = now
	case elapsed > s.delay:
		s.stateTime = s.stateTime.Add(elapsed)
	default:
		s.stateTime = s.stateTime.Add(s.delay).Add(time.Nanosecond)
	}
	decision := s.state.Fail(s.stateTime)
	decision.Delay = max(decision.Delay, 0) // cenkalti/backoff takes -1 to mean "stop".
	s.failedAt, s.delay = now, decision.Delay
	return decision
}
