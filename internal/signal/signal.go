// Package signal wakes goroutines through channels that hold one token, which
// allocates nothing and works under testing/synctest.
package signal

import "context"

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
		return context.Cause(ctx)
	}
}
