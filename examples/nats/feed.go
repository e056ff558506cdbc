package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/headrace/headrace/exchange"
)

const (
	streamName, consumerName = "EVENTS", "count"

	batchSize = 64 // messages: all that the source holds outside the budget
	batchWait = 50 * time.Millisecond

	maxUnacknowledged = 100_000 // messages, each of which costs us a reply subject
)

// A feed writes each message of the stream once, in order.
type feed struct {
	position
	writtenOff uint64
	stream     jetstream.Stream
	consumer   jetstream.Consumer
	deliveries uint64   // received since the consumer was reset
	replies    []string // where to acknowledge the messages since the last barrier
}

// openFeed returns a feed that goes on from a checkpoint.
func (s *service) openFeed(ctx context.Context, conn *nats.Conn, last checkpoint) (*feed, error) {
	client, err := jetstream.New(conn)
	if err != nil {
		return nil, err
	}
	f := &feed{position: last.Position, writtenOff: s.writtenOff}
	if f.stream, err = client.Stream(ctx, streamName); err != nil {
		return nil, err
	}
	if last.ID == 0 {
		f.Created = f.stream.CachedInfo().Created
	}
	if f.consumer, err = openConsumer(ctx, f.stream, s.settings.CheckpointInterval); err != nil {
		return nil, err
	}
	if err := f.checkStream(ctx); err != nil {
		return nil, err
	}
	// After a reset, all that is not acknowledged comes again at once and in order.
	// To delete the consumer would do that too, but an interest stream drops its backlog then.
	// The last message counted comes as well, if it is still there, to show that it is the same one.
	from := min(f.consumer.CachedInfo().AckFloor.Stream+1, max(f.Sequence, 1))
	if _, err := f.stream.ResetConsumerToSequence(ctx, consumerName, from); err != nil {
		return nil, fmt.Errorf("resetting the consumer, which takes NATS 2.14 or later: %w", err)
	}
	return f, nil
}

// openConsumer makes the durable consumer, or gives our settings to the one that is there.
func openConsumer(ctx context.Context, stream jetstream.Stream, interval time.Duration) (jetstream.Consumer, error) {
	config := jetstream.ConsumerConfig{
		Durable: consumerName, AckPolicy: jetstream.AckExplicitPolicy, MaxAckPending: maxUnacknowledged,
		// A message waits for the next checkpoint. If that takes even longer, it comes twice and is skipped.
		AckWait: 2*min(interval, 365*24*time.Hour) + 30*time.Second,
	}
	if limit := stream.CachedInfo().Config.ConsumerLimits.MaxAckPending; limit > 0 {
		config.MaxAckPending = min(config.MaxAckPending, limit)
	}
	consumer, err := stream.CreateOrUpdateConsumer(ctx, config)
	if answer, ok := errors.AsType[*jetstream.APIError](err); ok && answer.Code == http.StatusBadRequest || errors.Is(err, jetstream.ErrConsumerCreate) {
		return nil, refusal("the broker does not allow the consumer %q as we need it: %w", consumerName, err)
	}
	return consumer, err
}

// checkStream notices what no delivery shows, such as a purge that nothing follows.
func (f *feed) checkStream(ctx context.Context) error {
	info, err := f.stream.Info(ctx)
	if err != nil {
		return err
	}
	return f.check(info, f.writtenOff)
}

// needsCheckpoint reports that the broker will soon send no more until it gets acknowledgements.
func (f *feed) needsCheckpoint() bool {
	return 2*len(f.replies) >= f.consumer.CachedInfo().Config.MaxAckPending
}

func (f *feed) fetch(ctx context.Context, out *exchange.Encoder[message]) error {
	batch, err := f.consumer.Fetch(batchSize, jetstream.FetchMaxWait(batchWait))
	if err != nil {
		return err
	}
	for m := range batch.Messages() {
		meta, err := m.Metadata()
		if err != nil {
			return err
		}
		// The broker still has a message that was lost on the way, so a restart mends this.
		if f.deliveries++; meta.Sequence.Consumer != f.deliveries {
			return fmt.Errorf("got delivery %d from the broker in place of %d", meta.Sequence.Consumer, f.deliveries)
		}
		fresh, err := f.advance(meta, f.writtenOff)
		if err == nil && fresh {
			err = out.Write(ctx, owner(m.Subject()), message{m.Subject(), m.Data()})
		}
		if err != nil {
			return err
		}
		f.replies = append(f.replies, m.Reply())
	}
	return batch.Error()
}
