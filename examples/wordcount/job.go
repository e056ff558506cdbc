package main

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"log"
	"sync/atomic"
	"time"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/failover/supervisor"
	"github.com/headrace/headrace/pool"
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
	budget *pool.Global
	edge   failover.Edge
	seed   maphash.Seed

	// Each attempt starts these afresh, which is what keeps the counts exact.
	taken, words atomic.Int64 // inputs handed to readers, and words sent
	results      []counts
}

func countWords(ctx context.Context, opts options, inputs []input, status *log.Logger) (_ []counts, err error) {
	j := &job{options: opts, inputs: inputs, seed: maphash.MakeSeed()}
	if j.budget, err = pool.NewGlobal(opts.Pool); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, j.budget.Close()) }()

	var b failover.Builder
	b.Operator("read", opts.parallelism)
	b.Operator("count", opts.parallelism)
	j.edge = b.Connect("read", "count", failover.AllToAll, failover.Pipelined)
	graph, err := b.Build()
	if err != nil {
		return nil, err
	}
	recovery := opts.Supervisor()
	recovery.OnEvent = func(event supervisor.Event) {
		if planned, ok := event.(supervisor.RestartPlanned); ok {
			status.Printf("restarting after %v", planned.Cause)
		}
	}
	supervised, err := supervisor.New(graph, j.setUp, recovery)
	if err != nil {
		return nil, err
	}

	start, done := time.Now(), make(chan error)
	go func() { done <- supervised.Run(ctx) }()
	for progress := time.Tick(time.Second); ; {
		select {
		case <-progress:
			status.Printf("%d words so far", j.words.Load())
		case err := <-done:
			if err != nil {
				return nil, err
			}
			elapsed, use := time.Since(start), j.budget.Stats()
			status.Printf("%d words in %v (%.1f million/s), %d restarts, peak pool use %d of %d KiB",
				j.words.Load(), elapsed.Round(time.Microsecond), float64(j.words.Load())/1e6/max(elapsed.Seconds(), 1e-6),
				supervised.Stats().Restarts, int64(use.PeakHeld)*int64(use.SegmentSize)>>10, opts.Pool.Memory>>10)
			return j.results, nil
		}
	}
}

// setUp gives an attempt new channels, which the supervisor closes when it ends.
func (j *job) setUp(_ context.Context, region *supervisor.RegionAttempt) (supervisor.Tasks, error) {
	j.taken.Store(0)
	j.words.Store(0)
	j.results = make([]counts, j.parallelism)
	writers, gates, err := supervisor.Wire(region, j.edge, exchange.Connector(j.budget, j.Exchange))
	return supervisor.Tasks{
		"read": func(ctx context.Context, a supervisor.Attempt) error {
			return j.read(ctx, writers[a.Index], a.Number)
		},
		"count": func(ctx context.Context, a supervisor.Attempt) (err error) {
			j.results[a.Index], err = count(ctx, gates[a.Index])
			return err
		},
	}, err
}

// read takes inputs until none is left. With -fail, the middle one breaks.
func (j *job) read(ctx context.Context, w *exchange.Writer, attempt int) error {
	send := func(word []byte) error {
		hash := uint64(uint32(maphash.Bytes(j.seed, word)))
		return w.Write(ctx, int(hash*uint64(j.parallelism)>>32), word) // as hash % N, without a division
	}
	s := splitter{maxWord: j.Exchange.MaxRecordSize, found: &j.words}
	for i := int(j.taken.Add(1) - 1); i < len(j.inputs); i = int(j.taken.Add(1) - 1) {
		in := j.inputs[i]
		r, err := in.open(attempt, attempt <= j.fail && i == len(j.inputs)/2)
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
	return w.Finish()
}

func count(ctx context.Context, gate *exchange.Gate) (counts, error) {
	seen := counts{}
	for word, err := range gate.Records(ctx) {
		if err != nil {
			return nil, err
		}
		n := seen[string(word)]
		if n == nil {
			n = new(int64)
			seen[string(word)] = n // copies the word, which is only lent
		}
		*n++
	}
	return seen, nil
}
