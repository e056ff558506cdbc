package failover

import (
	"fmt"
	"slices"
)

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
		reason.Other = max(s.source, e.span(own.Opposite(), e.linkOf(own, reason.Task)).First)
	}
	return reason
}
