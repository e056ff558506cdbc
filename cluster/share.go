package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"

	"go.uber.org/atomic"

	"github.com/headrace/headrace/cluster/internal/mesh"
	"github.com/headrace/headrace/cluster/internal/registry"
	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/exchange/remote"
	"github.com/headrace/headrace/exchange/spill"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/internal/flow"
	"github.com/headrace/headrace/internal/part"
	"github.com/headrace/headrace/restart"
)

// A share is the tasks that this worker has in one attempt of a region. It joins them to
// those of other workers, by channels whose names have the attempt's number. So a worker
// that was given up for lost can feed no later attempt.
type share struct {
	life       *life
	attempt    int
	hosts      map[failover.Task]host
	part       part.Part
	work       flow.Work
	links      sync.Map     // of *mesh.Link, which it has used
	unfinished atomic.Int32 // tasks
}

func (s *share) SetUp(ctx context.Context) error { return s.explain(ctx, s.work.SetUp(ctx)) }

func (s *share) Run(ctx context.Context, i int, task failover.Task) error {
	err := s.work.Run(ctx, i, task)
	if err == nil {
		s.unfinished.Dec()
	}
	return s.explain(ctx, err)
}

func (s *share) isElsewhere(task failover.Task) bool {
	return s.hosts[task].Worker != s.life.session.Self().ID
}

func (s *share) tasks(region failover.Region) []failover.Task {
	return slices.DeleteFunc(slices.Collect(s.life.graph.Tasks(region)), s.isElsewhere)
}

// required returns the segments that its tasks require.
func (s *share) required(region failover.Region) (segments int) {
	for _, task := range s.tasks(region) {
		segments += s.life.plan.Required(task, s.isElsewhere)
	}
	return segments
}

// explain keeps the error of a broken link back until it is known to be the cause. If
// the peer has died, the leader will cancel the attempt, and one outage costs one
// restart. If the link comes back, both are alive and the error is all there is to say.
func (s *share) explain(ctx context.Context, err error) error {
	if _, cut := errors.AsType[*remote.ConnError](err); !cut || restart.IsPermanent(err) {
		return err
	}
	for key := range s.links.Range {
		if link := key.(*mesh.Link); link.Broken() {
			if _, lasting := s.reach(ctx, link.Peer.ID); lasting != nil {
				break
			}
		}
	}
	if ctx.Err() != nil {
		return context.Canceled
	}
	return err
}

// reach waits for a link for as long as the leader can take to hear that the peer is lost.
func (s *share) reach(ctx context.Context, peer registry.ID) (*mesh.Link, error) {
	waiting, cancel := context.WithTimeout(ctx, patience(s.life.session))
	defer cancel()
	if link, err := s.life.mesh.Await(waiting, peer); err == nil {
		s.links.Store(link, nil)
		return link, nil
	}
	if <-waiting.Done(); ctx.Err() != nil {
		return nil, context.Canceled
	}
	member, _ := s.life.session.View().Find(peer)
	return nil, fmt.Errorf("worker %q has no connection to worker %q at %s", s.life.config.Name, member.Name, member.Address)
}

// connTo returns the connection to the worker of a task that is not this one's.
func (s *share) connTo(ctx context.Context, task failover.Task) (*remote.Conn, error) {
	host, known := s.hosts[task]
	if !known || host.Worker == s.life.session.Self().ID {
		return nil, fmt.Errorf("the leader has named no other worker for %s", s.life.graph.Name(task))
	}
	link, err := s.reach(ctx, host.Worker)
	if err != nil {
		return nil, err
	}
	return link.Conn, nil
}

func (s *share) name(c flow.Channel) remote.Name {
	return remote.Name{
		Edge: strconv.Itoa(int(c.Edge)), Producer: c.Producer, Consumer: c.Consumer,
		Attempt: s.hosts[c.From].Attempt, ConsumerAttempt: s.attempt,
	}
}

func (s *share) Offer(ctx context.Context, c flow.Channel, offered *exchange.Channel) error {
	conn, err := s.connTo(ctx, c.To)
	if err != nil {
		return err
	}
	return conn.Offer(s.name(c), offered)
}

func (s *share) Request(ctx context.Context, c flow.Channel) (*exchange.Channel, error) {
	conn, err := s.connTo(ctx, c.From)
	if err != nil {
		return nil, err
	}
	return conn.Request(s.name(c))
}

func (s *share) Keep(id failover.Partition, partition *spill.Partition) {
	s.life.shelf.keep(id, s.attempt, partition)
}

func (s *share) Open(ctx context.Context, c flow.Channel) (*spill.Partition, *exchange.Channel, error) {
	if host, known := s.hosts[c.From]; !known || host.Worker == s.life.session.Self().ID {
		partition, err := s.life.shelf.find(c.Partition(), host.Attempt)
		return partition, nil, err
	}
	channel, err := s.Request(ctx, c)
	return nil, channel, err
}
