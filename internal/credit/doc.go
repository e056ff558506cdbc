// Package credit holds the rules of both ends of a remote channel. It has no lock
// and no clock.
//
// One credit is one empty segment that waits at the reader. A [Sender] spends it
// to open a segment there. An [Allocator] shares the buffers of a gate between
// the receivers of its channels. Each has some exclusive buffers, and the floating
// ones go where senders have a backlog. Both ends count in totals that only grow,
// so that no buffer can go missing unnoticed.
package credit

import "errors"

// ErrOverrun reports a peer that sent, gave back or granted what the credit does not allow.
var ErrOverrun = errors.New("credit overrun")

// Terms are what a reader tells its sender besides the credit itself.
type Terms struct {
	// Exclusive is the credit that an idle sender keeps. While it is 0, the sender
	// leaves no segment open.
	Exclusive int
	// Keep is the credit that a sender keeps while it has nothing to send.
	Keep int
	// InFlight is the number of segments that it takes to fill the link, or 0.
	InFlight int
}

// A Backlog is what a sender has queued.
type Backlog struct {
	// Buffers counts the segments, whole or in part, that are ready before the next marker.
	Buffers int
	// Bytes counts all that is written and not sent.
	Bytes int64
	// Final says that the writer has finished.
	Final bool
}
