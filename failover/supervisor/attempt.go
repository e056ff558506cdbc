package supervisor

import (
	"context"
	"fmt"

	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/restart"
)

// attempt is the user's code for one attempt of a region, as the work of a part.
type attempt struct {
	RegionAttempt
	setUp SetUp
	tasks []Task // in the order of the region's
}

// SetUp runs the user's, and finds a function for each of the region's tasks.
func (a *attempt) SetUp(ctx context.Context) error {
	byOperator, err := a.setUp(ctx, &a.RegionAttempt)
	if err != nil {
		return err
	}
	size := 0
	for range a.part.Tasks() {
		size++
	}
	a.tasks = make([]Task, 0, size)
	for t := range a.part.Tasks() {
		operator, _ := a.graph.Locate(t)
		run := byOperator[operator]
		if run == nil {
			return restart.Permanent(fmt.Errorf("no task for operator %q", operator))
		}
		a.tasks = append(a.tasks, run)
	}
	return nil
}

func (a *attempt) Run(ctx context.Context, i int, t failover.Task) error {
	operator, index := a.graph.Locate(t)
	return a.tasks[i](ctx, Attempt{operator, index, a.Number, &a.part, t})
}
