package supervisor_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"sync"
	"time"

	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/failover/supervisor"
	"github.com/headrace/headrace/restart"
)

// A streaming job is often one region. Each attempt gets a new channel.
func Example() {
	var b failover.Builder
	b.Operator("count", 1)
	b.Operator("sum", 1)
	b.Connect("count", "sum", failover.Pointwise, failover.Pipelined)
	graph, err := b.Build()
	if err != nil {
		log.Fatal(err)
	}

	setUp := func(context.Context, *supervisor.RegionAttempt) (supervisor.Tasks, error) {
		numbers := make(chan int)
		return supervisor.Tasks{
			"count": func(ctx context.Context, attempt supervisor.Attempt) error {
				for n := 1; n <= 100; n++ {
					if n == 50 && attempt.Number == 1 {
						return errors.New("connection reset")
					}
					select {
					case numbers <- n:
					case <-ctx.Done():
						return ctx.Err()
					}
				}
				close(numbers)
				return nil
			},
			"sum": func(ctx context.Context, _ supervisor.Attempt) error {
				for sum := 0; ; {
					select {
					case n, more := <-numbers:
						if sum += n; !more {
							fmt.Println("the sum is", sum)
							return nil
						}
					case <-ctx.Done():
						fmt.Println("cancelled by", context.Cause(ctx))
						return ctx.Err()
					}
				}
			},
		}, nil
	}

	config := supervisor.DefaultConfig()
	config.Strategy = restart.FixedDelay{Attempts: 3, Delay: time.Millisecond}
	job, err := supervisor.New(graph, setUp, config)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("error:", job.Run(context.Background()), "restarts:", job.Stats().Restarts)
	// Output:
	// cancelled by count[0]: connection reset
	// the sum is 5050
	// error: <nil> restarts: 1
}

// One result of a blocking stage vanishes, and only its producer runs again.
func ExampleLostError() {
	var b failover.Builder
	b.Operator("square", 4)
	b.Operator("sum", 1)
	squares := b.Connect("square", "sum", failover.AllToAll, failover.Blocking)
	graph, err := b.Build()
	if err != nil {
		log.Fatal(err)
	}

	var store sync.Map
	tasks := supervisor.Tasks{
		"square": func(_ context.Context, attempt supervisor.Attempt) error {
			store.Store(attempt.Index, attempt.Index*attempt.Index)
			return nil
		},
		"sum": func(_ context.Context, attempt supervisor.Attempt) error {
			if attempt.Number == 1 {
				store.Delete(2)
			}
			sum := 0
			for producer := range 4 {
				square, ok := store.Load(producer)
				if !ok {
					return &supervisor.LostError{Partition: failover.Partition{Edge: squares, Producer: producer}}
				}
				sum += square.(int)
			}
			fmt.Println("the sum is", sum)
			return nil
		},
	}

	config := supervisor.DefaultConfig()
	config.Strategy = restart.FixedDelay{Attempts: 1}
	config.OnEvent = func(event supervisor.Event) {
		if planned, ok := event.(supervisor.RestartPlanned); ok {
			for _, reason := range planned.Plan.Reasons() {
				fmt.Println(reason)
			}
		}
	}
	job, err := supervisor.New(graph, tasks.SetUp, config)
	if err != nil {
		log.Fatal(err)
	}
	if err := job.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
	// Output:
	// sum[0] failed
	// square[2] is needed by sum[0]
	// the sum is 14
}

// Each of two lanes gets a pipe of its own, which the tear-down closes.
func ExampleWire() {
	var b failover.Builder
	b.Operator("write", 2)
	b.Operator("read", 2)
	lanes := b.Connect("write", "read", failover.Pointwise, failover.Pipelined)
	graph, err := b.Build()
	if err != nil {
		log.Fatal(err)
	}

	setUp := func(ctx context.Context, region *supervisor.RegionAttempt) (supervisor.Tasks, error) {
		writers, readers, err := supervisor.Wire(region, lanes, func(int, int) ([]*io.PipeWriter, []*io.PipeReader, error) {
			r, w := io.Pipe()
			context.AfterFunc(ctx, func() { w.CloseWithError(context.Cause(ctx)) }) // a pipe heeds no context
			return []*io.PipeWriter{w}, []*io.PipeReader{r}, nil
		})
		return supervisor.Tasks{
			"write": func(_ context.Context, attempt supervisor.Attempt) error {
				if _, err := fmt.Fprint(writers[attempt.Index], "lane ", attempt.Index); err != nil {
					return err
				}
				return writers[attempt.Index].Close()
			},
			"read": func(_ context.Context, attempt supervisor.Attempt) error {
				text, err := io.ReadAll(readers[attempt.Index])
				fmt.Printf("reader %d got %q\n", attempt.Index, text)
				return err
			},
		}, err
	}

	job, err := supervisor.New(graph, setUp, supervisor.DefaultConfig())
	if err != nil {
		log.Fatal(err)
	}
	if err := job.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
	// Unordered output:
	// reader 0 got "lane 0"
	// reader 1 got "lane 1"
}
