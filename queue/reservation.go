package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/headrace/headrace/internal/invalid"
	"github.com/headrace/headrace/internal/signal"
)

var errReservationEnded = errors.New("reservation has been committed or aborted")

// A Reservation is room for one record, to be filled and then committed or aborted.
// It belongs to one goroutine at a time, and must be used through one copy. The
// zero Reservation is one that has ended.
type Reservation struct {
	queue   *Queue
	ctx     context.Context // for growth
	room    room
	to      cursor
	written int
	// overflow is set once a byte has been read that did not fit.
	overflow error
}

// Reserve sets room aside for a record of up to size bytes. It waits and fails as
// Put does. Filling the room never waits for memory, and delays no other record.
//
// With [UnknownSize], the room grows as it is filled, up to the largest record.
// Growth can wait for memory, and then ctx ends that wait too.
func (q *Queue) Reserve(ctx context.Context, size int64) (Reservation, error) {
	if ctx.Err() != nil {
		return Reservation{}, signal.Cause(ctx)
	}
	return q.reserve(ctx, size)
}

// TryReserve is Reserve that returns [ErrWouldBlock] where Reserve, or the growth
// of its room, would wait.
func (q *Queue) TryReserve(size int64) (Reservation, error) { return q.reserve(noWait, size) }

func (q *Queue) reserve(ctx context.Context, size int64) (Reservation, error) {
	switch {
	case size < UnknownSize:
		return Reservation{}, invalid.Field("the size of a reservation", size, "0 or more, or UnknownSize")
	case size > int64(q.maxSize):
		return Reservation{}, tooLarge(size, q.maxSize)
	}
	q.in.Lock()
	r, err := q.findRoom(ctx, int(size))
	q.in.Unlock()
	if err != nil {
		return Reservation{}, err
	}
	return Reservation{queue: q, ctx: ctx, room: r, to: r.spot().cursor()}, nil
}

// Len returns the number of bytes that have been written.
func (r *Reservation) Len() int { return r.written }

// Write appends all of p, or nothing. It returns [ErrRecordTooLarge] if p does not fit.
func (r *Reservation) Write(p []byte) (int, error) {
	if !r.room.held {
		return 0, errReservationEnded
	}
	if len(p) > r.limit()-r.written {
		return 0, r.tooLarge()
	}
	for len(p) > r.room.size-r.written {
		if err := r.grow(); err != nil {
			return 0, err
		}
	}
	r.to.write(p)
	r.written += len(p)
	return len(p), nil
}

// ReadFrom appends from src until [io.EOF], straight into the queue's memory. If
// src has more than fits, it returns [ErrRecordTooLarge], and so does Commit. After
// any other error it has kept all that it read, and may be called again.
func (r *Reservation) ReadFrom(src io.Reader) (total int64, err error) {
	if !r.room.held {
		return 0, errReservationEnded
	}
	for err = r.overflow; err == nil; {
		var n int
		switch {
		case r.written < r.room.size:
			ahead := r.to
			n, err = src.Read(ahead.next(r.room.size - r.written))
			r.to.next(n)
			r.written, total = r.written+n, total+int64(n)
		case r.room.partial:
			if err := r.grow(); err != nil {
				return total, err
			}
		default: // the header is not in use yet, and spares this look past the end an allocation
			if n, err = src.Read(r.room.first.data[r.room.at:][:1]); n > 0 {
				r.overflow = r.tooLarge()
				return total, r.overflow
			}
		}
	}
	if err == io.EOF {
		return total, nil
	}
	return total, err
}

func (r *Reservation) limit() int {
	if r.room.partial {
		return r.queue.maxSize
	}
	return r.room.size
}

func (r *Reservation) tooLarge() error {
	if r.limit() == r.queue.maxSize {
		return fmt.Errorf("%w: more than the %d bytes that queue.Config.MaxRecordSize allows", ErrRecordTooLarge, r.limit())
	}
	return fmt.Errorf("%w: more than the %d bytes that were reserved", ErrRecordTooLarge, r.limit())
}

func (r *Reservation) grow() error {
	q := r.queue
	q.in.Lock()
	defer q.in.Unlock()
	grown, err := q.obtain(r.ctx, request{size: UnknownSize, have: r.room})
	if err == nil {
		r.room = grown
	}
	return err
}

// Commit makes what has been written a record, which can be taken at once, and
// gives back the rest of the room. If it fails, with [ErrClosed] or
// [ErrRecordTooLarge], it has aborted.
func (r *Reservation) Commit() error {
	if !r.room.held {
		return errReservationEnded
	}
	q := r.queue
	q.in.Lock()
	if q.closed || r.overflow != nil {
		q.giveUp(&r.room)
		return cmp.Or(r.overflow, ErrClosed)
	}
	s := r.room.spot()
	if q.vacate(&r.room); r.written < r.room.size {
		q.out.Lock()
		s = q.shorten(&r.room, r.to, r.written)
		q.out.Unlock()
		q.poke()
	}
	q.commit(s, r.written)
	return nil
}

// Abort gives the room back. It does nothing after Commit or Abort, so it can be deferred.
func (r *Reservation) Abort() {
	if r.room.held {
		r.queue.in.Lock()
		r.queue.giveUp(&r.room)
	}
}
