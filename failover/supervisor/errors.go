package supervisor

import (
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/internal/recovery"
)

// AttemptError wraps Err, and says where it happened: in which Region and Attempt,
// and in the task with which Operator and Index. Operator is empty if the region's
// set-up or tear-down failed.
type AttemptError = recovery.AttemptError

// LostError is how a task or a set-up says that a partition can no longer be read.
type LostError = failover.LostError

// StuckError has the Names of tasks or steps that went on running for longer than
// Grace after they were cancelled for a Cause. Their goroutines are left behind; if
// they ever return, their regions are torn down then.
type StuckError = recovery.StuckError
