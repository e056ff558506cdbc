package main

import (
	"context"
	"strconv"

	"github.com/nats-io/nats.go"

	"github.com/headrace/headrace/dataflow"
	"github.com/headrace/headrace/exchange"
)

// source fetches while the writer has room. Its state is its position in the stream.
// A lost connection is a failure like any other: the restart strategy dials again.
func (s *service) source(ctx context.Context, t *dataflow.Task, at *position) error {
	conn, err := nats.Connect(s.url, nats.NoReconnect())
	if err != nil {
		return err
	}
	t.Defer(func() error { s.feed = nil; conn.Close(); return nil })
	if s.feed, err = s.openFeed(ctx, conn, at); err != nil {
		return err
	}
	t.Handle(dataflow.Handlers{Checkpoint: func() error {
		t.Stage(strconv.FormatUint(at.Sequence, 10))
		return s.feed.checkStream(ctx)
	}})
	out := t.Output("count")
	encoder := exchange.NewEncoder(out, appendMessage)
	write := func(m message) error { return encoder.Write(ctx, dataflow.Target(m.subject, out.Targets()), m) }
	for {
		if err := t.Ready(ctx); err != nil {
			return err
		}
		if err := s.feed.fetch(write); err != nil {
			return err
		}
		if s.feed.needsCheckpoint() {
			select {
			case s.hurry <- struct{}{}:
			default:
			}
		}
	}
}

// acknowledge is the source's commit: only now may the broker forget. If an
// acknowledgement is not sent or is lost, the message comes again and fetch skips it.
func (s *service) acknowledge(_ context.Context, _ *dataflow.Task, staged string) error {
	sequence, err := strconv.ParseUint(staged, 10, 64)
	if err != nil || s.feed == nil {
		return err
	}
	return s.feed.acknowledge(sequence)
}
