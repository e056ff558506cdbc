package dataflow

import (
	"errors"
	"fmt"
	"time"

	"github.com/headrace/headrace/checkpoint"
	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/restart"
)

// readMail carries out the orders and the tick that are due.
func (t *Task) readMail() error {
	orders, tick := t.mail.take()
	for _, order := range orders {
		if err := t.obey(order); err != nil {
			return err
		}
	}
	if !tick || t.handlers.Tick == nil {
		return nil
	}
	if err := t.handlers.Tick(); err != nil {
		return err
	}
	if t.handlers.Tick != nil {
		t.ticker.Reset(t.handlers.TickEvery)
	}
	return nil
}

func (t *Task) obey(order checkpoint.Order) error {
	switch {
	case order.Kind == checkpoint.Commit:
		return t.commit(order)
	case order.Kind == checkpoint.Fail:
		return errors.New(order.Reason)
	case t.returned: // its final state stands in
		return nil
	case order.Kind == checkpoint.Abort:
		return t.cancelBarrier(order.ID)
	}
	return t.trigger(order.Barrier(time.Now()))
}

func (t *Task) trigger(b exchange.Barrier) error {
	switch {
	case t.gate == nil && !t.operator.stateful:
		return restart.Permanent(errStatelessSource)
	case t.gate != nil && t.gate.Ended() == nil:
		return t.gate.Trigger(b)
	case b.ID <= t.lastBarrier:
		return nil
	}
	return t.checkpoint(b, nil)
}

func (t *Task) commit(order checkpoint.Order) error {
	for staged, ok := t.staging.due(order.ID, order.Final); ok; staged, ok = t.staging.due(order.ID, order.Final) {
		if err := t.commitOne(staged); err != nil {
			return err
		}
		t.staging.pop()
	}
	t.committedAll = t.committedAll || order.Final
	t.work.post.committed()
	return nil
}

func (t *Task) commitOne(staged string) error {
	if err := t.operator.commit(t.ctx, t, staged); err != nil {
		return fmt.Errorf("committing %.200q: %w", staged, err)
	}
	return nil
}
