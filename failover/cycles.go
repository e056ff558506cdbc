package failover

import "math"

// waitGraph has an arrow from each set of tasks to those that read from it over
// an edge that is not pipelined. A set's node is its root task. After the tasks
// comes one node for each edge: the arrows of a link with several tasks on both
// sides pass through it, so that they number the tasks and not their pairs.
type waitGraph struct {
	// The arrows from node n lead to heads[starts[n]:starts[n+1]].
	starts, heads []int32
}

func newWaitGraph(edges []edge, sets taskSets) waitGraph {
	starts := make([]int32, len(sets)+len(edges)+1)
	eachArrow(edges, sets, func(tail, _ int32) { starts[tail]++ })
	accumulate(starts)
	heads := make([]int32, starts[len(starts)-1])
	eachArrow(edges, sets, func(tail, head int32) {
		starts[tail]--
		heads[starts[tail]] = head
	})
	return waitGraph{starts, heads}
}

func eachArrow(edges []edge, sets taskSets, visit func(tail, head int32)) {
	for i := range edges {
		e := &edges[i]
		if e.exchange == Pipelined {
			continue
		}
		for link := range e.links {
			producers, consumers := e.tasksOf(producing, link, link+1), e.tasksOf(consuming, link, link+1)
			hub := int32(len(sets) + i)
			if producers.len() == 1 {
				hub = int32(sets.root(producers.lo))
			} else if consumers.len() == 1 {
				hub = int32(sets.root(consumers.lo))
			}
			for t := producers.lo; t < producers.hi; t++ {
				visit(int32(sets.root(t)), hub)
			}
			for t := consumers.lo; t < consumers.hi; t++ {
				visit(hub, int32(sets.root(t)))
			}
		}
	}
}

// joinCycles joins the sets in each strongly connected component. It is
// Tarjan's algorithm without recursion, as a path can be millions of nodes long.
func (w waitGraph) joinCycles(sets taskSets) {
	const unseen, closed = 0, math.MaxInt32
	type frame struct{ node, nextArrow, height int32 }
	var (
		path []frame
		open []int32 // nodes whose component is not yet known
		// For a node in open: the lowest height there, from 1, that it is known to reach.
		low = make([]int32, len(w.starts)-1)
	)
	enter := func(node int32) {
		open = append(open, node)
		low[node] = int32(len(open))
		path = append(path, frame{node, w.starts[node], low[node]})
	}
	for root := range int32(len(sets)) {
		if low[root] == unseen {
			enter(root)
		}
		for len(path) > 0 {
			top := &path[len(path)-1]
			if top.nextArrow < w.starts[top.node+1] {
				if head := w.heads[top.nextArrow]; low[head] == unseen {
					enter(head) // the arrow is looked at again on the way back
				} else {
					low[top.node] = min(low[top.node], low[head])
					top.nextArrow++
				}
				continue
			}
			if low[top.node] == top.height {
				component := open[top.height-1:]
				sets.joinNodes(component)
				for _, node := range component {
					low[node] = closed
				}
				open = open[:top.height-1]
			}
			path = path[:len(path)-1]
		}
	}
}

// joinNodes joins those nodes of a waitGraph that stand for tasks.
func (s taskSets) joinNodes(nodes []int32) {
	root := Task(-1)
	for _, node := range nodes {
		switch {
		case int(node) >= len(s):
		case root < 0:
			root = s.root(Task(node))
		default:
			root = s.join(root, Task(node))
		}
	}
}
