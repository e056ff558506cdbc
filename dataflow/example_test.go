package dataflow_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"strings"

	"github.com/headrace/headrace/dataflow"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/restart"
)

// The counter fails once, and the counts are exact.
func Example() {
	words := strings.Fields("to be or not to be")
	read := func(ctx context.Context, t *dataflow.Task, next *int) error {
		for out := t.Output("count"); *next < len(words); *next++ {
			if err := t.Ready(ctx); err != nil {
				return err
			}
			word := words[*next]
			if err := out.Write(ctx, dataflow.Target(word, out.Targets()), []byte(word)); err != nil {
				return err
			}
		}
		return nil
	}
	count := func(ctx context.Context, t *dataflow.Task, counts *map[string]int) error {
		for word, err := range t.Records(ctx) {
			if err != nil {
				return err
			}
			if (*counts)[string(word)]++; string(word) == "not" && t.Attempt == 1 {
				return errors.New("crash")
			}
		}
		t.Stage(fmt.Sprint(*counts))
		return nil
	}
	publish := func(_ context.Context, _ *dataflow.Task, staged string) error {
		_, err := fmt.Println(staged)
		return err
	}

	var b failover.Builder
	b.Operator("read", 1)
	b.Operator("count", 1)
	b.Connect("read", "count", failover.AllToAll, failover.Pipelined)
	graph, err := b.Build()
	if err != nil {
		log.Fatal(err)
	}
	config := dataflow.DefaultConfig()
	config.Supervisor.Strategy = restart.FixedDelay{Attempts: 3}
	job, err := dataflow.New(graph, dataflow.Operators{
		"read":  dataflow.Stateful(read, nil),
		"count": dataflow.Stateful(count, nil).WithCommit(publish),
	}, config)
	if err != nil {
		log.Fatal(err)
	}
	// With a checkpoint.Folder in place of nil, it would also survive the process.
	if err := job.Run(context.Background(), nil); err != nil {
		log.Fatal(err)
	}
	// Output: map[be:2 not:1 or:1 to:2]
}
