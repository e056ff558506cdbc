package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/headrace/headrace/checkpoint"
	"github.com/headrace/headrace/cluster/internal/mesh"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/internal/flow"
	"github.com/headrace/headrace/internal/recovery"
	"github.com/headrace/headrace/internal/signal"
)

// A stint is a worker's service to a leader over one link. It begins and ends with no
// task running and no partition kept, which is what the leader assumes.
type stint struct {
	*life
	link     *mesh.Link
	restored map[string][]checkpoint.TaskState // for the next Start
	running  sync.WaitGroup
	answered chan struct{} // the probe
	refusal  error

	mu       sync.Mutex
	shares   map[failover.Region]*share
	reserves reserves
}

func newStint(l *life, link *mesh.Link) *stint {
	return &stint{
		life: l, link: link, restored: map[string][]checkpoint.TaskState{}, answered: make(chan struct{}, 1),
		shares: map[failover.Region]*share{}, reserves: reserves{},
	}
}

// run returns nil if the worker can go on to another stint.
func (s *stint) run(leaving context.Context) error {
	ctx := s.link.Context()
	tellLeader(s.link, toLeader{Join: &join{Memory: s.shelf.leaves(s.settings.Pool)}})
	if s.link.Peer.ID != s.session.Self().ID {
		var probing sync.WaitGroup
		defer probing.Wait()
		probing.Go(func() { s.probeStore(ctx, s.answered) })
	}
	for leave := leaving.Done(); ; {
		select {
		case <-leave:
			leave = nil
			tellLeader(s.link, toLeader{Leave: true})
		case <-s.orders.Ready():
			for _, order := range s.orders.Take() {
				if order.link == s.link && ctx.Err() == nil {
					s.obey(ctx, order.body)
				}
			}
		case <-ctx.Done():
			return errors.Join(s.refusal, s.finish())
		}
	}
}

func (s *stint) obey(ctx context.Context, m *toWorker) {
	switch {
	case m.Underway:
		s.underway.Store(true)
	case m.Restore != nil:
		s.restored[m.Restore.Operator] = append(s.restored[m.Restore.Operator], *m.Restore)
	case m.Start != nil:
		if err := s.start(ctx, m.Start); err != nil {
			s.link.Break(err)
		}
	case m.Obey != nil:
		if share := s.shareOf(m.Obey.Region); share != nil && (m.Obey.Kind != recovery.Cancel || m.Obey.Cause != nil) {
			share.part.Obey(*m.Obey)
		}
	case m.Order != nil:
		if task, err := s.graph.Task(m.Order.Operator, m.Order.Index); err == nil {
			if share := s.shareOf(s.graph.RegionOf(task)); share != nil {
				share.work.Deliver(*m.Order)
			}
		}
	case m.Settle != nil:
		share := s.shareOf(m.Settle.Region)
		s.running.Go(func() {
			if share != nil {
				_ = share.work.Settle(ctx) // the next attempt repeats what is left
			}
			tellLeader(s.link, toLeader{Settled: m.Settle})
		})
	case m.Discard != nil:
		s.shelf.discard(m.Discard.Partition, m.Discard.Attempt)
	case m.Probed != nil:
		if signal.Nudge(s.answered); m.Probed.Missing {
			s.refusal = otherStore(s.link.Peer.Name)
			s.link.Break(s.refusal)
		}
	case m.Dismiss:
		s.link.Break(errLeft)
	}
}

func (s *stint) shareOf(region failover.Region) *share {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.shares[region]
}

func (s *stint) start(ctx context.Context, order *start) error {
	region, layout := order.Answer.Region, order.Answer.Layout
	if region < 0 || int(region) >= s.graph.NumRegions() || s.shareOf(region) != nil ||
		layout == nil || len(layout.Workers) != len(slices.Collect(s.graph.Tasks(region))) {
		return errors.New("the leader has sent a start that does not fit")
	}
	restore := checkpoint.Restore{Rescaled: order.Rescaled, States: s.restored}
	s.restored = map[string][]checkpoint.TaskState{}

	share := &share{life: s.life, attempt: order.Answer.Attempt, hosts: order.Hosts}
	share.unfinished.Store(int32(len(share.tasks(region))))
	s.mu.Lock()
	defer s.mu.Unlock()
	share.work = s.plan.NewWork(flow.Host{
		Part: &share.part, Attempt: share.attempt, Spill: s.shelf.store, Peers: share,
		Budget:  s.reserves.take(s.budget, region, share.required(region), s.shares),
		Store:   filesOnly{s.config.Store},
		Restore: func(context.Context) (checkpoint.Restore, error) { return restore, nil },
		Report:  func(r checkpoint.Report) { tellLeader(s.link, toLeader{Saved: &r}) },
	})
	s.shares[region] = share
	s.running.Add(1)
	share.part.Start(ctx, s.graph, order.Answer, share, func(r recovery.Report) {
		if r.Kind == recovery.PartEnded {
			s.mu.Lock()
			if delete(s.shares, region); share.unfinished.Load() == 0 {
				s.reserves.drop(region)
			}
			s.mu.Unlock()
			defer s.running.Done()
		}
		tellLeader(s.link, toLeader{Report: &r})
	})
	return nil
}

// finish waits for the parts, which the end of the link has cancelled.
func (s *stint) finish() error {
	defer s.shelf.clear()
	ended := make(chan struct{})
	go func() {
		s.running.Wait()
		close(ended)
	}()
	grace := s.settings.Supervisor.Grace
	select {
	case <-ended:
		for region := range s.reserves {
			s.reserves.drop(region)
		}
		return nil
	case <-time.After(grace):
	}
	stuck := &recovery.StuckError{Grace: grace, Cause: context.Cause(s.link.Context())}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, region := range slices.Sorted(maps.Keys(s.shares)) {
		stuck.Names = append(stuck.Names, fmt.Sprintf("region %d", region))
	}
	return stuck
}
