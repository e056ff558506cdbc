package failover

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// The limits of a graph. [Builder.Build] refuses a larger one before it
// allocates anything for its tasks.
const (
	// MaxTasks bounds the sum of the operators' parallelism.
	MaxTasks = 1 << 24
	// MaxEdgeEnds bounds the sum, over all edges, of producers and consumers.
	MaxEdgeEnds = 1 << 27
	// MaxNameLen bounds an operator's name, in bytes.
	MaxNameLen = 512
)

// Builder collects a job's operators and edges, in any order. Mistakes are
// reported by [Builder.Build]. The zero value is ready to use.
type Builder struct {
	operators []operatorSpec
	edges     []edgeSpec
}

type operatorSpec struct {
	name        string
	parallelism int
}

type edgeSpec struct {
	from, to string
	pattern  Pattern
	exchange Exchange
}

// Operator adds an operator with tasks 0 to parallelism-1.
func (b *Builder) Operator(name string, parallelism int) {
	b.operators = append(b.operators, operatorSpec{name, parallelism})
}

// Connect adds an edge on which the tasks of one operator write and those of
// another read. Two edges between the same operators are independent.
func (b *Builder) Connect(from, to string, pattern Pattern, exchange Exchange) Edge {
	b.edges = append(b.edges, edgeSpec{from, to, pattern, exchange})
	return Edge(len(b.edges) - 1)
}

// Build checks the job and finds its regions. Later changes to the builder do
// not affect the graph.
func (b *Builder) Build() (*Graph, error) {
	if len(b.operators) == 0 {
		return nil, errors.New("failover: the job has no operator")
	}
	g := &Graph{
		operators: make([]operator, 0, len(b.operators)),
		edges:     make([]edge, 0, len(b.edges)),
		byName:    make(map[string]int, len(b.operators)),
	}
	tasks := 0
	for _, spec := range b.operators {
		if err := g.addOperator(spec, tasks); err != nil {
			return nil, fmt.Errorf("failover: operator %.*q: %w", MaxNameLen, spec.name, err)
		}
		tasks += spec.parallelism
	}
	ends := 0
	for _, spec := range b.edges {
		var err error
		if ends, err = g.addEdge(spec, ends); err != nil {
			return nil, fmt.Errorf("failover: edge %q -> %q: %w", spec.from, spec.to, err)
		}
	}
	if cycle := g.findCycle(); cycle != nil {
		return nil, fmt.Errorf("failover: operators form a cycle: %s", strings.Join(cycle, " -> "))
	}
	g.findRegions(tasks)
	return g, nil
}

func (g *Graph) addOperator(spec operatorSpec, tasksBefore int) error {
	_, duplicate := g.byName[spec.name]
	switch {
	case spec.name == "" || len(spec.name) > MaxNameLen:
		return fmt.Errorf("the name has %d bytes, want 1 to %d", len(spec.name), MaxNameLen)
	case duplicate:
		return errors.New("the name is used twice")
	case spec.parallelism < 1:
		return fmt.Errorf("parallelism is %d, want at least 1", spec.parallelism)
	case spec.parallelism > MaxTasks-tasksBefore:
		return fmt.Errorf("parallelism %d takes the job past the limit of %d tasks", spec.parallelism, MaxTasks)
	}
	g.byName[spec.name] = len(g.operators)
	g.operators = append(g.operators, operator{
		name:  spec.name,
		tasks: interval[Task]{Task(tasksBefore), Task(tasksBefore + spec.parallelism)},
	})
	return nil
}

// addEdge returns the number of edge ends in the graph, the new ones included.
func (g *Graph) addEdge(spec edgeSpec, ends int) (int, error) {
	if spec.pattern > AllToAll {
		return 0, fmt.Errorf("unknown pattern %d", spec.pattern)
	}
	if spec.exchange > Approximate {
		return 0, fmt.Errorf("unknown exchange %d", spec.exchange)
	}
	e := edge{links: 1, pattern: spec.pattern, exchange: spec.exchange}
	for s, name := range [...]string{producing: spec.from, consuming: spec.to} {
		i, known := g.byName[name]
		if !known {
			return 0, fmt.Errorf("unknown operator %q", name)
		}
		op := &g.operators[i]
		op.edges[s] = append(op.edges[s], Edge(len(g.edges)))
		e.tasks[s] = op.tasks
		ends += op.tasks.len()
	}
	if ends > MaxEdgeEnds {
		return 0, fmt.Errorf("it takes the job past the limit of %d edge ends", MaxEdgeEnds)
	}
	if spec.pattern == Pointwise {
		e.links = int64(min(e.tasks[producing].len(), e.tasks[consuming].len()))
	}
	g.edges = append(g.edges, e)
	g.exchanges |= 1 << e.exchange
	return ends, nil
}

// findCycle returns the quoted names along a cycle of operators, or nil.
func (g *Graph) findCycle() []string {
	const onPath, cleared = 1, 2
	state := make([]uint8, len(g.operators))
	type frame struct{ operator, nextEdge int }
	path := make([]frame, 0, 16)
	for root := range g.operators {
		if state[root] == 0 {
			path = append(path, frame{operator: root})
		}
		for len(path) > 0 {
			top := &path[len(path)-1]
			state[top.operator] = onPath
			outputs := g.operators[top.operator].edges[producing]
			if top.nextEdge == len(outputs) {
				state[top.operator] = cleared
				path = path[:len(path)-1]
				continue
			}
			next := frame{operator: g.operatorIndex(g.edges[outputs[top.nextEdge]].tasks[consuming].lo)}
			top.nextEdge++
			if state[next.operator] == cleared {
				continue
			}
			path = append(path, next)
			if state[next.operator] == onPath {
				var names []string
				for _, f := range path[slices.IndexFunc(path, func(f frame) bool { return f.operator == next.operator }):] {
					names = append(names, strconv.Quote(g.operators[f.operator].name))
				}
				return names
			}
		}
	}
	return nil
}
