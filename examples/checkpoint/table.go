package main

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headrace/headrace/exchange"
)

const (
	rowPeriod = 500 * time.Millisecond
	rowFormat = "%6s %10v %12s %12s  %-14s %13s\n"
)

// A table prints the job's figures as it runs.
type table struct {
	records atomic.Int64 // through the sinks since the last row

	mu                sync.Mutex
	out               io.Writer
	gates             []*exchange.Gate
	checkpoint, delay string // of the last one completed, if since the last row
}

func (t *table) start() (stop func()) {
	fmt.Fprintf(t.out, rowFormat, "time", "records/s", "in flight", "buffer size", "checkpoint", "barrier delay")
	start, ticks, stopped := time.Now(), time.Tick(rowPeriod), make(chan struct{})
	go func() {
		for {
			select {
			case now := <-ticks:
				t.printRow(now.Sub(start))
			case <-stopped:
				return
			}
		}
	}()
	return func() { stopped <- struct{}{} }
}

func (t *table) printRow(elapsed time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	var inFlight int64
	var bufferSize int
	for _, gate := range t.gates {
		stats := gate.Stats()
		inFlight += stats.QueuedBytes
		bufferSize = max(bufferSize, stats.BufferSize)
	}
	fmt.Fprintf(t.out, rowFormat, fmt.Sprintf("%.1fs", elapsed.Seconds()), t.records.Swap(0)*int64(time.Second/rowPeriod),
		fmt.Sprint(inFlight, " B"), fmt.Sprint(bufferSize, " B"), t.checkpoint, t.delay)
	t.checkpoint, t.delay = "", ""
}

// watch takes the gates of a new attempt.
func (t *table) watch(relays, sinks map[int]*exchange.Gate) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.gates = slices.AppendSeq(slices.Collect(maps.Values(relays)), maps.Values(sinks))
}

func (t *table) completed(barrier exchange.Barrier, delay time.Duration) {
	mode := "aligned"
	if barrier.Mode == exchange.Unaligned {
		mode = "unaligned"
	} else if !barrier.Deadline.IsZero() && time.Now().After(barrier.Deadline) {
		mode = "timed out"
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.checkpoint, t.delay = fmt.Sprint(barrier.ID, " ", mode), fmt.Sprint(delay.Milliseconds(), " ms")
}

func (t *table) note(format string, args ...any) {
	t.mu.Lock()
	defer t.mu.Unlock()
	fmt.Fprintf(t.out, "-- "+format+"\n", args...)
}
