package failover

import "fmt"

// LostError says that a partition can no longer be read, so that a supervisor
// has its producer run again. Join several with [errors.Join] to have one restart
// recover them all. It counts as the root cause of a failure, whatever wraps it.
type LostError struct {
	Partition Partition
	// Err is why, and may be nil.
	Err error
}

func (e *LostError) Error() string {
	lost := fmt.Sprintf("the partition of producer %d on edge %d is lost", e.Partition.Producer, e.Partition.Edge)
	if e.Err == nil {
		return lost
	}
	return lost + ": " + e.Err.Error()
}

func (e *LostError) Unwrap() error { return e.Err }
