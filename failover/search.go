package failover

// step is a run of regions that joined a plan together. A plan's steps are both
// the queue of its search and all that is needed to explain it afterwards.
type step struct {
	regions interval[Region]
	rule    Rule
	// The search crossed this edge from a run of tasks that starts at source,
	// to a run that starts at target.
	edge           int32
	source, target Task
}

// search is a breadth-first search that moves runs of consecutive tasks, links
// and regions at a time, and crosses each link at most once in each direction.
// Its methods append to the steps they are given, which keeps the search itself
// off the heap.
type search struct {
	graph   *Graph
	regions bitset // in the plan
	links   bitset // crossed, by edge, side and link
	lost    func(Partition) bool
}

func (s *search) addFailed(tasks []Task) []step {
	var steps []step
	for _, t := range tasks {
		steps = s.addTasks(steps, interval[Task]{t, t + 1}, step{rule: Failed})
	}
	return steps
}

// expand adds the regions that must restart because the given ones do.
func (s *search) expand(steps []step, regions interval[Region]) []step {
	for tasks := s.graph.tasksIn(regions); len(tasks) > 0; {
		first := tasks[0]
		op := s.graph.operatorOf(first)
		n, limit := 1, min(len(tasks), int(op.tasks.hi-first))
		for n < limit && tasks[n] == first+Task(n) {
			n++
		}
		for from, edges := range op.edges {
			for _, id := range edges {
				steps = s.cross(steps, id, side(from), interval[Task]{first, first + Task(n)})
			}
		}
		tasks = tasks[n:]
	}
	return steps
}

// cross follows an edge from restarting tasks on one side of it to the other.
func (s *search) cross(steps []step, id Edge, from side, tasks interval[Task]) []step {
	e := &s.graph.edges[id]
	takesAll := from == producing || e.exchange == HybridSelective
	if e.exchange == Pipelined || !takesAll && s.lost == nil {
		return steps
	}
	why := step{rule: Needed, edge: int32(id), source: tasks.lo}
	if from == producing {
		why.rule = Consumes
	}
	base := (2*int64(id) + int64(from)) * MaxTasks
	for lo, hi := base+e.linkOf(from, tasks.lo), base+e.linkOf(from, tasks.hi-1)+1; lo < hi; {
		links := s.links.claim(lo, hi)
		if links.len() == 0 {
			break
		}
		reached := e.tasksOf(from.Opposite(), links.lo-base, links.hi-base)
		if takesAll {
			steps = s.addTasks(steps, reached, why)
		} else {
			steps = s.addLost(steps, reached, why)
		}
		lo = links.hi
	}
	return steps
}

// addLost adds the regions of those producers whose partition is lost.
func (s *search) addLost(steps []step, producers interval[Task], why step) []step {
	id, first := Edge(why.edge), s.graph.edges[why.edge].tasks[producing].lo
	for t := producers.lo; t < producers.hi; t++ {
		lo := t
		for t < producers.hi && s.lost(Partition{id, int(t - first)}) {
			t++
		}
		if t > lo {
			steps = s.addTasks(steps, interval[Task]{lo, t}, why)
		}
	}
	return steps
}

// addTasks adds the regions of a run of tasks, which is not empty.
func (s *search) addTasks(steps []step, tasks interval[Task], why step) []step {
	why.target = tasks.lo
	regionOf := s.graph.regionOf[tasks.lo:tasks.hi]
	run := interval[Region]{regionOf[0], regionOf[0]}
	for _, r := range regionOf {
		if r == run.hi {
			run.hi++
		} else if r < run.lo || r > run.hi {
			steps = s.addRegions(steps, run, why)
			run = interval[Region]{r, r + 1}
		}
	}
	return s.addRegions(steps, run, why)
}

func (s *search) addRegions(steps []step, regions interval[Region], why step) []step {
	for lo, hi := int64(regions.lo), int64(regions.hi); lo < hi; {
		added := s.regions.claim(lo, hi)
		if added.len() == 0 {
			break
		}
		why.regions = interval[Region]{Region(added.lo), Region(added.hi)}
		steps = append(steps, why)
		lo = added.hi
	}
	return steps
}
