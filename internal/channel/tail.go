package channel

import "sync/atomic"

// A Tail tells how much of an open segment is written. It is the only thing
// that a writer shares per record: one swap publishes the record, counts it, and
// fetches the alert bit, by which anybody else can get the writer's attention.
//
// The word is records<<32 | length<<1 | alert. Only the producer changes the
// length, which grows until the segment is sealed.
type Tail struct{ word atomic.Uint64 }

const alert = 1

// reset starts a new segment, with the alert set.
func (t *Tail) reset() { t.word.Store(alert) }

// Publish makes length bytes visible. It clears the alert and reports whether it was set.
func (t *Tail) Publish(length int, records uint32) (alerted bool) {
	return t.word.Swap(uint64(records)<<32|uint64(length)<<1)&alert != 0
}

// Alert sets the alert and returns the length. Whatever is published beyond that
// length, the producer will have seen the alert.
func (t *Tail) Alert() int { return int(uint32(t.word.Or(alert)) >> 1) }

// Len returns the number of bytes published.
func (t *Tail) Len() int { return int(uint32(t.word.Load()) >> 1) }

// Records returns the number of records published.
func (t *Tail) Records() uint32 { return uint32(t.word.Load() >> 32) }
