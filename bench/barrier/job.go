package main

import (
	"context"
	"encoding/binary"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headrace/headrace/exchange"
)

// A job is the running sources and sinks.
type job struct {
	*edge
	start    time.Time
	drop     time.Duration
	stop     context.CancelCauseFunc
	tasks    sync.WaitGroup
	triggers [parallelism]chan exchange.Barrier
	acks     chan ack

	records atomic.Int64              // since the last tick
	maxAge  [parallelism]atomic.Int64 // of a record read since the last tick
}

// An ack says that a task has saved its part of the checkpoint.
type ack struct {
	reported  time.Time     // when the task learnt of the checkpoint
	alignment time.Duration // how long it had been aligning by then
	persisted int64
}

func newJob(e *edge, drop time.Duration, stop context.CancelCauseFunc) *job {
	return &job{edge: e, start: time.Now(), drop: drop, stop: stop, acks: make(chan ack, 2*parallelism)}
}

func (j *job) startTasks(ctx context.Context) {
	for i := range parallelism {
		j.triggers[i] = make(chan exchange.Barrier, 1)
		j.tasks.Go(func() { j.stop(j.source(ctx, i)) })
		j.tasks.Go(func() { j.stop(j.sink(ctx, i)) })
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
			j.save(ctx, barrier, snapshot, 0)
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
		j.save(ctx, barrier, snapshot, total-aligned)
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

// save encodes the data that an unaligned barrier overtook, off the task's
// goroutine. Storing it is the user's business, so it is only counted.
func (j *job) save(ctx context.Context, barrier exchange.Barrier, snapshot *exchange.Snapshot, alignment time.Duration) {
	reported := time.Now()
	j.tasks.Go(func() {
		var persisted byteCounter
		if barrier.Mode == exchange.Unaligned {
			if err := snapshot.Save(ctx, &persisted); err != nil {
				j.stop(err)
				return
			}
		}
		j.acks <- ack{reported, alignment, int64(persisted)}
	})
}

type byteCounter int64

func (c *byteCounter) Write(p []byte) (int, error) {
	*c += byteCounter(len(p))
	return len(p), nil
}

// coordinate takes checkpoints until ctx ends. It also returns the age of the one then under way.
func (j *job) coordinate(ctx context.Context, mode exchange.Mode) (done []checkpoint, unfinished time.Duration) {
	for trigger := j.start; sleepUntil(ctx, trigger.Add(interval)); {
		trigger = time.Now()
		for _, source := range j.triggers {
			source <- exchange.Barrier{ID: uint64(len(done) + 1), Mode: mode}
		}
		c := checkpoint{Type: "checkpoint", At: trigger.Sub(j.start).Milliseconds()}
		for range 2 * parallelism {
			select {
			case a := <-j.acks:
				c.StartDelay = max(c.StartDelay, (a.reported.Sub(trigger) - a.alignment).Milliseconds())
				c.Alignment = max(c.Alignment, a.alignment.Milliseconds())
				c.Persisted += a.persisted
			case <-ctx.Done():
				return done, time.Since(trigger)
			}
		}
		c.Duration = time.Since(trigger).Round(time.Millisecond).Milliseconds()
		done = append(done, c)
	}
	return done, 0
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
