package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync/atomic"
	"time"

	"github.com/headrace/headrace/dataflow"
	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/failover/supervisor"
	"github.com/headrace/headrace/restart"
)

// counts holds pointers, so that counting a known word allocates nothing.
type counts map[string]*int64

// A job sends each word from the reader that found it to the counter that owns it:
//
//	read[N] ──all to all──► count[N]
type job struct {
	options
	inputs []input

	// Each attempt starts these afresh, which is what keeps the counts exact.
	taken, words atomic.Int64 // inputs handed to readers, and words sent
	results      []counts
}

func countWords(ctx context.Context, opts options, inputs []input, status *log.Logger) ([]counts, error) {
	j := &job{options: opts, inputs: inputs, results: make([]counts, opts.parallelism)}
	var b failover.Builder
	b.Operator("read", opts.parallelism)
	b.Operator("count", opts.parallelism)
	b.Connect("read", "count", failover.AllToAll, failover.Pipelined)
	graph, err := b.Build()
	if err != nil {
		return nil, err
	}
	config := opts.Dataflow()
	config.Checkpoint.Interval, config.Batch = 0, false // so a failure restarts every task from nothing
	config.Supervisor.OnEvent = func(event supervisor.Event) {
		switch event := event.(type) {
		case supervisor.RegionStarted:
			j.taken.Store(0)
			j.words.Store(0)
		case supervisor.RestartPlanned:
			status.Printf("restarting after %v", event.Cause)
		}
	}
	flow, err := dataflow.New(graph, dataflow.Operators{"read": dataflow.Stateless(j.read), "count": dataflow.Stateless(j.count)}, config)
	if err != nil {
		return nil, err
	}

	start, done := time.Now(), make(chan error)
	go func() { done <- flow.Run(ctx, nil) }()
	for progress := time.Tick(time.Second); ; {
		select {
		case <-progress:
			status.Printf("%d words so far", j.words.Load())
		case err := <-done:
			if err != nil {
				return nil, err
			}
			elapsed, stats := time.Since(start), flow.Stats()
			status.Printf("%d words in %v (%.1f million/s), %d restarts, peak pool use %d of %d KiB",
				j.words.Load(), elapsed.Round(time.Microsecond), float64(j.words.Load())/1e6/max(elapsed.Seconds(), 1e-6),
				stats.Recovery.Restarts, int64(stats.Budget.PeakHeld)*int64(stats.Budget.SegmentSize)>>10, opts.Pool.Memory>>10)
			return j.results, nil
		}
	}
}

// read takes inputs until none is left. With -fail, the middle one breaks.
func (j *job) read(ctx context.Context, t *dataflow.Task) error {
	out := t.Output("count")
	send := func(word []byte) error { return out.Write(ctx, dataflow.Target(word, j.parallelism), word) }
	s := splitter{maxWord: j.Exchange.MaxRecordSize, found: &j.words}
	for i := int(j.taken.Add(1) - 1); i < len(j.inputs); i = int(j.taken.Add(1) - 1) {
		in := j.inputs[i]
		r, err := in.open(t.Attempt, t.Attempt <= j.fail && i == len(j.inputs)/2)
		if err != nil {
			return err
		}
		stop := context.AfterFunc(ctx, func() { r.Close() }) // a read heeds no context
		err = s.split(ctx, r, send)
		stop()
		r.Close()
		if errors.Is(err, exchange.ErrRecordTooLarge) {
			err = restart.Permanent(fmt.Errorf("a word is longer than %d bytes", s.maxWord))
		}
		if err != nil {
			return fmt.Errorf("%s: %w", in.name, err)
		}
	}
	return nil
}

// count needs no saved state, as this job takes no checkpoints.
func (j *job) count(ctx context.Context, t *dataflow.Task) error {
	seen := counts{}
	j.results[t.Index] = seen
	for word, err := range t.Records(ctx) {
		if err != nil {
			return err
		}
		n := seen[string(word)]
		if n == nil {
			n = new(int64)
			seen[string(word)] = n // copies the word, which is only lent
		}
		*n++
	}
	return nil
}
