package restart

import (
	"time"

	"github.com/headrace/headrace/internal/sequence"
)

// series drives a state for a caller that makes one attempt at a time, and so
// never fails while a restart is pending.
type series struct {
	state State
	clock sequence.Clock
}

func (s *series) fail(now time.Time) Decision {
	decision := s.state.Fail(s.clock.Fail(now))
	decision.Delay = max(decision.Delay, 0) // cenkalti/backoff takes -1 to mean "stop".
	s.clock.Delay = decision.Delay
	return decision
}
