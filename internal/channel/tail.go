package channel

import "sync/atomic"

// A Position counts the records and the bytes that a producer has put into all
// its segments: records<<32 + bytes<<1. It wraps, so only differences mean anything.
type Position uint64

// Advance returns the position after so many more bytes and records.
func (p Position) Advance(bytes, records int) Position {
	return p + Position(records)<<32 + Position(bytes)<<1
}

// Since returns what lies between an earlier position in the same segment and p.
func (p Position) Since(start Position) (bytes, records int) {
	return int(uint32(p-start) >> 1), int((p - start) >> 32)
}

// Alert is the bit of a Tail by which anybody can get the producer's attention.
const Alert Position = 1

// A Tail tells how far a producer has written. It is the only thing that a writer
// shares per record: one swap publishes the record, counts it, fetches the alert,
// and shows whether another goroutine has been writing too.
type Tail struct{ word atomic.Uint64 }

// Publish makes all up to p visible. It clears the alert, and returns the
// position before, with Alert added if that was set.
func (t *Tail) Publish(p Position) Position { return Position(t.word.Swap(uint64(p))) }

// Raise sets the alert and returns the position. Whatever is published beyond
// that, the producer will have seen the alert.
func (t *Tail) Raise() Position { return Position(t.word.Or(uint64(Alert))) &^ Alert }

// Load returns the position, with Alert added if that is set.
func (t *Tail) Load() Position { return Position(t.word.Load()) }
