package failover

import (
	"fmt"
	"iter"
	"slices"
)

// Plan is a planner's answer. It is safe for concurrent use, and the zero Plan
// restarts nothing.
type Plan struct {
	graph *Graph
	steps []step
	tasks []Task
}

func newPlan(g *Graph, steps []step, notStarted func(Task) bool) Plan {
	size := 0
	for _, s := range steps {
		size += len(g.tasksIn(s.regions))
	}
	tasks := make([]Task, 0, size)
	for _, s := range steps {
		tasks = append(tasks, g.tasksIn(s.regions)...)
	}
	if notStarted != nil {
		tasks = slices.Clip(slices.DeleteFunc(tasks, notStarted))
	}
	return Plan{g, steps, tasks}
}

// Tasks returns the tasks to restart, region by region, starting with the
// regions that failed. The slice is the plan's own: copy it to change it.
func (p Plan) Tasks() []Task { return p.tasks }

// Reasons yields each region that has a task to restart, in the order of
// [Plan.Tasks], with one reason for it. Following the reasons always leads
// back to a failure, though perhaps through regions that have not started.
// They are worked out as they are yielded.
func (p Plan) Reasons() iter.Seq2[Region, Reason] {
	return func(yield func(Region, Reason) bool) {
		steps, previous := p.steps, Region(-1)
		for _, t := range p.tasks {
			r := p.graph.regionOf[t]
			if r == previous {
				continue
			}
			previous = r
			for r < steps[0].regions.lo || r >= steps[0].regions.hi {
				steps = steps[1:]
			}
			if !yield(r, steps[0].reason(p.graph, r)) {
				return
			}
		}
	}
}

// Rule is a kind of reason for a region to restart.
type Rule uint8

const (
	// Failed means that one of the region's tasks failed.
	Failed Rule = iota
	// Needed means that a restarting task must read one of the region's
	// partitions again, and cannot.
	Needed
	// Consumes means that the region reads from a restarting task.
	Consumes
	// WholeJob means that the planner restarts everything.
	WholeJob
)

// Reason says why a region is in a plan.
type Reason struct {
	Rule Rule
	// Task is the region's task that the rule applies to.
	Task Task
	// Other is the restarting task at the far end of Edge. Both are set only
	// for Needed and Consumes.
	Other Task
	Edge  Edge

	graph *Graph
}

// String returns a phrase such as "map[1] is needed by sum[0]".
func (r Reason) String() string {
	switch {
	case r.graph == nil:
		return "no reason"
	case r.Rule == Failed:
		return r.graph.Name(r.Task) + " failed"
	case r.Rule == Needed:
		return fmt.Sprintf("%s is needed by %s", r.graph.Name(r.Task), r.graph.Name(r.Other))
	case r.Rule == Consumes:
		return fmt.Sprintf("%s consumes %s", r.graph.Name(r.Task), r.graph.Name(r.Other))
	default:
		return "the whole job restarts"
	}
}

// reason finds the pair of tasks by which region r became part of the step.
func (s step) reason(g *Graph, r Region) Reason {
	members := g.tasksIn(interval[Region]{r, r + 1})
	i, _ := slices.BinarySearch(members, s.target)
	reason := Reason{Rule: s.rule, Task: members[i], graph: g}
	if s.rule == Needed || s.rule == Consumes {
		own := consuming
		if s.rule == Needed {
			own = producing
		}
		e := &g.edges[s.edge]
		reason.Edge = Edge(s.edge)
		reason.Other = max(s.source, e.span(own.opposite(), e.linkOf(own, reason.Task)).First)
	}
	return reason
}
