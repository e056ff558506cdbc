package bench

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/failover/supervisor"
	"github.com/headrace/headrace/restart"
)

// The peer throughout is impl=goroutines: what errgroup.WithContext does, in a
// retry loop where there are restarts. It plans nothing and catches no panic.

var (
	supervisorSizes    = []int{100, 1_000, 10_000, 100_000}
	errSupervisorFault = errors.New("injected")
)

const supervisorLaneLength = 10

// discardLogs keeps injected failures out of the output. The peers log none.
func discardLogs(b *testing.B) {
	logger := slog.Default()
	slog.SetDefault(slog.New(slog.DiscardHandler))
	b.Cleanup(func() {
		slog.SetDefault(logger)
		log.SetOutput(os.Stderr) // which SetDefault redirects, and does not put back
	})
}

// supervisorChain is a chain of equally wide operators, which all run task.
func supervisorChain(b *testing.B, operators, width int, pattern failover.Pattern, exchange failover.Exchange, task supervisor.Task) func() *supervisor.Job {
	discardLogs(b)
	graph := failoverBuild(b, failoverChain{operators: operators, width: width, pattern: pattern, exchange: exchange}.builder())
	tasks := supervisor.Tasks{}
	for i := range operators {
		tasks[fmt.Sprint("op", i)] = task
	}
	config := supervisor.DefaultConfig()
	config.Strategy = restart.FixedDelay{Attempts: restart.Unlimited}
	return func() *supervisor.Job {
		job, err := supervisor.New(graph, tasks.SetUp, config)
		if err != nil {
			b.Fatal(err)
		}
		return job
	}
}

func supervisorPlainGroup(ctx context.Context, tasks int, task func(ctx context.Context, index int) error) (first error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var (
		wg   sync.WaitGroup
		once sync.Once
	)
	for i := range tasks {
		wg.Go(func() {
			if err := task(ctx, i); err != nil {
				once.Do(func() { first = err; cancel(err) })
			}
		})
	}
	wg.Wait()
	return first
}

func supervisorTime(b *testing.B, name string, tasks int, op func() error) {
	b.Run(name, func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			if err := op(); err != nil {
				b.Fatal(err)
			}
		}
		b.ReportMetric(float64(b.Elapsed())/float64(b.N)/float64(tasks), "ns/task")
	})
}

// BenchmarkSupervisorRun starts and finishes a job of tasks that do nothing.
func BenchmarkSupervisorRun(b *testing.B) {
	nothing := func(context.Context, supervisor.Attempt) error { return nil }
	for _, tasks := range append([]int{10}, supervisorSizes...) {
		for _, shape := range []struct {
			name   string
			newJob func() *supervisor.Job
		}{
			{"one-region", supervisorChain(b, 2, tasks/2, failover.AllToAll, failover.Pipelined, nothing)},
			{"lanes", supervisorChain(b, supervisorLaneLength, tasks/supervisorLaneLength, failover.Pointwise, failover.Pipelined, nothing)},
			{"blocking", supervisorChain(b, 2, tasks/2, failover.AllToAll, failover.Blocking, nothing)},
		} {
			supervisorTime(b, fmt.Sprintf("%s/tasks=%d/impl=headrace", shape.name, tasks), tasks, func() error {
				return shape.newJob().Run(b.Context())
			})
		}
		supervisorTime(b, fmt.Sprintf("one-region/tasks=%d/impl=goroutines", tasks), tasks, func() error {
			return supervisorPlainGroup(b.Context(), tasks, func(context.Context, int) error { return nil })
		})
	}
}

// BenchmarkSupervisorOutage runs two blocking stages, in which every task of
// the first fails once. A plan for each failure would make that quadratic.
func BenchmarkSupervisorOutage(b *testing.B) {
	for _, tasks := range supervisorSizes {
		newJob := supervisorChain(b, 2, tasks/2, failover.AllToAll, failover.Blocking, func(_ context.Context, a supervisor.Attempt) error {
			if a.Operator == "op0" && a.Number == 1 {
				return errSupervisorFault
			}
			return nil
		})
		supervisorTime(b, fmt.Sprintf("tasks=%d/impl=headrace", tasks), tasks, func() error { return newJob().Run(b.Context()) })
	}
}

// BenchmarkSupervisorRestart times one restart of a running job, from the
// failure until every task of the region runs again. The region is a lane of
// ten tasks, or the whole job.
func BenchmarkSupervisorRestart(b *testing.B) {
	for _, tasks := range supervisorSizes {
		for _, shape := range []struct {
			name    string
			pattern failover.Pattern
			region  int
		}{{"lane", failover.Pointwise, supervisorLaneLength}, {"whole", failover.AllToAll, tasks}} {
			name := fmt.Sprintf("%s/tasks=%d", shape.name, tasks)
			b.Run(name+"/impl=headrace", func(b *testing.B) {
				supervisorTimeRestarts(b, tasks, shape.region, func(ctx context.Context, task func(context.Context, bool) error) {
					_ = supervisorChain(b, supervisorLaneLength, tasks/supervisorLaneLength, shape.pattern, failover.Pipelined,
						func(ctx context.Context, a supervisor.Attempt) error {
							return task(ctx, a.Index == 0 && a.Operator == "op0")
						},
					)().Run(ctx)
				})
			})
			b.Run(name+"/impl=goroutines", func(b *testing.B) {
				supervisorTimeRestarts(b, tasks, shape.region, func(ctx context.Context, task func(context.Context, bool) error) {
					_ = supervisorPlainGroup(ctx, tasks/shape.region, func(ctx context.Context, region int) error {
						for ctx.Err() == nil {
							_ = supervisorPlainGroup(ctx, shape.region, func(ctx context.Context, i int) error { return task(ctx, region == 0 && i == 0) })
						}
						return nil
					})
				})
			})
		}
	}
}

// supervisorTimeRestarts has run start every task, one of which is the victim,
// and restart that one's region whenever it fails, until ctx ends.
func supervisorTimeRestarts(b *testing.B, tasks, region int, run func(ctx context.Context, task func(ctx context.Context, victim bool) error)) {
	var starting atomic.Int64
	fail, allRunning := make(chan struct{}), make(chan struct{})
	ctx, stop := context.WithCancel(b.Context())
	var job sync.WaitGroup
	defer job.Wait()
	defer stop()

	starting.Store(int64(tasks))
	job.Go(func() {
		run(ctx, func(ctx context.Context, victim bool) error {
			if starting.Add(-1) == 0 {
				allRunning <- struct{}{}
			}
			if victim {
				select {
				case <-fail:
					return errSupervisorFault
				case <-ctx.Done():
				}
			}
			<-ctx.Done()
			return ctx.Err()
		})
	})
	<-allRunning
	runtime.GC()
	b.ReportAllocs()
	for b.Loop() {
		starting.Store(int64(region))
		fail <- struct{}{}
		<-allRunning
	}
	b.ReportMetric(float64(b.Elapsed())/float64(b.N)/float64(region), "ns/task")
}
