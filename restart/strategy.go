package restart

import (
	"errors"
	"math"
	"time"
)

// Unlimited lifts a limit on attempts or failures, as does any larger number.
const Unlimited = math.MaxInt32

// A Strategy is an immutable rule for restarts, safe to share between jobs.
type Strategy interface {
	// Validate reports every setting that is out of range.
	Validate() error
	// NewState returns a state that has seen no failure. The strategy must be valid.
	NewState() State
}

// A State holds one job's history of failures. It is not safe for concurrent use.
//
// To outlive its process, a state is saved with encoding/json, and read back into a
// new state of the same strategy. One that saves nothing starts afresh then.
type State interface {
	// Fail records a failure and decides what follows. Times must not decrease.
	// A refusal is final: the state has no further use.
	//
	// A restart counts as pending up to and including the instant it is due. On
	// a coarse or fake clock the restarted work can fail at that same instant:
	// pass a time at least a nanosecond later, or that failure may be merged.
	Fail(now time.Time) Decision
}

// A Decision is the answer to one failure. The zero value gives up.
type Decision struct {
	// Restart is false if the job must end.
	Restart bool
	// Delay is the time from the failure to the restart.
	Delay time.Duration
	// Merged is true if the failure joined a pending restart and cost no attempt.
	Merged bool
}

// Choose returns the job's strategy or, if that is nil, the fallback. With
// neither, a job that takes checkpoints gets [DefaultExponential] and any other
// gets [None], because its restart would begin from nothing.
func Choose(job, fallback Strategy, checkpointing bool) Strategy {
	switch {
	case job != nil:
		return job
	case fallback != nil:
		return fallback
	case checkpointing:
		return DefaultExponential()
	default:
		return None{}
	}
}

// None never restarts.
type None struct{}

// Validate implements [Strategy].
func (None) Validate() error { return nil }

// NewState implements [Strategy].
func (None) NewState() State { return FixedDelay{Attempts: 0}.NewState() }

func validate(strategy Strategy) error {
	if strategy == nil {
		return errors.New("the strategy is nil, want one such as restart.None{}")
	}
	return strategy.Validate()
}

// count is a number of failures. It is 64 bits wide so that it never wraps.
type count int64

func (c count) exceeds(limit int) bool {
	return limit < Unlimited && c > count(limit)
}
