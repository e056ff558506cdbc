package queue_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/internal/invariants"
	"github.com/headrace/headrace/queue"
)

func TestRecordsOfEverySizeArriveInOrder(t *testing.T) {
	for _, segmentSize := range []int{64, segment} {
		inBothForms(t, func(t *testing.T, open opener) {
			q := open(t, newBudget(t, memory, segmentSize))
			sizes := []int{q.MaxRecordSize()}
			for size := 0; size < 2*segment+40; size += 1 + size/200 {
				sizes = append(sizes, size)
			}
			for len(sizes) > 0 {
				some := sizes[:min(7, len(sizes))]
				for _, size := range some {
					mustPut(t, q, size, size)
				}
				for _, size := range some {
					d := mustTake(t, q)
					require.True(t, bytes.Equal(record(size, size), d.Bytes()), "size %d", size)
					d.Ack()
				}
				sizes = sizes[len(some):]
			}
			_, err := q.tryTake()
			require.ErrorIs(t, err, queue.ErrWouldBlock)
		})
	}
}

func TestEveryWayToReadARecord(t *testing.T) {
	q := newQueue(t, smallBudget(t))
	for _, size := range []int{0, 100, 5000} {
		want := record(1, size)
		require.NoError(t, q.TryPut(want))
		r, err := q.TryTake()
		require.NoError(t, err)

		chunks, written := []byte{}, bytes.NewBuffer([]byte{})
		for chunk := range r.Chunks {
			require.Equal(t, len(chunk), cap(chunk), "an append must not reach the next record")
			chunks = append(chunks, chunk...)
		}
		n, err := r.WriteTo(written)
		require.NoError(t, err)
		assert.Equal(t, []int{size, size}, []int{r.Len(), int(n)})
		assert.Equal(t, want, chunks)
		assert.Equal(t, want, written.Bytes())
		assert.Equal(t, append([]byte("x"), want...), r.AppendTo([]byte("x")))
		assert.NoError(t, iotest.TestReader(r.Reader(), want))
		r.Ack()
	}
}

func TestWriteToStopsAtAnError(t *testing.T) {
	q := newQueue(t, smallBudget(t))
	require.NoError(t, q.TryPut(record(1, 5000)))
	r, _ := q.TryTake()
	defer r.Ack()
	reader, writer := io.Pipe()
	require.NoError(t, reader.Close())
	_, err := r.WriteTo(writer)
	require.ErrorIs(t, err, io.ErrClosedPipe)
}

func TestASmallRecordIsInOnePiece(t *testing.T) {
	q := newQueue(t, smallBudget(t))
	for before := range segment {
		require.NoError(t, q.TryPut(noise[:before]))
		require.NoError(t, q.TryPut(noise[:segment/8-1]))
		batch := make([]queue.Record, 2)
		_, err := q.TryTakeBatch(batch)
		require.NoError(t, err)
		for chunk := range batch[1].Chunks {
			require.Len(t, chunk, segment/8-1)
		}
		q.AckBatch(batch)
	}
}

func TestOneQueueUsesNearlyTheWholeBudget(t *testing.T) {
	inBothForms(t, func(t *testing.T, open opener) {
		budget := smallBudget(t)
		q := open(t, budget)
		n := fill(t, q, 3000)
		assert.Greater(t, n*3000, memory*88/100)
		assert.LessOrEqual(t, budget.Stats().PeakHeld, (memory-headroom)/segment)
	})
}

func TestARecordIsChargedUntilItsAck(t *testing.T) {
	inBothForms(t, func(t *testing.T, open opener) {
		q := open(t, smallBudget(t))
		batch, err := q.takeBatch(t.Context(), fill(t, q, 3000))
		require.NoError(t, err)
		put := startPut(t.Context(), q, 0, 3000)
		time.Sleep(time.Hour)
		require.True(t, put.isBlocked())

		for _, i := range []int{9, 7, 8} {
			go batch[i].Ack()
		}
		require.NoError(t, put.result(t))
		q.ackBatch(append(batch[:7], batch[10:]...))
	})
}

func TestNackedRecordsComeFirst(t *testing.T) {
	inBothForms(t, func(t *testing.T, open opener) {
		q := open(t, smallBudget(t))
		for id := range 4 {
			mustPut(t, q, id, 2000)
		}
		batch, err := q.takeBatch(t.Context(), 3)
		require.NoError(t, err)
		mustPut(t, q, 4, 10)
		batch[0].Nack()
		batch[1].Ack()
		batch[2].Nack()

		again := mustTake(t, q)
		assert.Equal(t, record(0, 2000), again.Bytes())
		assert.Equal(t, 2, again.Deliveries())
		again.Ack()
		assert.Equal(t, []int{2, 3, 4}, drain(q))
	})
}

func TestNackWakesAConsumer(t *testing.T) {
	inBothForms(t, func(t *testing.T, open opener) {
		q := open(t, smallBudget(t))
		mustPut(t, q, 0, 10)
		d := mustTake(t, q)
		take := startTake(t.Context(), q)
		d.Nack()
		require.NoError(t, take.result(t))
	})
}

func TestAnAnsweredDeliveryPanics(t *testing.T) {
	inBothForms(t, func(t *testing.T, open opener) {
		q := open(t, smallBudget(t))
		isStale := func(d delivery) {
			t.Helper()
			for _, use := range []func(){d.Ack, d.Nack, func() { d.Bytes() }, func() { d.Deliveries() }, func() { q.ackBatch([]delivery{d}) }} {
				assert.PanicsWithValue(t, "headrace: record used after its Ack or Nack", use)
			}
		}
		mustPut(t, q, 0, 10)
		nacked := mustTake(t, q)
		nacked.Nack()
		isStale(nacked)
		acked := mustTake(t, q)
		isStale(nacked)
		acked.Ack()
		isStale(acked)

		for range 500 { // until its memory has had other owners
			mustPut(t, q, 0, 10)
			other := mustTake(t, q)
			assert.Panics(t, acked.Ack)
			assert.Panics(t, nacked.Ack)
			other.Ack()
		}
		assert.EqualValues(t, 501, q.Stats().Acked)
	})
}

func TestAckBatchRefusesAnotherQueuesRecord(t *testing.T) {
	inBothForms(t, func(t *testing.T, open opener) {
		budget := smallBudget(t)
		q, other := open(t, budget), open(t, budget)
		mustPut(t, q, 0, 10)
		d := mustTake(t, q)
		assert.PanicsWithValue(t, "headrace: record acknowledged to another queue", func() { other.ackBatch([]delivery{d}) })
		d.Ack()
	})
}

func TestABatchTakesAllThereIsAndWaitsForOne(t *testing.T) {
	inBothForms(t, func(t *testing.T, open opener) {
		q := open(t, smallBudget(t))
		var batch []delivery
		take := start(func() (err error) {
			batch, err = q.takeBatch(t.Context(), 10)
			return err
		})
		mustPut(t, q, 0, 10)
		require.NoError(t, take.result(t))
		require.Len(t, batch, 1)
		q.ackBatch(batch)

		mustPut(t, q, 1, 10)
		mustPut(t, q, 2, 10)
		mustTake(t, q).Ack()
		mustPut(t, q, 3, 10)
		batch, err := q.takeBatch(t.Context(), 10)
		require.NoError(t, err)
		assert.Equal(t, []int{2, 3}, convert(batch, idOf))
		q.ackBatch(batch)

		_, err = q.takeBatch(t.Context(), 0)
		assert.EqualError(t, err, "the length of a batch is 0, want 1 or more")
	})
}

func TestAnEndedContextFailsACallThatNeedNotWait(t *testing.T) {
	inBothForms(t, func(t *testing.T, open opener) {
		q := open(t, smallBudget(t))
		mustPut(t, q, 0, 10)
		ctx, cancel := context.WithCancelCause(t.Context())
		cancel(io.EOF)
		_, err := q.take(ctx)
		for _, err := range []error{err, q.Put(ctx, nil)} {
			assert.ErrorIs(t, err, io.ErrUnexpectedEOF, "it must not pass for the end of the queue")
		}
		assert.Equal(t, []int{0}, drain(q))
	})
}

func TestFinishDrains(t *testing.T) {
	inBothForms(t, func(t *testing.T, open opener) {
		q := open(t, smallBudget(t))
		n := fill(t, q, 3000)
		put, available := startPut(t.Context(), q, 0, 3000), q.Available(3000)
		q.Finish()
		require.ErrorIs(t, put.result(t), queue.ErrClosed)
		require.True(t, isClosed(available))
		require.ErrorIs(t, q.TryPut(nil), queue.ErrClosed)

		last := mustTake(t, q)
		require.Len(t, drain(q), n-1)
		takes, ready := []*call{startTake(t.Context(), q), startTake(t.Context(), q), startTake(t.Context(), q)}, q.Ready()
		require.True(t, takes[0].isBlocked(), "the last record may yet be nacked")
		require.False(t, isClosed(ready))
		last.Ack()
		for _, take := range takes {
			assert.Equal(t, io.EOF, take.result(t))
		}
		assert.True(t, isClosed(ready))
		assert.Zero(t, q.Close())
	})
}

func TestCloseWakesEveryoneAndCountsWhatIsLeft(t *testing.T) {
	inBothForms(t, func(t *testing.T, open opener) {
		budget := smallBudget(t)
		full, empty := open(t, budget), open(t, budget)
		n := fill(t, full, 3000)
		mustTake(t, full).Ack()
		kept, nacked, returned := mustTake(t, full), mustTake(t, full), mustTake(t, full)
		returned.Nack()
		calls := []*call{
			startPut(t.Context(), full, 0, 9000), startPut(t.Context(), full, 0, 9000),
			startTake(t.Context(), empty), startTake(t.Context(), empty),
		}
		available, ready := full.Available(9000), empty.Ready()

		assert.Equal(t, []int{n - 1, n - 1, 0}, []int{full.Close(), full.Close(), empty.Close()})
		for _, c := range calls {
			assert.ErrorIs(t, c.result(t), queue.ErrClosed)
		}
		assert.True(t, isClosed(available) && isClosed(ready))
		_, err := full.tryTake()
		assert.ErrorIs(t, err, queue.ErrClosed)
		assert.LessOrEqual(t, budget.Stats().Held, 8)
		assert.Equal(t, record(1, 3000), kept.Bytes())
		kept.Ack()
		nacked.Nack()
	})
}

func TestAClosedBudgetFailsProducers(t *testing.T) {
	inBothForms(t, func(t *testing.T, open opener) {
		region, err := smallBudget(t).Guarantee(1)
		require.NoError(t, err)
		q := open(t, region)
		fill(t, q, 3000)
		put := startPut(t.Context(), q, 0, 3000)
		require.Error(t, region.Close(), "the records are still held")
		require.ErrorIs(t, put.result(t), queue.ErrClosed)
	})
}

func TestNoAllocationForARecord(t *testing.T) {
	if invariants.Enabled {
		t.Skip("this build traces each buffer")
	}
	budget := newBudget(t, 64<<20, 32<<10)
	q, body := newQueue(t, budget), new(bytes.Reader)
	values, err := queue.NewTyped(budget, queue.DefaultConfig(), func(b []byte) int { return len(b) })
	require.NoError(t, err)
	defer values.Close()
	for _, size := range []int{100, 10_000, 1_000_000} {
		assert.Zero(t, testing.AllocsPerRun(100, func() {
			body.Reset(noise[:size])
			r, reserveErr := q.Reserve(t.Context(), int64(size))
			_, readErr := r.ReadFrom(body)
			err = errors.Join(reserveErr, readErr, r.Commit(), q.Put(t.Context(), noise[:size]), values.Put(t.Context(), noise[:size]))
			for range 2 {
				record, _ := q.Take(t.Context())
				for range record.Chunks {
					continue
				}
				record.Ack()
			}
			item, _ := values.Take(t.Context())
			item.Ack()
		}), "size %d", size)
		require.NoError(t, err)
	}
}
