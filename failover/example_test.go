package failover_test

import (
	"fmt"
	"log"
	"os"

	"github.com/headrace/headrace/failover"
)

// Three pipelined lanes feed a blocking stage. One of its tasks fails because
// the second lane's output is gone.
func Example() {
	var b failover.Builder
	b.Operator("read", 3)
	b.Operator("parse", 3)
	b.Operator("sum", 2)
	b.Connect("read", "parse", failover.Pointwise, failover.Pipelined)
	parsed := b.Connect("parse", "sum", failover.AllToAll, failover.Blocking)
	graph, err := b.Build()
	if err != nil {
		log.Fatal(err)
	}
	failed, err := graph.Task("sum", 0)
	if err != nil {
		log.Fatal(err)
	}

	plan, err := failover.Regional{}.Plan(graph, failover.Failure{
		Tasks:      []failover.Task{failed},
		ReadFailed: []failover.Partition{{Edge: parsed, Producer: 1}},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%d of %d tasks restart\n", len(plan.Tasks()), graph.NumTasks())
	for region, reason := range plan.Reasons() {
		fmt.Printf("region %d: %v\n", region, reason)
	}
	// Output:
	// 4 of 8 tasks restart
	// region 3: sum[0] failed
	// region 1: parse[1] is needed by sum[0]
	// region 4: sum[1] consumes parse[1]
}

func ExampleGraph_WriteDOT() {
	var b failover.Builder
	b.Operator("read", 1)
	b.Operator("write", 1)
	b.Connect("read", "write", failover.Pointwise, failover.Pipelined)
	graph, err := b.Build()
	if err != nil {
		log.Fatal(err)
	}
	// Pipe the output through: dot -Tsvg
	if err := graph.WriteDOT(os.Stdout); err != nil {
		log.Fatal(err)
	}
	// Output:
	// digraph job {
	// 	graph [rankdir=LR, fontname=Helvetica, fontsize=11, style=rounded, color=gray60]
	// 	node [shape=box, style=filled, fillcolor=white, fontname=Helvetica, fontsize=12]
	// 	edge [fontname=Helvetica, fontsize=10, arrowsize=0.7]
	// 	subgraph cluster_0 {
	// 		label="region 0"
	// 		t0 [label="read[0]"]
	// 		t1 [label="write[0]"]
	// 	}
	// 	t0 -> t1 [style=solid]
	// }
}
