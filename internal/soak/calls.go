package soak

import (
	"context"
	"errors"
	"time"

	"github.com/headrace/headrace/exchange"
)

// This file reads and writes in all the ways there are, and gives some calls up.

var errImpatient = errors.New("call given up")

func (t *task) impatient(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, pick(t.random, 0, upTo(t.random, 200*time.Microsecond)), errImpatient)
}

func (t *task) gaveUp(err error) bool {
	if errors.Is(err, errImpatient) {
		t.cancelledCalls++
		return true
	}
	return errors.Is(err, exchange.ErrWouldBlock)
}

func (t *task) read(ctx context.Context) ([]byte, error) {
	switch t.random.IntN(16) {
	case 0:
		ctx, cancel := t.impatient(ctx)
		defer cancel()
		return t.in.Read(ctx)
	case 1:
		select {
		case <-t.in.Available():
			return t.in.TryRead()
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
	return t.in.Read(ctx)
}

// trySend reports whether the record was written. If not, no reader may see any of it.
func (t *task) trySend(ctx context.Context, stream int, record []byte) (bool, error) {
	target := t.route(stream, t.stage+1)
	var err error
	switch t.random.IntN(8) {
	case 0:
		ctx, cancel := t.impatient(ctx)
		defer cancel()
		err = t.out.Write(ctx, target, record)
	case 1:
		if err = t.out.TryWrite(target, record); errors.Is(err, exchange.ErrRecordTooLarge) {
			return false, nil
		}
	case 2:
		err = t.out.Write(ctx, target, append(t.out.AvailableBuffer(target, len(record)), record...))
	case 3:
		_, err = t.out.WriteBatch(ctx, target, [][]byte{record})
	default:
		err = t.out.Write(ctx, target, record)
	}
	if t.gaveUp(err) {
		return false, nil
	}
	t.countSent(target)
	return err == nil, err
}
