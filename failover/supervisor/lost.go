package supervisor

import (
	"fmt"

	"github.com/headrace/headrace/failover"
)

// noTask is the reader of partitions that no failing task has reported.
const noTask failover.Task = -1

func (l *loop) loseFromOutside(partitions []failover.Partition) {
	if l.err != nil {
		return
	}
	if needed := l.lose(partitions, noTask); len(needed) > 0 {
		var err error = &LostError{Partition: needed[0]}
		if len(needed) > 1 {
			err = fmt.Errorf("%w, and %d more", err, len(needed)-1)
		}
		l.charge(&l.budget, l.lastRelease, err)
	}
}

// loseReported takes in the partitions that err names, and reports whether it
// has added any producer to the outage.
func (l *loop) loseReported(err error, reader failover.Task) bool {
	partitions := lostIn(err)
	if bad := checkPartitions(l.graph, partitions); bad != nil {
		l.end(fmt.Errorf("%w; %w", err, bad))
		return false
	}
	return len(l.lose(partitions, reader)) > 0
}

// lose marks partitions as lost until their producers restart. It returns those
// that are needed now, having added their producers to the outage, but leaves
// it to the planner to find those of reader, which is in the outage already.
func (l *loop) lose(partitions []failover.Partition, reader failover.Task) (needed []failover.Partition) {
	for _, p := range partitions {
		producer, link, _ := locate(l.graph, p)
		r := l.graph.RegionOf(producer)
		if state := l.ledger.state(r); l.lost[p] || state != Running && state != Finished {
			continue // known, or about to be written anew
		}
		l.lost[p] = true
		l.regions[r].lost = append(l.regions[r].lost, p)
		emit(l, PartitionLost{p})

		consumers := link.Consumers
		if reader >= consumers.First && int(reader-consumers.First) < consumers.Len {
			continue
		}
		if !l.allDone(consumers) {
			needed = append(needed, p)
			l.outage.tasks = append(l.outage.tasks, producer)
		}
	}
	return needed
}

// allDone keeps its answer for the turn, as many partitions share their consumers.
// One that is retired later in the turn finds the loss through the planner.
func (l *loop) allDone(consumers failover.Span) bool {
	answer, known := l.outage.allDone[consumers]
	if !known {
		if l.outage.allDone == nil {
			l.outage.allDone = map[failover.Span]bool{}
		}
		answer = l.inputs.allDone(consumers)
		l.outage.allDone[consumers] = answer
	}
	return answer
}

func checkPartitions(g *failover.Graph, partitions []failover.Partition) error {
	for _, p := range partitions {
		if _, err := g.Producer(p); err != nil {
			return fmt.Errorf("supervisor: an unknown partition was reported as lost: %w", err)
		}
	}
	return nil
}

// locate returns a partition's producer, and the link that it writes to.
func locate(g *failover.Graph, p failover.Partition) (producer failover.Task, link failover.Link, err error) {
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
