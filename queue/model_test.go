package queue_test

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/pool"
	"github.com/headrace/headrace/queue"
)

var modelSeeds = flag.Uint64("seeds", 30, "the number of seeds for the model test")

// Producers and consumers use every call at random, and give up at random. A lost
// wake-up leaves them all blocked, which synctest reports.
func TestAgainstAModel(t *testing.T) {
	for seed := range *modelSeeds {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { runModel(t, rand.New(rand.NewPCG(seed, 0))) })
		})
	}
}

// A model knows each record that may be in the queue.
type model struct {
	t      *testing.T
	budget *pool.Global
	q      subject
	bound  int64
	// ordered is set if there is one consumer, which sees each producer's records in order.
	ordered bool

	mu      sync.Mutex
	records map[int]*modelRecord
	latest  map[int]int // by producer, the id that was last delivered for the first time
	lent    int64       // bytes
}

type modelRecord struct {
	size, deliveries       int
	lent, committed, acked bool
}

const perProducer = 60

func runModel(t *testing.T, random *rand.Rand) {
	segmentSize := []int{64, 256, 1024}[random.IntN(3)]
	memory := int64([]int{2, 16, 128}[random.IntN(3)]) << 10
	m := &model{t: t, budget: newBudget(t, memory, segmentSize), records: map[int]*modelRecord{}, latest: map[int]int{}}
	m.q = []opener{openPlain, openPlain, openTyped}[random.IntN(3)](t, m.budget, func(c *queue.Config) {
		c.MaxRecordSize = int(memory) / []int{2, 8, 16}[random.IntN(3)]
		c.Debloat.Enabled, c.Debloat.StartingBufferSize, c.Debloat.MinBufferSize = random.IntN(4) == 0, 64, 16
		c.Debloat.Target, c.Debloat.Period = 10*time.Millisecond, 2*time.Millisecond
	})
	m.bound = memory + int64(m.q.MaxRecordSize()) + 128
	fork := func() *rand.Rand { return rand.New(rand.NewPCG(random.Uint64(), 0)) }

	var producers, others sync.WaitGroup
	for p := range 1 + random.IntN(8) {
		random := fork()
		producers.Go(func() { m.produce(p, random) })
	}
	consumers := 1 + random.IntN(4)
	m.ordered = consumers == 1
	for range consumers {
		random := fork()
		others.Go(func() { m.consume(random, &others) })
	}
	closeEarly := random.IntN(5) == 0
	if closeEarly {
		time.Sleep(time.Duration(random.IntN(50)) * time.Millisecond)
		m.q.Close()
	}
	producers.Wait()
	m.q.Finish()
	others.Wait()

	var committed, acked int64
	for id, r := range m.records {
		require.True(t, r.committed || r.deliveries == 0, "%d was refused, and yet delivered", id)
		require.True(t, closeEarly || r.committed == r.acked, "%d was lost", id)
		committed, acked = committed+count(r.committed), acked+count(r.acked)
	}
	stats := m.q.Stats()
	assert.Equal(t, []int64{committed, acked}, []int64{stats.Records, stats.Acked})
	if left := int64(m.q.Close()); closeEarly {
		assert.GreaterOrEqual(t, left, committed-acked)
	} else {
		assert.Zero(t, left+stats.QueuedBytes+stats.UnackedBytes+stats.ReservedBytes+int64(stats.OldestAge)+int64(stats.Waiting))
	}
}

func count(b bool) int64 {
	if b {
		return 1
	}
	return 0
}

func pause(random *rand.Rand) {
	if random.IntN(4) == 0 {
		time.Sleep(time.Duration(random.IntN(4)) * time.Millisecond)
	}
}

// impatient returns a context that may end soon, at the same instant as other events.
func impatient(random *rand.Rand) (context.Context, context.CancelFunc) {
	if random.IntN(3) > 0 {
		return context.Background(), func() {}
	}
	return context.WithTimeout(context.Background(), time.Duration(random.IntN(3))*time.Millisecond)
}

func (m *model) produce(producer int, random *rand.Rand) {
	for i := range perProducer {
		id, size := producer*perProducer+i, 4+random.IntN(m.q.MaxRecordSize()-3)>>random.IntN(8)
		r := &modelRecord{size: size}
		m.mu.Lock()
		m.records[id] = r
		m.mu.Unlock()

		err := m.offer(record(id, size), random)
		assert.True(m.t, err == nil || errors.Is(err, queue.ErrWouldBlock) || errors.Is(err, queue.ErrClosed) ||
			errors.Is(err, context.DeadlineExceeded), "%v", err)
		m.mu.Lock()
		r.committed = err == nil
		m.mu.Unlock()
		pause(random)
	}
}

// offer tries once, and may fail.
func (m *model) offer(body []byte, random *rand.Rand) error {
	ctx, cancel := impatient(random)
	defer cancel()
	q, canReserve := m.q.(plain)
	switch how := random.IntN(8); {
	case how == 0:
		return m.q.TryPut(body)
	case how == 1:
		return m.q.Put(ctx, body)
	case how == 2 && canReserve:
		r, err := q.Reserve(ctx, reservationFor(q, body, random))
		if err != nil {
			return err
		}
		defer r.Abort()
		_, err = r.Write(body)
		pause(random)
		return errors.Join(err, queue.ErrWouldBlock)
	}
	return putAnyhow(m.q, body, random)
}

func reservationFor(q subject, body []byte, random *rand.Rand) int64 {
	return int64([]int{len(body), queue.UnknownSize, len(body) + random.IntN(q.MaxRecordSize()-len(body)+1)}[random.IntN(3)])
}

// putAnyhow waits until the record is in, in one of the ways that there are.
func putAnyhow(q subject, body []byte, random *rand.Rand) error {
	reserver, canReserve := q.(plain)
	switch how := random.IntN(4); {
	case how == 0:
		for {
			<-q.Available(len(body))
			if err := q.TryPut(body); !errors.Is(err, queue.ErrWouldBlock) {
				return err
			}
		}
	case how == 1 || !canReserve:
		return q.Put(context.Background(), body)
	}
	r, err := reserver.Reserve(context.Background(), reservationFor(q, body, random))
	if err != nil {
		return err
	}
	defer r.Abort()
	half := random.IntN(len(body) + 1)
	if _, err := r.Write(body[:half]); err != nil {
		return err
	}
	pause(random)
	if _, err := r.ReadFrom(bytes.NewReader(body[half:])); err != nil {
		return err
	}
	return r.Commit()
}

func (m *model) consume(random *rand.Rand, helpers *sync.WaitGroup) {
	for {
		batch, err := m.fetch(random)
		if err == io.EOF || errors.Is(err, queue.ErrClosed) { //nolint:errorlint // never wrapped
			return
		}
		for _, d := range batch {
			m.lend(d)
		}
		pause(random)
		if random.IntN(4) == 0 {
			for _, d := range batch {
				m.answer(d, true)
			}
			m.q.ackBatch(batch)
			continue
		}
		for _, d := range batch {
			ack, answer := random.IntN(5) > 0, d.Nack
			if ack {
				answer = d.Ack
			}
			// Some are answered much later, by another goroutine.
			if delay := time.Duration(random.IntN(300)) * time.Millisecond; random.IntN(6) == 0 {
				helpers.Go(func() { time.Sleep(delay); m.answer(d, ack); answer() })
			} else {
				m.answer(d, ack)
				answer()
			}
		}
	}
}

func (m *model) fetch(random *rand.Rand) ([]delivery, error) {
	ctx, cancel := impatient(random)
	defer cancel()
	var d delivery
	var err error
	switch random.IntN(3) {
	case 0:
		return m.q.takeBatch(ctx, 1+random.IntN(8))
	case 1:
		<-m.q.Ready()
		d, err = m.q.tryTake()
	default:
		d, err = m.q.take(ctx)
	}
	if err != nil {
		return nil, err
	}
	return []delivery{d}, nil
}

func (m *model) lend(d delivery) {
	stats, budget := m.q.Stats(), m.budget.Stats()
	assert.LessOrEqual(m.t, stats.QueuedBytes+stats.UnackedBytes+stats.ReservedBytes, m.bound)
	assert.LessOrEqual(m.t, int64(budget.Allocated*budget.SegmentSize)+budget.Leased+budget.Charged, m.bound)

	m.mu.Lock()
	defer m.mu.Unlock()
	id := idOf(d)
	r := m.records[id]
	assert.False(m.t, r.lent || r.acked, "%d is delivered twice", id)
	r.lent, r.deliveries = true, r.deliveries+1
	assert.Equal(m.t, r.deliveries, d.Deliveries())
	if m.ordered && r.deliveries == 1 {
		assert.GreaterOrEqual(m.t, id, m.latest[id/perProducer])
		m.latest[id/perProducer] = id
	}
	m.lent += int64(r.size)
	assert.LessOrEqual(m.t, m.lent, m.bound)
}

// answer comes just before the Ack or Nack, when the record's bytes must still be whole.
func (m *model) answer(d delivery, ack bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	id := idOf(d)
	r := m.records[id]
	assert.True(m.t, bytes.Equal(record(id, r.size), d.Bytes()), "%d has changed", id)
	r.lent, r.acked = false, ack
	m.lent -= int64(r.size)
}
