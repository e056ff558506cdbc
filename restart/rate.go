package restart

import (
	"errors"
	"time"

	"github.com/headrace/headrace/internal/invalid"
)

// FailureRate restarts after a fixed delay until failures come too often.
//
// If MaxFailures times Delay reaches Interval, failures that each wait out the
// delay can never exceed the rate, and the job restarts for ever.
type FailureRate struct {
	// MaxFailures is the number of failures allowed within any Interval: 1 or
	// more, or [Unlimited].
	MaxFailures int
	// Interval is the length of the sliding window, both ends included: more than 0.
	Interval time.Duration
	// Delay is the wait before each restart: 0 or more.
	Delay time.Duration
}

// DefaultFailureRate allows one failure a minute, and restarts after a second.
func DefaultFailureRate() FailureRate {
	return FailureRate{MaxFailures: 1, Interval: time.Minute, Delay: time.Second}
}

// Validate implements [Strategy].
func (s FailureRate) Validate() error {
	return errors.Join(
		invalid.Unless(s.MaxFailures >= 1, "FailureRate.MaxFailures", s.MaxFailures, "1 or more"),
		invalid.Unless(s.Interval > 0, "FailureRate.Interval", s.Interval, "more than 0"),
		invalid.Unless(s.Delay >= 0, "FailureRate.Delay", s.Delay, "0 or more"),
	)
}

// NewState implements [Strategy].
func (s FailureRate) NewState() State {
	if s.MaxFailures >= Unlimited { // No history is needed.
		return FixedDelay{Attempts: Unlimited, Delay: s.Delay}.NewState()
	}
	return &rateState{strategy: s}
}

type rateState struct {
	strategy FailureRate
	Window   []time.Time // oldest first; at most MaxFailures
}

func (s *rateState) Fail(now time.Time) Decision {
	start := now.Add(-s.strategy.Interval)
	for len(s.Window) > 0 && s.Window[0].Before(start) {
		s.Window = s.Window[1:]
	}
	if len(s.Window) >= s.strategy.MaxFailures {
		return Decision{}
	}
	s.Window = append(s.Window, now)
	return Decision{Restart: true, Delay: s.strategy.Delay}
}
