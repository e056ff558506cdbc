package main

import (
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/headrace/headrace/restart"
)

// A position is how far a stream has been counted. It refuses to move on where
// that would leave a message out, with an error that no restart can mend.
//
// Invariant: every message up to Sequence has been counted once, unless it was written off.
type position struct {
	Sequence uint64    // of the last message counted
	Created  time.Time // of the stream, which tells it from a later one of its name
	Newest   time.Time // the latest time at which a counted message was stored
}

// check compares the position with the stream as it is now.
func (p position) check(stream *jetstream.StreamInfo, writtenOff uint64) error {
	switch {
	case !stream.Created.Equal(p.Created):
		return refusal("the stream was made anew, so the checkpoint does not belong to it; remove its folder to count the new stream")
	case stream.State.LastSeq < p.Sequence:
		return refusal("%d messages were counted, but the stream ends at %d: the broker has lost data", p.Sequence, stream.State.LastSeq)
	}
	return p.checkNext(stream.State.FirstSeq, writtenOff)
}

// advance moves to a message, and reports whether it is yet to be counted.
func (p *position) advance(m *jetstream.MsgMetadata, writtenOff uint64) (fresh bool, err error) {
	sequence := m.Sequence.Stream
	if sequence <= p.Sequence {
		if m.Timestamp.After(p.Newest) {
			return false, refusal("message %d is not the one that was counted under that number: the broker has lost data, or the stream was made anew", sequence)
		}
		return false, nil
	}
	if err := p.checkNext(sequence, writtenOff); err != nil {
		return false, err
	}
	if p.Sequence = sequence; m.Timestamp.After(p.Newest) {
		p.Newest = m.Timestamp
	}
	return true, nil
}

// checkNext relies on a stream numbering its messages without gaps.
func (p position) checkNext(sequence, writtenOff uint64) error {
	if done := max(p.Sequence, writtenOff); sequence > done && sequence-done > 1 {
		return refusal("messages %d to %d are gone from the stream, and the checkpoint does not count them; to go on without them, set writtenOff to %[2]d",
			done+1, sequence-1)
	}
	return nil
}

func refusal(format string, args ...any) error { return restart.Permanent(fmt.Errorf(format, args...)) }
