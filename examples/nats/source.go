package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/restart"
)

const (
	streamName, consumerName = "EVENTS", "count"

	batchSize = 64 // messages: all that the source holds outside the budget
	batchWait = 50 * time.Millisecond
)

// source fetches while the writer has room, and takes the checkpoints. A lost
// connection is a failure like any other: the restart strategy dials again.
func (s *service) source(ctx context.Context, last checkpoint, out *exchange.Writer, states <-chan totals) error {
	conn, err := nats.Connect(s.url, nats.NoReconnect())
	if err != nil {
		return err
	}
	defer conn.Close()
	consumer, err := rewind(ctx, conn, last.Sequence)
	if err != nil {
		return err
	}
	f := feed{consumer: consumer, out: exchange.NewEncoder(out, appendMessage), sequence: last.Sequence}

	var (
		due     = time.After(s.settings.CheckpointInterval)
		taking  = last   // the checkpoint under way
		awaited int      // states that it lacks
		covered []string // where to acknowledge the messages before its barrier
	)
	for {
		select {
		case <-out.Available():
			if err := f.fetch(ctx); err != nil {
				return err
			}
		case <-due:
			taking, awaited = checkpoint{taking.ID + 1, f.sequence, totals{}}, parallelism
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
			due = time.After(s.settings.CheckpointInterval)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// rewind makes the consumer anew, so that all that is not acknowledged comes again
// at once and in order. The old one would send it late, behind newer messages.
func rewind(ctx context.Context, conn *nats.Conn, counted uint64) (jetstream.Consumer, error) {
	client, err := jetstream.New(conn)
	if err != nil {
		return nil, err
	}
	stream, err := client.Stream(ctx, streamName)
	if err != nil {
		return nil, err
	}
	if end := stream.CachedInfo().State.LastSeq; end < counted {
		return nil, restart.Permanent(fmt.Errorf("the checkpoint is at message %d, but the stream ends at %d", counted, end))
	}
	if err := stream.DeleteConsumer(ctx, consumerName); err != nil && !errors.Is(err, jetstream.ErrConsumerNotFound) {
		return nil, err
	}
	return stream.CreateConsumer(ctx, jetstream.ConsumerConfig{
		Durable: consumerName, AckPolicy: jetstream.AckExplicitPolicy, MaxAckPending: 100_000,
	})
}

// A feed writes each message of the stream once, in order.
type feed struct {
	consumer   jetstream.Consumer
	out        *exchange.Encoder[message]
	deliveries uint64   // received from this consumer
	sequence   uint64   // of the last message written
	replies    []string // where to acknowledge the messages since the last barrier
}

func (f *feed) fetch(ctx context.Context) error {
	batch, err := f.consumer.Fetch(batchSize, jetstream.FetchMaxWait(batchWait))
	if err != nil {
		return err
	}
	for m := range batch.Messages() {
		meta, err := m.Metadata()
		if err != nil {
			return err
		}
		if f.deliveries++; meta.Sequence.Consumer != f.deliveries {
			return fmt.Errorf("delivery %d was lost on its way from the broker", f.deliveries)
		}
		f.replies = append(f.replies, m.Reply())
		if meta.Sequence.Stream <= f.sequence {
			continue
		}
		f.sequence = meta.Sequence.Stream
		if err := f.out.Write(ctx, owner(m.Subject()), message{m.Subject(), m.Data()}); err != nil {
			return err
		}
	}
	return batch.Error()
}
