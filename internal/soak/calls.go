package soak

import (
	"bytes"
	"context"
	"errors"
	"io"
	"testing/iotest"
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
		t.count(func(tally *Tally) { tally.CancelledCalls++ })
		return true
	}
	return errors.Is(err, exchange.ErrWouldBlock)
}

func (t *task) readAll(ctx context.Context) error {
	read := pick(t.random, t.readOne, t.readLoop, t.readLoop, t.readRun)
	if t.readsPieces(t.id) {
		read = t.readPiece
	}
	for {
		var err error
		if t.out != nil && t.random.IntN(8) > 0 {
			err = t.in.Await(ctx, t.out.Available())
		}
		if err == nil {
			call, cancel := ctx, func() {}
			if t.random.IntN(16) == 0 {
				call, cancel = t.impatient(ctx)
			}
			err = read(ctx, call)
			cancel()
		}
		if err == io.EOF { //nolint:errorlint // never wrapped
			return nil
		} else if err != nil && !t.gaveUp(err) {
			return err
		}
	}
}

// readOne, like the three after it, reads under the context call, and processes under ctx.
func (t *task) readOne(ctx, call context.Context) (err error) {
	var record []byte
	if t.random.IntN(16) > 0 {
		record, err = t.in.Read(call)
	} else {
		select {
		case <-t.in.Available():
			record, err = t.in.TryRead()
		case <-call.Done():
			err = context.Cause(call)
		}
	}
	if err != nil {
		return err
	}
	return t.process(ctx, record)
}

func (t *task) readLoop(ctx, call context.Context) error {
	var outputs []*exchange.Writer
	if t.out != nil {
		outputs = append(outputs, t.out)
	}
	for record, err := range t.in.Records(call, outputs...) {
		if err == nil {
			err = t.process(ctx, record)
		}
		if err != nil || t.random.IntN(200) == 0 {
			return err
		}
	}
	return io.EOF
}

func (t *task) readRun(ctx, call context.Context) error {
	run, err := t.in.ReadRun(call)
	for record := range run.All() {
		if err = t.process(ctx, record); err != nil || t.random.IntN(8) == 0 {
			break
		}
	}
	return err
}

func (t *task) readPiece(ctx, call context.Context) error {
	piece, more, err := t.in.ReadPiece(call)
	begun := &t.state.Pieces[t.in.Source()]
	switch {
	case errors.Is(err, exchange.ErrAbandoned) && len(*begun) == 0:
		return t.wrong("was told to drop a record of channel %d that it had not begun", t.in.Source())
	case errors.Is(err, exchange.ErrAbandoned):
		t.count(func(tally *Tally) { tally.Abandoned++ })
		*begun = nil
		return nil
	case err != nil:
		return err
	case more:
		*begun = append(*begun, piece...)
		return nil
	}
	piece, *begun = append(*begun, piece...), nil
	return t.process(ctx, piece)
}

// trySend reports whether the record was written. If not, no reader may see any of it.
func (t *task) trySend(ctx context.Context, stream int, record []byte) (bool, error) {
	target := t.route(stream, t.stage+1)
	var err error
	switch t.random.IntN(10) {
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
	case 4:
		err = t.out.WriteFrom(ctx, target, bytes.NewReader(record), len(record))
	case 5:
		start := bytes.NewReader(record[:t.random.IntN(len(record))])
		err = t.out.WriteFrom(ctx, target, io.MultiReader(start, iotest.ErrReader(errImpatient)), len(record))
	default:
		err = t.out.Write(ctx, target, record)
	}
	if t.gaveUp(err) {
		return false, nil
	}
	t.countSent(target)
	return err == nil, err
}
