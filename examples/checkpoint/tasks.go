package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"time"

	"github.com/headrace/headrace/dataflow"
)

const (
	records    = 10_000 // numbered from 0, in their first 8 bytes
	recordSize = 256
	slowFrom   = 6_000 // the record at which the sinks slow down
	failAt     = 8_500 // the record at which a sink fails
)

// source writes its share of the records. Its state is the number it has written.
func source(ctx context.Context, t *dataflow.Task, written *uint64) error {
	out, record := t.Output("relay"), make([]byte, recordSize)
	for ; *written < records/parallelism; *written++ {
		// Waiting here and not in Write lets a checkpoint start under back-pressure.
		if err := t.Ready(ctx); err != nil {
			return err
		}
		binary.BigEndian.PutUint64(record, *written*parallelism+uint64(t.Index))
		if err := out.Write(ctx, int(*written%parallelism), record); err != nil {
			return err
		}
	}
	return nil
}

// relay sends each record to the sink for its key. It has no state of its own, but
// the data in flight on both its sides is part of an unaligned checkpoint.
func relay(ctx context.Context, t *dataflow.Task) error {
	out := t.Output("sink")
	for record, err := range t.Records(ctx) {
		if err != nil {
			return err
		}
		if err := out.Write(ctx, int(binary.BigEndian.Uint64(record)%parallelism), record); err != nil {
			return err
		}
	}
	return nil
}

// counts say how often a sink has seen each record.
type counts [records]byte

// sink keeps counts as its state. That is saved between two records, so it needs no lock.
func (s *show) sink(ctx context.Context, t *dataflow.Task, seen *counts) error {
	if t.Attempt > 1 {
		s.note("sink[%d] resumes with %d records counted", t.Index, bytes.Count(seen[:], []byte{1}))
	}
	for record, err := range t.Records(ctx) {
		if err != nil {
			return err
		}
		n := binary.BigEndian.Uint64(record)
		if err := s.simulateWork(t, n); err != nil {
			return err
		}
		seen[n]++
	}
	s.results[t.Index] = *seen
	return nil
}

func (s *show) simulateWork(t *dataflow.Task, record uint64) error {
	switch {
	case record == failAt && t.Attempt == 1:
		return errors.New("simulated crash")
	case record == slowFrom && t.Attempt == 1:
		s.note("the sinks slow down to a fifth")
	}
	if record < slowFrom {
		time.Sleep(time.Millisecond)
	} else {
		time.Sleep(5 * time.Millisecond)
	}
	s.records.Add(1)
	return nil
}
