package failover

import (
	"fmt"
	"iter"
	"slices"
	"sort"
	"strconv"
)

// Task identifies one parallel instance of an operator. Tasks are numbered from
// 0, through the operators in the order they were added.
type Task int32

// Region identifies a set of tasks that start and restart together: those
// joined by pipelined edges, and those that would otherwise wait for each other
// in a cycle. Regions are numbered from 0, in the order of their first tasks.
type Region int32

// Graph is a job's tasks, edges and regions. It is immutable and safe for
// concurrent use. Like a slice's index, a Task or Region given to its methods
// must be in range.
type Graph struct {
	operators []operator
	edges     []edge
	byName    map[string]int
	exchanges uint8 // one bit for each Exchange in use

	regionOf []Region // by task
	// The tasks of region r are members[starts[r]:starts[r+1]], in order.
	members []Task
	starts  []int32
}

type operator struct {
	name  string
	tasks interval[Task]
	edges [2][]Edge // by the side that this operator is on
}

// NumTasks returns the number of tasks.
func (g *Graph) NumTasks() int { return len(g.regionOf) }

// NumRegions returns the number of regions.
func (g *Graph) NumRegions() int { return len(g.starts) - 1 }

// Operators yields each operator's name and tasks, in the order they were added.
func (g *Graph) Operators() iter.Seq2[string, Span] {
	return func(yield func(string, Span) bool) {
		for _, op := range g.operators {
			if !yield(op.name, Span{Len: op.tasks.len(), First: op.tasks.lo}) {
				return
			}
		}
	}
}

// Edges yields the edges in the order they were added.
func (g *Graph) Edges() iter.Seq2[Edge, Connection] {
	return func(yield func(Edge, Connection) bool) {
		for id, e := range g.edges {
			from, to := g.operatorOf(e.tasks[producing].lo), g.operatorOf(e.tasks[consuming].lo)
			if !yield(Edge(id), Connection{from.name, to.name, e.pattern, e.exchange}) {
				return
			}
		}
	}
}

// Task returns the task with the given index in the named operator.
func (g *Graph) Task(operator string, index int) (Task, error) {
	i, known := g.byName[operator]
	if !known {
		return 0, fmt.Errorf("failover: unknown operator %q", operator)
	}
	tasks := g.operators[i].tasks
	if index < 0 || index >= tasks.len() {
		return 0, fmt.Errorf("failover: operator %q has no task %d: its parallelism is %d", operator, index, tasks.len())
	}
	return tasks.lo + Task(index), nil
}

// Locate returns a task's operator, and its index there.
func (g *Graph) Locate(t Task) (operator string, index int) {
	op := g.operatorOf(t)
	return op.name, int(t - op.tasks.lo)
}

// Name returns a task's name for people to read, such as count[3]. An operator
// name with quotes, backslashes or unprintable characters is quoted as in Go.
func (g *Graph) Name(t Task) string {
	name, index := g.Locate(t)
	if quoted := strconv.Quote(name); len(quoted) != len(name)+2 {
		name = quoted
	}
	return name + "[" + strconv.Itoa(index) + "]"
}

// Producer returns the task that writes a partition.
func (g *Graph) Producer(p Partition) (Task, error) {
	if p.Edge < 0 || int(p.Edge) >= len(g.edges) {
		return 0, fmt.Errorf("failover: no edge %d in a graph of %d edges", p.Edge, len(g.edges))
	}
	return g.Task(g.operatorOf(g.edges[p.Edge].tasks[producing].lo).name, p.Producer)
}

// RegionOf returns the region that a task is in.
func (g *Graph) RegionOf(t Task) Region { return g.regionOf[t] }

// Tasks yields a region's tasks in order.
func (g *Graph) Tasks(r Region) iter.Seq[Task] {
	return slices.Values(g.tasksIn(interval[Region]{r, r + 1}))
}

// Inputs yields the links that a task reads, one for each edge, in order.
func (g *Graph) Inputs(t Task) iter.Seq[Link] { return g.links(consuming, t) }

// Outputs yields the links that a task writes, one for each edge, in order.
func (g *Graph) Outputs(t Task) iter.Seq[Link] { return g.links(producing, t) }

func (g *Graph) links(s side, t Task) iter.Seq[Link] {
	return func(yield func(Link) bool) {
		for _, id := range g.operatorOf(t).edges[s] {
			e := &g.edges[id]
			link := e.linkOf(s, t)
			if !yield(Link{id, e.exchange, e.span(producing, link), e.span(consuming, link)}) {
				return
			}
		}
	}
}

func (g *Graph) tasksIn(regions interval[Region]) []Task {
	return g.members[g.starts[regions.lo]:g.starts[regions.hi]]
}

func (g *Graph) operatorIndex(t Task) int {
	return sort.Search(len(g.operators), func(i int) bool { return g.operators[i].tasks.hi > t })
}

func (g *Graph) operatorOf(t Task) *operator {
	_ = g.regionOf[t] // a negative task must not pass for the first operator's
	return &g.operators[g.operatorIndex(t)]
}

func (g *Graph) hasPipelinedEdge() bool { return g.exchanges&(1<<Pipelined) != 0 }

// hasBoundaryEdge reports whether any edge is of a kind that can join two regions.
func (g *Graph) hasBoundaryEdge() bool { return g.exchanges&^(1<<Pipelined) != 0 }
