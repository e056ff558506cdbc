package queue_test

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/queue"
)

// Each straggler lies in a segment of its own, and there are more of them than segments.
func TestStragglersDoNotPinTheBudget(t *testing.T) {
	for _, keepFull := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			const memory, segment, size, every, count = 1 << 20, 4 << 10, 100, 30, 600
			budget := newBudget(t, memory, segment)
			q := plain{newQueue(t, budget)}
			var stragglers []delivery
			for put, taken := 0, 0; len(stragglers) < count; taken++ {
				for (keepFull || put == taken) && q.TryPut(record(put, size)) == nil {
					put++
				}
				if d := mustTake(t, q); taken%every == 0 {
					stragglers = append(stragglers, d)
				} else {
					d.Ack()
				}
			}
			drain(q)
			assert.Greater(t, fill(t, q, 3000)*3000, memory/2)
			assert.Zero(t, budget.Stats().Charged)
			assert.Positive(t, budget.Stats().Leased, "the copies are charged")

			drain(q)
			for i, d := range stragglers {
				require.Equal(t, record(i*every, size), d.Bytes())
				d.Nack()
			}
			assert.Len(t, drain(q), count)
			assert.Zero(t, budget.Stats().Leased)
			assert.LessOrEqual(t, budget.Stats().InUse, 1)
		})
	}
}

func TestCopiesStayWithinTheBudget(t *testing.T) {
	budget := smallBudget(t)
	q := plain{newQueue(t, budget)}
	var stragglers []delivery
	for id := 0; q.TryPut(record(id, 100)) != queue.ErrWouldBlock; id++ { //nolint:errorlint // never wrapped
		if d := mustTake(t, q); id%8 == 0 {
			stragglers = append(stragglers, d)
		} else {
			d.Ack()
		}
		require.Less(t, len(stragglers)*100, memory)
	}
	assert.Greater(t, len(stragglers), 2*memory/segment)
	q.ackBatch(stragglers)
}
