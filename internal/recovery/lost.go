package recovery

import (
	"fmt"

	"github.com/headrace/headrace/failover"
)

// noTask is the reader of partitions that no failing task has reported.
const noTask failover.Task = -1

func (m *Machine) loseFromOutside(partitions []failover.Partition) {
	if m.ending != nil {
		return
	}
	if needed := m.lose(partitions, noTask); len(needed) > 0 {
		var err error = &failover.LostError{Partition: needed[0]}
		if len(needed) > 1 {
			err = fmt.Errorf("%w, and %d more", err, len(needed)-1)
		}
		m.accuse(&Fault{Err: err}, noRegion)
	}
}

// loseReported takes in the partitions that a fault names, and reports whether it
// has added any producer to the outage.
func (m *Machine) loseReported(f *Fault, reader failover.Task) bool {
	if bad := CheckPartitions(m.graph, f.Lost); bad != nil {
		m.end(&Fault{Err: fmt.Errorf("%w; %w", f.Err, bad)})
		return false
	}
	return len(m.lose(f.Lost, reader)) > 0
}

// lose marks partitions as lost until their producers restart. It returns those
// that are needed now, having added their producers to the outage, but leaves
// it to the planner to find those of reader, which is in the outage already.
func (m *Machine) lose(partitions []failover.Partition, reader failover.Task) (needed []failover.Partition) {
	for _, p := range partitions {
		producer, link, _ := Locate(m.graph, p)
		r := m.graph.RegionOf(producer)
		if state := m.books.state(r); m.lost[p] || state != Running && state != Finished {
			continue // known, or about to be written anew
		}
		if m.lost == nil {
			m.lost, m.lostOf = map[failover.Partition]bool{}, map[failover.Region][]failover.Partition{}
		}
		m.lost[p] = true
		m.lostOf[r] = append(m.lostOf[r], p)
		m.emit(PartitionLost{p})

		consumers := link.Consumers
		if reader >= consumers.First && int(reader-consumers.First) < consumers.Len {
			continue
		}
		if !m.allDone(consumers) {
			needed = append(needed, p)
			m.outage.tasks = append(m.outage.tasks, producer)
		}
	}
	return needed
}

// allDone keeps its answer for the turn, as many partitions share their consumers.
// One that is retired later in the turn finds the loss through the planner.
func (m *Machine) allDone(consumers failover.Span) bool {
	answer, known := m.outage.allDone[consumers]
	if !known {
		if m.outage.allDone == nil {
			m.outage.allDone = map[failover.Span]bool{}
		}
		answer = m.inputs.allDone(consumers)
		m.outage.allDone[consumers] = answer
	}
	return answer
}

// CheckPartitions fails if the graph lacks one of the partitions.
func CheckPartitions(g *failover.Graph, partitions []failover.Partition) error {
	for _, p := range partitions {
		if _, err := g.Producer(p); err != nil {
			return fmt.Errorf("supervisor: an unknown partition was reported as lost: %w", err)
		}
	}
	return nil
}

// Locate returns a partition's producer, and the link that it writes to.
func Locate(g *failover.Graph, p failover.Partition) (producer failover.Task, link failover.Link, err error) {
	if producer, err = g.Producer(p); err != nil {
		return 0, link, err
	}
	for link = range g.Outputs(producer) {
		if link.Edge == p.Edge {
			break
		}
	}
	return producer, link, nil
}
