package dataflow

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/internal/signal"
	"github.com/headrace/headrace/restart"
)

// live is one attempt of a task, from its restore to its last commit.
func (t *Task) live(ctx context.Context) (err error) {
	t.ctx = ctx
	defer func() {
		t.stopTicker()
		for _, v := range slices.Backward(t.deferred) {
			if failed := v(); failed != nil {
				err = errors.Join(err, failed)
			}
		}
	}()
	if err := t.makeGate(ctx); err != nil {
		return err
	}
	if err := t.process(ctx); err != nil {
		return err
	}
	// A lost partition can make a batch task run again, so it has finished only once its
	// output is safe, and it commits in an attempt of its own when the job has ended.
	if t.isBatch && !t.start.finished {
		if err := t.awaitReaders(ctx); err != nil {
			return err
		}
		return t.reportFinished(ctx)
	}
	if err := t.reportFinished(ctx); err != nil {
		return err
	}
	return t.commitRest(ctx)
}

// commitRest waits for the last commit, and for the readers in other processes. It does both at
// once: a reader that asks only after a connection was replaced hears nothing of the break, and
// would hold that commit up.
func (t *Task) commitRest(ctx context.Context) error {
	var delivered chan error
	if slices.ContainsFunc(t.outputs, func(out output) bool { return out.awaited }) {
		delivered = make(chan error, 1)
		t.work.helpers.Go(func() { delivered <- t.awaitReaders(ctx) })
	}
	for {
		if err := t.readMail(); err != nil || t.committedAll && delivered == nil {
			return err
		}
		select {
		case <-t.mail.wake:
		case err := <-delivered:
			if delivered = nil; err != nil {
				return err
			}
		case <-ctx.Done():
			return signal.Cause(ctx)
		}
	}
}

// process restores the task, runs the operator's function if there is work left, and finishes the writers.
func (t *Task) process(ctx context.Context) error {
	meter := &t.work.meters[t.id]
	meter.begin(t)
	defer meter.end()
	if err := t.restore(ctx); err != nil {
		return err
	}
	run := t.runFunction
	if t.start.finished {
		run = t.drain
	}
	if err := run(ctx); err != nil {
		return err
	}
	t.returned = true
	for _, w := range t.writers {
		if err := w.Finish(); err == exchange.ErrClosed && ctx.Err() == nil { //nolint:errorlint // a reader's comes wrapped
			return errClosedOutput
		} else if err != nil {
			return err
		}
	}
	return nil
}

var errEarlyReturn = restart.Permanent(errors.New("it returned nil before the end of its input, whose rest would be lost"))

var errClosedOutput = restart.Permanent(errors.New("it has closed an output; leave that to the task, which finishes them"))

func (t *Task) runFunction(ctx context.Context) error {
	if t.gate != nil {
		t.gate.Handle(exchange.Handlers{
			Barrier: func(b exchange.Barrier, unread *exchange.Snapshot) error {
				return t.handle(func() error { return t.checkpoint(b, unread) })
			},
			Aborted:   func(id uint64) error { return t.handle(func() error { return t.decline(id) }) },
			Event:     func(event []byte) error { return t.handle(func() error { return t.onEvent(event) }) },
			End:       func(channel int) error { return t.handle(func() error { return t.onEnd(channel) }) },
			Interrupt: func() error { return t.handle(t.readMail) },
		})
		t.mail.attach(t.gate)
	}
	err := t.instance.run(ctx)
	t.stopTicker()
	t.returned, t.mayPause = true, false
	switch {
	case err != nil:
		return err
	case t.failure != nil:
		return t.failure
	case ctx.Err() != nil: // it may have stopped short
		return signal.Cause(ctx)
	case t.gate != nil && t.gate.Ended() == nil:
		return errEarlyReturn
	case t.gate != nil && t.gate.Ended() != io.EOF: //nolint:errorlint // never wrapped
		return t.gate.Ended()
	}
	if err := t.prepare(); err != nil {
		return fmt.Errorf("the Checkpoint handler, after the function had returned: %w", err)
	}
	return nil
}

// drain waits for the producers of a task that had finished to finish again.
func (t *Task) drain(ctx context.Context) error {
	if t.gate == nil {
		return nil
	}
	switch _, err := t.gate.Read(ctx); {
	case err == nil:
		return restart.Permanent(errors.New("it had finished, and has been sent another record"))
	case err != io.EOF: //nolint:errorlint // never wrapped
		return err
	}
	return nil
}

// handle runs what comes between two records. Its first failure is final.
func (t *Task) handle(step func() error) error {
	if t.failure == nil {
		mayPause := t.mayPause
		t.inHandler, t.mayPause = true, false
		t.failure = step()
		t.inHandler, t.mayPause = false, mayPause
	}
	return t.failure
}

func (t *Task) awaitReaders(ctx context.Context) error {
	for i, out := range t.outputs {
		if out.awaited {
			if err := t.writers[i].Wait(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}
