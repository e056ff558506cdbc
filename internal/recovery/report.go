package recovery

import (
	"fmt"

	"github.com/headrace/headrace/failover"
)

// PartID names the tasks that one worker runs in one attempt of a region.
type PartID struct {
	Region  failover.Region
	Attempt int
	Worker  Worker
}

// A Report tells the machine of something that happened.
type Report struct {
	Kind    ReportKind
	Mistake Mistake       `json:",omitzero"`
	Task    failover.Task `json:",omitzero"`
	PartID
	Fault *Fault `json:",omitzero"`
}

// ReportKind says what happened, and so which fields of a [Report] count.
type ReportKind uint8

// A part reports its set-up, its tasks in any order, errors of its tear-down, and
// its end. The other kinds can come at any time.
const (
	// SetUpReturned says that the part's tasks have started or, with a Fault, never will.
	SetUpReturned ReportKind = iota + 1
	// TaskReturned has the Task, its Fault unless it succeeded, and any Mistake.
	TaskReturned
	// TearDownFailed has a Fault.
	TearDownFailed
	// PartEnded says that nothing of the part runs any more.
	PartEnded

	// JobFailed has a Fault that belongs to no task. Everything restarts.
	JobFailed
	// JobStopped ends the job, with the Fault's error as its result.
	JobStopped
	// PartitionsLost has them in Fault.Lost.
	PartitionsLost

	// WorkerLost ends the Worker's parts, fails their attempts with the Fault, and
	// loses its partitions. All that costs one attempt, or none if nothing needed the
	// worker. It may in truth still run, so the driver must fence it.
	WorkerLost
	// WorkerLeaving moves the Worker's work elsewhere, with no delay and at the cost
	// of no attempt. Its parts are cancelled, and report their ends as usual.
	WorkerLeaving
	// WorkersChanged says that regions which could not be placed may fit now.
	WorkersChanged
)

// A Mistake is what a task that returned nil has left undone.
type Mistake uint8

// The zero Mistake is none.
const (
	NoFinish Mistake = iota + 1
	EarlyReturn
)

func (m Mistake) String() string {
	if m == NoFinish {
		return "returned nil without calling Finish on its writer"
	}
	return "returned nil before the end of its input"
}

// check refuses a report that no driver of this graph could have made.
func (r *Report) check(g *failover.Graph) error {
	var flaw string
	switch needsFault := r.Kind >= TearDownFailed && r.Kind <= WorkerLost && r.Kind != PartEnded; {
	case r.Kind < SetUpReturned || r.Kind > WorkersChanged:
		flaw = "is of no known kind"
	case needsFault && r.Fault == nil:
		flaw = "has no fault"
	case r.Region < 0 || int(r.Region) >= g.NumRegions():
		flaw = "names no region of the graph"
	case r.Kind == TaskReturned && (r.Task < 0 || int(r.Task) >= g.NumTasks() || g.RegionOf(r.Task) != r.Region):
		flaw = "names no task of its region"
	case r.Kind == PartitionsLost:
		return CheckPartitions(g, r.Fault.Lost)
	default:
		return nil
	}
	return fmt.Errorf("a report (kind %d, region %d, task %d) %s", r.Kind, r.Region, r.Task, flaw)
}
