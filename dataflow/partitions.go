package dataflow

import (
	"context"
	"errors"
	"sync"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/exchange/spill"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/failover/supervisor"
	"github.com/headrace/headrace/internal/flow"
)

// partitions has the files of a job's blocking edges, for as long as a consumer needs them.
// It is the [flow.Peers] of a job in one process.
type partitions struct {
	plan *plan
	// These belong to the supervisor's goroutine.
	finished []bool                      // by region
	spent    map[failover.Partition]bool // removed, and not yet heard of as lost

	mu    sync.Mutex
	files map[failover.Partition]*spill.Partition
}

func newPartitions(p *plan) *partitions {
	return &partitions{
		plan: p, finished: make([]bool, p.graph.NumRegions()),
		spent: map[failover.Partition]bool{}, files: map[failover.Partition]*spill.Partition{},
	}
}

var errNoPeers = errors.New("the job runs in one process")

func (*partitions) Offer(context.Context, flow.Channel, *exchange.Channel) error { return errNoPeers }

func (*partitions) Request(context.Context, flow.Channel) (*exchange.Channel, error) {
	return nil, errNoPeers
}

func (p *partitions) Keep(id failover.Partition, file *spill.Partition) { p.replace(id, file) }

// replace reports whether there was an earlier file.
func (p *partitions) replace(id failover.Partition, file *spill.Partition) bool {
	p.mu.Lock()
	earlier := p.files[id]
	p.files[id] = file
	p.mu.Unlock()
	if earlier != nil {
		_ = earlier.Remove() // the store's Close reports a file that stays
	}
	return earlier != nil
}

func (p *partitions) Open(_ context.Context, c flow.Channel) (*spill.Partition, *exchange.Channel, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if file := p.files[c.Partition()]; file != nil {
		return file, nil, nil
	}
	return nil, nil, &failover.LostError{Partition: c.Partition(), Err: errors.New("it was removed when its consumers had finished")}
}

// follow removes the partitions that an event leaves without a consumer. It reports whether
// the event only tells of such a removal.
func (p *partitions) follow(event supervisor.Event, job *supervisor.Job) (expected bool) {
	switch event := event.(type) {
	case supervisor.RestartPlanned:
		for _, task := range event.Plan.Tasks() {
			p.finished[p.plan.graph.RegionOf(task)] = false
		}
	case supervisor.RegionStarted:
		p.finished[event.Region] = false
	case supervisor.RegionFinished:
		p.finished[event.Region] = true
		for _, id := range p.plan.Spent(event.Region, func(r failover.Region) bool { return p.finished[r] }) {
			if p.replace(id, nil) {
				p.spent[id] = true
				_ = job.Lose(id) // it is in the graph
			}
		}
	case supervisor.PartitionLost:
		expected = p.spent[event.Partition]
		delete(p.spent, event.Partition)
	}
	return expected
}
