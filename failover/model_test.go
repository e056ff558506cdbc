package failover_test

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/failover"
)

// model lists every pair of connected tasks, and knows nothing of links or regions.
type model struct {
	graph *failover.Graph
	wires []wire
}

type wire struct {
	from, to  failover.Task
	partition failover.Partition
	exchange  failover.Exchange
}

// randomModel's operators are not added in the order that data flows. One job in
// ten is wide enough for runs of tasks to span the words of a bit set.
func randomModel(t *testing.T, rng *rand.Rand) model {
	var b failover.Builder
	widths, firsts := make([]int, 1+rng.IntN(6)), []int{0}
	maxWidth := 6
	if rng.IntN(10) == 0 {
		maxWidth = 140
	}
	for i := range widths {
		widths[i] = 1 + rng.IntN(maxWidth)
		if i > 0 && rng.IntN(2) == 0 {
			widths[i] = widths[i-1]
		}
		firsts = append(firsts, firsts[i]+widths[i])
		b.Operator(strconv.Itoa(i), widths[i])
	}
	var m model
	order := rng.Perm(len(widths))
	for range rng.IntN(2 * len(widths)) {
		i, j := rng.IntN(len(widths)), rng.IntN(len(widths))
		if i == j {
			continue
		}
		from, to := order[min(i, j)], order[max(i, j)]
		p, q := widths[from], widths[to]
		pattern := failover.Pointwise
		if rng.IntN(4) == 0 && p*q < 5000 {
			pattern = failover.AllToAll
		}
		exchange := []failover.Exchange{
			failover.Pipelined, failover.Pipelined, failover.Pipelined, failover.Blocking, failover.Blocking,
			failover.HybridFull, failover.HybridSelective, failover.Approximate,
		}[rng.IntN(8)]
		edge := b.Connect(strconv.Itoa(from), strconv.Itoa(to), pattern, exchange)
		for c := range q {
			for k := range p {
				if pattern == failover.AllToAll || k == c*p/q || k > c*p/q && k < (c+1)*p/q {
					m.wires = append(m.wires, wire{
						failover.Task(firsts[from] + k), failover.Task(firsts[to] + c), failover.Partition{Edge: edge, Producer: k}, exchange,
					})
				}
			}
		}
	}
	m.graph = mustBuild(t, &b)
	return m
}

// arrows lead forwards along every wire, and backwards along the chosen ones.
func (m model) arrows(backwards func(wire) bool) [][]failover.Task {
	next := make([][]failover.Task, m.graph.NumTasks())
	for _, w := range m.wires {
		next[w.from] = append(next[w.from], w.to)
		if w.exchange == failover.Pipelined || backwards(w) {
			next[w.to] = append(next[w.to], w.from)
		}
	}
	return next
}

func reach(next [][]failover.Task, from ...failover.Task) []bool {
	reached := make([]bool, len(next))
	for queue := slices.Clone(from); len(queue) > 0; queue = queue[1:] {
		if !reached[queue[0]] {
			reached[queue[0]] = true
			queue = append(queue, next[queue[0]]...)
		}
	}
	return reached
}

func TestRegionsAreTheTasksThatReachEachOther(t *testing.T) {
	t.Parallel()
	for seed := range uint64(400) {
		m := randomModel(t, rand.New(rand.NewPCG(seed, 1)))
		if m.graph.NumTasks() > 100 {
			continue
		}
		next := m.arrows(func(wire) bool { return false })
		var reaches [][]bool
		for task := range failover.Task(len(next)) {
			reaches = append(reaches, reach(next, task))
		}
		for a := range failover.Task(len(next)) {
			var want []failover.Task
			for b := range failover.Task(len(next)) {
				if reaches[a][b] && reaches[b][a] {
					want = append(want, b)
				}
			}
			require.Equal(t, want, slices.Collect(m.graph.Tasks(m.graph.RegionOf(a))), "seed %d", seed)
		}
	}
}

func TestLinksAreTheWires(t *testing.T) {
	t.Parallel()
	for seed := range uint64(100) {
		m := randomModel(t, rand.New(rand.NewPCG(seed, 2)))
		want, read, written := map[wire]int{}, map[wire]int{}, map[wire]int{}
		for _, w := range m.wires {
			want[w]++
		}
		for task := range failover.Task(m.graph.NumTasks()) {
			for link := range m.graph.Inputs(task) {
				for from := range link.Producers.Tasks() {
					index := link.Producers.Index + int(from-link.Producers.First)
					read[wire{from, task, failover.Partition{Edge: link.Edge, Producer: index}, link.Exchange}]++
				}
			}
			_, index := m.graph.Locate(task)
			for link := range m.graph.Outputs(task) {
				for to := range link.Consumers.Tasks() {
					written[wire{task, to, failover.Partition{Edge: link.Edge, Producer: index}, link.Exchange}]++
				}
			}
		}
		require.Equal(t, want, read, "seed %d", seed)
		require.Equal(t, want, written, "seed %d", seed)
	}
}

func TestPlansMatchNaiveReachability(t *testing.T) {
	t.Parallel()
	for seed := range uint64(1000) {
		rng := rand.New(rand.NewPCG(seed, 3))
		m := randomModel(t, rng)
		var f failover.Failure
		for range rng.IntN(4) {
			f.Tasks = append(f.Tasks, failover.Task(rng.IntN(m.graph.NumTasks())))
		}
		lost, asked := map[failover.Partition]bool{}, map[failover.Partition]bool{}
		if share := rng.Float64(); rng.IntN(4) > 0 {
			for _, w := range m.wires {
				lost[w.partition] = rng.Float64() < share
			}
			f.Lost = func(p failover.Partition) bool {
				require.False(t, asked[p], "seed %d: asked twice about %v", seed, p)
				asked[p] = true
				return lost[p]
			}
		}
		for range min(rng.IntN(3), len(m.wires)) {
			f.ReadFailed = append(f.ReadFailed, m.wires[rng.IntN(len(m.wires))].partition)
		}
		every := failover.Task(2 + rng.IntN(20))
		f.NotStarted = func(task failover.Task) bool { return task%every == 1 }

		needed := func(w wire) bool {
			return w.exchange == failover.HybridSelective || lost[w.partition] || slices.Contains(f.ReadFailed, w.partition)
		}
		reached := reach(m.arrows(needed), f.Tasks...)
		var want []failover.Task
		for task := range failover.Task(len(reached)) {
			if reached[task] && !f.NotStarted(task) {
				want = append(want, task)
			}
		}
		plan := mustPlan(t, failover.Regional{}, m.graph, f)
		require.Equal(t, want, slices.Sorted(slices.Values(plan.Tasks())), "seed %d", seed)

		var explained []failover.Task
		for region := range plan.Reasons() {
			explained = append(explained, slices.DeleteFunc(slices.Collect(m.graph.Tasks(region)), f.NotStarted)...)
		}
		require.True(t, slices.Equal(plan.Tasks(), explained), "seed %d", seed)

		clear(asked)
		f.NotStarted = nil
		m.checkReasons(t, seed, f, needed)
	}
}

// checkReasons wants each reason to be true, and to rest on an earlier one.
func (m model) checkReasons(t *testing.T, seed uint64, f failover.Failure, needed func(wire) bool) {
	explained := map[failover.Region]bool{}
	for region, why := range mustPlan(t, failover.Regional{}, m.graph, f).Reasons() {
		holds := why.Rule == failover.Failed && slices.Contains(f.Tasks, why.Task) ||
			explained[m.graph.RegionOf(why.Other)] && slices.ContainsFunc(m.wires, func(w wire) bool {
				return w.partition.Edge == why.Edge &&
					(why.Rule == failover.Consumes && w.from == why.Other && w.to == why.Task ||
						why.Rule == failover.Needed && w.from == why.Task && w.to == why.Other && needed(w))
			})
		if !holds || m.graph.RegionOf(why.Task) != region {
			t.Fatalf("seed %d: region %d: it is not true that %v", seed, region, why)
		}
		explained[region] = true
	}
}
