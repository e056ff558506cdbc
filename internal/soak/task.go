package soak

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/headrace/headrace/checkpoint"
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

	state               state
	ended               []bool // channels, in this attempt
	lastBarrier         uint64
	finished, committed bool
	stepsToFault        int
	failsLate           bool // at its first commit after the end of a channel
	saving              sync.WaitGroup

	posted chan struct{}
	mu     sync.Mutex
	orders []checkpoint.Order
}

// state is what a task has done. A checkpoint that cuts the streams anywhere but
// where it says makes these counts disagree with what follows.
type state struct {
	Written, Last  int      // a source's records so far, and in all
	Seen           []int    // records of each stream
	Sent, Received []int    // records and events on each channel
	Pieces         [][]byte // of each channel's unfinished record
}

func (t *task) newState() state {
	most := slices.Max(t.Stages)
	return state{
		Last: t.recordsOf(t.index), Seen: make([]int, t.Stages[0]*keys),
		Sent: make([]int, most), Received: make([]int, most), Pieces: make([][]byte, most),
	}
}

func (t *task) String() string { return fmt.Sprintf("%s[%d]", operator(t.stage), t.index) }

func (t *task) work(ctx context.Context) error {
	err := t.restore(ctx)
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
		err = t.awaitCommit(ctx)
	}
	if err == nil {
		t.saving.Wait()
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

func (t *task) produce(ctx context.Context) (err error) {
	for err == nil && t.state.Written < t.state.Last {
		select {
		case <-t.posted:
			err = t.obey(ctx)
		case <-t.out.Available():
			if t.random.IntN(16) > 0 {
				err = t.produceSome(ctx, 1)
			} else {
				err = t.out.Burst(func() error { return t.produceSome(ctx, t.random.IntN(30)) })
			}
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
	}
	return err
}

// produceSome leaves a write that it gave up to its next call, so that a barrier can come between.
func (t *task) produceSome(ctx context.Context, n int) error {
	for range min(n, t.state.Last-t.state.Written) {
		seq := t.state.Written
		if sent, err := t.trySend(ctx, streamOf(t.index, seq), exchangetest.Record(t.index, seq, t.recordSize())); !sent {
			return err
		}
		t.state.Written++
		if err := t.afterRecord(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (t *task) recordSize() int {
	most := t.cluster.Budgets[t.host].SegmentSize()
	switch n := t.random.IntN(200); {
	case n == 0:
		most *= 24
	case n < 12:
		most *= 3
	default:
		most /= 4
	}
	return exchangetest.MinRecord + t.random.IntN(most)
}

func (t *task) consume(ctx context.Context) error {
	t.ended = make([]bool, t.Stages[t.stage-1])
	t.in.Handle(exchange.Handlers{
		Barrier:   func(b exchange.Barrier, unread *exchange.Snapshot) error { return t.onBarrier(ctx, b, unread) },
		Interrupt: func() error { return t.obey(ctx) },
		Aborted:   t.onAborted, Event: t.onEvent, End: t.onEnd,
	})
	err := t.readAll(ctx)
	if err == nil && slices.Contains(t.ended, false) {
		return t.wrong("has read to the end, and was told of the end of these channels: %v", t.ended)
	}
	return err
}

func (t *task) onEnd(channel int) error {
	if t.ended[channel] || len(t.state.Pieces[channel]) > 0 {
		return t.wrong("channel %d ends twice, or inside a record", channel)
	}
	t.ended[channel] = true
	return nil
}

func (t *task) process(ctx context.Context, record []byte) error {
	source, seq, err := exchangetest.Parse(record)
	if err != nil {
		return t.wrong("%v", err)
	}
	stream := streamOf(source, seq)
	if want := t.state.Seen[stream]; seq/keys != want || t.ended[t.in.Source()] {
		return t.wrong("got record %d of stream %d, want %d, and before its channel's end", seq/keys, stream, want)
	}
	t.state.Seen[stream]++
	t.state.Received[t.in.Source()]++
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
	event := pick(t.random, nil, t.out.AvailableBuffer(0, 4*len(t.state.Sent)))
	for _, sent := range t.state.Sent {
		event = binary.LittleEndian.AppendUint32(event, uint32(sent))
	}
	t.countSent(exchange.All)
	return t.out.WriteEvent(ctx, exchange.All, event)
}

func (t *task) onEvent(event []byte) error {
	received := &t.state.Received[t.in.Source()]
	if sent := int(binary.LittleEndian.Uint32(event[4*t.index:])); sent != *received {
		return t.wrong("an event came after %d items of channel %d, want %d", *received, t.in.Source(), sent)
	}
	*received++
	return nil
}

func (t *task) countSent(target int) {
	for i := range t.out.Targets() {
		if target == i || target == exchange.All {
			t.state.Sent[i]++
		}
	}
}

// wrong ends the run, even if the attempt is failing already.
func (t *task) wrong(format string, args ...any) error {
	err := errors.New(t.String() + ": " + fmt.Sprintf(format, args...))
	t.violate(err)
	return err
}
