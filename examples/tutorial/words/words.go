// Package words is the job of docs/tutorial.md. It counts a stream of words, and
// leaves a file for each word with its count.
package words

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/headrace/headrace/dataflow"
	"github.com/headrace/headrace/failover"
)

const total = 1_000_000

var text = strings.Fields("the water runs down to the mill and the wheel")

// New returns the job, which puts its results into the folder out.
func New(out string) (*dataflow.Job, error) {
	var b failover.Builder
	b.Operator("read", 1)
	b.Operator("count", 3)
	b.Connect("read", "count", failover.AllToAll, failover.Pipelined)
	graph, err := b.Build()
	if err != nil {
		return nil, err
	}
	return dataflow.New(graph, dataflow.Operators{
		"read":  dataflow.Stateful(read, nil),
		"count": dataflow.Stateful(count, nil).WithCommit(folder(out).publish),
	}, dataflow.DefaultConfig())
}

func read(ctx context.Context, t *dataflow.Task, next *int) error {
	out, pace := t.Output("count"), time.Tick(10*time.Millisecond)
	for *next < total {
		if _, _, err := t.Await(ctx, pace); err != nil {
			return err
		}
		for end := *next + 1000; *next < end; *next++ {
			word := text[*next%len(text)]
			if err := out.Write(ctx, dataflow.Target(word, out.Targets()), []byte(word)); err != nil {
				return err
			}
		}
	}
	return nil
}

func count(ctx context.Context, t *dataflow.Task, counts *map[string]int) error {
	for word, err := range t.Records(ctx) {
		if err != nil {
			return err
		}
		(*counts)[string(word)]++
	}
	for word, n := range *counts {
		t.Stage(fmt.Sprint(word, " ", n))
	}
	return nil
}

type folder string

func (f folder) publish(_ context.Context, _ *dataflow.Task, line string) error {
	word, _, _ := strings.Cut(line, " ")
	file, err := os.OpenFile(filepath.Join(string(f), word), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(file, line)
	return errors.Join(err, file.Sync(), file.Close())
}
