package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headrace/headrace/checkpoint"
	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/failover"
)

// A job is the running sources and sinks.
type job struct {
	*edge
	start    time.Time
	drop     time.Duration
	stop     context.CancelCauseFunc
	tasks    sync.WaitGroup
	triggers [parallelism]chan exchange.Barrier

	coordinator *checkpoint.Coordinator
	store       checkpoint.Store
	log         timings

	records atomic.Int64              // since the last tick
	maxAge  [parallelism]atomic.Int64 // of a record read since the last tick
}

// begin starts the tasks, and a coordinator that takes a checkpoint in every interval.
func (j *job) begin(ctx context.Context, mode exchange.Mode) error {
	var b failover.Builder
	b.Operator("source", parallelism)
	b.Operator("sink", parallelism)
	b.Connect("source", "sink", failover.AllToAll, failover.Pipelined)
	graph, err := b.Build()
	if err != nil {
		return err
	}
	config := checkpoint.DefaultConfig()
	config.Interval, config.Mode = interval, mode
	if j.coordinator, err = checkpoint.NewCoordinator(ctx, j.store, graph, config, j.deliver); err != nil {
		return err
	}
	if _, err := j.coordinator.Begin(ctx, 0, 1); err != nil {
		return err
	}
	j.start = time.Now()
	for i := range parallelism {
		j.triggers[i] = make(chan exchange.Barrier, 1)
		j.tasks.Go(func() { j.stop(j.source(ctx, i)) })
		j.tasks.Go(func() { j.stop(j.sink(ctx, i)) })
	}
	j.tasks.Go(func() { j.stop(j.coordinator.Run(ctx)) })
	return nil
}

// deliver never waits, as one checkpoint runs at a time.
func (j *job) deliver(order checkpoint.Order) {
	switch order.Kind {
	case checkpoint.Trigger:
		j.log.triggered(order.ID, time.Since(j.start))
		j.triggers[order.Index] <- order.Barrier(time.Now())
	case checkpoint.Commit:
		j.log.completed(order.ID, time.Since(j.start))
	default:
		j.stop(fmt.Errorf("checkpoint %d has failed: %w", order.ID, j.coordinator.Stats().LastFailure))
	}
}

func (j *job) source(ctx context.Context, index int) error {
	w, record := j.writers[index], make([]byte, recordBytes)
	for target := index; ; {
		select {
		case <-w.Available():
			binary.LittleEndian.PutUint64(record, uint64(time.Since(j.start)))
			if err := w.Write(ctx, target, record); err != nil {
				return err
			}
			target = (target + 1) % parallelism
		case barrier := <-j.triggers[index]:
			snapshot, err := w.Barrier(barrier)
			if err != nil {
				return err
			}
			j.save(ctx, "source", index, snapshot, 0)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// sink sleeps to hold its rate, by the same rule as Flink's in this scenario.
func (j *job) sink(ctx context.Context, index int) error {
	g := j.gates[index]
	var aligned time.Duration
	g.Handle(exchange.Handlers{Barrier: func(barrier exchange.Barrier, snapshot *exchange.Snapshot) error {
		total := g.Stats().Alignment
		if barrier.Mode == exchange.Unaligned {
			aligned = total // nothing was held back
		}
		j.save(ctx, "sink", index, snapshot, total-aligned)
		aligned = total
		return nil
	}})
	var due time.Duration
	for record, err := range g.Records(ctx) {
		if err != nil {
			return err
		}
		now, rate := time.Since(j.start), time.Duration(fastRate)
		if now >= j.drop {
			rate = slowRate
		}
		if age := int64(now) - int64(binary.LittleEndian.Uint64(record)); age > j.maxAge[index].Load() {
			j.maxAge[index].Store(age)
		}
		j.records.Add(1)
		due = max(due, now-10*time.Millisecond) + time.Duration(len(record))*time.Second/rate
		if due-now > 5*time.Millisecond {
			time.Sleep((due - now).Truncate(time.Millisecond))
		}
		if ctx.Err() != nil {
			break
		}
	}
	return ctx.Err()
}

// save stores the data that an unaligned barrier overtook, off the task's goroutine.
func (j *job) save(ctx context.Context, operator string, index int, snapshot *exchange.Snapshot, alignment time.Duration) {
	reached := time.Since(j.start)
	j.tasks.Go(func() {
		report := checkpoint.Report{Operator: operator, Index: index, Attempt: 1, Barrier: snapshot.Checkpoint()}
		err := report.SaveInFlight(ctx, j.store, "edge", snapshot)
		if err == nil {
			j.log.reported(reached, alignment, snapshot.Size())
			err = j.coordinator.Tell(report)
		}
		if err != nil {
			j.stop(err)
		}
	})
}

func (j *job) tick(at time.Duration) tick {
	t := tick{Type: "tick", At: at.Milliseconds(), Records: j.records.Swap(0), BufferSize: []int{}, Estimated: []int64{}}
	for i, g := range j.gates {
		t.MaxAge = max(t.MaxAge, time.Duration(j.maxAge[i].Swap(0)).Milliseconds())
		if stats := g.Stats(); stats.Throughput > 0 {
			t.BufferSize = append(t.BufferSize, stats.BufferSize)
			t.Estimated = append(t.Estimated, stats.TimeToConsume.Milliseconds())
		}
	}
	return t
}
