package queue_test

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/atomic"

	"github.com/headrace/headrace/pool"
	"github.com/headrace/headrace/queue"
)

// jam leaves the budget nothing but required shares: one queue takes all that can
// be borrowed, and another the headroom.
func jam(t *testing.T, open opener, budget *pool.Global) {
	hog, second := open(t, budget), open(t, budget)
	fill(t, hog, 100)
	mustPut(t, second, 0, second.MaxRecordSize())
}

func TestAStuckQueueTakesOneRecordBeyondTheBudget(t *testing.T) {
	inBothForms(t, func(t *testing.T, open opener) {
		budget := smallBudget(t)
		q := open(t, budget)
		jam(t, open, budget)
		began, size := time.Now(), q.MaxRecordSize()
		require.NoError(t, q.Put(t.Context(), record(1, size)))
		assert.Equal(t, 200*time.Millisecond, time.Since(began))
		assert.Equal(t, []int64{headroom, headroom}, []int64{q.Stats().Overdrawn, budget.Stats().Charged})

		d := mustTake(t, q)
		assert.Equal(t, record(1, size), d.Bytes())
		next := startPut(t.Context(), q, 2, size)
		time.Sleep(time.Second)
		require.True(t, next.isBlocked(), "only one")
		d.Ack()
		require.NoError(t, next.result(t), "the next does not stall again")

		time.Sleep(time.Minute)
		assert.EqualValues(t, headroom, budget.Stats().Charged)
		assert.Equal(t, []int{2}, drain(q))
		assert.Zero(t, budget.Stats().Charged)
	})
}

func TestTheLastResortServesEveryFormOfWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget := smallBudget(t)
		selecting, trying, growing := newQueue(t, budget), newQueue(t, budget), newQueue(t, budget)
		jam(t, openPlain, budget)
		want := record(1, 9000)

		<-selecting.Available(len(want))
		require.NoError(t, selecting.TryPut(want))
		for trying.TryPut(want) != nil {
			time.Sleep(time.Millisecond)
		}
		r, err := growing.Reserve(t.Context(), queue.UnknownSize)
		require.NoError(t, err)
		mustCommit(t, &r, want)
		for _, q := range []*queue.Queue{selecting, trying, growing} {
			d := mustTake(t, plain{q})
			assert.Equal(t, want, d.Bytes())
			d.Ack()
		}
	})
}

func TestAProducerThatOnlyTriesIsShedForLonger(t *testing.T) {
	inBothForms(t, func(t *testing.T, open opener) {
		budget := smallBudget(t)
		q := open(t, budget)
		jam(t, open, budget)
		for range 5 {
			require.ErrorIs(t, q.TryPut(noise[:9000]), queue.ErrWouldBlock)
			time.Sleep(time.Second)
		}
		time.Sleep(time.Hour)
		require.Zero(t, budget.Stats().Charged, "nobody has come back")
		mustPut(t, q, 0, 9000)
	})
}

// The busy queues always have less on loan than the large record needs.
func TestBusyNeighboursDoNotStarveALargeRecord(t *testing.T) {
	inBothForms(t, func(t *testing.T, open opener) {
		budget := smallBudget(t)
		q := open(t, budget)
		for range 30 {
			defer startFlow(t, open(t, budget), 900, 1, time.Millisecond).stop()
		}
		time.Sleep(20 * time.Millisecond)
		for id := range 5 {
			require.NoError(t, q.Put(t.Context(), record(id, q.MaxRecordSize())))
			require.Zero(t, budget.Stats().Charged)
			drain(q)
		}
	})
}

func TestAQueueWithRecordsToDeliverWaits(t *testing.T) {
	inBothForms(t, func(t *testing.T, open opener) {
		budget := smallBudget(t)
		q := open(t, budget)
		jam(t, open, budget)
		mustPut(t, q, 0, 10)
		put := startPut(t.Context(), q, 1, 9000)
		time.Sleep(time.Hour)
		require.True(t, put.isBlocked())
		require.Zero(t, budget.Stats().Charged)

		defer mustTake(t, q).Ack() // a straggler must not keep the next one out for ever
		time.Sleep(4 * time.Second)
		require.True(t, put.isBlocked())
		time.Sleep(2 * time.Second)
		require.NoError(t, put.result(t))
	})
}

// The queues want four times the budget, and each waits long. But the line moves.
func TestManySlowQueuesStayWithinTheBudget(t *testing.T) {
	inBothForms(t, func(t *testing.T, open opener) {
		budget := newBudget(t, memory, 256)
		var group sync.WaitGroup
		var charged atomic.Int64
		for i := range 100 {
			q := open(t, budget)
			group.Go(func() {
				for range 5 {
					assert.NoError(t, q.Put(t.Context(), noise[:10_000]))
				}
			})
			group.Go(func() {
				for range 5 {
					d, _ := q.take(t.Context())
					time.Sleep(time.Duration(60+i/3) * time.Millisecond)
					charged.Add(budget.Stats().Charged)
					d.Ack()
				}
			})
		}
		group.Wait()
		assert.Zero(t, charged.Load())
	})
}

func TestAChainKeepsItsSpeedBehindAFullQueue(t *testing.T) {
	inBothForms(t, func(t *testing.T, open opener) {
		budget := smallBudget(t)
		n := network{t: t, budget: budget, largestOnly: true}
		for i := range 5 {
			n.stages = append(n.stages, &stage{subject: open(t, budget), consumers: 1})
			if i > 0 {
				n.stages[i-1].feed(n.stages[i])
			}
		}
		began := time.Now()
		n.run(rand.New(rand.NewPCG(1, 1)), 3000)
		assert.Positive(t, n.peakCharge.Load(), "the headroom alone does not do")
		assert.Less(t, time.Since(began), 3000*meanService*3/2)
	})
}

// Chains and fan-outs of default queues, with several entries. Each consumer puts a
// record of any size into all of its next queues before it acknowledges. A deadlock
// would be found by synctest.
func TestQueuesInSeriesNeverDeadlock(t *testing.T) {
	var overdrew int
	for seed := range uint64(30) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				random := rand.New(rand.NewPCG(seed, 0))
				n := network{t: t, budget: newBudget(t, 32<<10, []int{128, 512, 1024}[random.IntN(3)]), largestOnly: seed%3 == 0}
				entries := 1 + random.IntN(3)
				for i := range entries + 2 + random.IntN(5) {
					s := &stage{subject: []opener{openPlain, openTyped}[random.IntN(2)](t, n.budget, func(c *queue.Config) {
						c.Debloat.Enabled, c.Debloat.StartingBufferSize, c.Debloat.MinBufferSize = random.IntN(6) == 0, 128, 16
					}), consumers: 1 + random.IntN(3)}
					if i == entries {
						for _, entry := range n.stages {
							entry.feed(s)
						}
					} else if i > entries {
						n.stages[i-1-random.IntN(2)*random.IntN(2)].feed(s)
					}
					n.stages = append(n.stages, s)
				}
				n.run(random, 300/entries)
				overdrew += int(min(n.peakCharge.Load(), 1))
			})
		})
	}
	assert.Greater(t, overdrew, 10, "most of these need the last resort")
}

const meanService = 5 * time.Millisecond

type stage struct {
	subject
	consumers int
	next      []*stage
	isFed     bool
	feeders   sync.WaitGroup
}

func (s *stage) feed(next *stage) {
	s.next, next.isFed = append(s.next, next), true
	next.feeders.Add(s.consumers)
}

// A network is queues without a cycle, each after those that feed it.
type network struct {
	t           *testing.T
	budget      *pool.Global
	stages      []*stage
	largestOnly bool
	peakCharge  atomic.Int64
}

func (n *network) run(random *rand.Rand, records int) {
	var group sync.WaitGroup
	for _, s := range n.stages {
		group.Go(func() {
			for i := 0; !s.isFed && i < records; i++ {
				assert.NoError(n.t, s.Put(n.t.Context(), noise[:100]))
			}
			s.feeders.Wait()
			s.Finish()
		})
		for range s.consumers {
			random := rand.New(rand.NewPCG(random.Uint64(), 0))
			group.Go(func() {
				time.Sleep(time.Millisecond) // until the entries are full
				n.consume(s, random)
			})
		}
	}
	group.Wait()

	expected := map[*stage]int64{}
	for _, s := range n.stages {
		if !s.isFed {
			expected[s] = int64(records)
		}
		assert.Equal(n.t, expected[s], s.Stats().Acked)
		for _, next := range s.next {
			expected[next] += expected[s]
		}
	}
	stats := n.budget.Stats()
	assert.LessOrEqual(n.t, n.peakCharge.Load(), int64(len(n.stages)*stats.Headroom*stats.SegmentSize))
}

func (n *network) consume(s *stage, random *rand.Rand) {
	for _, next := range s.next {
		defer next.feeders.Done()
	}
	for {
		d, err := s.take(context.Background())
		if err != nil {
			assert.Equal(n.t, io.EOF, err)
			return
		}
		if len(s.next) == 0 {
			time.Sleep(time.Duration(random.Int64N(int64(2 * meanService))))
		}
		for _, next := range s.next {
			size := next.MaxRecordSize()
			if !n.largestOnly {
				size = random.IntN(size + 1)
			}
			assert.NoError(n.t, putAnyhow(next.subject, noise[:size], random))
		}
		if charged := n.budget.Stats().Charged; charged > n.peakCharge.Load() {
			n.peakCharge.Store(charged)
		}
		d.Ack()
	}
}
