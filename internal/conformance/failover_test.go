package conformance

import (
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/failover"
)

type failoverVector struct {
	Name      string
	Operators []int
	Edges     []struct {
		From, To          int
		Pattern, Exchange string
		Reads             [][]int
	}
	Regions        [][]failover.Task
	AcyclicRegions [][]failover.Task `json:"acyclic_regions"`
	Queries        []failoverQuery
}

type failoverQuery struct {
	Failed      failover.Task
	Unavailable [][2]int
	ReadFailed  *[2]int         `json:"read_failed"`
	NotStarted  []failover.Task `json:"not_started"`
	Restart     []failover.Task
}

func TestFailover(t *testing.T) {
	counts := newTally(t)
	queries := 0
	for _, v := range readVectors[failoverVector](t, "failover.jsonl") {
		g := v.build(t)
		v.checkReads(t, g)

		want, outcome := v.Regions, matched
		if v.AcyclicRegions != nil {
			want, outcome = v.AcyclicRegions, "every cycle between regions is merged; the plans matched"
		}
		var regions [][]failover.Task
		for r := range failover.Region(g.NumRegions()) {
			regions = append(regions, slices.Collect(g.Tasks(r)))
		}
		require.Equal(t, want, regions, v.Name)

		all := slices.Concat(want...)
		for i, q := range v.Queries {
			plan, err := failover.Regional{}.Plan(g, q.failure())
			require.NoError(t, err)
			require.ElementsMatch(t, q.Restart, plan.Tasks(), "%s, query %d", v.Name, i)

			plan, err = failover.Full{}.Plan(g, q.failure())
			require.NoError(t, err)
			require.Equal(t, slices.Sorted(slices.Values(all)), slices.Sorted(slices.Values(plan.Tasks())), "%s, query %d", v.Name, i)
		}
		queries += len(v.Queries)
		counts[outcome]++
	}
	require.Positive(t, queries)
	t.Logf("%5d queries", queries)
}

func (v failoverVector) build(t *testing.T) *failover.Graph {
	patterns := map[string]failover.Pattern{"pointwise": failover.Pointwise, "all_to_all": failover.AllToAll}
	exchanges := map[string]failover.Exchange{
		"pipelined":             failover.Pipelined,
		"blocking":              failover.Blocking,
		"hybrid_full":           failover.HybridFull,
		"hybrid_selective":      failover.HybridSelective,
		"pipelined_approximate": failover.Approximate,
	}
	var b failover.Builder
	for i, parallelism := range v.Operators {
		b.Operator(strconv.Itoa(i), parallelism)
	}
	for _, e := range v.Edges {
		require.Contains(t, patterns, e.Pattern)
		require.Contains(t, exchanges, e.Exchange)
		b.Connect(strconv.Itoa(e.From), strconv.Itoa(e.To), patterns[e.Pattern], exchanges[e.Exchange])
	}
	g, err := b.Build()
	require.NoError(t, err, v.Name)
	return g
}

func (v failoverVector) checkReads(t *testing.T, g *failover.Graph) {
	for id, e := range v.Edges {
		for index, want := range e.Reads {
			consumer, err := g.Task(strconv.Itoa(e.To), index)
			require.NoError(t, err)
			var reads []int
			for link := range g.Inputs(consumer) {
				for i := 0; link.Edge == failover.Edge(id) && i < link.Producers.Len; i++ {
					reads = append(reads, link.Producers.Index+i)
				}
			}
			require.Equal(t, want, reads, "%s, edge %d, consumer %d", v.Name, id, index)
		}
	}
}

func (q failoverQuery) failure() failover.Failure {
	f := failover.Failure{
		Tasks: []failover.Task{q.Failed},
		Lost: func(p failover.Partition) bool {
			return slices.Contains(q.Unavailable, [2]int{int(p.Edge), p.Producer})
		},
		NotStarted: func(t failover.Task) bool { return slices.Contains(q.NotStarted, t) },
	}
	if q.ReadFailed != nil {
		f.ReadFailed = []failover.Partition{{Edge: failover.Edge(q.ReadFailed[0]), Producer: q.ReadFailed[1]}}
	}
	return f
}
