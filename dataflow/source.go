package dataflow

import (
	"context"
	"io"

	"github.com/headrace/headrace/internal/signal"
)

// Ready is what a source calls before each record, or each few. It waits until the outputs
// have room, and meanwhile takes checkpoints, commits and ticks. So call it only where the
// state accounts for exactly what has been written. It costs about as much as a small write.
//
// A task with inputs can call it after its loop, while it writes many results. It must then
// remove from its state those that it has written.
func (t *Task) Ready(ctx context.Context) error {
	if !t.mayPause || t.mail.due.Load() || ctx.Err() != nil {
		return t.waitForRoom(ctx)
	}
	for _, w := range t.writers {
		if !w.IsAvailable() {
			return t.waitForRoom(ctx)
		}
	}
	return nil
}

func (t *Task) waitForRoom(ctx context.Context) error {
	if !t.mayPause {
		if t.inHandler || t.returned || t.gate != nil && t.gate.Ended() != io.EOF { //nolint:errorlint // never wrapped
			t.misuse("Ready and Await take checkpoints, so they cannot be called in a handler or before the end of the input")
		}
		t.mayPause = true
	}
	for {
		if ctx.Err() != nil {
			return signal.Cause(ctx)
		}
		if err := t.handle(t.readMail); err != nil {
			return err
		}
		room := signal.Now
		for i := 0; i < len(t.writers) && room == signal.Now; i++ {
			room = t.writers[i].Available()
		}
		if room == signal.Now {
			return nil
		}
		select {
		case <-room:
		case <-t.mail.wake:
		case <-ctx.Done():
		}
	}
}

// Await is [Task.Ready] that also receives from c, and takes checkpoints for as long as it
// waits. It is how a source waits for input or for time: one that blocks elsewhere holds up
// every checkpoint. If c is closed, ok is false.
func (t *Task) Await[T any](ctx context.Context, c <-chan T) (value T, ok bool, err error) {
	for {
		if err := t.Ready(ctx); err != nil {
			return value, false, err
		}
		select {
		case value, ok = <-c:
			return value, ok, nil
		default:
		}
		t.idle.Start()
		select {
		case value, ok = <-c:
			t.idle.Stop()
			return value, ok, nil
		case <-t.mail.wake:
		case <-ctx.Done():
		}
		t.idle.Stop()
	}
}
