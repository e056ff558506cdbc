package queue_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/atomic"

	"github.com/headrace/headrace/debloat"
	"github.com/headrace/headrace/queue"
)

func debloated(c *queue.Config) { c.Debloat.Enabled = true }

// A flow has producers that never pause, and consumers that take their time.
type flow struct {
	q       subject
	service atomic.Duration // for one record
	stop    func()

	mu      sync.Mutex
	putAt   map[int]time.Time
	taken   int
	longest time.Duration // of the waits
}

func startFlow(t *testing.T, q subject, size, consumers int, service time.Duration) *flow {
	f := &flow{q: q, putAt: map[int]time.Time{}}
	f.service.Store(service)
	ctx, cancel := context.WithCancel(t.Context())
	var group sync.WaitGroup
	f.stop = func() { cancel(); group.Wait() }
	for producer := range 4 {
		group.Go(func() {
			for id := producer; q.Put(ctx, record(id, size)) == nil; id += 4 {
				f.mu.Lock()
				f.putAt[id] = time.Now()
				f.mu.Unlock()
			}
		})
	}
	for range consumers {
		group.Go(func() {
			for d, err := q.take(ctx); err == nil; d, err = q.take(ctx) {
				f.mu.Lock()
				if at, ok := f.putAt[idOf(d)]; ok {
					f.longest = max(f.longest, time.Since(at))
				}
				f.taken++
				f.mu.Unlock()
				time.Sleep(f.service.Load())
				d.Ack()
			}
		})
	}
	return f
}

// watch returns the records taken in a second, and the longest wait, over the next d.
func (f *flow) watch(d time.Duration) (rate float64, longest time.Duration) {
	f.mu.Lock()
	f.taken, f.longest = 0, 0
	f.mu.Unlock()
	time.Sleep(d)
	f.mu.Lock()
	defer f.mu.Unlock()
	return float64(f.taken) / d.Seconds(), f.longest
}

func TestDebloatingBoundsTheWait(t *testing.T) {
	for _, tt := range []struct {
		size, consumers int
		service         time.Duration
	}{{100, 1, 10 * time.Millisecond}, {5000, 4, 50 * time.Millisecond}, {1000, 64, time.Second / 2}, {50_000, 1, 300 * time.Millisecond}} {
		t.Run(fmt.Sprintf("%+v", tt), func(t *testing.T) {
			inBothForms(t, func(t *testing.T, open opener) {
				f := startFlow(t, open(t, newBudget(t, 64<<20, 32<<10), debloated), tt.size, tt.consumers, tt.service)
				defer f.stop()
				_, longest := f.watch(6*time.Second + time.Millisecond) // which ends between two takes
				assert.LessOrEqual(t, longest, 2*time.Second, "while it starts")
				rate, longest := f.watch(6 * time.Second)
				assert.InEpsilon(t, float64(tt.consumers)/tt.service.Seconds(), rate, 0.06, "the consumers never run dry")
				assert.LessOrEqual(t, longest, 1300*time.Millisecond)
			})
		})
	}
}

func TestDebloatingFollowsTheConsumers(t *testing.T) {
	inBothForms(t, func(t *testing.T, open opener) {
		f := startFlow(t, open(t, newBudget(t, 64<<20, 32<<10), debloated), 1000, 1, time.Second)
		defer f.stop()
		for _, service := range []time.Duration{4 * time.Millisecond, 40 * time.Millisecond, 4 * time.Millisecond} {
			f.service.Store(service)
			time.Sleep(12 * time.Second)
			_, longest := f.watch(2 * time.Second)
			assert.InDelta(t, 0.9, longest.Seconds(), 0.2)
			stats := f.q.Stats()
			assert.InDelta(t, 0.9, stats.TimeToConsume.Seconds(), 0.2)
			assert.InEpsilon(t, 1050/service.Seconds(), stats.Throughput, 0.1)
			assert.InEpsilon(t, stats.Throughput, stats.ByteLimit, 0.2)
		}
	})
}

func TestDebloatingWithFlinksRule(t *testing.T) {
	inBothForms(t, func(t *testing.T, open opener) {
		classic := func(c *queue.Config) { c.Debloat.Policy, c.Debloat.MinBufferSize = debloat.Classic{}, 16 }
		f := startFlow(t, open(t, smallBudget(t), debloated, classic), 1000, 1, 25*time.Millisecond)
		defer f.stop()
		time.Sleep(20 * time.Second)
		_, longest := f.watch(2 * time.Second)
		assert.InDelta(t, 1.05, longest.Seconds(), 0.35)
	})
}

func TestAPauseInTheInputKeepsTheLimit(t *testing.T) {
	inBothForms(t, func(t *testing.T, open opener) {
		f := startFlow(t, open(t, smallBudget(t), debloated), 100, 1, 10*time.Millisecond)
		time.Sleep(5 * time.Second)
		f.stop()
		drain(f.q)
		before := f.q.Stats().ByteLimit
		for range 20 {
			time.Sleep(time.Minute)
			mustPut(t, f.q, 0, 100)
			drain(f.q)
		}
		assert.InEpsilon(t, before, f.q.Stats().ByteLimit, 0.25)
	})
}

func TestAnyRecordEntersAnEmptyQueue(t *testing.T) {
	inBothForms(t, func(t *testing.T, open opener) {
		q := open(t, smallBudget(t), debloated)
		mustPut(t, q, 0, 10)
		large := startPut(t.Context(), q, 1, q.MaxRecordSize())
		require.ErrorIs(t, q.TryPut(record(2, 10)), queue.ErrWouldBlock, "or the large one could starve")
		defer mustTake(t, q).Ack()
		require.NoError(t, large.result(t))
	})
}

func TestSlowFillsDoNotCloseTheWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(t, smallBudget(t), debloated)
		defer mustReserve(t, q, 10_000).Abort()
		mustPut(t, plain{q}, 0, 100)
		drain(plain{q})

		defer mustReserve(t, q, 400).Abort()
		began := time.Now()
		require.NoError(t, q.Put(t.Context(), record(0, 300)))
		assert.Equal(t, debloat.DefaultConfig().Period, time.Since(began), "reservations count, but not for long")
	})
}
