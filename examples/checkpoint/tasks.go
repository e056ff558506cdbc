package main

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/failover/supervisor"
)

const (
	records    = 10_000 // numbered from 0, in their first 8 bytes
	recordSize = 256
	slowFrom   = 6_000 // the record at which the sinks slow down
	failAt     = 8_500 // the record at which a sink fails
)

// source writes its share of the records. Its state is the number it has written.
func source(ctx context.Context, a supervisor.Attempt, c *coordinator, out *exchange.Writer) error {
	state, err := c.restore(a, nil, out)
	if err != nil {
		return err
	}
	written, _ := binary.Uvarint(state) // 0 before the first checkpoint
	record := make([]byte, recordSize)
	for written < records/parallelism {
		// Waiting here and not in Write lets a barrier start under back-pressure.
		select {
		case barrier := <-c.triggers[a.Index]:
			overtaken, err := out.Barrier(barrier)
			if err != nil {
				return err
			}
			c.reports <- report{task: name(a), state: binary.AppendUvarint(nil, written), writer: overtaken}
		case <-out.Available():
			binary.BigEndian.PutUint64(record, written*parallelism+uint64(a.Index))
			if err := out.Write(ctx, int(written%parallelism), record); err != nil {
				return err
			}
			written++
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return out.Finish()
}

// relay sends each record to the sink for its key. It has no state of its own,
// but the data in flight on both its sides is part of a checkpoint.
func relay(ctx context.Context, a supervisor.Attempt, c *coordinator, in *exchange.Gate, out *exchange.Writer) error {
	if _, err := c.restore(a, in, out); err != nil {
		return err
	}
	in.Handle(exchange.Handlers{
		Barrier: func(barrier exchange.Barrier, unread *exchange.Snapshot) error {
			overtaken, err := out.Barrier(barrier)
			if err != nil {
				return err
			}
			c.reports <- report{task: name(a), gate: unread, writer: overtaken}
			return nil
		},
		Aborted: out.CancelBarrier,
	})
	for {
		// A task blocked in Write sees no barrier. So wait for room before taking
		// a record: Await runs the handlers meanwhile.
		if err := in.Await(ctx, out.Available()); err != nil {
			return err
		}
		record, err := in.Read(ctx)
		if errors.Is(err, io.EOF) {
			return out.Finish()
		} else if err != nil {
			return err
		}
		if err := out.Write(ctx, int(binary.BigEndian.Uint64(record)%parallelism), record); err != nil {
			return err
		}
	}
}

// sink counts how often it sees each record, and returns the counts, which are its state.
func sink(ctx context.Context, a supervisor.Attempt, c *coordinator, in *exchange.Gate, table *table) ([]byte, error) {
	state, err := c.restore(a, in, nil)
	if err != nil {
		return nil, err
	}
	counts := make([]byte, records)
	copy(counts, state)
	in.Handle(exchange.Handlers{
		// Handlers run between records on this goroutine, so counts needs no lock.
		// The coordinator gets a copy, since counting goes on.
		Barrier: func(_ exchange.Barrier, unread *exchange.Snapshot) error {
			c.reports <- report{task: name(a), state: slices.Clone(counts), gate: unread}
			return nil
		},
	})
	for record, err := range in.Records(ctx) {
		if err != nil {
			return nil, err
		}
		n := binary.BigEndian.Uint64(record)
		if err := simulateWork(a, n, table); err != nil {
			return nil, err
		}
		counts[n]++
	}
	return counts, nil
}

func simulateWork(a supervisor.Attempt, record uint64, table *table) error {
	switch {
	case record == failAt && a.Number == 1:
		return errors.New("simulated crash")
	case record == slowFrom && a.Number == 1:
		table.note("the sinks slow down to a fifth")
	}
	if record < slowFrom {
		time.Sleep(time.Millisecond)
	} else {
		time.Sleep(5 * time.Millisecond)
	}
	table.records.Add(1)
	return nil
}
