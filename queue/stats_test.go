package queue_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/queue"
)

func TestStatsFollowARecord(t *testing.T) {
	inBothForms(t, func(t *testing.T, open opener) {
		q := open(t, smallBudget(t))
		take := startTake(t.Context(), q)
		time.Sleep(3 * time.Second)
		assert.Equal(t, 3*time.Second, q.Stats().Idle)
		mustPut(t, q, 0, 10)
		require.NoError(t, take.result(t))
		for _, size := range []int{200, 3000, 4000} {
			mustPut(t, q, 0, size)
		}
		mustTake(t, q).Nack()
		defer mustTake(t, q).Ack()
		time.Sleep(time.Second)

		stats := q.Stats()
		assert.InDelta(t, 8, stats.Pool.Held, 1)
		assert.Equal(t, queue.Stats{
			Records: 4, Bytes: 7210, Acked: 1, Nacked: 1, Queued: 2, QueuedBytes: 7000, Unacked: 1, UnackedBytes: 200,
			OldestAge: time.Second, Idle: 3 * time.Second, Pool: stats.Pool,
		}, stats)
	})
}

func TestOldestAgeCountsWhateverIsNotAcknowledged(t *testing.T) {
	inBothForms(t, func(t *testing.T, open opener) {
		q := open(t, smallBudget(t))
		hasAge := func(hours int) {
			t.Helper()
			assert.Equal(t, time.Duration(hours)*time.Hour, q.Stats().OldestAge)
		}
		for id := range 4 {
			mustPut(t, q, id, 400)
			time.Sleep(time.Hour)
		}
		hasAge(4)
		first, second := mustTake(t, q), mustTake(t, q)
		hasAge(4)
		first.Ack()
		hasAge(3)
		second.Nack()
		hasAge(3)
		mustTake(t, q).Ack()
		hasAge(2)
		drain(q)
		hasAge(0)
	})
}

func TestARecordAfterABurstHasItsOwnAge(t *testing.T) {
	inBothForms(t, func(t *testing.T, open opener) {
		q := open(t, smallBudget(t))
		n := fill(t, q, 100)
		time.Sleep(time.Hour)
		for range n - 1 {
			mustTake(t, q).Ack()
		}
		mustPut(t, q, 0, 100)
		time.Sleep(time.Second)
		mustTake(t, q).Ack()
		assert.Equal(t, time.Second, q.Stats().OldestAge)
	})
}
