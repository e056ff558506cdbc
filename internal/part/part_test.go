package part_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/internal/part"
	"github.com/headrace/headrace/internal/recovery"
)

// The supervisor's tests cover a part that has its region to itself.

type work func(ctx context.Context, i int, task failover.Task) error

func (work) SetUp(context.Context) error { return nil }

func (w work) Run(ctx context.Context, i int, task failover.Task) error { return w(ctx, i, task) }

var id = recovery.PartID{Attempt: 4, Worker: 2}

// start runs tasks 1 and 2 of three, of which 2 has to wait. It returns a function that gives the reports since its last call.
func start(ctx context.Context, t *testing.T, w work) (*part.Part, func() []string) {
	var b failover.Builder
	b.Operator("a", 2)
	b.Operator("b", 1)
	b.Connect("a", "b", failover.AllToAll, failover.Pipelined)
	graph, err := b.Build()
	require.NoError(t, err)
	layout := &recovery.Layout{Workers: []recovery.Worker{1, 2, 2}, Waits: []recovery.Wait{{Task: 2}}}
	reports, p := make(chan recovery.Report, 10), &part.Part{}
	p.Start(ctx, graph, recovery.Answer{Kind: recovery.Start, PartID: id, Layout: layout}, w, func(r recovery.Report) { reports <- r })
	return p, func() (texts []string) {
		for synctest.Wait(); len(reports) > 0; {
			r := <-reports
			assert.Equal(t, id, r.PartID)
			text := map[recovery.ReportKind]string{
				recovery.SetUpReturned: "set up", recovery.TaskReturned: fmt.Sprint("task ", r.Task), recovery.PartEnded: "ended",
			}[r.Kind]
			if r.Fault != nil {
				text += fmt.Sprint(": ", r.Fault.Err)
			}
			texts = append(texts, text)
		}
		return texts
	}
}

func TestPartRunsItsOwnTasksAndObeysItsOwnOrders(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, reports := start(t.Context(), t, func(_ context.Context, i int, task failover.Task) error {
			assert.Equal(t, int(task)-1, i)
			return nil
		})
		assert.Equal(t, []string{"set up", "task 1"}, reports())
		p.Obey(recovery.Answer{Kind: recovery.Cancel, Attempt: 3, Worker: 2, Cause: &recovery.Fault{Err: errors.New("old")}})
		assert.Empty(t, reports())
		for range 2 {
			p.Obey(recovery.Answer{Kind: recovery.Proceed, PartID: id, Task: 2})
		}
		assert.Equal(t, []string{"task 2", "ended"}, reports())
	})
}

// The machine does not know of a cancellation by the worker, and would take nil for done.
func TestSuccessAfterACancellationIsAFault(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		_, reports := start(ctx, t, func(ctx context.Context, _ int, _ failover.Task) error { <-ctx.Done(); return nil })
		assert.Equal(t, []string{"set up"}, reports())
		cancel()
		assert.ElementsMatch(t, []string{"task 1: context canceled", "task 2: context canceled", "ended"}, reports())

		_, reports = start(ctx, t, nil)
		assert.Equal(t, []string{"set up: context canceled", "ended"}, reports())
	})
}
