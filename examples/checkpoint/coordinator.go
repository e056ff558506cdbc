package main

import (
	"bytes"
	"context"
	"fmt"
	"time"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/failover/supervisor"
	"github.com/headrace/headrace/restart"
)

const pause = 400 * time.Millisecond // between one checkpoint and the next

// modes make the barrier of a checkpoint. The tasks' code is the same for all.
var modes = map[string]func(id uint64) exchange.Barrier{
	// An aligned barrier waits behind the queued data, so only state is stored.
	"aligned": func(id uint64) exchange.Barrier { return exchange.Barrier{ID: id, Mode: exchange.Aligned} },
	// An unaligned one overtakes that data, which is stored too.
	"unaligned": func(id uint64) exchange.Barrier { return exchange.Barrier{ID: id, Mode: exchange.Unaligned} },
	// With a deadline, the data is stored only when waiting takes too long.
	"timeout": func(id uint64) exchange.Barrier {
		return exchange.Barrier{ID: id, Mode: exchange.Aligned, Deadline: time.Now().Add(300 * time.Millisecond)}
	},
	"alternate": func(id uint64) exchange.Barrier {
		return exchange.Barrier{ID: id, Mode: []exchange.Mode{exchange.Unaligned, exchange.Aligned}[id%2]}
	},
}

// A coordinator takes the checkpoints of one attempt. It takes one at a time, so
// every report belongs to the current one, and no send on its channels blocks.
type coordinator struct {
	last     checkpoint              // what the attempt starts from
	triggers []chan exchange.Barrier // one for each source
	reports  chan report             // with room for every task
}

// A report is what a task hands over when a barrier reaches it.
type report struct {
	task         string
	state        []byte
	gate, writer *exchange.Snapshot // nil if the task has none
}

func name(a supervisor.Attempt) string { return fmt.Sprintf("%s[%d]", a.Operator, a.Index) }

func newCoordinator(last checkpoint, sources, tasks int) *coordinator {
	c := &coordinator{last: last, reports: make(chan report, tasks)}
	for range sources {
		c.triggers = append(c.triggers, make(chan exchange.Barrier, 1))
	}
	return c
}

// run takes checkpoints until ctx ends or one fails.
func (c *coordinator) run(
	ctx context.Context, newBarrier func(uint64) exchange.Barrier, store store, completed func(exchange.Barrier, time.Duration),
) error {
	for id := c.last.ID + 1; ; id++ {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		barrier, start := newBarrier(id), time.Now()
		taken, err := c.take(ctx, barrier)
		delay := time.Since(start)
		if err == nil {
			err = store.save(taken)
		}
		if err != nil {
			return fmt.Errorf("checkpoint %d: %w", id, err)
		}
		// Only now may a job commit its output, or acknowledge its input.
		completed(barrier, delay)
	}
}

// take sends a barrier into the sources, and collects every task's part. Once a
// source has finished it waits until ctx ends, and the previous checkpoint stands.
func (c *coordinator) take(ctx context.Context, barrier exchange.Barrier) (checkpoint, error) {
	for _, trigger := range c.triggers {
		trigger <- barrier
	}
	taken := checkpoint{ID: barrier.ID, Parts: map[string]part{}}
	for range cap(c.reports) {
		select {
		case r := <-c.reports:
			// A snapshot fills as its task reads on, so it is saved here and not in the handler.
			gate, err := save(ctx, r.gate)
			if err != nil {
				return checkpoint{}, err
			}
			writer, err := save(ctx, r.writer)
			if err != nil {
				return checkpoint{}, err
			}
			taken.Parts[r.task] = part{r.state, gate, writer}
		case <-ctx.Done():
			return checkpoint{}, context.Cause(ctx)
		}
	}
	return taken, nil
}

func save(ctx context.Context, snapshot *exchange.Snapshot) ([]byte, error) {
	if snapshot == nil {
		return nil, nil
	}
	var saved bytes.Buffer
	err := snapshot.Save(ctx, &saved)
	return saved.Bytes(), err
}

// restore puts the data that was in flight back into a task's new gate and
// writer, and returns its state. Before the first checkpoint there is neither.
func (c *coordinator) restore(a supervisor.Attempt, in *exchange.Gate, out *exchange.Writer) (state []byte, err error) {
	part := c.last.Parts[name(a)]
	if part.Gate != nil {
		err = in.Restore(bytes.NewReader(part.Gate))
	}
	if part.Writer != nil && err == nil {
		err = out.Restore(bytes.NewReader(part.Writer))
	}
	return part.State, restart.Permanent(err)
}
