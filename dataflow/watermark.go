package dataflow

import (
	"context"
	"encoding/binary"
	"errors"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/internal/watermark"
	"github.com/headrace/headrace/restart"
)

// marks are a task's watermarks, coming and going.
type marks struct {
	lowest   watermark.Lowest
	sent     int64
	sentIdle bool
	event    [markSize]byte
}

// An event is the byte idleEvent, or markEvent and a big-endian watermark.
const (
	markEvent, idleEvent = 'W', 'I'
	markSize             = 9
)

// Watermark promises the tasks downstream that no later record has a time at or below mark,
// in whatever unit the job uses. One that is no higher than the last is dropped. A task with
// inputs passes theirs on by itself.
func (t *Task) Watermark(ctx context.Context, mark int64) error {
	m := &t.marks
	if mark <= m.sent && !m.sentIdle {
		return nil
	}
	m.sent, m.sentIdle = max(mark, m.sent), false
	t.work.meters[t.id].watermark.Store(m.sent)
	return t.broadcast(ctx, binary.BigEndian.AppendUint64(append(m.event[:0], markEvent), uint64(m.sent)))
}

// Idle tells the tasks downstream not to wait for this one's watermarks, as it has nothing
// to send for now. Call [Task.Watermark] before it writes again. It does nothing on a blocking edge.
func (t *Task) Idle(ctx context.Context) error {
	if t.marks.sentIdle {
		return nil
	}
	t.marks.sentIdle = true
	return t.broadcast(ctx, append(t.marks.event[:0], idleEvent))
}

func (t *Task) broadcast(ctx context.Context, event []byte) error {
	for i, w := range t.writers {
		if event[0] == idleEvent && t.outputs[i].Exchange == failover.Blocking {
			continue // by the time that it is read, the pause is long over
		}
		if err := w.WriteEvent(ctx, exchange.All, event); err != nil {
			return err
		}
	}
	return nil
}

func (t *Task) onEvent(event []byte) error {
	before, wasIdle := t.marks.lowest.Mark()
	switch {
	case len(event) == markSize && event[0] == markEvent:
		t.marks.lowest.Advance(t.gate.Source(), int64(binary.BigEndian.Uint64(event[1:])))
	case len(event) == 1 && event[0] == idleEvent:
		t.marks.lowest.Idle(t.gate.Source())
	default:
		return restart.Permanent(errors.New("an input has an event that is no watermark; in a dataflow, write records and not events"))
	}
	return t.passOn(before, wasIdle)
}

func (t *Task) onEnd(channel int) error {
	before, wasIdle := t.marks.lowest.Mark()
	t.marks.lowest.Finish(channel)
	return t.passOn(before, wasIdle)
}

// passOn follows a change of the lowest watermark.
func (t *Task) passOn(before int64, wasIdle bool) error {
	mark, isIdle := t.marks.lowest.Mark()
	if mark == before && isIdle == wasIdle {
		return nil
	}
	// The task may still write after its inputs have ended. Its own end stands for that watermark.
	sends := mark != watermark.End
	if wasIdle && !isIdle { // the outputs count again before the handler writes to them
		t.marks.sentIdle = true
		if err := t.Watermark(t.ctx, before); err != nil {
			return err
		}
	}
	if mark > before && t.handlers.Watermark != nil {
		if err := t.handlers.Watermark(mark); err != nil {
			return err
		}
	}
	if mark > before && sends {
		if err := t.Watermark(t.ctx, mark); err != nil {
			return err
		}
	}
	if isIdle {
		return t.Idle(t.ctx)
	}
	return nil
}
