package pool

import (
	"errors"
	"fmt"
	"strings"
)

var (
	// ErrClosed reports the use of a pool that has been closed.
	ErrClosed = errors.New("pool is closed")
	// ErrExhausted reports that no buffer can be had without waiting.
	ErrExhausted = errors.New("pool is exhausted")
	// ErrTooLarge reports a request for more at once than the pool's settings or
	// the whole budget allow. Waiting cannot help.
	ErrTooLarge = errors.New("request is too large")
	// ErrRequestTimeout reports that other pools kept this pool's required buffers
	// for longer than Config.RequestTimeout.
	ErrRequestTimeout = errors.New("timed out waiting for required buffers that other pools still hold; " +
		"raise pool.Config.Memory or pool.Config.RequestTimeout")
)

// A ShortageError reports that the other pools' required shares leave too little
// for a required share, or for one request. Its counts are segments.
type ShortageError struct {
	Needed      int // asked for
	Free        int // not yet required by any pool
	Total       int
	SegmentSize int
}

func (e *ShortageError) Error() string {
	enough := (int64(e.Total-e.Free) + int64(e.Needed)) * int64(e.SegmentSize)
	return fmt.Sprintf("not enough network buffers: %d needed, %d free of %d; "+
		"raise pool.Config.Memory (taskmanager.memory.network.min) to at least %d bytes",
		e.Needed, e.Free, e.Total, enough)
}

// Permanent tells package restart whether the need exceeds the whole budget, so
// that waiting for other pools to close cannot help.
func (e *ShortageError) Permanent() bool { return e.Needed > e.Total }

// A LeakError reports what was still held when the budget was closed.
type LeakError struct {
	Buffers int
	// Leased is the sum of the leases, in bytes.
	Leased int64
	// Stacks tells where the buffers were taken, each place once. It is empty unless
	// the build has the invariants tag or the race detector.
	Stacks []string
}

func (e *LeakError) Error() string {
	leaked := fmt.Sprintf("%d buffers", e.Buffers)
	if e.Leased > 0 {
		leaked += fmt.Sprintf(" and %d leased bytes", e.Leased)
	}
	switch {
	case e.Buffers == 0:
		return leaked + " were not released"
	case len(e.Stacks) == 0:
		return leaked + " were not released; build with -tags invariants to see where they were taken"
	}
	return leaked + " were not released, taken at:\n" + strings.Join(e.Stacks, "and at:\n")
}
