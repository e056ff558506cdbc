package recovery

import "github.com/headrace/headrace/failover"

// An Answer tells the driver to do something. Answers are carried out in order.
type Answer struct {
	Kind AnswerKind
	Task failover.Task `json:",omitzero"`
	PartID
	Layout *Layout `json:",omitzero"`
	Cause  *Fault  `json:",omitzero"`
	Event  Event   `json:"-"`
}

// AnswerKind says what to do, and so which fields of an [Answer] count.
type AnswerKind uint8

const (
	// Start has the Worker run the part. A nil Layout is the same as an empty one.
	Start AnswerKind = iota + 1
	// Cancel has the Worker cancel the part, with the Cause.
	Cancel
	// Proceed tells the Worker that the blocking inputs of the part's Task are complete.
	Proceed

	// Save asks the driver to store [Machine.History] durably before it carries out a
	// later Start. A driver whose job ends with its process can ignore it.
	Save
	// Emit has an Event for the user's hook.
	Emit
)

// Layout is what the parts of an attempt need to know besides the graph.
type Layout struct {
	// Workers has the worker of each of the region's tasks, in their order. It is
	// nil if one worker has them all.
	Workers []Worker
	// Waits lists the tasks that have a blocking input from inside the region.
	Waits []Wait
}

// A Wait is a task that must not read its blocking inputs before a [Proceed].
type Wait struct {
	Task failover.Task
	// Streams is true if the task has another kind of input too. It must then start
	// at once, because the blocking ones may not complete until that one is read.
	Streams bool
}
