package soak

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/internal/exchangetest"
)

// A task is a source if it has no gate, and a sink if it has no writer.
type task struct {
	*attempt
	id, stage, index, host int
	random                 *rand.Rand
	in                     *exchange.Gate
	out                    *exchange.Writer

	state          state
	lastBarrier    uint64
	stepsToFault   int
	cancelledCalls int
}

// state is what a task has done. A checkpoint that cuts the streams anywhere but
// where it says makes these counts disagree with what follows.
type state struct {
	written        int   // records, by a source
	seen           []int // records of each stream
	sent, received []int // records and events on each channel
}

func (s state) clone() state {
	return state{s.written, slices.Clone(s.seen), slices.Clone(s.sent), slices.Clone(s.received)}
}

func (t *task) String() string { return fmt.Sprintf("%s[%d]", operator(t.stage), t.index) }

func (t *task) work(ctx context.Context) error {
	err := t.restore()
	switch {
	case err != nil:
	case t.in == nil:
		err = t.produce(ctx)
	default:
		err = t.consume(ctx)
	}
	if err == nil && t.out != nil {
		err = t.out.Finish()
	}
	if err == nil {
		t.coordinator.finished(t.id, t.state.clone())
	}
	return err
}

func (t *task) fail(cause error) {
	if t.in != nil {
		t.in.Fail(cause)
	}
	if t.out != nil {
		t.out.Fail(cause)
	}
}

func (t *task) restore() (err error) {
	from := t.coordinator.restoredFrom
	if from == nil {
		most := slices.Max(t.Stages)
		t.state = state{seen: make([]int, t.Stages[0]*keys), sent: make([]int, most), received: make([]int, most)}
		return nil
	}
	part := from.parts[t.id]
	t.state = part.state.clone()
	if part.gate != nil {
		err = t.in.Restore(bytes.NewReader(part.gate))
	}
	if part.writer != nil && err == nil {
		err = t.out.Restore(bytes.NewReader(part.writer))
	}
	return err
}

func (t *task) produce(ctx context.Context) error {
	for t.state.written < t.recordsOf(t.index) {
		var err error
		select {
		case order := <-t.coordinator.orders[t.index]:
			if order.cancel {
				err = t.onAborted(order.ID)
			} else {
				err = t.onBarrier(order.Barrier, nil)
			}
		case <-t.out.Available():
			err = t.produceOne(ctx)
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// produceOne leaves a write that it gave up to its next call, so that a barrier can come between.
func (t *task) produceOne(ctx context.Context) error {
	segmentSize, size := t.cluster.Budgets[t.host].SegmentSize(), exchangetest.MinRecord
	switch n := t.random.IntN(200); {
	case n == 0:
		size += t.random.IntN(24 * segmentSize)
	case n < 12:
		size += t.random.IntN(3 * segmentSize)
	default:
		size += t.random.IntN(segmentSize / 4)
	}
	seq := t.state.written
	if sent, err := t.trySend(ctx, streamOf(t.index, seq), exchangetest.Record(t.index, seq, size)); !sent {
		return err
	}
	t.state.written++
	return t.afterRecord(ctx)
}

func (t *task) consume(ctx context.Context) error {
	t.in.Handle(exchange.Handlers{Barrier: t.onBarrier, Aborted: t.onAborted, Event: t.onEvent})
	for {
		if t.out != nil && t.random.IntN(8) > 0 {
			if err := t.in.Await(ctx, t.out.Available()); err != nil {
				return err
			}
		}
		record, err := t.read(ctx)
		switch {
		case err == io.EOF: //nolint:errorlint // never wrapped
			return nil
		case t.gaveUp(err):
			continue
		case err == nil:
			err = t.process(ctx, record)
		}
		if err != nil {
			return err
		}
	}
}

func (t *task) process(ctx context.Context, record []byte) error {
	source, seq, err := exchangetest.Parse(record)
	if err != nil {
		return t.wrong("%v", err)
	}
	stream := streamOf(source, seq)
	if want := t.state.seen[stream]; seq/keys != want {
		return t.wrong("got record %d of stream %d, want %d", seq/keys, stream, want)
	}
	t.state.seen[stream]++
	t.state.received[t.in.Source()]++
	for sent := t.out == nil; !sent; {
		if sent, err = t.trySend(ctx, stream, record); err != nil {
			return err
		}
	}
	return t.afterRecord(ctx)
}

// afterRecord now and then dawdles, most of all in a sink, or sends an event.
func (t *task) afterRecord(ctx context.Context) error {
	switch n := t.random.IntN(256); {
	case n == 0 || n < 8 && t.out == nil:
		time.Sleep(upTo(t.random, time.Millisecond))
	case n < 8:
		if err := t.sendEvent(ctx); err != nil {
			return err
		}
	}
	return t.step()
}

func (t *task) step() error {
	if t.stepsToFault--; t.stepsToFault == 0 {
		return t.inject(t)
	}
	return nil
}

// sendEvent tells every reader how much has been sent to it.
func (t *task) sendEvent(ctx context.Context) error {
	var event []byte
	for _, sent := range t.state.sent {
		event = binary.LittleEndian.AppendUint32(event, uint32(sent))
	}
	t.countSent(exchange.All)
	return t.out.WriteEvent(ctx, exchange.All, event)
}

func (t *task) onEvent(event []byte) error {
	received := &t.state.received[t.in.Source()]
	if sent := int(binary.LittleEndian.Uint32(event[4*t.index:])); sent != *received {
		return t.wrong("an event came after %d items of channel %d, want %d", *received, t.in.Source(), sent)
	}
	*received++
	return nil
}

func (t *task) countSent(target int) {
	for i := range t.out.Targets() {
		if target == i || target == exchange.All {
			t.state.sent[i]++
		}
	}
}

func (t *task) onBarrier(b exchange.Barrier, unread *exchange.Snapshot) (err error) {
	if b.ID <= t.lastBarrier {
		return t.wrong("got barrier %d after %d", b.ID, t.lastBarrier)
	}
	t.lastBarrier = b.ID
	report := report{state: t.state.clone(), gate: unread}
	if t.out != nil {
		if report.writer, err = t.out.Barrier(b); err != nil {
			return err
		}
	}
	t.coordinator.reached(t.id, b.ID, report)
	return t.step()
}

func (t *task) onAborted(id uint64) error {
	t.coordinator.aborted(id)
	if t.out == nil {
		return nil
	}
	return t.out.CancelBarrier(id)
}

// wrong ends the run, even if the attempt is failing already.
func (t *task) wrong(format string, args ...any) error {
	err := errors.New(t.String() + ": " + fmt.Sprintf(format, args...))
	t.violate(err)
	return err
}
