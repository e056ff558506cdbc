package restart

import (
	"fmt"
	"slices"
)

// Permanent marks err as not worth a restart. The result has err's message and
// wraps it, and the mark survives further wrapping. Permanent(nil) is nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return &permanentError{err}
}

// IsPermanent reports whether err, or any error it wraps, was marked by
// [Permanent], or has a method Permanent that returns true. Headrace's refusals
// of a setting do, and a shortage that the whole budget could not cover.
func IsPermanent(err error) bool {
	if judge, ok := err.(interface{ Permanent() bool }); ok && judge.Permanent() {
		return true
	}
	// errors.As would stop at the first error with the method, even if that says no.
	switch wrapper := err.(type) { //nolint:errorlint // this is the unwrapping
	case interface{ Unwrap() error }:
		return IsPermanent(wrapper.Unwrap())
	case interface{ Unwrap() []error }:
		return slices.ContainsFunc(wrapper.Unwrap(), IsPermanent)
	}
	return false
}

type permanentError struct{ error }

func (e *permanentError) Permanent() bool { return true }

func (e *permanentError) Unwrap() error { return e.error }

// GaveUpError reports that a strategy refused another restart.
type GaveUpError struct {
	// Attempt is the number of the attempt that failed last. The first is 1.
	Attempt int
	// Err is that attempt's failure.
	Err error
}

func (e *GaveUpError) Error() string {
	return fmt.Sprintf("gave up after attempt %d: %v", e.Attempt, e.Err)
}

func (e *GaveUpError) Unwrap() error { return e.Err }
