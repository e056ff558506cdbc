package soak

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"sync/atomic"

	"github.com/headrace/headrace/checkpoint"
	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/failover/supervisor"
	"github.com/headrace/headrace/pool"
)

var errInjected = errors.New("injected fault")

// An attempt is one life of all of a job's tasks.
type attempt struct {
	*run
	number        int
	stages        [][]*task
	tasks         []*task
	from          checkpoint.Restore
	capsSnapshots bool
	// broken is set just before the fault. No error may come earlier.
	broken atomic.Bool
}

func (r *run) setUp(ctx context.Context, region *supervisor.RegionAttempt) (supervisor.Tasks, error) {
	a := &attempt{run: r, number: region.Number}
	random := r.newRandom(region.Number, 0)
	a.place(region.Number, random)
	if err := a.wire(ctx, region, random); err != nil {
		if _, short := errors.AsType[*pool.ShortageError](err); !short { // other jobs will make room
			a.expect(ctx, err)
		}
		return nil, err
	}
	r.latest.Store(a)
	if err := a.begin(ctx, region); err != nil {
		a.expect(ctx, err)
		return nil, err
	}
	if r.faultsUsed == len(r.Faults)-1 && random.IntN(2) == 0 {
		pick(random, a.stages[1]...).failsLate = true
	} else if r.faultsUsed < len(r.Faults) {
		victim := pick(random, a.tasks...)
		victim.stepsToFault = 1 + random.IntN(r.Records/r.Stages[victim.stage]/2)
	}
	tasks := supervisor.Tasks{}
	for stage, lanes := range a.stages {
		tasks[operator(stage)] = func(ctx context.Context, at supervisor.Attempt) error {
			return a.runTask(ctx, lanes[at.Index])
		}
	}
	return tasks, nil
}

func (a *attempt) begin(ctx context.Context, region *supervisor.RegionAttempt) (err error) {
	if a.from, err = a.coordinator.Begin(ctx, region.Region, a.number); err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { a.coordinator.Cancel(region.Region, a.number) })
	region.Defer(func() error {
		for _, t := range a.tasks {
			t.saving.Wait()
		}
		return nil
	})
	var restores, replays, finished int
	for _, states := range a.from.States {
		restores = 1
		for _, s := range states {
			if replays = max(replays, min(len(s.InFlight), 1)); s.Finished {
				finished = 1
			}
		}
	}
	a.count(func(tally *Tally) { tally.Add(Tally{Restores: restores, Replays: replays, WithFinished: finished}) })
	return nil
}

func (a *attempt) place(number int, random *rand.Rand) {
	a.stages = make([][]*task, len(a.Stages))
	for stage, lanes := range a.Stages {
		for index := range lanes {
			t := &task{attempt: a, id: len(a.tasks), stage: stage, index: index, posted: make(chan struct{}, 1)}
			t.host = [...]int{Local: 0, Remote: stage % 2, Mixed: random.IntN(2)}[a.Placement]
			t.random = a.newRandom(number, 2+t.id)
			a.stages[stage], a.tasks = append(a.stages[stage], t), append(a.tasks, t)
		}
	}
}

// wire gives each attempt settings of its own, and in some each task.
func (a *attempt) wire(ctx context.Context, region *supervisor.RegionAttempt, random *rand.Rand) (err error) {
	if err := a.cluster.beginAttempt(ctx); err != nil {
		return err
	}
	var config exchange.Config
	uniform := random.IntN(3) > 0
	for _, t := range a.tasks {
		budget := a.cluster.Budgets[t.host]
		if t.id == 0 || !uniform {
			config = RandomConfig(random, budget.SegmentSize())
		}
		if random.IntN(8*len(a.tasks)) == 0 {
			config.MaxSnapshotSize, a.capsSnapshots = int64(8*budget.SegmentSize()), true
		}
		if t.stage+1 < len(a.stages) {
			if t.out, err = exchange.NewWriter(budget, a.Stages[t.stage+1], config); err != nil {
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
			if t.in, err = exchange.NewGate(budget, channels, config); err != nil {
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
	a.count(func(tally *Tally) { tally.Faults[fault]++ })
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
