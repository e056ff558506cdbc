package benthos

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/redpanda-data/benthos/v4/public/service"
	"go.opentelemetry.io/otel/trace"

	"github.com/headrace/headrace/queue"
)

// A buffer holds each batch as one value, so that its messages keep their types.
type buffer struct {
	queue *queue.Typed[service.MessageBatch]
	log   *service.Logger
}

func (b *buffer) WriteBatch(ctx context.Context, batch service.MessageBatch, ack service.AckFunc) error {
	// The input may reuse its memory once it has the acknowledgement.
	kept := make(service.MessageBatch, len(batch))
	for i, m := range batch {
		kept[i] = m.WithContext(traceOnly(m.Context())).DeepCopy()
	}
	err := b.queue.Put(ctx, kept)
	if errors.Is(err, queue.ErrRecordTooLarge) {
		// Benthos does not log it, and most inputs offer the batch again and again.
		err = fmt.Errorf("%w; raise the buffer's %s or %s", err, limitField, maxBatchField)
		b.log.Errorf("Refused a batch of %d messages: %v", len(batch), err)
	}
	if err != nil {
		return err
	}
	return ack(ctx, nil)
}

// traceOnly drops whatever else the input's context keeps alive, which cannot be measured.
func traceOnly(ctx context.Context) context.Context {
	if span := trace.SpanContextFromContext(ctx); span.IsValid() {
		return trace.ContextWithSpanContext(context.Background(), span)
	}
	return context.Background()
}

func (b *buffer) ReadBatch(ctx context.Context) (service.MessageBatch, service.AckFunc, error) {
	item, err := b.queue.Take(ctx)
	if errors.Is(err, io.EOF) || errors.Is(err, queue.ErrClosed) {
		return nil, nil, service.ErrEndOfBuffer
	} else if err != nil {
		return nil, nil, err
	}
	var answered atomic.Bool
	// Processors change the copy, so a batch that comes again is as it was.
	return item.Value().Copy(), func(_ context.Context, rejection error) error {
		switch {
		case answered.Swap(true):
		case rejection != nil:
			item.Nack()
		default:
			item.Ack()
		}
		return nil
	}, nil
}

func (b *buffer) EndOfInput() { b.queue.Finish() }

func (b *buffer) Close(context.Context) error {
	if left := b.queue.Close(); left > 0 {
		b.log.Warnf("Closed with %d batches that were not delivered", left)
	}
	return nil
}
