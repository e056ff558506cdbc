package restart

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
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
	_, marked := errors.AsType[*permanentError](err)
	var judge interface{ Permanent() bool }
	return marked || errors.As(err, &judge) && judge.Permanent()
}

type permanentError struct{ error }

func (e *permanentError) Unwrap() error { return e.error }

// PanicError is a recovered panic.
type PanicError struct {
	// Value is what was passed to panic.
	Value any
	// Stack is the trace of the goroutine at the panic, as from [debug.Stack].
	Stack []byte
}

// Error includes the stack, so that a program which only prints its error does not lose it.
func (e *PanicError) Error() string {
	return fmt.Sprintf("panic: %v\n\n%s", e.Value, e.Stack)
}

// Unwrap returns Value if it is an error.
func (e *PanicError) Unwrap() error {
	err, _ := e.Value.(error)
	return err
}

// Call calls fn once, on this goroutine, and turns a panic into a [*PanicError].
// If fn calls [runtime.Goexit], Call does not return.
func Call(ctx context.Context, fn func(context.Context) error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = &PanicError{Value: value, Stack: debug.Stack()}
		}
	}()
	return fn(ctx)
}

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
