package bench

import (
	"fmt"
	"runtime"
	"strconv"
	"testing"

	"github.com/headrace/headrace/failover"
)

// failoverChain is a chain of equally wide operators. Task 0 of the first one
// fails, or task 0 of the last one if every partition is lost.
type failoverChain struct {
	name             string
	operators, width int
	pattern          failover.Pattern
	exchange         failover.Exchange
	allLost          bool
	restarts         int
}

var failoverChains = []failoverChain{
	{"a", 2, 10_000, failover.AllToAll, failover.Blocking, false, 10_001},
	{"b", 2, 10_000, failover.AllToAll, failover.Pipelined, false, 20_000},
	{"c", 10, 10_000, failover.Pointwise, failover.Pipelined, false, 10},
	{"d", 10, 1_000, failover.AllToAll, failover.Blocking, true, 10_000},
	{"e", 4, 8, failover.AllToAll, failover.Pipelined, false, 32},
}

func (c failoverChain) builder() *failover.Builder {
	var job failover.Builder
	for i := range c.operators {
		job.Operator("op"+strconv.Itoa(i), c.width)
		if i > 0 {
			job.Connect("op"+strconv.Itoa(i-1), "op"+strconv.Itoa(i), c.pattern, c.exchange)
		}
	}
	return &job
}

func (c failoverChain) failure() failover.Failure {
	f := failover.Failure{Tasks: []failover.Task{0}, Lost: func(failover.Partition) bool { return c.allLost }}
	if c.allLost {
		f.Tasks[0] = failover.Task((c.operators - 1) * c.width)
	}
	return f
}

func BenchmarkFailover(b *testing.B) {
	for _, c := range failoverChains {
		b.Run("build-"+c.name+"/impl=headrace", func(b *testing.B) { failoverTimeBuild(b, c.builder()) })
		b.Run("plan-"+c.name+"/impl=headrace", func(b *testing.B) { failoverTimePlan(b, c.builder(), c.failure(), c.restarts) })
	}
}

// BenchmarkFailoverScale uses a job that no shortcut applies to: two stages of
// pipelined lanes with a blocking shuffle between them. Its regions are searched
// for cycles, and no region's tasks are consecutive.
func BenchmarkFailoverScale(b *testing.B) {
	for _, tasks := range []int{10_000, 100_000, 1_000_000, 10_000_000} {
		width := tasks / 4
		var job failover.Builder
		for _, name := range []string{"read", "map", "sum", "write"} {
			job.Operator(name, width)
		}
		job.Connect("read", "map", failover.Pointwise, failover.Pipelined)
		job.Connect("map", "sum", failover.AllToAll, failover.Blocking)
		job.Connect("sum", "write", failover.Pointwise, failover.Pipelined)
		lastTask := []failover.Task{failover.Task(tasks - 1)}
		allLost := func(failover.Partition) bool { return true }

		b.Run(fmt.Sprintf("build/tasks=%d", tasks), func(b *testing.B) { failoverTimeBuild(b, &job) })
		b.Run(fmt.Sprintf("plan-all/tasks=%d", tasks), func(b *testing.B) {
			failoverTimePlan(b, &job, failover.Failure{Tasks: lastTask, Lost: allLost}, tasks)
		})
		b.Run(fmt.Sprintf("plan-lane/tasks=%d", tasks), func(b *testing.B) {
			failoverTimePlan(b, &job, failover.Failure{Tasks: lastTask}, 2)
		})
	}
}

func failoverBuild(b *testing.B, job *failover.Builder) *failover.Graph {
	g, err := job.Build()
	if err != nil {
		b.Fatal(err)
	}
	return g
}

func failoverTimeBuild(b *testing.B, job *failover.Builder) {
	b.ReportAllocs()
	for b.Loop() {
		failoverBuild(b, job)
	}
}

func failoverTimePlan(b *testing.B, job *failover.Builder, f failover.Failure, restarts int) {
	g := failoverBuild(b, job)
	var planner failover.Planner = failover.Regional{}
	runtime.GC()
	b.ReportAllocs()
	for b.Loop() {
		plan, err := planner.Plan(g, f)
		if err != nil || len(plan.Tasks()) != restarts {
			b.Fatalf("%d tasks to restart, want %d; error %v", len(plan.Tasks()), restarts, err)
		}
	}
}
