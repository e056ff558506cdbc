package queue_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/queue"
)

func TestNeverDiffersFromNotNow(t *testing.T) {
	inBothForms(t, func(t *testing.T, open opener) {
		q := open(t, smallBudget(t))
		n := fill(t, q, 3000)
		before := q.Stats()
		tooLarge := record(0, q.MaxRecordSize()+1)
		assert.ErrorIs(t, q.Put(t.Context(), tooLarge), queue.ErrRecordTooLarge)
		assert.True(t, isClosed(q.Available(len(tooLarge))))
		assert.Equal(t, queue.ErrWouldBlock, q.TryPut(tooLarge[1:]))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		assert.ErrorIs(t, q.Put(ctx, tooLarge[1:]), context.DeadlineExceeded)

		before.Refused += 2
		before.OldestAge, before.HardBackPressure = time.Second, time.Second
		assert.Equal(t, before, q.Stats(), "a refusal changes nothing else")
		assert.Len(t, drain(q), n)
	})
}

func TestSmallRecordsDoNotStarveALargeOne(t *testing.T) {
	for _, small := range []int{10, 700} {
		inBothForms(t, func(t *testing.T, open opener) {
			q := open(t, smallBudget(t), maxRecordSize(memory/2))
			fill(t, q, small)
			large := startPut(t.Context(), q, 0, memory/2)
			passed := 0
			for large.isBlocked() {
				mustTake(t, q).Ack()
				for q.TryPut(noise[:small]) == nil {
					passed += small
				}
			}
			require.NoError(t, large.err)
			assert.Less(t, passed, 2*segment, "only what fits the open segment may pass")
			assert.Greater(t, q.Stats().Queued, 100, "it need not wait for an empty queue")
		})
	}
}

func TestBlockedProducersAreServedInOrder(t *testing.T) {
	inBothForms(t, func(t *testing.T, open opener) {
		q := open(t, smallBudget(t))
		fill(t, q, 1000)
		var puts []*call
		for _, size := range []int{9000, 2000, 5000, 2000} {
			puts = append(puts, startPut(t.Context(), q, 0, size))
		}
		for puts[3].isBlocked() {
			mustTake(t, q).Ack()
			for i := range 3 {
				require.False(t, puts[i].isBlocked() && !puts[i+1].isBlocked(), "%d was passed", i)
			}
		}
	})
}

func TestAProducerThatGivesUpLetsTheNextIn(t *testing.T) {
	inBothForms(t, func(t *testing.T, open opener) {
		q := open(t, smallBudget(t))
		fill(t, q, 3000)
		mustTake(t, q).Ack()
		ctx, cancel := context.WithCancel(t.Context())
		large, small := startPut(ctx, q, 0, 15_000), startPut(t.Context(), q, 0, 1500)
		require.True(t, small.isBlocked())
		assert.Equal(t, 2, q.Stats().Waiting)
		cancel()
		assert.ErrorIs(t, large.result(t), context.Canceled)
		assert.NoError(t, small.result(t))
	})
}

func TestAvailableWaitsForItsSize(t *testing.T) {
	inBothForms(t, func(t *testing.T, open opener) {
		q := open(t, smallBudget(t))
		require.True(t, isClosed(q.Available(q.MaxRecordSize())))
		fill(t, q, 1000)
		small, large := q.Available(3000), q.Available(12_000)
		for !isClosed(small) {
			time.Sleep(time.Millisecond)
			mustTake(t, q).Ack()
		}
		require.False(t, isClosed(large))
		mustPut(t, q, 0, 3000)
		for !isClosed(large) {
			mustTake(t, q).Ack()
		}
		mustPut(t, q, 0, 12_000)
		assert.Less(t, fill(t, q, 1000), 3, "it was not late")
		assert.Positive(t, q.Stats().SoftBackPressure)
	})
}

func TestAbandonedWaitsShareFewChannels(t *testing.T) {
	inBothForms(t, func(t *testing.T, open opener) {
		q := open(t, smallBudget(t))
		fill(t, q, 1000)
		channels := map[<-chan struct{}]bool{}
		for size := 4096; size < 8192; size++ {
			channels[q.Available(size)] = true
		}
		assert.Len(t, channels, 16)
	})
}

func TestReadyWaitsForARecord(t *testing.T) {
	inBothForms(t, func(t *testing.T, open opener) {
		q := open(t, smallBudget(t))
		ready := q.Ready()
		require.False(t, isClosed(ready))
		mustPut(t, q, 0, 10)
		require.True(t, isClosed(ready) && isClosed(q.Ready()))
		d := mustTake(t, q)
		ready = q.Ready()
		require.False(t, isClosed(ready))
		d.Nack()
		require.True(t, isClosed(ready))
	})
}

func TestEachRecordWakesAConsumer(t *testing.T) {
	inBothForms(t, func(t *testing.T, open opener) {
		q := open(t, smallBudget(t))
		for range 50 {
			ctx, cancel := context.WithCancel(t.Context())
			taken := make(chan delivery, 6)
			for _, ctx := range []context.Context{ctx, ctx, ctx, t.Context(), t.Context(), t.Context()} {
				start(func() error {
					d, err := q.take(ctx)
					if err == nil {
						taken <- d
					}
					return err
				})
			}
			go cancel() // races with the wake-up
			for id := range 6 {
				mustPut(t, q, id, 10)
			}
			synctest.Wait()
			require.GreaterOrEqual(t, len(taken), 3)
			for len(taken) > 0 {
				(<-taken).Ack()
			}
			drain(q)
		}
	})
}

// A context that has been seen before is watched in another way than a new one.
func TestAConsumerEndsWithItsContextAfterAnyNumberOfWaits(t *testing.T) {
	inBothForms(t, func(t *testing.T, open opener) {
		q := open(t, smallBudget(t))
		for waits := range 4 {
			other := startTake(t.Context(), q)
			ctx, cancel := context.WithCancel(t.Context())
			for range waits {
				take := startTake(ctx, q)
				mustPut(t, q, 0, 10)
				require.NoError(t, take.result(t))
			}
			take := startTake(ctx, q)
			cancel()
			mustPut(t, q, 0, 10) // its wake-up must be passed on
			require.ErrorIs(t, take.result(t), context.Canceled)
			require.NoError(t, other.result(t))

			ctx, cancel = context.WithCancel(t.Context())
			for range waits {
				take = startTake(ctx, q)
				mustPut(t, q, 0, 10)
				require.NoError(t, take.result(t))
			}
			take = startTake(ctx, q)
			cancel()
			require.ErrorIs(t, take.result(t), context.Canceled)
		}
	})
}
