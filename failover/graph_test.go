package failover_test

import (
	"fmt"
	"maps"
	"math"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/failover"
)

func mustBuild(t *testing.T, b *failover.Builder) *failover.Graph {
	t.Helper()
	g, err := b.Build()
	require.NoError(t, err)
	return g
}

func mustPlan(t *testing.T, planner failover.Planner, g *failover.Graph, f failover.Failure) failover.Plan {
	t.Helper()
	plan, err := planner.Plan(g, f)
	require.NoError(t, err)
	return plan
}

// shuffle returns operators a and b, joined by a blocking all-to-all edge.
func shuffle(width int) *failover.Builder {
	var b failover.Builder
	b.Operator("a", width)
	b.Operator("b", width)
	b.Connect("a", "b", failover.AllToAll, failover.Blocking)
	return &b
}

func TestBuildNamesTheCulprit(t *testing.T) {
	for want, spoil := range map[string]func(*failover.Builder){
		`no operator`:                              func(b *failover.Builder) { *b = failover.Builder{} },
		`operator "a": the name is used twice`:     func(b *failover.Builder) { b.Operator("a", 1) },
		`operator "": the name has 0 bytes`:        func(b *failover.Builder) { b.Operator("", 1) },
		`xx": the name has 513 bytes`:              func(b *failover.Builder) { b.Operator(strings.Repeat("x", 513), 1) },
		`operator "c": parallelism is 0`:           func(b *failover.Builder) { b.Operator("c", 0) },
		`operator "c": parallelism is -3`:          func(b *failover.Builder) { b.Operator("c", -3) },
		`operator "c": parallelism 16777213 takes`: func(b *failover.Builder) { b.Operator("c", failover.MaxTasks-3) },
		`limit of 16777216 tasks`:                  func(b *failover.Builder) { b.Operator("c", math.MaxInt) },
		`edge "a" -> "c": unknown operator "c"`:    func(b *failover.Builder) { b.Connect("a", "c", 0, 0) },
		`edge "c" -> "a": unknown operator "c"`:    func(b *failover.Builder) { b.Connect("c", "a", 0, 0) },
		`edge "a" -> "b": unknown pattern 2`:       func(b *failover.Builder) { b.Connect("a", "b", 2, 0) },
		`edge "a" -> "b": unknown exchange 5`:      func(b *failover.Builder) { b.Connect("a", "b", 0, 5) },
		`cycle: "a" -> "a"`:                        func(b *failover.Builder) { b.Connect("a", "a", 0, 0) },
		`cycle: "b" -> "c" -> "b"`: func(b *failover.Builder) {
			b.Operator("c", 1)
			b.Connect("b", "c", 0, 0)
			b.Connect("c", "b", 0, failover.Blocking)
		},
		`edge "a" -> "c": it takes the job past the limit of 134217728 edge ends`: func(b *failover.Builder) {
			b.Operator("c", failover.MaxTasks-4)
			for range 1000 {
				b.Connect("a", "c", 0, 0)
			}
		},
	} {
		b := shuffle(2)
		spoil(b)
		_, err := b.Build()
		assert.ErrorContains(t, err, want)
	}
}

func TestUnknownTasksAndPartitionsAreErrors(t *testing.T) {
	g := mustBuild(t, shuffle(2))
	for want, f := range map[string]failover.Failure{
		`no task 4 in`:                {Tasks: []failover.Task{4}},
		`no task -1 in`:               {Tasks: []failover.Task{-1}},
		`no edge 1 in`:                {ReadFailed: []failover.Partition{{Edge: 1}}},
		`no edge -1 in`:               {ReadFailed: []failover.Partition{{Edge: -1}}},
		`operator "a" has no task 2`:  {ReadFailed: []failover.Partition{{Producer: 2}}},
		`operator "a" has no task -1`: {ReadFailed: []failover.Partition{{Producer: -1}}},
	} {
		for _, planner := range []failover.Planner{failover.Regional{}, failover.Full{}} {
			_, err := planner.Plan(g, f)
			assert.ErrorContains(t, err, want)
		}
	}
	_, err := g.Task("c", 0)
	assert.ErrorContains(t, err, `unknown operator "c"`)
}

func TestGraphIsIndependentOfItsBuilderAndItsPlans(t *testing.T) {
	b := shuffle(2)
	g := mustBuild(t, b)
	b.Connect("a", "b", failover.AllToAll, failover.Pipelined)
	require.Equal(t, 1, mustBuild(t, b).NumRegions())

	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			for range 50 {
				plan, _ := failover.Regional{}.Plan(g, failover.Failure{Tasks: []failover.Task{1}})
				assert.Equal(t, []failover.Task{1, 2, 3}, plan.Tasks())
				clear(plan.Tasks())
			}
		})
	}
	wg.Wait()
}

func TestFullExplainsItself(t *testing.T) {
	g := mustBuild(t, shuffle(1))
	var reasons []string
	for _, why := range mustPlan(t, failover.Full{}, g, failover.Failure{Tasks: []failover.Task{1}}).Reasons() {
		reasons = append(reasons, why.String())
	}
	assert.Equal(t, []string{"b[0] failed", "the whole job restarts"}, reasons)
}

// There are ten billion pairs here, and the product of an index and a width
// does not fit in 32 bits.
func TestWideEdgesCostTheirTasksNotTheirPairs(t *testing.T) {
	const width = 100_000
	b := shuffle(width)
	b.Operator("c", width)
	b.Connect("b", "c", failover.Pointwise, failover.Pipelined)
	g := mustBuild(t, b)
	require.Equal(t, 2*width, g.NumRegions())
	require.Equal(t, g.RegionOf(2*width-1), g.RegionOf(3*width-1))

	asked := 0
	plan := mustPlan(t, failover.Regional{}, g, failover.Failure{
		Tasks: []failover.Task{0},
		Lost:  func(p failover.Partition) bool { asked++; return p.Producer%2 == 0 },
	})
	assert.Equal(t, width/2+2*width, len(plan.Tasks()))
	assert.Equal(t, width, asked)
}

func TestCycleThroughALongChainIsMerged(t *testing.T) {
	const length = 20_000
	var b failover.Builder
	b.Operator("0", 1)
	for i := 1; i < length; i++ {
		b.Operator(strconv.Itoa(i), 1)
		b.Connect(strconv.Itoa(i-1), strconv.Itoa(i), failover.Pointwise, failover.Blocking)
	}
	require.Equal(t, length, mustBuild(t, &b).NumRegions())
	b.Connect("0", strconv.Itoa(length-1), failover.Pointwise, failover.Pipelined)
	require.Equal(t, 1, mustBuild(t, &b).NumRegions())
}

func heap() (stats runtime.MemStats) {
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return stats
}

func TestMemoryFollowsTheTasksTouched(t *testing.T) {
	const width = 100_000
	before := heap()
	g := mustBuild(t, shuffle(width))
	built := heap()
	assert.Less(t, (float64(built.HeapAlloc)-float64(before.HeapAlloc))/(2*width), 13.0, "bytes retained for a task")

	const plans = 100
	for range plans {
		mustPlan(t, failover.Regional{}, g, failover.Failure{Tasks: []failover.Task{width}})
	}
	assert.Less(t, (heap().TotalAlloc-built.TotalAlloc)/plans, uint64(1000), "bytes allocated for a plan of one task")
}

func TestGraphTellsHowItWasBuilt(t *testing.T) {
	var b failover.Builder
	b.Operator("b", 1)
	b.Operator("a", 3)
	b.Connect("a", "b", failover.AllToAll, failover.Blocking)
	b.Connect("a", "b", failover.Pointwise, failover.Pipelined)
	g, err := b.Build()
	require.NoError(t, err)
	require.Equal(t, map[string]failover.Span{"b": {Len: 1}, "a": {Len: 3, First: 1}}, maps.Collect(g.Operators()))
	require.Equal(t, "map[0:{a b all-to-all blocking} 1:{a b pointwise pipelined}]", fmt.Sprint(maps.Collect(g.Edges())))
}
