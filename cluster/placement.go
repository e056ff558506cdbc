package cluster

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/headrace/headrace/failover"
)

// A Placement chooses where the tasks of a region run, each time that it starts. For
// each of the request's tasks, it returns an index into the request's workers.
//
// An error says what is lacking. The region then waits, at no cost, until workers join
// or tasks end. An error marked with restart.Permanent ends the job. The function runs
// on the leader, and recovery waits for it.
type Placement func(Request) ([]int, error)

// A Request describes a region that is about to start. It is lent for the call.
type Request struct {
	Graph *failover.Graph
	Tasks []failover.Task
	// Workers has at least one, and the longest-serving first.
	Workers []Candidate
	// Memory returns the bytes of a worker's budget that a task requires.
	Memory func(failover.Task) int64
	// Last returns the index of the worker where any task of the job last ran, or -1.
	Last func(failover.Task) int
}

// A Candidate is a worker that can take tasks.
type Candidate struct {
	// Name is the worker's [Config.Name].
	Name string
	// Free is the bytes of its budget that no running task requires.
	Free int64
	// Tasks counts the unfinished tasks that it has of other regions.
	Tasks int
	// New is true if it has joined since the region was last placed.
	New bool
}

// Spread is the default placement. Tasks that are joined by pointwise edges stay
// together if a worker has room for them. They return to the worker that they last ran
// on, or else go to the one with the fewest tasks. A new worker then takes over from
// the busiest until it has its share.
func Spread(r Request) ([]int, error) {
	if p := newPlan(r); p.spread() {
		return p.chosen, nil
	}
	if p := newPlan(r); p.pack() {
		return p.chosen, nil
	}
	var need, largest, free, roomiest int64
	for _, t := range r.Tasks {
		need, largest = need+r.Memory(t), max(largest, r.Memory(t))
	}
	for _, w := range r.Workers {
		free, roomiest = free+w.Free, max(roomiest, w.Free)
	}
	return nil, fmt.Errorf("too little memory: the region's %d tasks require %s (the largest %s), and %d workers have %s free (the roomiest %s)",
		len(r.Tasks), mebibytes(need), mebibytes(largest), len(r.Workers), mebibytes(free), mebibytes(roomiest))
}

func mebibytes(n int64) string { return fmt.Sprintf("%.2f MiB", float64(n)/(1<<20)) }

const nowhere = -1

// A plan is a placement in the making. No worker's Free is ever below 0 by its doing.
type plan struct {
	Request       // with a copy of Workers, which counts what has been chosen
	chosen  []int // by position in Tasks
	// shares has, for each pointwise edge, one worker's share of its wider operator.
	shares map[failover.Edge]int
}

// A bundle is tasks that should share a worker, by their positions in Request.Tasks.
type bundle []int

func newPlan(r Request) *plan {
	r.Workers = slices.Clone(r.Workers)
	operators, shares := maps.Collect(r.Graph.Operators()), map[failover.Edge]int{}
	for edge, c := range r.Graph.Edges() {
		if c.Pattern == failover.Pointwise {
			shares[edge] = (max(operators[c.From].Len, operators[c.To].Len) + len(r.Workers) - 1) / len(r.Workers)
		}
	}
	return &plan{r, slices.Repeat([]int{nowhere}, len(r.Tasks)), shares}
}

func (p *plan) spread() bool {
	bundles := p.bundles()
	for _, b := range bundles {
		for _, i := range b {
			if last := p.Last(p.Tasks[i]); last != nowhere && p.fits(bundle{i}, last) {
				p.move(bundle{i}, last)
			}
		}
	}
	for _, b := range bundles {
		homeless := slices.DeleteFunc(slices.Clone(b), func(i int) bool { return p.chosen[i] != nowhere })
		if len(homeless) == 0 || p.settle(homeless, p.neighbour(b)) {
			continue
		}
		for _, i := range homeless {
			if !p.settle(bundle{i}, nowhere) {
				return false
			}
		}
	}
	for moved := true; moved; {
		moved = p.relieve(bundles)
	}
	return true
}

// pack gives up everything but the budgets: the largest task goes first, to the fullest worker that has room.
func (p *plan) pack() bool {
	order := make([]int, len(p.Tasks))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(i, j int) int { return cmp.Compare(p.Memory(p.Tasks[j]), p.Memory(p.Tasks[i])) })
	for _, i := range order {
		w := p.least(bundle{i}, func(c Candidate) int64 { return c.Free })
		if w == nowhere {
			return false
		}
		p.move(bundle{i}, w)
	}
	return true
}

// bundles follows the pointwise edges inside the region. Those with the most tasks come first.
func (p *plan) bundles() (bundles []bundle) {
	taken := make([]bool, len(p.Tasks))
	for first := range p.Tasks {
		if taken[first] {
			continue
		}
		taken[first] = true
		b := bundle{first}
		for next := 0; next < len(b); next++ {
			for _, t := range p.pointwiseNeighbours(p.Tasks[b[next]]) {
				if i, ok := slices.BinarySearch(p.Tasks, t); ok && !taken[i] {
					taken[i], b = true, append(b, i)
				}
			}
		}
		bundles = append(bundles, b)
	}
	slices.SortStableFunc(bundles, func(a, b bundle) int { return len(b) - len(a) })
	return bundles
}

// pointwiseNeighbours leaves out a link that has more than one worker's share of an
// operator, as keeping that together would undo the operator's parallelism.
func (p *plan) pointwiseNeighbours(t failover.Task) (tasks []failover.Task) {
	add := func(link failover.Link, others failover.Span) {
		if max(link.Producers.Len, link.Consumers.Len) <= p.shares[link.Edge] {
			tasks = slices.AppendSeq(tasks, others.Tasks())
		}
	}
	for link := range p.Graph.Inputs(t) {
		add(link, link.Producers)
	}
	for link := range p.Graph.Outputs(t) {
		add(link, link.Consumers)
	}
	return tasks
}

// neighbour returns the worker of some of a bundle, or of a producer in another region.
func (p *plan) neighbour(b bundle) int {
	if i := slices.IndexFunc(b, func(i int) bool { return p.chosen[i] != nowhere }); i >= 0 {
		return p.chosen[b[i]]
	}
	for _, i := range b {
		for _, t := range p.pointwiseNeighbours(p.Tasks[i]) {
			if p.Graph.RegionOf(t) != p.Graph.RegionOf(p.Tasks[i]) && p.Last(t) != nowhere {
				return p.Last(t)
			}
		}
	}
	return nowhere
}

// settle puts a bundle on the preferred worker, or else the least busy, if it fits.
func (p *plan) settle(b bundle, preferred int) bool {
	if preferred == nowhere || !p.fits(b, preferred) {
		preferred = p.least(b, func(c Candidate) int64 { return int64(c.Tasks) })
	}
	if preferred != nowhere {
		p.move(b, preferred)
	}
	return preferred != nowhere
}

// relieve moves one bundle from the busiest worker to a new one, if that evens them out.
func (p *plan) relieve(bundles []bundle) bool {
	for to, target := range p.Workers {
		if !target.New {
			continue
		}
		var best bundle
		busiest := 0
		for _, b := range bundles {
			from := p.Workers[p.chosen[b[0]]]
			together := !slices.ContainsFunc(b, func(i int) bool { return p.chosen[i] != p.chosen[b[0]] })
			if together && from.Tasks > max(busiest, target.Tasks+len(b)) && p.fits(b, to) {
				best, busiest = b, from.Tasks
			}
		}
		if best != nil {
			p.move(best, to)
			return true
		}
	}
	return false
}

// least returns the first of the workers with room for a bundle that has the lowest score.
func (p *plan) least(b bundle, score func(Candidate) int64) int {
	best := nowhere
	for w, c := range p.Workers {
		if p.fits(b, w) && (best == nowhere || score(c) < score(p.Workers[best])) {
			best = w
		}
	}
	return best
}

func (p *plan) fits(b bundle, worker int) bool {
	free := p.Workers[worker].Free
	for _, i := range b {
		free -= p.Memory(p.Tasks[i])
	}
	return free >= 0
}

func (p *plan) move(b bundle, to int) {
	for _, i := range b {
		memory := p.Memory(p.Tasks[i])
		if from := p.chosen[i]; from != nowhere {
			p.Workers[from].Free += memory
			p.Workers[from].Tasks--
		}
		p.chosen[i] = to
		p.Workers[to].Free -= memory
		p.Workers[to].Tasks++
	}
}
