package remote

import (
	"errors"
	"fmt"
	"strings"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/restart"
)

// The flags of a close or fail frame say why the channel ended, and of what class the error is.
const (
	reasonComplete = iota
	reasonFailed
	reasonClosed
	reasonSuperseded

	reasonMask     = 3
	classPermanent = 4
	classLost      = 8
	reasonFlags    = 15
)

// A reason is what crosses a connection of an error. It keeps nothing else alive.
type reason struct {
	flags          uint8
	edge, producer uint32 // of a lost partition
	text           string
}

func reasonFor(err error) (r reason) {
	if peer, ok := err.(*exchange.PeerError); ok { //nolint:errorlint // only our own wrapping comes off
		err = peer.Cause
	}
	switch err {
	case exchange.ErrClosed: //nolint:errorlint // a wrapped one has more to say
		return reason{flags: reasonClosed}
	case ErrSuperseded:
		return reason{flags: reasonSuperseded}
	}
	r = reason{flags: reasonFailed, text: clip(fmt.Sprint(err))} // which survives a nil pointer
	defer func() { _ = recover() }()                             // as must the look at its class
	r.flags |= flagIf(restart.IsPermanent(err), classPermanent)
	if lost, ok := errors.AsType[*failover.LostError](err); ok {
		r.edge, r.producer = uint32(lost.Partition.Edge), uint32(lost.Partition.Producer)
		r.flags |= classLost
	}
	return r
}

func clip(text string) string {
	return strings.Clone(strings.ToValidUTF8(text[:min(len(text), maxText)], ""))
}

func (b *batch) addReason(kind kind, id uint32, r reason) {
	b.addControl(descriptor{kind: kind, flags: r.flags, channel: id, value: r.edge, extra: r.producer}, append(b.controls, r.text...))
}

func parseReason(d *descriptor, text []byte) reason {
	return reason{d.flags, d.value, d.extra, string(text)}
}

// peerError is the reverse of reasonFor.
func (c *Conn) peerError(side string, name Name, r reason) error {
	err := &exchange.PeerError{Side: side, Remote: fmt.Sprintf("channel %v at %s", name, c.address)}
	switch r.flags & reasonMask {
	case reasonClosed:
		err.Cause = exchange.ErrClosed
	case reasonSuperseded:
		err.Cause = ErrSuperseded
	default:
		err.Cause = peerCause{r}
	}
	return err
}

// A peerCause is a failure in another process.
type peerCause struct{ reason }

// Error quotes the peer's text, so that it stays text in a log.
func (e peerCause) Error() string   { return fmt.Sprintf("%q", e.text) }
func (e peerCause) Permanent() bool { return e.flags&classPermanent != 0 }

func (e peerCause) Unwrap() error {
	if e.flags&classLost == 0 {
		return nil
	}
	return &failover.LostError{Partition: failover.Partition{Edge: failover.Edge(int32(e.edge)), Producer: int(int32(e.producer))}}
}
