package checkpoint_test

import (
	"context"
	"fmt"
	"io"
	"os"

	"golang.org/x/sync/errgroup"

	"github.com/headrace/headrace/checkpoint"
	"github.com/headrace/headrace/failover"
)

// A job of one task is run twice on one folder, and goes on where it was stopped.
func Example() {
	dir := must(os.MkdirTemp("", "checkpoints"))
	defer os.RemoveAll(dir)
	var b failover.Builder
	b.Operator("count", 1)
	graph := must(b.Build())

	for range 2 {
		ctx, stop := context.WithCancel(context.Background())
		folder := must(checkpoint.OpenFolder(dir))
		orders := make(chan checkpoint.Order, 16)
		coordinator := must(checkpoint.NewCoordinator(ctx, folder, graph, checkpoint.DefaultConfig(), func(o checkpoint.Order) { orders <- o }))

		attempt, count := coordinator.PriorAttempts()+1, 0
		states, _ := must(coordinator.Begin(ctx, 0, attempt)).For("count", 0)
		for _, s := range states {
			state := must(s.State.Open(ctx, folder))
			must(fmt.Fscan(state, &count))
			check(state.Close())
		}
		fmt.Println("attempt", attempt, "starts at", count)
		count += 100

		var running errgroup.Group
		running.Go(func() error { return coordinator.Run(ctx) })
		running.Go(func() error {
			for order := range orders {
				if order.Kind == checkpoint.Trigger {
					s := checkpoint.TaskState{Operator: "count", Attempt: attempt, Barrier: order.ID}
					check(s.Save(ctx, folder, func(w io.Writer) error { _, err := fmt.Fprint(w, count); return err }))
					return coordinator.Tell(checkpoint.Report{TaskState: s})
				}
			}
			return nil
		})
		check(coordinator.Stop(ctx))
		stop()
		check(running.Wait())
		check(folder.Close())
	}
	// Output:
	// attempt 1 starts at 0
	// attempt 3 starts at 100
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
