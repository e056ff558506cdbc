package exchange

import (
	"context"
	"fmt"
	"iter"

	"github.com/headrace/headrace/internal/signal"
)

// An Encoder writes values of one type to a [Writer], serialising them straight
// into its segments.
type Encoder[T any] struct {
	writer *Writer
	encode func([]byte, T) []byte
	room   int // to ask for: the size of recent large values
}

// NewEncoder returns an encoder that calls appendValue, which appends a value's
// bytes to its argument and returns the result.
func NewEncoder[T any](w *Writer, appendValue func([]byte, T) []byte) *Encoder[T] {
	return &Encoder[T]{writer: w, encode: appendValue}
}

// Write is [Writer.Write] for a value.
func (e *Encoder[T]) Write(ctx context.Context, target int, value T) error {
	return e.writer.Write(ctx, target, e.record(target, value))
}

// TryWrite is [Writer.TryWrite] for a value.
func (e *Encoder[T]) TryWrite(target int, value T) error {
	return e.writer.TryWrite(target, e.record(target, value))
}

func (e *Encoder[T]) record(target int, value T) []byte {
	record := e.encode(e.writer.AvailableBuffer(target, e.room), value)
	// The room fades slowly, so that mixed sizes allocate nothing, but at once where
	// it would keep small values out of the segments.
	if e.room > e.writer.segmentSize/2 {
		e.room = min(e.room, max(2*len(record), e.writer.segmentSize/2))
	}
	e.room = max(min(len(record), e.writer.maxRecord), e.room-e.room>>10)
	return record
}

// A Decoder reads values of one type from a [Gate].
type Decoder[T any] struct {
	gate   *Gate
	decode func([]byte) (T, error)
}

// NewDecoder returns a decoder that calls decode. The bytes are lent until the
// next read, so decode must copy what a value keeps for longer.
func NewDecoder[T any](g *Gate, decode func([]byte) (T, error)) *Decoder[T] {
	return &Decoder[T]{g, decode}
}

// Read is [Gate.Read] for a value. A record that cannot be decoded is an error,
// and the next read goes on after it.
func (d *Decoder[T]) Read(ctx context.Context) (T, error) { return d.value(d.gate.Read(ctx)) }

// TryRead is [Gate.TryRead] for a value.
func (d *Decoder[T]) TryRead() (T, error) { return d.value(d.gate.TryRead()) }

// Values is [Gate.Records] for values.
func (d *Decoder[T]) Values(ctx context.Context, outputs ...*Writer) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		for record, err := range d.gate.Records(ctx, outputs...) {
			if value, err := d.value(record, err); !yield(value, err) || err != nil {
				return
			}
		}
	}
}

func (d *Decoder[T]) value(record []byte, err error) (value T, _ error) {
	if err != nil {
		return value, err
	}
	if value, err = d.decode(record); err != nil {
		return value, fmt.Errorf("decoding a record from channel %d: %w", d.gate.Source(), signal.NotEOF(err))
	}
	return value, nil
}
