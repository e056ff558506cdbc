package restart

import (
	"context"
	"fmt"
	"runtime/debug"
)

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
