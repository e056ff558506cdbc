package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	streamName, consumerName = "EVENTS", "count"

	batchSize = 64 // messages: all that the source holds outside the budget
	batchWait = 50 * time.Millisecond

	maxUnacknowledged = 100_000 // messages, each of which costs us a reply subject
)

// A feed writes each message of the stream once, in order.
type feed struct {
	*position
	writtenOff     uint64
	conn           *nats.Conn
	stream         jetstream.Stream
	consumer       jetstream.Consumer
	deliveries     uint64 // received since the consumer was reset
	unacknowledged []receipt
}

// A receipt says where to acknowledge a message.
type receipt struct {
	sequence uint64
	reply    string
}

// openFeed returns a feed that goes on from a position, and moves it.
func (s *service) openFeed(ctx context.Context, conn *nats.Conn, at *position) (*feed, error) {
	client, err := jetstream.New(conn)
	if err != nil {
		return nil, err
	}
	f := &feed{position: at, writtenOff: s.writtenOff, conn: conn}
	if f.stream, err = client.Stream(ctx, streamName); err != nil {
		return nil, err
	}
	if f.Created.IsZero() {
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
	return 2*len(f.unacknowledged) >= f.consumer.CachedInfo().Config.MaxAckPending
}

func (f *feed) fetch(write func(message) error) error {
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
			err = write(message{m.Subject(), m.Data()})
		}
		if err != nil {
			return err
		}
		f.unacknowledged = append(f.unacknowledged, receipt{meta.Sequence.Stream, m.Reply()})
	}
	return batch.Error()
}

// acknowledge lets the broker forget the messages up to a sequence.
func (f *feed) acknowledge(sequence uint64) error {
	isCovered := func(r receipt) bool { return r.sequence <= sequence }
	for _, r := range f.unacknowledged {
		if isCovered(r) {
			if err := f.conn.Publish(r.reply, []byte("+ACK")); err != nil {
				return err
			}
		}
	}
	f.unacknowledged = slices.DeleteFunc(f.unacknowledged, isCovered)
	return nil
}
