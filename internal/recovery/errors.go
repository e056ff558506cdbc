package recovery

import (
	"fmt"
	"strings"
	"time"

	"github.com/headrace/headrace/failover"
)

// AttemptError says where a failure happened.
type AttemptError struct {
	Region failover.Region
	// Attempt is the number of the region's attempt.
	Attempt int
	// Operator and Index name the task. Operator is empty if the region's
	// set-up or tear-down failed.
	Operator string
	Index    int
	// Err is what was returned, or a [*restart.PanicError].
	Err error

	graph *failover.Graph
	task  failover.Task // for a step, the region's first
	step  string
}

func (e *AttemptError) Error() string {
	if e.step != "" {
		return fmt.Sprintf("%s: %v", stepName(e.step, e.Region), e.Err)
	}
	if e.graph == nil {
		return fmt.Sprint(e.Err)
	}
	return fmt.Sprintf("%s: %v", e.graph.Name(e.task), e.Err)
}

func (e *AttemptError) Unwrap() error { return e.Err }

// The steps of an attempt that are not tasks, as errors name them.
const (
	setUpStep    = "set-up"
	tearDownStep = "tear-down"
)

func stepName(step string, r failover.Region) string { return fmt.Sprintf("%s of region %d", step, r) }

// StuckError reports code that went on running for longer than the grace period
// after it was cancelled. Its goroutines are left behind; if they ever return,
// their regions are torn down then.
type StuckError struct {
	// Names are those of the tasks, such as "count[3]", or of a step, such as
	// "tear-down of region 2".
	Names []string
	Grace time.Duration
	// Cause is why they were cancelled.
	Cause error
}

func (e *StuckError) Error() string {
	return fmt.Sprintf("%s did not stop within %v of being cancelled by: %v", abridge(e.Names), e.Grace, e.Cause)
}

func (e *StuckError) Unwrap() error { return e.Cause }

func abridge(names []string) string {
	const most = 8
	if len(names) <= most {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
}
