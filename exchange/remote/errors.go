package remote

import (
	"errors"
	"fmt"
)

var (
	// ErrClosed reports that one end closed the connection on purpose.
	ErrClosed = errors.New("connection closed")
	// ErrTimeout reports a peer that went silent or stopped reading.
	ErrTimeout = errors.New("peer timed out")
	// ErrHandshake reports a peer that is not Headrace, or has other settings.
	ErrHandshake = errors.New("handshake failed")
	// ErrProtocol reports a peer that broke the protocol or passed a limit.
	ErrProtocol = errors.New("protocol violation")
	// ErrSuperseded reports a channel whose name has been used with a later attempt.
	ErrSuperseded = errors.New("superseded by a later attempt")
)

// A ConnError is why a connection ended. Each channel that it had not finished
// carrying fails with an error that names the channel and wraps this one.
type ConnError struct {
	// Err is the network's error, or wraps one of this package's. It is never io.EOF.
	Err error
	// Peer is the address of the other end.
	Peer string
}

func (e *ConnError) Error() string { return "connection to " + e.Peer + " lost: " + e.Err.Error() }

func (e *ConnError) Unwrap() error { return e.Err }

func violation(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrProtocol, fmt.Sprintf(format, args...))
}
