package queue_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/pool"
	"github.com/headrace/headrace/queue"
)

func TestValidateNamesEachBadSetting(t *testing.T) {
	require.NoError(t, queue.DefaultConfig().Validate())
	config := queue.Config{Required: -1, MaxRecordSize: -2}
	config.Debloat.Enabled = true
	_, err := queue.New(smallBudget(t), config)
	for _, field := range []string{"queue.Config.Required is -1", "queue.Config.Max is 0", "queue.Config.MaxRecordSize is -2", "debloat.Config.Target"} {
		assert.ErrorContains(t, err, field)
	}
	assert.ErrorContains(t, queue.Config{Max: 100, MaxRecordSize: 101}.Validate(), "queue.Config.Max is 100")
}

func TestTheDefaultLargestRecordFitsTheHeadroom(t *testing.T) {
	inBothForms(t, func(t *testing.T, open opener) {
		budget := smallBudget(t)
		hog, q := open(t, budget), open(t, budget)
		assert.InDelta(t, headroom-50, q.MaxRecordSize(), 50)
		assert.Equal(t, 2, budget.Stats().Required)
		mustPut(t, q, 0, 10) // which leaves it an open segment
		drain(q)
		fill(t, hog, 100)
		mustPut(t, q, 0, q.MaxRecordSize())
		assert.Zero(t, budget.Stats().Charged)
	})
}

func TestALargerRecordSizeRaisesTheRequiredShare(t *testing.T) {
	inBothForms(t, func(t *testing.T, open opener) {
		budget := smallBudget(t)
		q, hog := open(t, budget, maxRecordSize(100*segment)), open(t, budget)
		assert.Equal(t, 101+1, budget.Stats().Required)
		fill(t, hog, 100)
		mustPut(t, q, 0, 100*segment)

		_, err := queue.New(budget, configOf(maxRecordSize(200*segment)))
		require.ErrorAs(t, err, new(*pool.ShortageError))
	})
}

func TestRequiredAndMaxBoundAQueue(t *testing.T) {
	inBothForms(t, func(t *testing.T, open opener) {
		budget := smallBudget(t)
		q := open(t, budget, func(c *queue.Config) { c.Required, c.Max = 30*segment+1, 40*segment+1 })
		hog := open(t, budget)
		fill(t, hog, 100)
		fill(t, q, 100)
		assert.Equal(t, 31, q.Stats().Pool.Held)
		hog.Close()
		fill(t, q, 100)
		assert.Equal(t, 40, q.Stats().Pool.Held)
	})
}

func TestABudgetOfOneSegmentWorks(t *testing.T) {
	inBothForms(t, func(t *testing.T, open opener) {
		budget := newBudget(t, segment, segment)
		q := open(t, budget)
		for range 3 {
			for _, size := range []int{10, q.MaxRecordSize(), 500} {
				mustPut(t, q, 0, size)
				drain(q)
			}
		}
		assert.Zero(t, budget.Stats().Charged)
	})
}

func TestQueuesLeaveTheirNeighboursSizesAlone(t *testing.T) {
	inBothForms(t, func(t *testing.T, open opener) {
		budget := smallBudget(t)
		neighbour, err := budget.NewLocal(pool.LocalConfig{Required: 1, Max: 200})
		require.NoError(t, err)
		defer neighbour.Close()
		for range 20 {
			q := open(t, budget)
			fill(t, q, 3000)
			drain(q)
		}
		assert.Equal(t, 200, neighbour.Size())
		busy := open(t, budget)
		fill(t, busy, 3000)
		time.Sleep(time.Second) // the others' refused requests keep a little for a moment
		fill(t, busy, 3000)
		assert.Greater(t, int(busy.Stats().QueuedBytes), memory*70/100, "a busy queue borrows what they leave idle")
	})
}

func TestTypedChecksItsSizeFunction(t *testing.T) {
	budget := smallBudget(t)
	_, err := queue.NewTyped[int](budget, queue.DefaultConfig(), nil)
	require.ErrorContains(t, err, "size function")
	q, err := queue.NewTyped(budget, queue.DefaultConfig(), func(n int) int { return n })
	require.NoError(t, err)
	defer q.Close()
	require.EqualError(t, q.TryPut(-1), "the size of a value is -1, want 0 or more")
}
