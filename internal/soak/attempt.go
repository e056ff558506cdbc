package soak

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/failover/supervisor"
	"github.com/headrace/headrace/pool"
)

var errInjected = errors.New("injected fault")

// An attempt is one life of all of a job's tasks.
type attempt struct {
	*run
	stages      [][]*task
	tasks       []*task
	coordinator *coordinator
	// broken is set just before the fault. No error may come earlier.
	broken atomic.Bool
}

func (r *run) setUp(ctx context.Context, region *supervisor.RegionAttempt) (supervisor.Tasks, error) {
	a := &attempt{run: r}
	random := r.newRandom(region.Number, 0)
	a.place(region.Number, random)
	if err := a.wire(ctx, region); err != nil {
		if _, short := errors.AsType[*pool.ShortageError](err); !short { // other jobs will make room
			a.expect(ctx, err)
		}
		return nil, err
	}
	r.latest.Store(a)
	if r.stored != nil {
		r.tally.Restores++
		if r.stored.hasDataInFlight {
			r.tally.Replays++
		}
	}
	if r.faultsUsed < len(r.Faults) {
		victim := pick(random, a.tasks...)
		victim.stepsToFault = 1 + random.IntN(r.Records/r.Stages[victim.stage]/2)
	}

	a.coordinator = newCoordinator(a, r.newRandom(region.Number, 1))
	var coordinating sync.WaitGroup
	coordinating.Go(func() { a.expect(ctx, a.coordinator.run(ctx)) })
	region.Defer(func() error {
		coordinating.Wait()
		for _, t := range a.tasks {
			r.tally.CancelledCalls += t.cancelledCalls
		}
		return nil
	})
	tasks := supervisor.Tasks{}
	for stage, lanes := range a.stages {
		tasks[operator(stage)] = func(ctx context.Context, at supervisor.Attempt) error {
			return a.runTask(ctx, lanes[at.Index])
		}
	}
	return tasks, nil
}

func (a *attempt) place(number int, random *rand.Rand) {
	a.stages = make([][]*task, len(a.Stages))
	for stage, lanes := range a.Stages {
		for index := range lanes {
			t := &task{attempt: a, id: len(a.tasks), stage: stage, index: index}
			t.host = [...]int{Local: 0, Remote: stage % 2, Mixed: random.IntN(2)}[a.Placement]
			t.random = a.newRandom(number, 2+t.id)
			a.stages[stage], a.tasks = append(a.stages[stage], t), append(a.tasks, t)
		}
	}
}

func (a *attempt) wire(ctx context.Context, region *supervisor.RegionAttempt) (err error) {
	if err := a.cluster.beginAttempt(ctx); err != nil {
		return err
	}
	for _, t := range a.tasks {
		budget := a.cluster.Budgets[t.host]
		if t.stage+1 < len(a.stages) {
			if t.out, err = exchange.NewWriter(budget, a.Stages[t.stage+1], a.Exchange); err != nil {
				return err
			}
			region.Defer(t.out.Close)
		}
		if t.stage > 0 {
			channels := make([]*exchange.Channel, a.Stages[t.stage-1])
			for i, from := range a.stages[t.stage-1] {
				if channels[i], err = a.cluster.carry(from, t); err != nil {
					return err
				}
			}
			if t.in, err = exchange.NewGate(budget, channels, a.Exchange); err != nil {
				return err
			}
			region.Defer(t.in.Close)
		}
	}
	return nil
}

func (a *attempt) runTask(ctx context.Context, t *task) error {
	defer func() {
		if value := recover(); value != nil {
			if value != errInjected { //nolint:errorlint // never wrapped
				a.violate(fmt.Errorf("%v panicked: %v\n%s", t, value, debug.Stack()))
			}
			panic(value)
		}
	}()
	err := t.work(ctx)
	if err != nil {
		a.expect(ctx, fmt.Errorf("%v: %w", t, err))
		if t.random.IntN(2) == 0 {
			t.fail(err) // ahead of the tear-down, while its peers still run
		}
	}
	return err
}

// expect ends the run if nothing explains err.
func (a *attempt) expect(ctx context.Context, err error) {
	if err != nil && !a.broken.Load() && ctx.Err() == nil {
		a.violate(err)
	}
}

// inject makes the attempt's fault happen, in the task that was picked for it.
func (a *attempt) inject(t *task) error {
	fault := a.Faults[a.faultsUsed]
	a.faultsUsed++
	a.tally.Faults[fault]++
	a.broken.Store(true)
	switch {
	case fault == Panic:
		panic(errInjected)
	case fault == FromOutside:
		a.supervised.Fail(errInjected)
	case fault == Cut && slices.ContainsFunc(a.tasks, func(other *task) bool { return other.host != t.host }):
		a.cluster.cut(t.host)
	default:
		return errInjected
	}
	return nil
}
