package failover

import "slices"

// findRegions fills in the graph's regions, in time linear in its edge ends.
func (g *Graph) findRegions(tasks int) {
	sets := make(taskSets, tasks)
	for t := range sets {
		sets[t] = Task(t)
	}
	for i := range g.edges {
		if e := &g.edges[i]; e.exchange == Pipelined {
			sets.joinLinks(e)
		}
	}
	// The operators are acyclic, so a cycle of regions needs both kinds of edge.
	if g.hasPipelinedEdge() && g.hasBoundaryEdge() {
		newWaitGraph(g.edges, sets).joinCycles(sets)
	}
	g.numberRegions(sets)
}

// numberRegions reuses the memory of sets, which is of no use afterwards.
func (g *Graph) numberRegions(sets taskSets) {
	regionOf := make([]Region, len(sets))
	var regions Region
	for t, parent := range sets {
		if parent == Task(t) {
			regionOf[t] = regions
			regions++
		} else {
			regionOf[t] = regionOf[parent]
		}
	}

	// A counting sort. Filling from the back turns each region's end into its start.
	starts := make([]int32, regions+1)
	for _, r := range regionOf {
		starts[r]++
	}
	accumulate(starts)
	for t, r := range slices.Backward(regionOf) {
		starts[r]--
		sets[starts[r]] = Task(t)
	}
	g.regionOf, g.members, g.starts = regionOf, sets, starts
}

// accumulate replaces each count by the sum of the counts up to and including it.
func accumulate(counts []int32) {
	var sum int32
	for i, count := range counts {
		sum += count
		counts[i] = sum
	}
}

// taskSets is a union-find forest that holds each task's parent. A parent is
// never greater than its child, so a set's root is its first task.
type taskSets []Task

func (s taskSets) root(t Task) Task {
	for s[t] != t {
		s[t] = s[s[t]]
		t = s[t]
	}
	return t
}

// join merges t's set with the one that has the given root, and returns the new root.
func (s taskSets) join(root, t Task) Task {
	other := s.root(t)
	s[max(root, other)] = min(root, other)
	return min(root, other)
}

func (s taskSets) joinLinks(e *edge) {
	for link := range e.links {
		producers, consumers := e.tasksOf(producing, link, link+1), e.tasksOf(consuming, link, link+1)
		root := s.root(producers.lo)
		for t := producers.lo + 1; t < producers.hi; t++ {
			root = s.join(root, t)
		}
		for t := consumers.lo; t < consumers.hi; t++ {
			root = s.join(root, t)
		}
	}
}
