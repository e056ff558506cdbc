package cluster

import (
	"time"

	"github.com/headrace/headrace/dataflow"
)

// Stats is a snapshot of a worker.
type Stats struct {
	// Stats has this worker's budget, spill files and tasks; the tasks of others are not
	// running in it. Only the leader's has Recovery and Checkpoints.
	dataflow.Stats
	// Workers names those that are registered in etcd, the leader first. It is empty
	// while this one is not.
	Workers []string
	// Leads is true once this worker has taken the job over.
	Leads bool
}

// Stats returns a snapshot.
func (w *Worker) Stats() Stats {
	s := Stats{Stats: w.job.Stats()}
	s.Budget = w.budget.Stats()
	life := w.life.Load()
	if life == nil {
		return s
	}
	if w.shelf.store != nil {
		s.Spill = w.shelf.store.Stats()
	}
	for _, member := range life.session.View().Members {
		s.Workers = append(s.Workers, member.Name)
	}
	l := life.leader
	l.mu.Lock()
	defer l.mu.Unlock()
	if s.Leads = l.ledger != nil; s.Leads {
		s.Recovery, s.Checkpoints = l.ledger.Stats(time.Now()), l.coordinator.Stats()
	}
	return s
}
