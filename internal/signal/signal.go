// Package signal wakes goroutines through channels that hold one token, which
// allocates nothing and works under testing/synctest.
package signal

import (
	"context"
	"errors"
	"fmt"
	"io"
)

// Now is always ready.
var Now = func() <-chan struct{} {
	closed := make(chan struct{})
	close(closed)
	return closed
}()

// Nudge leaves a token in c, unless one is there.
func Nudge(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Poll takes a token from c, and reports whether there was one.
func Poll(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// Cause returns why ctx ended. A group's context can be cancelled with io.EOF,
// which a reader must not take for the end of its own stream.
func Cause(ctx context.Context) error { return NotEOF(context.Cause(ctx)) }

// NotEOF returns an error that cannot be taken for the end of a stream.
func NotEOF(err error) error {
	switch {
	case err == io.EOF: //nolint:errorlint // a wrapped one has more to say
		return io.ErrUnexpectedEOF
	case errors.Is(err, io.EOF):
		return fmt.Errorf("%w (%s)", io.ErrUnexpectedEOF, err.Error())
	}
	return err
}

// Wait takes a token from c, or returns why ctx ended.
func Wait(ctx context.Context, c <-chan struct{}) error {
	done := ctx.Done()
	if done == nil {
		<-c // half the cost of a select
		return nil
	}
	select {
	case <-c:
		return nil
	case <-done:
		return Cause(ctx)
	}
}
