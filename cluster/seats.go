package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/headrace/headrace/cluster/internal/mesh"
	"github.com/headrace/headrace/cluster/internal/registry"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/internal/recovery"
	"github.com/headrace/headrace/restart"
)

// A seat is the leader's side of a stint. To the machine each is another worker, even
// if the process is the same. A nil seat is one that has been lost.
type seat struct {
	id   recovery.Worker
	link *mesh.Link

	free     int64
	required map[failover.Region]int64 // by its parts that have not ended
	tasks    int
	load     map[failover.Region]int // its tasks of each unfinished region

	leaving bool // it takes no more tasks
	evicted bool // its tasks have been told to move
}

func (s *seat) tell(m toWorker) {
	if s != nil {
		tellWorker(s.link, m)
	}
}

func (s *seat) take(region failover.Region, memory int64) {
	s.free -= memory
	s.required[region] += memory
	s.tasks++
	s.load[region]++
}

// release gives back the memory of a part that has ended.
func (s *seat) release(region failover.Region) {
	s.free += s.required[region]
	delete(s.required, region)
}

// seating has the seats in the order of their IDs, which start at 1.
type seating struct {
	all    []*seat
	lastID recovery.Worker
	// placedAt has what lastID was when each region was last placed.
	placedAt map[failover.Region]recovery.Worker
}

func (s *seating) add(link *mesh.Link, memory int64) *seat {
	s.lastID++
	added := &seat{id: s.lastID, link: link, free: memory, required: map[failover.Region]int64{}, load: map[failover.Region]int{}}
	s.all = append(s.all, added)
	return added
}

func (s *seating) remove(lost *seat) {
	s.all = slices.DeleteFunc(s.all, func(other *seat) bool { return other == lost })
}

func indexOf(seats []*seat, id recovery.Worker) int {
	if i, ok := slices.BinarySearchFunc(seats, id, func(s *seat, id recovery.Worker) int { return cmp.Compare(s.id, id) }); ok {
		return i
	}
	return nowhere
}

func (s *seating) at(i int) *seat {
	if i == nowhere {
		return nil
	}
	return s.all[i]
}

func (s *seating) byID(id recovery.Worker) *seat { return s.at(indexOf(s.all, id)) }

func (s *seating) byLink(link *mesh.Link) *seat {
	return s.at(slices.IndexFunc(s.all, func(seat *seat) bool { return seat.link == link }))
}

func (s *seating) has(worker registry.ID) bool {
	return slices.ContainsFunc(s.all, func(seat *seat) bool { return seat.link.Peer.ID == worker })
}

func (s *seating) unload(region failover.Region) {
	for _, seat := range s.all {
		seat.tasks -= seat.load[region]
		delete(seat.load, region)
	}
}

// place is the machine's question, put to the user's placement.
func (l *leader) place(region failover.Region) ([]recovery.Worker, error) {
	open := slices.DeleteFunc(slices.Clone(l.seats.all), func(s *seat) bool { return s.leaving || s.link.Broken() })
	if err := l.checkQuorum(len(open)); err != nil {
		return nil, err
	}
	tasks := slices.Collect(l.graph.Tasks(region))
	request := Request{
		Graph: l.graph, Tasks: slices.Clone(tasks),
		Last:   func(t failover.Task) int { return indexOf(open, l.machine.Where(t).Worker) },
		Memory: l.memoryOf,
	}
	placedAt, placed := l.seats.placedAt[region]
	for _, s := range open {
		request.Workers = append(request.Workers, Candidate{s.link.Peer.Name, s.free, s.tasks - s.load[region], placed && s.id > placedAt})
	}
	chosen, err := choose(l.ctx, l.config.Placement, request)
	if err != nil {
		return nil, err
	}

	l.seats.unload(region)
	l.seats.placedAt[region] = l.seats.lastID
	workers := make([]recovery.Worker, len(tasks))
	for i, t := range tasks {
		open[chosen[i]].take(region, l.memoryOf(t))
		workers[i] = open[chosen[i]].id
		_, index := l.graph.Locate(t)
		for link := range l.graph.Outputs(t) {
			if link.Exchange == failover.Blocking {
				l.discard(failover.Partition{Edge: link.Edge, Producer: index}, l.machine.Where(t))
			}
		}
	}
	return workers, nil
}

// memoryOf returns what a task requires at most, wherever its neighbours go.
func (l *leader) memoryOf(t failover.Task) int64 {
	if _, known := l.memory[t]; !known {
		l.memory[t] = int64(l.plan.Required(t, func(failover.Task) bool { return true })) * int64(l.budget.SegmentSize())
	}
	return l.memory[t]
}

func (l *leader) checkQuorum(workers int) error {
	if workers == 0 {
		return errors.New("no worker is there that is not leaving")
	}
	if !l.term.underway && !l.underway.Load() && workers < l.config.Workers {
		return fmt.Errorf("%d of the %d workers that the job starts with have joined", workers, l.config.Workers)
	}
	if !l.term.underway {
		l.term.underway = true
		for _, s := range l.seats.all {
			s.tell(toWorker{Underway: true})
		}
	}
	return nil
}

// choose ends the job for a placement that panics or answers nonsense.
func choose(ctx context.Context, placement Placement, r Request) (chosen []int, lacking error) {
	if panicked := restart.Call(ctx, func(context.Context) error {
		chosen, lacking = placement(r)
		return nil
	}); panicked != nil {
		return nil, restart.Permanent(panicked)
	}
	if lacking == nil && (len(chosen) != len(r.Tasks) || slices.Min(chosen) < 0 || slices.Max(chosen) >= len(r.Workers)) {
		return nil, restart.Permanent(fmt.Errorf("the placement chose %v, want one of %d workers for each of %d tasks", chosen, len(r.Workers), len(r.Tasks)))
	}
	return chosen, lacking
}
