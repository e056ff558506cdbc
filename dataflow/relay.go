package dataflow

import (
	"context"

	"github.com/headrace/headrace/exchange"
)

// startRelay is for a task whose blocking inputs cannot complete until it reads a pipelined
// one. A gate's channels are fixed, so the task gets those of a writer in their place. A
// goroutine waits for the partitions, and copies them to it.
func (t *Task) startRelay(ctx context.Context, open opener) (opener, error) {
	var inlets []inlet
	targets := map[inlet]int{}
	for in := range t.inlets() {
		if in.blocking {
			targets[in], inlets = len(inlets), append(inlets, in)
		}
	}
	out, err := exchange.NewWriter(t.work.Budget, len(inlets), t.work.config.Exchange)
	if err != nil {
		return nil, err
	}
	t.work.helpers.Go(func() {
		if err := t.relay(ctx, inlets, open, out); err != nil {
			out.Fail(err)
		}
	})
	return func(_ context.Context, in inlet) (*exchange.Channel, error) { return out.Channel(targets[in]), nil }, nil
}

func (t *Task) relay(ctx context.Context, inlets []inlet, open opener, out *exchange.Writer) error {
	if err := t.work.Part.AwaitInputs(ctx, t.id); err != nil {
		return err
	}
	gate, err := t.work.newGate(ctx, inlets, open)
	if gate != nil {
		defer gate.Close()
	}
	if err != nil {
		return err
	}
	gate.Handle(exchange.Handlers{Event: func(event []byte) error { return out.WriteEvent(ctx, gate.Source(), event) }})
	for record, err := range gate.Records(ctx, out) {
		if err == nil {
			err = out.Write(ctx, gate.Source(), record)
		}
		if err != nil {
			return err
		}
	}
	if err := out.Finish(); err != nil {
		return err
	}
	return out.Wait(ctx)
}
