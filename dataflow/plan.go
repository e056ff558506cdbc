package dataflow

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/internal/flow"
)

// A plan is a job that has been checked. It implements [flow.Plan].
type plan struct {
	graph       *failover.Graph
	operators   Operators
	config      Config
	edges       []failover.Connection
	parallelism map[string]int
	batch       []bool  // by region
	meters      []meter // by task
}

func newPlan(graph *failover.Graph, operators Operators, config Config) (_ *plan, err error) {
	if graph == nil || graph.NumTasks() == 0 {
		return nil, errors.New("no graph, want one from failover.Builder")
	}
	if err := errors.Join(config.Validate(), checkEdges(graph)); err != nil {
		return nil, err
	}
	if config.Batch {
		if graph, err = allBlocking(graph); err != nil {
			return nil, err
		}
	}
	p := &plan{
		graph: graph, operators: maps.Clone(operators), config: config, parallelism: map[string]int{},
		batch: make([]bool, graph.NumRegions()), meters: make([]meter, graph.NumTasks()),
	}
	spans := maps.Collect(graph.Operators())
	for _, edge := range graph.Edges() {
		if p.edges = append(p.edges, edge); edge.Exchange != failover.Blocking {
			continue
		}
		for _, operator := range []string{edge.From, edge.To} {
			for task := range spans[operator].Tasks() {
				p.batch[graph.RegionOf(task)] = true
			}
		}
	}
	var faults []error
	for name, tasks := range graph.Operators() {
		p.parallelism[name] = tasks.Len
		if err := p.checkOperator(name, tasks); err != nil {
			faults = append(faults, fmt.Errorf("operator %q: %w", name, err))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(operators)) {
		if p.parallelism[name] == 0 {
			faults = append(faults, fmt.Errorf("operator %q is not in the graph", name))
		}
	}
	return p, errors.Join(faults...)
}

func checkEdges(graph *failover.Graph) error {
	joined := map[[2]string]bool{}
	for _, edge := range graph.Edges() {
		if edge.Exchange != failover.Pipelined && edge.Exchange != failover.Blocking {
			return fmt.Errorf("the edge from %q to %q is %v, want pipelined or blocking", edge.From, edge.To, edge.Exchange)
		}
		pair := [2]string{edge.From, edge.To}
		if joined[pair] {
			return fmt.Errorf("two edges lead from %q to %q; use one, and mark the records", edge.From, edge.To)
		}
		joined[pair] = true
	}
	return nil
}

func allBlocking(graph *failover.Graph) (*failover.Graph, error) {
	var b failover.Builder
	for name, tasks := range graph.Operators() {
		b.Operator(name, tasks.Len)
	}
	for _, edge := range graph.Edges() {
		b.Connect(edge.From, edge.To, edge.Pattern, failover.Blocking)
	}
	return b.Build()
}

var errStatelessSource = errors.New("it is a source with no state, so after a checkpoint a restart would repeat its records; " +
	"make it Stateful, and keep its place in the state")

func (p *plan) checkOperator(name string, tasks failover.Span) error {
	switch o := p.operators[name]; {
	case o.fault != nil:
		return o.fault
	case o.instantiate == nil:
		return errors.New("it has no code in Operators")
	case !o.stateful && p.isSource(tasks.First) && !p.batch[p.graph.RegionOf(tasks.First)] && p.config.Checkpoint.Interval > 0:
		return errStatelessSource
	}
	return nil
}

func (p *plan) isSource(task failover.Task) bool {
	for range p.graph.Inputs(task) {
		return false
	}
	return true
}

func (p *plan) Identity() string {
	digest := sha256.New()
	for name, tasks := range p.graph.Operators() {
		fmt.Fprintf(digest, "%q %d %t %t\n", name, tasks.Len, p.operators[name].stateful, p.operators[name].commit != nil)
	}
	for _, edge := range p.edges {
		fmt.Fprintf(digest, "%q %q %d %d\n", edge.From, edge.To, edge.Pattern, edge.Exchange)
	}
	fmt.Fprint(digest, p.config.Pool.SegmentSize)
	return fmt.Sprintf("%.12x", digest.Sum(nil))
}

func (p *plan) IsBatch(region failover.Region) bool { return p.batch[region] }

func (p *plan) CanCheckpoint(region failover.Region) bool {
	for task := range p.graph.Tasks(region) {
		if operator, _ := p.graph.Locate(task); p.isSource(task) && !p.operators[operator].stateful {
			return false
		}
	}
	return true
}

func (p *plan) CommitsAtEnd() bool {
	for name, tasks := range p.graph.Operators() {
		if p.operators[name].commit != nil && p.batch[p.graph.RegionOf(tasks.First)] {
			return true
		}
	}
	return false
}

func (p *plan) Required(task failover.Task, remote func(failover.Task) bool) (segments int) {
	var ends []exchange.Edge
	for link := range p.graph.Outputs(task) {
		ends = append(ends, exchange.AllToAll(1, link.Consumers.Len))
	}
	var spilled, remoteSpilled, remoteLive int
	for link := range p.graph.Inputs(task) {
		far := 0
		for producer := range link.Producers.Tasks() {
			if remote == nil {
				break
			} else if remote(producer) {
				far++
			}
		}
		if link.Exchange == failover.Blocking {
			spilled, remoteSpilled = spilled+link.Producers.Len, remoteSpilled+far
		} else {
			remoteLive += far
		}
	}
	gates := []int{remoteLive + remoteSpilled}
	if p.needsRelay(task) {
		gates, ends = []int{remoteLive, remoteSpilled}, append(ends, exchange.AllToAll(1, spilled))
	}
	for _, channels := range gates {
		if channels > 0 {
			ends = append(ends, exchange.AllToAll(channels, 1).Receiving())
		}
	}
	memory, _ := exchange.MemoryFor(1, p.config.Exchange, ends...) // the config and the graph are valid
	return int(memory.Required) + min(spilled, 1)                  // and one for a spill.Reader
}

// needsRelay reports whether a task must read a pipelined input before a blocking one is complete.
func (p *plan) needsRelay(task failover.Task) bool {
	var streams, waits bool
	for link := range p.graph.Inputs(task) {
		streams = streams || link.Exchange == failover.Pipelined
	}
	for link := range p.graph.Inputs(task) {
		if streams && link.Exchange == failover.Blocking {
			for producer := range link.Producers.Tasks() {
				waits = waits || p.graph.RegionOf(producer) == p.graph.RegionOf(task)
			}
		}
	}
	return waits
}

func (p *plan) Spent(region failover.Region, finished func(failover.Region) bool) (spent []failover.Partition) {
	seen := map[failover.Link]bool{}
	for task := range p.graph.Tasks(region) {
		for link := range p.graph.Inputs(task) {
			if link.Exchange != failover.Blocking || seen[link] {
				continue
			}
			if seen[link] = true; p.allIn(link.Consumers, finished) {
				for i := range link.Producers.Len {
					spent = append(spent, failover.Partition{Edge: link.Edge, Producer: link.Producers.Index + i})
				}
			}
		}
	}
	return spent
}

func (p *plan) allIn(tasks failover.Span, is func(failover.Region) bool) bool {
	for task := range tasks.Tasks() {
		if !is(p.graph.RegionOf(task)) {
			return false
		}
	}
	return true
}

func (p *plan) NewWork(host flow.Host) flow.Work {
	return &work{plan: p, Host: host, tasks: map[failover.Task]*Task{}, post: newPostOffice()}
}
