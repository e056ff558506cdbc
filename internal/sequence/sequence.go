// Package sequence keeps time for a restart strategy whose caller knows that
// each failure it passes on came after the last restart.
package sequence

import "time"

// A Clock runs with the caller's, but jumps past the last restart if it has to.
// Otherwise a fake or coarse clock, or that of another machine, would have the
// strategy merge failures, and a crash loop would spin without using up its attempts.
// The fields are exported so that it can be saved.
type Clock struct {
	FailedAt time.Time     // the last failure, by the caller's clock
	Told     time.Time     // the same, by the strategy's
	Delay    time.Duration // that the strategy answered with; the caller sets it
}

// Fail returns the time to tell the strategy of a failure that happened now.
func (c *Clock) Fail(now time.Time) time.Time {
	switch elapsed := now.Sub(c.FailedAt); {
	case c.FailedAt.IsZero():
		c.Told = now
	case elapsed > c.Delay:
		c.Told = c.Told.Add(elapsed)
	default:
		c.Told = c.Told.Add(c.Delay).Add(time.Nanosecond)
	}
	c.FailedAt = now
	return c.Told
}
