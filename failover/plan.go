package failover

import (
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
