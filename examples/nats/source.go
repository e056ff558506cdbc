package main

import (
	"context"
	"maps"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/headrace/headrace/exchange"
)

// source fetches while the writer has room, and takes the checkpoints. A lost
// connection is a failure like any other: the restart strategy dials again.
func (s *service) source(ctx context.Context, last checkpoint, out *exchange.Writer, states <-chan totals) error {
	conn, err := nats.Connect(s.url, nats.NoReconnect())
	if err != nil {
		return err
	}
	defer conn.Close()
	f, err := s.openFeed(ctx, conn, last)
	if err != nil {
		return err
	}

	var (
		encoder = exchange.NewEncoder(out, appendMessage)
		due     = time.NewTimer(s.settings.CheckpointInterval)
		taking  = last   // the checkpoint under way
		awaited int      // states that it lacks
		covered []string // where to acknowledge the messages before its barrier
	)
	defer due.Stop()
	for {
		select {
		case <-out.Available():
			if err := f.fetch(ctx, encoder); err != nil {
				return err
			}
			if awaited == 0 && f.needsCheckpoint() {
				due.Reset(0)
			}
		case <-due.C:
			if err := f.checkStream(ctx); err != nil {
				return err
			}
			taking, awaited = checkpoint{taking.ID + 1, f.position, totals{}}, parallelism
			covered, f.replies = f.replies, nil
			if _, err := out.Barrier(exchange.Barrier{ID: taking.ID, Mode: exchange.Aligned}); err != nil {
				return err
			}
		case state := <-states:
			maps.Copy(taking.Totals, state)
			if awaited--; awaited > 0 {
				continue
			}
			if err := s.store.save(taking); err != nil {
				return err
			}
			// Only now may the broker forget. If an acknowledgement is lost, the
			// message comes again and fetch skips it.
			for _, reply := range covered {
				if err := conn.Publish(reply, []byte("+ACK")); err != nil {
					return err
				}
			}
			due.Reset(s.settings.CheckpointInterval)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
