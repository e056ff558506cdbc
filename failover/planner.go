package failover

import "fmt"

// Failure describes what went wrong, and the state of the job at that moment.
// Its functions are called only while the plan is made.
type Failure struct {
	// Tasks are the tasks that failed.
	Tasks []Task
	// ReadFailed are partitions that a task could not read. They count as lost.
	ReadFailed []Partition
	// Lost reports whether a partition can no longer be read. It is asked at
	// most once about each partition that a restarting region could read again.
	// Nil means that none is lost.
	Lost func(Partition) bool
	// NotStarted reports whether a task has yet to start, and so needs no
	// restart. The search for what else restarts still passes through it. Nil
	// means that all have started.
	NotStarted func(Task) bool
}

// Planner chooses the tasks to restart. A planner of your own can pick between
// [Regional] and [Full], or widen the failure before it passes it on.
type Planner interface {
	// Plan fails only if f names a task or a partition that g does not have.
	Plan(g *Graph, f Failure) (Plan, error)
}

// Regional is the planner that Flink calls "region". It restarts the region of
// each failed task, the producers of every lost partition that a restarting
// region reads, and every region that reads from a restarting one. Its cost
// follows the tasks it reaches and their partitions, not the size of the job.
type Regional struct{}

// Plan implements [Planner].
func (Regional) Plan(g *Graph, f Failure) (Plan, error) {
	if err := f.check(g); err != nil {
		return Plan{}, err
	}
	s := search{graph: g, regions: bitset{}, links: bitset{}, lost: f.lostOrUnreadable()}
	steps := s.addFailed(f.Tasks)
	for i := 0; i < len(steps) && g.hasBoundaryEdge(); i++ {
		steps = s.expand(steps, steps[i].regions)
	}
	return newPlan(g, steps, f.NotStarted), nil
}

// Full is the planner that restarts every task, started or not.
type Full struct{}

// Plan implements [Planner].
func (Full) Plan(g *Graph, f Failure) (Plan, error) {
	if err := f.check(g); err != nil {
		return Plan{}, err
	}
	s := search{graph: g, regions: bitset{}}
	steps := s.addRegions(s.addFailed(f.Tasks), interval[Region]{0, Region(g.NumRegions())}, step{rule: WholeJob})
	return newPlan(g, steps, nil), nil
}

func (f Failure) check(g *Graph) error {
	for _, t := range f.Tasks {
		if t < 0 || int(t) >= g.NumTasks() {
			return fmt.Errorf("failover: no task %d in a graph of %d tasks", t, g.NumTasks())
		}
	}
	for _, p := range f.ReadFailed {
		if _, err := g.Producer(p); err != nil {
			return err
		}
	}
	return nil
}

// lostOrUnreadable folds ReadFailed into Lost. It returns nil if nothing is lost.
func (f Failure) lostOrUnreadable() func(Partition) bool {
	lost := f.Lost
	if len(f.ReadFailed) == 0 {
		return lost
	}
	unreadable := make(map[Partition]bool, len(f.ReadFailed))
	for _, p := range f.ReadFailed {
		unreadable[p] = true
	}
	return func(p Partition) bool { return unreadable[p] || lost != nil && lost(p) }
}
