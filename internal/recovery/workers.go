package recovery

import (
	"errors"
	"fmt"

	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/restart"
)

// ErrHandOver is the cause with which attempts are cancelled for [WorkerLeaving].
var ErrHandOver = errors.New("a worker is handing its tasks over")

// placement is empty unless the config has a Place.
type placement struct {
	workerOf []Worker // by task, in its region's last attempt
	unplaced []failover.Region
	lacking  map[failover.Region]lack
}

type lack struct {
	text   string // of the last error from Place
	listed bool   // in unplaced
}

// A Location says where a task last ran, and so where its partitions are.
type Location struct {
	Worker Worker
	// Attempt is 0 if this machine has not started the task.
	Attempt int
	// Occupies is true until the task's part has ended.
	Occupies bool
}

// Where returns the location of a task.
func (m *Machine) Where(t failover.Task) Location {
	region := &m.regions[m.graph.RegionOf(t)]
	if region.attempts == m.config.History.Attempts {
		return Location{}
	}
	w := m.worker(t)
	return Location{w, region.attempts, region.attempt != nil && region.attempt.partOn(w) != nil}
}

func (m *Machine) worker(t failover.Task) Worker {
	if m.workerOf == nil {
		return 0
	}
	return m.workerOf[t]
}

func (m *Machine) place(r failover.Region) (workers []Worker, placed bool) {
	if m.config.Place == nil {
		return nil, true
	}
	workers, err := m.config.Place(r)
	size := 0
	for range m.graph.Tasks(r) {
		size++
	}
	if err == nil && len(workers) != size {
		err = restart.Permanent(fmt.Errorf("got %d workers for %d tasks", len(workers), size))
	}
	switch {
	case restart.IsPermanent(err):
		m.end(&Fault{Err: fmt.Errorf("placing region %d: %w", r, err), Permanent: true})
	case err != nil:
		m.awaitWorkers(r, err)
	default:
		delete(m.lacking, r)
		i := 0
		for t := range m.graph.Tasks(r) {
			m.workerOf[t] = workers[i]
			i++
		}
	}
	return workers, err == nil
}

// awaitWorkers says what a region lacks only when that is news.
func (m *Machine) awaitWorkers(r failover.Region, err error) {
	before, now := m.lacking[r], lack{err.Error(), true}
	if before.text != now.text {
		m.emit(RegionUnplaced{r, err})
	}
	if !before.listed {
		m.unplaced = append(m.unplaced, r)
	}
	if m.lacking == nil {
		m.lacking = map[failover.Region]lack{}
	}
	m.lacking[r] = now
}

func (m *Machine) offerUnplaced() {
	for _, r := range m.unplaced {
		m.lacking[r] = lack{text: m.lacking[r].text}
		m.mayStart(r)
	}
	m.unplaced = m.unplaced[:0]
}

func (m *Machine) loseWorker(w Worker, cause *Fault) {
	if m.evict(w, cause) {
		m.accuse(cause, noRegion)
	}
	for r := range m.regions {
		if a := m.regions[r].attempt; a != nil {
			if p := a.partOn(w); p != nil {
				m.partEnded(a, p)
			}
		}
	}
	m.offerUnplaced() // what they lack may have changed
}

func (m *Machine) handOver(w Worker) {
	if cause := (&Fault{Err: ErrHandOver}); m.evict(w, cause) {
		m.outage.handOver = cause
	}
}

// evict adds to the outage the attempts that run on a worker, and the producers of
// its partitions that are still needed. It reports whether there were any.
func (m *Machine) evict(w Worker, cause *Fault) bool {
	if m.ending != nil {
		return false
	}
	before := len(m.outage.tasks)
	var stored []failover.Partition
	for t := range failover.Task(m.graph.NumTasks()) {
		if m.worker(t) != w {
			continue
		}
		r := m.graph.RegionOf(t)
		// A part that has ended needs its worker no more, unless a symptom says otherwise.
		if a := m.regions[r].attempt; a != nil && a.cause == nil && (a.partOn(w) != nil || a.symptom != nil) {
			m.outage.tasks = append(m.outage.tasks, t)
			m.retire(r, cause)
		}
		for link := range m.graph.Outputs(t) {
			if link.Exchange != failover.Pipelined {
				stored = append(stored, failover.Partition{Edge: link.Edge, Producer: link.Producers.Index + int(t-link.Producers.First)})
			}
		}
	}
	m.lose(stored, noTask)
	return len(m.outage.tasks) > before
}
