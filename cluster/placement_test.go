package cluster_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/cluster"
	"github.com/headrace/headrace/failover"
)

// shuffleRequest asks for a place for source -> parse (pointwise) -> count (all to all),
// where each task requires a mebibyte.
func shuffleRequest(t *testing.T, sources, others int, free ...int64) cluster.Request {
	var b failover.Builder
	b.Operator("source", sources)
	b.Operator("parse", others)
	b.Operator("count", others)
	b.Connect("source", "parse", failover.Pointwise, failover.Pipelined)
	b.Connect("parse", "count", failover.AllToAll, failover.Pipelined)
	graph, err := b.Build()
	require.NoError(t, err)
	r := cluster.Request{
		Graph: graph, Tasks: slices.Collect(graph.Tasks(0)),
		Memory: func(failover.Task) int64 { return 1 << 20 }, Last: func(failover.Task) int { return -1 },
	}
	for _, f := range free {
		r.Workers = append(r.Workers, cluster.Candidate{Free: f << 20})
	}
	return r
}

func spread(t *testing.T, r cluster.Request) (chosen, load []int) {
	chosen, err := cluster.Spread(r)
	require.NoError(t, err)
	load = make([]int, len(r.Workers))
	for _, w := range chosen {
		load[w]++
	}
	return chosen, load
}

func lastAt(workers []int) func(failover.Task) int {
	return func(t failover.Task) int { return workers[t] }
}

func TestSpreadKeepsPointwiseNeighboursTogether(t *testing.T) {
	chosen, load := spread(t, shuffleRequest(t, 3, 6, 99, 99, 99))
	require.Equal(t, []int{5, 5, 5}, load)
	for i := range 6 {
		require.Equal(t, chosen[i/2], chosen[3+i])
	}
}

func TestSpreadKeepsTheParallelismBehindOneSource(t *testing.T) {
	chosen, _ := spread(t, shuffleRequest(t, 1, 6, 99, 99, 99))
	require.Equal(t, []int{0, 0, 1, 1, 2, 2}, slices.Sorted(slices.Values(chosen[1:7])))
}

func TestSpreadMovesOnlyTheTasksOfALostWorker(t *testing.T) {
	before, _ := spread(t, shuffleRequest(t, 6, 6, 99, 99, 99))
	r := shuffleRequest(t, 6, 6, 99, 99)
	r.Last = func(task failover.Task) int { return []int{0, 1, -1}[before[task]] }
	after, load := spread(t, r)
	require.Equal(t, []int{9, 9}, load)
	for task, w := range before {
		require.True(t, w == 2 || after[task] == w)
	}

	r.Last, r.Workers[0].Tasks = lastAt(after), 50 // an uneven load alone moves nothing
	again, _ := spread(t, r)
	require.Equal(t, after, again)
}

func TestSpreadGivesANewWorkerItsShare(t *testing.T) {
	before, _ := spread(t, shuffleRequest(t, 6, 6, 99, 99))
	r := shuffleRequest(t, 6, 6, 99, 99, 99)
	r.Last, r.Workers[2].New = lastAt(before), true
	after, load := spread(t, r)
	require.Equal(t, 6, load[2])
	for task, w := range after {
		require.True(t, w == 2 || before[task] == w)
	}
}

func TestSpreadPutsAReaderBesideItsSpilledInput(t *testing.T) {
	var b failover.Builder
	b.Operator("write", 2)
	b.Operator("read", 2)
	b.Connect("write", "read", failover.Pointwise, failover.Blocking)
	graph, err := b.Build()
	require.NoError(t, err)
	r := shuffleRequest(t, 1, 1, 9, 9)
	r.Graph, r.Tasks, r.Last = graph, []failover.Task{2}, lastAt([]int{1, 0, -1, -1})
	chosen, _ := spread(t, r)
	require.Equal(t, []int{1}, chosen)
}

func TestSpreadSaysWhatIsLacking(t *testing.T) {
	_, err := cluster.Spread(shuffleRequest(t, 2, 2, 2, 3))
	require.EqualError(t, err,
		"too little memory: the region's 6 tasks require 6.00 MiB (the largest 1.00 MiB), and 2 workers have 5.00 MiB free (the roomiest 3.00 MiB)")
}

func TestSpreadPacksWhenStayingLeavesNoRoom(t *testing.T) {
	r := shuffleRequest(t, 1, 1, 2, 2)
	r.Memory = func(task failover.Task) int64 { return []int64{1, 1, 2}[task] << 20 }
	r.Last = lastAt([]int{0, 1, -1})
	chosen, _ := spread(t, r)
	require.Equal(t, []int{1, 1, 0}, chosen)
}

func TestSpreadFillsBudgetsAndNeverExceedsOne(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		r, room := shuffleRequest(t, 1+random.IntN(6), 1+random.IntN(6)), 0
		for range 1 + random.IntN(5) {
			free := random.IntN(9)
			room += free
			r.Workers = append(r.Workers, cluster.Candidate{Free: int64(free) << 20, Tasks: random.IntN(5), New: random.IntN(3) == 0})
		}
		last := make([]int, len(r.Tasks))
		for i := range last {
			last[i] = random.IntN(len(r.Workers)+1) - 1
		}
		r.Last = lastAt(last)
		if room < len(r.Tasks) {
			_, err := cluster.Spread(r)
			require.Error(t, err)
			continue
		}
		_, load := spread(t, r)
		for w, tasks := range load {
			require.LessOrEqual(t, int64(tasks)<<20, r.Workers[w].Free)
		}
	}
}
