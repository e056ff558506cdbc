package cluster

import (
	"errors"
	"log/slog"
	"strconv"
	"sync"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/exchange/remote"
	"github.com/headrace/headrace/exchange/spill"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/internal/recovery"
	"github.com/headrace/headrace/pool"
)

// A shelf has the partitions that a worker has spilled, and serves them to the others.
type shelf struct {
	graph    *failover.Graph
	blocking map[string]failover.Edge // by their names on a connection
	// These are nil if no edge is blocking.
	store  *spill.Store
	reader *spill.Reader

	mu   sync.Mutex
	kept map[failover.Partition]shelved
}

type shelved struct {
	attempt   int
	partition *spill.Partition
}

func openShelf(graph *failover.Graph, budget *pool.Global, config spill.Config) (_ *shelf, err error) {
	s := &shelf{graph: graph, blocking: map[string]failover.Edge{}, kept: map[failover.Partition]shelved{}}
	for edge, connection := range graph.Edges() {
		if connection.Exchange == failover.Blocking {
			s.blocking[strconv.Itoa(int(edge))] = edge
		}
	}
	if len(s.blocking) == 0 {
		return s, nil
	}
	if s.store, err = spill.Open(config); err != nil {
		return nil, err
	}
	if s.reader, err = s.store.NewReader(budget); err != nil {
		return nil, errors.Join(err, s.store.Close())
	}
	return s, nil
}

// leaves returns the bytes of a budget that the shelf's reader does not require.
func (s *shelf) leaves(budget pool.Config) int64 {
	segments := budget.Memory / int64(budget.SegmentSize)
	if s.reader != nil {
		segments--
	}
	return segments * int64(budget.SegmentSize)
}

func (s *shelf) keep(id failover.Partition, attempt int, partition *spill.Partition) {
	s.discard(id, attempt)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.kept[id] = shelved{attempt, partition}
}

func (s *shelf) find(id failover.Partition, attempt int) (*spill.Partition, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if kept, ok := s.kept[id]; ok && kept.attempt == attempt {
		return kept.partition, nil
	}
	return nil, &failover.LostError{Partition: id, Err: errors.New("its worker no longer has it")}
}

// serve answers another worker's request for a channel, if that is of a blocking edge.
func (s *shelf) serve(name remote.Name) (*exchange.Channel, error) {
	edge, blocking := s.blocking[name.Edge]
	if !blocking {
		return nil, nil
	}
	id := failover.Partition{Edge: edge, Producer: name.Producer}
	_, link, err := recovery.Locate(s.graph, id)
	if err != nil {
		return nil, err
	}
	partition, err := s.find(id, name.Attempt)
	if err != nil {
		return nil, err
	}
	return s.reader.Channel(partition, name.Consumer-link.Consumers.Index)
}

// discard removes a partition, unless a later attempt has written it.
func (s *shelf) discard(id failover.Partition, attempt int) {
	s.mu.Lock()
	kept, ok := s.kept[id]
	if ok = ok && kept.attempt <= attempt; ok {
		delete(s.kept, id)
	}
	s.mu.Unlock()
	if ok {
		warnIfLeft(kept.partition.Remove())
	}
}

func (s *shelf) clear() {
	s.mu.Lock()
	all := s.kept
	s.kept = map[failover.Partition]shelved{}
	s.mu.Unlock()
	for _, kept := range all {
		warnIfLeft(kept.partition.Remove())
	}
}

func (s *shelf) close() {
	if s.store != nil {
		warnIfLeft(s.store.Close())
	}
}

func warnIfLeft(err error) {
	if err != nil {
		slog.Warn("a spill file could not be removed", "error", err)
	}
}
