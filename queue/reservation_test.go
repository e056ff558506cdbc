package queue_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"sync"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/queue"
)

func mustReserve(t testing.TB, q *queue.Queue, size int64) *queue.Reservation {
	t.Helper()
	r, err := q.TryReserve(size)
	require.NoError(t, err)
	return &r
}

func mustCommit(t testing.TB, r *queue.Reservation, body []byte) {
	t.Helper()
	n, err := r.ReadFrom(iotest.HalfReader(bytes.NewReader(body)))
	require.NoError(t, err)
	require.Equal(t, []int{len(body), len(body)}, []int{int(n), r.Len()})
	require.NoError(t, r.Commit())
}

func TestASlowFillDelaysNobody(t *testing.T) {
	q := newQueue(t, smallBudget(t))
	slow, quick := mustReserve(t, q, 5000), mustReserve(t, q, 50)
	assert.EqualValues(t, 5050, q.Stats().ReservedBytes)
	mustCommit(t, quick, record(1, 50))
	assert.Equal(t, []int{1}, drain(plain{q}))
	mustCommit(t, slow, record(2, 5000))
	slow.Abort()
	d := mustTake(t, plain{q})
	assert.Equal(t, record(2, 5000), d.Bytes())
	d.Ack()
}

func TestAReservationNeverGoesPastItsSize(t *testing.T) {
	q := newQueue(t, smallBudget(t))
	r := mustReserve(t, q, 100)
	require.NoError(t, q.TryPut(record(1, 100)))
	n, err := r.Write(noise[:101])
	assert.Zero(t, n)
	assert.EqualError(t, err, "record is too large: more than the 100 bytes that were reserved")
	_, err = r.ReadFrom(bytes.NewReader(noise[:101]))
	assert.ErrorIs(t, err, queue.ErrRecordTooLarge)
	assert.ErrorIs(t, r.Commit(), queue.ErrRecordTooLarge, "a body that was cut short must not pass for a whole one")

	d := mustTake(t, plain{q})
	assert.Equal(t, record(1, 100), d.Bytes())
	d.Ack()
	assert.Empty(t, drain(plain{q}))
	assert.Zero(t, q.Stats().ReservedBytes)
}

func TestReserveChecksItsArguments(t *testing.T) {
	q := newQueue(t, smallBudget(t))
	_, err := q.TryReserve(1 << 40)
	assert.ErrorIs(t, err, queue.ErrRecordTooLarge)
	ended, err := q.TryReserve(-2)
	assert.EqualError(t, err, "the size of a reservation is -2, want 0 or more, or UnknownSize")
	ended.Abort()
	_, writeErr := ended.Write(nil)
	_, readErr := ended.ReadFrom(bytes.NewReader(nil))
	for _, err := range []error{writeErr, readErr, ended.Commit()} {
		assert.EqualError(t, err, "reservation has been committed or aborted")
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = q.Reserve(ctx, 1)
	assert.ErrorIs(t, err, context.Canceled)
}

func TestReadFromGoesOnAfterAnError(t *testing.T) {
	q, body := newQueue(t, smallBudget(t)), record(1, 5000)
	r, src := mustReserve(t, q, 5000), iotest.TimeoutReader(bytes.NewReader(body))
	_, err := r.ReadFrom(src)
	require.ErrorIs(t, err, iotest.ErrTimeout)
	_, err = r.ReadFrom(iotest.DataErrReader(src))
	require.NoError(t, errors.Join(err, r.Commit()))
	d := mustTake(t, plain{q})
	assert.Equal(t, body, d.Bytes())
	d.Ack()
}

func TestAbortAndAShortRecordWakeAProducer(t *testing.T) {
	for _, end := range []func(*queue.Reservation){(*queue.Reservation).Abort, func(r *queue.Reservation) { _ = r.Commit() }} {
		synctest.Test(t, func(t *testing.T) {
			q := newQueue(t, smallBudget(t))
			r := mustReserve(t, q, 15_000)
			fill(t, plain{q}, 1000)
			put := startPut(t.Context(), plain{q}, 0, 12_000)
			require.True(t, put.isBlocked())
			end(r)
			require.NoError(t, put.result(t))
		})
	}
}

// Whatever was reserved, and however many fills overlap, short bodies end up packed.
func TestShortRecordsGiveTheRestBack(t *testing.T) {
	for _, tt := range []struct {
		size    int64
		overlap int
	}{{10_000, 1}, {500, 1}, {queue.UnknownSize, 1}, {queue.UnknownSize, 20}} {
		q := newQueue(t, smallBudget(t))
		for id := 0; id < 400; {
			var open []*queue.Reservation
			for range tt.overlap {
				open = append(open, mustReserve(t, q, tt.size))
			}
			for _, r := range open {
				mustCommit(t, r, record(id, 40))
				id++
			}
		}
		assert.LessOrEqual(t, q.Stats().Pool.InUse, 400*64/segment*5/4, "%+v", tt)
		for id := range 400 {
			d := mustTake(t, plain{q})
			require.Equal(t, record(id, 40), d.Bytes())
			d.Ack()
		}
	}
}

func TestABodyOfUnknownSizeGrowsToTheLargestRecord(t *testing.T) {
	q := newQueue(t, smallBudget(t))
	for _, size := range []int{0, 1, segment - 25, segment - 24, segment - 23, 5000, q.MaxRecordSize()} {
		written := mustReserve(t, q, queue.UnknownSize)
		_, err := written.Write(record(1, size))
		require.NoError(t, errors.Join(err, written.Commit()))
		mustCommit(t, mustReserve(t, q, queue.UnknownSize), record(1, size))
		for range 2 {
			d := mustTake(t, plain{q})
			require.True(t, bytes.Equal(record(1, size), d.Bytes()), "size %d", size)
			d.Ack()
		}
	}
	r := mustReserve(t, q, queue.UnknownSize)
	defer r.Abort()
	_, err := r.ReadFrom(bytes.NewReader(noise))
	assert.ErrorIs(t, err, queue.ErrRecordTooLarge)
	assert.ErrorContains(t, err, "MaxRecordSize")
}

func TestGrowthWaitsAsItsReservationDid(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, want := newQueue(t, smallBudget(t)), record(1, 9000)
		trying, body := mustReserve(t, q, queue.UnknownSize), bytes.NewReader(want)
		waiting, err := q.Reserve(t.Context(), queue.UnknownSize)
		require.NoError(t, err)
		fill(t, plain{q}, 100)
		_, err = trying.ReadFrom(body)
		require.Equal(t, queue.ErrWouldBlock, err)
		write := start(func() error { _, err := waiting.Write(want); return err })
		q.Finish()
		require.True(t, write.isBlocked())

		drain(plain{q})
		_, err = trying.ReadFrom(body)
		require.NoError(t, errors.Join(err, write.result(t), waiting.Commit(), trying.Commit()))
		for range 2 {
			d := mustTake(t, plain{q})
			assert.Equal(t, want, d.Bytes())
			d.Ack()
		}
	})
}

// Together they need many times the budget, and each has a part before any is whole.
func TestManyBodiesOfUnknownSizeDoNotDeadlock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget := smallBudget(t)
		q := newQueue(t, budget)
		var producers sync.WaitGroup
		for id := range 300 {
			producers.Go(func() {
				r, err := q.Reserve(t.Context(), queue.UnknownSize)
				assert.NoError(t, err)
				for body := record(id, 15_000); len(body) > 0; body = body[1500:] {
					_, err = r.Write(body[:1500])
					assert.NoError(t, err)
					time.Sleep(time.Second)
				}
				assert.NoError(t, r.Commit())
			})
		}
		for range 300 {
			r, err := q.Take(t.Context())
			require.NoError(t, err)
			require.Equal(t, record(idOf(r), 15_000), r.Bytes())
			require.Zero(t, budget.Stats().Charged)
			r.Ack()
		}
		producers.Wait()
	})
}

func TestFinishWaitsForOpenReservations(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(t, smallBudget(t))
		committed, aborted := mustReserve(t, q, 10), mustReserve(t, q, 10)
		q.Finish()
		takes := []*call{startTake(t.Context(), plain{q}), startTake(t.Context(), plain{q})}
		mustCommit(t, committed, record(0, 10))
		require.NotEqual(t, takes[0].isBlocked(), takes[1].isBlocked())
		aborted.Abort()
		assert.ElementsMatch(t, []error{nil, io.EOF}, []error{takes[0].result(t), takes[1].result(t)})
	})
}

func TestCommitFailsAfterClose(t *testing.T) {
	q := newQueue(t, smallBudget(t))
	r := mustReserve(t, q, 5000)
	q.Close()
	_, err := r.Write(noise[:5000])
	require.NoError(t, err, "the room stays valid")
	require.ErrorIs(t, r.Commit(), queue.ErrClosed)
}
