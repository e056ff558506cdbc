package main

import (
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headrace/headrace/dataflow"
)

const (
	rowPeriod = 500 * time.Millisecond
	rowFormat = "%6s %10v %12s %12s %11s %8s %10s\n"
)

// A table prints the job's figures as it runs.
type table struct {
	records atomic.Int64 // through the sinks since the last row
	shown   uint64       // the last checkpoint that had a row

	mu  sync.Mutex
	out io.Writer
}

func (t *table) start(job *dataflow.Job) (stop func()) {
	t.printf(rowFormat, "time", "records/s", "in flight", "buffer size", "checkpoint", "took", "size")
	start, ticks, stopped := time.Now(), time.Tick(rowPeriod), make(chan struct{})
	go func() {
		for {
			select {
			case now := <-ticks:
				t.printRow(now.Sub(start), job.Stats())
			case <-stopped:
				return
			}
		}
	}()
	return func() { stopped <- struct{}{} }
}

func (t *table) printRow(elapsed time.Duration, stats dataflow.Stats) {
	var inFlight int64
	var bufferSize int
	for _, task := range stats.Tasks {
		if task.Input != nil {
			inFlight, bufferSize = inFlight+task.Input.QueuedBytes, max(bufferSize, task.Input.BufferSize)
		}
	}
	var id, took, size string
	if c := stats.Checkpoints; c.ID != t.shown {
		t.shown, id, took, size = c.ID, fmt.Sprint(c.ID), fmt.Sprint(c.Duration.Milliseconds(), " ms"), fmt.Sprint(c.Size, " B")
	}
	t.printf(rowFormat, fmt.Sprintf("%.1fs", elapsed.Seconds()), t.records.Swap(0)*int64(time.Second/rowPeriod),
		fmt.Sprint(inFlight, " B"), fmt.Sprint(bufferSize, " B"), id, took, size)
}

func (t *table) note(format string, args ...any) { t.printf("-- "+format+"\n", args...) }

func (t *table) printf(format string, args ...any) {
	t.mu.Lock()
	defer t.mu.Unlock()
	fmt.Fprintf(t.out, format, args...)
}
