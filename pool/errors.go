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
	// ErrRequestTimeout reports that other pools kept this pool's required buffers
	// for longer than Config.RequestTimeout.
	ErrRequestTimeout = errors.New("timed out waiting for required buffers that other pools still hold; " +
		"raise pool.Config.Memory or pool.Config.RequestTimeout")
)

// A ShortageError reports that the budget cannot guarantee a required share.
// Its counts are segments.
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

// A LeakError reports buffers that were still held when the budget was closed.
type LeakError struct {
	Buffers int
	// Stacks tells where they were taken, each place once. It is empty unless the
	// build has the invariants tag or the race detector.
	Stacks []string
}

func (e *LeakError) Error() string {
	if len(e.Stacks) == 0 {
		return fmt.Sprintf("%d buffers were not released; build with -tags invariants to see where they were taken", e.Buffers)
	}
	return fmt.Sprintf("%d buffers were not released, taken at:\n%s", e.Buffers, strings.Join(e.Stacks, "and at:\n"))
}
