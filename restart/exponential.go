package restart

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/headrace/headrace/internal/invalid"
)

// Exponential waits longer after each failure in a row. The back-off before
// restart n is Initial × Multiplier^(n-1), at most Max, and cut to whole
// milliseconds if Initial is a whole number of them. Failures during a pending
// restart are merged, as by [Merge].
type Exponential struct {
	// Initial is the first back-off: more than 0, and at most Max.
	Initial time.Duration
	// Max is a limit that no delay exceeds, with or without jitter.
	Max time.Duration
	// Multiplier is the growth of the back-off from one restart to the next: more than 1.
	Multiplier float64
	// Jitter spreads each delay evenly over that fraction of the back-off, either
	// side of it, so that jobs which fail together do not restart together: 0 to 1.
	Jitter float64
	// ResetAfter is how long a job must run after a restart for the back-off and
	// the count of attempts to start afresh: more than 0.
	ResetAfter time.Duration
	// Attempts is the number of restarts allowed between resets: 1 or more, or [Unlimited].
	Attempts int
}

// DefaultExponential backs off from a second to a minute, by a factor of 1.5
// with 10% jitter. It resets after an hour, and never gives up.
func DefaultExponential() Exponential {
	return Exponential{
		Initial:    time.Second,
		Max:        time.Minute,
		Multiplier: 1.5,
		Jitter:     0.1,
		ResetAfter: time.Hour,
		Attempts:   Unlimited,
	}
}

// Validate implements [Strategy].
func (s Exponential) Validate() error {
	var pastMax error
	if s.Max > 0 && s.Initial > s.Max {
		pastMax = invalid.Field("Exponential.Initial", s.Initial, fmt.Sprintf("at most the maximum, %v", s.Max))
	}
	return errors.Join(
		invalid.Unless(s.Initial > 0, "Exponential.Initial", s.Initial, "more than 0"),
		invalid.Unless(s.Max > 0, "Exponential.Max", s.Max, "more than 0"),
		pastMax,
		// Written so that NaN fails.
		invalid.Unless(s.Multiplier > 1, "Exponential.Multiplier", s.Multiplier, "more than 1"),
		invalid.Unless(s.Jitter >= 0 && s.Jitter <= 1, "Exponential.Jitter", s.Jitter, "0 to 1"),
		invalid.Unless(s.ResetAfter > 0, "Exponential.ResetAfter", s.ResetAfter, "more than 0"),
		invalid.Unless(s.Attempts >= 1, "Exponential.Attempts", s.Attempts, "1 or more"),
	)
}

// NewState implements [Strategy].
func (s Exponential) NewState() State {
	return &mergingState{Inner: &exponentialState{strategy: s}}
}

// backoff returns the wait before the nth restart in a row, without jitter.
func (s Exponential) backoff(n count) time.Duration {
	unit := time.Millisecond
	if s.Initial%unit != 0 {
		unit = time.Nanosecond
	}
	units := float64(s.Initial/unit) * power(s.Multiplier, int64(n-1))
	// Compare before converting: a float beyond int64 converts to anything.
	if units >= float64(s.Max/unit)+1 {
		return s.Max
	}
	return min(time.Duration(units)*unit, s.Max)
}

// jittered draws from the range that is left after the cut at Max. Clamping a
// draw instead would put half of all delays exactly on Max.
func (s Exponential) jittered(backoff time.Duration) time.Duration {
	spread := backoff
	if fraction := float64(backoff) * s.Jitter; fraction < float64(backoff) {
		spread = time.Duration(fraction)
	}
	low, high := backoff-spread, backoff+min(spread, s.Max-backoff)
	return low + time.Duration(rand.Uint64N(uint64(high-low)+1))
}

type exponentialState struct {
	strategy  Exponential
	Failures  count         // since the last reset
	Backoff   time.Duration // of the last restart
	Restarted time.Time
}

func (s *exponentialState) Fail(now time.Time) Decision {
	if s.Failures > 0 && now.Sub(s.Restarted) >= s.strategy.ResetAfter {
		s.Failures, s.Backoff = 0, 0
	}
	s.Failures++
	if s.Failures.exceeds(s.strategy.Attempts) {
		return Decision{}
	}
	if s.Backoff != s.strategy.Max {
		s.Backoff = s.strategy.backoff(s.Failures)
	}
	delay := s.strategy.jittered(s.Backoff)
	s.Restarted = now.Add(delay)
	return Decision{Restart: true, Delay: delay}
}
