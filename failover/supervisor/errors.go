package supervisor

import (
	"errors"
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

	graph  *failover.Graph
	task   failover.Task // for a step, the region's first
	step   string
	cutOff bool // a neighbour had gone away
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

func (l *loop) taskError(a *attempt, t failover.Task, err error) *AttemptError {
	operator, index := l.graph.Locate(t)
	return &AttemptError{Region: a.Region, Attempt: a.Number, Operator: operator, Index: index, Err: err, graph: l.graph, task: t}
}

func (l *loop) stepError(a *attempt, step string, err error) *AttemptError {
	failure := &AttemptError{Region: a.Region, Attempt: a.Number, Err: err, step: step}
	for failure.task = range l.graph.Tasks(a.Region) {
		break
	}
	return failure
}

func stepName(step string, r failover.Region) string { return fmt.Sprintf("%s of region %d", step, r) }

// LostError is how a task or a set-up says that a partition can no longer be read.
type LostError = failover.LostError

// lostIn returns the partition of every LostError in err's tree, where
// errors.As would find only the first.
func lostIn(err error) (partitions []failover.Partition) {
	for ; err != nil; err = errors.Unwrap(err) {
		switch err := err.(type) { //nolint:errorlint // this is the walk over wrapped errors
		case *LostError:
			partitions = append(partitions, err.Partition)
		case interface{ Unwrap() []error }:
			for _, branch := range err.Unwrap() {
				partitions = append(partitions, lostIn(branch)...)
			}
		}
	}
	return partitions
}

// StuckError reports code that went on running for longer than [Config.Grace]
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

// isSecondary is false for an error that reports a lost partition: no other task
// will come with a better cause.
func isSecondary(err error) bool {
	var marked interface{ Secondary() bool }
	return errors.As(err, &marked) && marked.Secondary() && lostIn(err) == nil
}
