package restart

import (
	"errors"
	"time"

	"github.com/headrace/headrace/internal/invalid"
)

// FixedDelay restarts a limited number of times, always after the same delay.
// Its count never resets.
type FixedDelay struct {
	// Attempts is the number of restarts allowed: 0 or more, or [Unlimited].
	Attempts int
	// Delay is the wait before each restart: 0 or more.
	Delay time.Duration
}

// DefaultFixedDelay restarts once, after a second.
func DefaultFixedDelay() FixedDelay {
	return FixedDelay{Attempts: 1, Delay: time.Second}
}

// Validate implements [Strategy].
func (s FixedDelay) Validate() error {
	return errors.Join(
		invalid.Unless(s.Attempts >= 0, "FixedDelay.Attempts", s.Attempts, "0 or more"),
		invalid.Unless(s.Delay >= 0, "FixedDelay.Delay", s.Delay, "0 or more"),
	)
}

// NewState implements [Strategy].
func (s FixedDelay) NewState() State { return &fixedState{strategy: s} }

type fixedState struct {
	strategy FixedDelay
	Failures count
}

func (s *fixedState) Fail(time.Time) Decision {
	s.Failures++
	if s.Failures.exceeds(s.strategy.Attempts) {
		return Decision{}
	}
	return Decision{Restart: true, Delay: s.strategy.Delay}
}
