// Package trial has a job for tests, whose output shows any record that was lost or
// repeated. Its own tests put real processes through faults, and time their recovery.
package trial

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/dataflow"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/restart"
)

// A Shape says which of three unrelated pipelines a job has, by their parallelism. The
// job does not finish until [Shape.Hurry] is called.
type Shape struct {
	// Dir has the output.
	Dir string
	// Wide is spray -> gather, all to all: one region.
	Wide int
	// Lanes is pour -> catch, pointwise: a region for each.
	Lanes int
	// Batch is scan -> total, all to all and blocking: a region for each task.
	Batch int
	// Records is how many each streaming source writes.
	Records int
}

// A Moment is something that a task has reached.
type Moment string

// A task's attempt reaches these in order.
const (
	Started Moment = "started"
	// Flowing is the first record of a streaming sink, and the last of a batch one.
	Flowing   Moment = "flowing"
	Committed Moment = "committed"
	// Waiting comes again and again, between records, until the job is hurried.
	Waiting Moment = "waiting"
)

// An Observer is called on a task's goroutine, and can fail it.
type Observer func(*dataflow.Task, Moment) error

const (
	pace         = 5 * time.Millisecond
	batchRecords = 3000
	keys         = 16
)

// Config restarts at once and for ever, and takes many checkpoints.
func Config() dataflow.Config {
	config := dataflow.DefaultConfig()
	config.Supervisor.Strategy = restart.FixedDelay{Attempts: restart.Unlimited}
	config.Checkpoint.Interval = 50 * time.Millisecond
	return config
}

// Job returns a job of this shape.
func (s Shape) Job(config dataflow.Config, observe Observer) (*dataflow.Job, error) {
	var b failover.Builder
	j, operators := job{s, observe}, dataflow.Operators{}
	add := func(from, to string, tasks int, pattern failover.Pattern, exchange failover.Exchange, source dataflow.Operator) {
		if tasks > 0 {
			b.Operator(from, tasks)
			b.Operator(to, tasks)
			b.Connect(from, to, pattern, exchange)
			operators[from], operators[to] = source, dataflow.Stateful(j.sink, nil).WithCommit(j.commit)
		}
	}
	add("spray", "gather", s.Wide, failover.AllToAll, failover.Pipelined, dataflow.Stateful(j.source("gather", s.Records), nil))
	add("pour", "catch", s.Lanes, failover.Pointwise, failover.Pipelined, dataflow.Stateful(j.source("catch", s.Records), nil))
	add("scan", "total", s.Batch, failover.AllToAll, failover.Blocking, dataflow.Stateful(j.source("total", batchRecords), nil))
	graph, err := b.Build()
	if err = errors.Join(err, os.MkdirAll(s.path("staged"), 0o777), os.MkdirAll(s.path("out"), 0o777)); err != nil {
		return nil, err
	}
	return dataflow.New(graph, operators, config)
}

func (s Shape) path(names ...string) string { return filepath.Join(s.Dir, filepath.Join(names...)) }

// Hurry lets the job run to its end, as fast as it can.
func (s Shape) Hurry() error { return os.WriteFile(s.path("hurry"), nil, 0o666) }

func (s Shape) isHurried() bool {
	_, err := os.Stat(s.path("hurry"))
	return err == nil
}

// Check fails the test unless the output is that of a run in one process, with no fault.
func (s Shape) Check(t testing.TB) {
	t.Helper()
	got := s.committed(t)
	s.Dir = t.TempDir()
	job, err := s.Job(Config(), func(*dataflow.Task, Moment) error { return nil })
	require.NoError(t, errors.Join(err, s.Hurry()))
	require.NoError(t, job.Run(t.Context(), nil))
	want := s.committed(t)
	require.Equal(t, (s.Wide+s.Lanes)*s.Records+s.Batch*batchRecords, len(want))
	require.Equal(t, len(want), len(got), "lines")
	require.True(t, slices.Equal(want, got), "the lines differ")
}

func (s Shape) committed(t testing.TB) (lines []string) {
	files, err := os.ReadDir(s.path("out"))
	require.NoError(t, err)
	for _, file := range files {
		text, err := os.ReadFile(s.path("out", file.Name()))
		require.NoError(t, err)
		lines = slices.AppendSeq(lines, strings.Lines(string(text)))
	}
	slices.Sort(lines)
	return lines
}

type job struct {
	Shape
	observe Observer
}

type position struct{ Next int }

// source writes "source/key number". Until it is hurried, a streaming one is slow and keeps its last record back.
func (j job) source(to string, records int) func(context.Context, *dataflow.Task, *position) error {
	return func(ctx context.Context, t *dataflow.Task, p *position) error {
		err, hurried, out := j.observe(t, Started), to == "total", t.Output(to)
		for err == nil && p.Next < records {
			if hurried = hurried || j.isHurried(); hurried {
				err = t.Ready(ctx)
			} else if err = j.wait(ctx, t); p.Next == records-1 {
				continue
			}
			if err == nil {
				err = out.Write(ctx, p.Next%keys%out.Targets(), fmt.Appendf(nil, "%s%d/%d %d", t.Operator, t.Index, p.Next%keys, p.Next))
				p.Next++
			}
		}
		return err
	}
}

func (j job) wait(ctx context.Context, t *dataflow.Task) error {
	if _, _, err := t.Await(ctx, time.After(pace)); err != nil {
		return err
	}
	return j.observe(t, Waiting)
}

type sums struct {
	ByKey map[string]int
	// Ballast makes one task's state too large to travel in a report.
	Ballast []byte
}

// sink writes each record with the running sum of its key.
func (j job) sink(ctx context.Context, t *dataflow.Task, state *sums) error {
	if t.Index == 1 {
		state.Ballast = make([]byte, 70<<10)
	}
	var lines bytes.Buffer
	files := 0
	t.Handle(dataflow.Handlers{Checkpoint: func() error {
		if lines.Len() == 0 {
			return nil
		}
		files++
		// Each attempt's files have names of their own, so one that should not have been published shows.
		name := fmt.Sprintf("%s-%d-%d-%d", t.Operator, t.Index, t.Attempt, files)
		t.Stage(name)
		defer lines.Reset()
		return os.WriteFile(j.path("staged", name), lines.Bytes(), 0o666)
	}})
	if err := j.observe(t, Started); err != nil {
		return err
	}
	flowing := t.Operator == "total"
	for record, err := range t.Records(ctx) {
		if err == nil && !flowing {
			flowing, err = true, j.observe(t, Flowing)
		}
		if err != nil {
			return err
		}
		key, text, _ := strings.Cut(string(record), " ")
		number, _ := strconv.Atoi(text)
		state.ByKey[key] += number
		fmt.Fprintln(&lines, key, number, state.ByKey[key])
	}
	if t.Operator != "total" {
		return nil
	}
	err := j.observe(t, Flowing)
	for err == nil && !j.isHurried() {
		err = j.wait(ctx, t)
	}
	return err
}

func (j job) commit(_ context.Context, t *dataflow.Task, name string) error {
	if err := os.Link(j.path("staged", name), j.path("out", name)); !errors.Is(err, fs.ErrExist) {
		return errors.Join(err, j.observe(t, Committed))
	}
	return nil
}
