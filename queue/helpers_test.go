package queue_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/headrace/headrace/internal/signal"
	"github.com/headrace/headrace/pool"
	"github.com/headrace/headrace/queue"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	segment = 1 << 10
	// A test's budget has 256 segments, of which 16 are headroom.
	memory   = 256 * segment
	headroom = memory / 16
)

// newBudget returns a budget that must be whole again when the test ends.
func newBudget(t testing.TB, memory int64, segmentSize int) *pool.Global {
	t.Helper()
	config := pool.DefaultConfig()
	config.Memory, config.SegmentSize = memory, segmentSize
	budget, err := pool.NewGlobal(config)
	require.NoError(t, err)
	t.Cleanup(func() {
		stats := budget.Stats()
		require.NoError(t, budget.Close())
		require.Zero(t, stats.Held)
		require.Zero(t, stats.Charged)
	})
	return budget
}

func smallBudget(t testing.TB) *pool.Global { return newBudget(t, memory, segment) }

type option func(*queue.Config)

func maxRecordSize(n int) option { return func(c *queue.Config) { c.MaxRecordSize = n } }

func configOf(options ...option) queue.Config {
	config := queue.DefaultConfig()
	for _, option := range options {
		option(&config)
	}
	return config
}

func newQueue(t testing.TB, budget *pool.Global, options ...option) *queue.Queue {
	t.Helper()
	q, err := queue.New(budget, configOf(options...))
	require.NoError(t, err)
	t.Cleanup(func() { q.Close() })
	return q
}

// A delivery is a Record or an Item.
type delivery interface {
	Bytes() []byte
	Deliveries() int
	Ack()
	Nack()
}

// A subject is either form of queue, holding bytes.
type subject interface {
	Put(context.Context, []byte) error
	TryPut([]byte) error
	Available(int) <-chan struct{}
	Ready() <-chan struct{}
	MaxRecordSize() int
	Stats() queue.Stats
	Finish()
	Close() int

	take(context.Context) (delivery, error)
	tryTake() (delivery, error)
	takeBatch(ctx context.Context, n int) ([]delivery, error)
	ackBatch([]delivery)
}

type plain struct{ *queue.Queue }

func (q plain) take(ctx context.Context) (delivery, error) { return q.Take(ctx) }
func (q plain) tryTake() (delivery, error)                 { return q.TryTake() }

func (q plain) takeBatch(ctx context.Context, n int) ([]delivery, error) {
	batch := make([]queue.Record, n)
	n, err := q.TakeBatch(ctx, batch)
	return convert(batch[:n], func(r queue.Record) delivery { return r }), err
}

func (q plain) ackBatch(batch []delivery) {
	q.AckBatch(convert(batch, func(d delivery) queue.Record { return d.(queue.Record) }))
}

type typed struct{ *queue.Typed[[]byte] }

type item struct{ queue.Item[[]byte] }

func (i item) Bytes() []byte { return i.Value() }

func (q typed) take(ctx context.Context) (delivery, error) {
	i, err := q.Take(ctx)
	return item{i}, err
}

func (q typed) tryTake() (delivery, error) {
	i, err := q.TryTake()
	return item{i}, err
}

func (q typed) takeBatch(ctx context.Context, n int) ([]delivery, error) {
	batch := make([]queue.Item[[]byte], n)
	n, err := q.TakeBatch(ctx, batch)
	return convert(batch[:n], func(i queue.Item[[]byte]) delivery { return item{i} }), err
}

func (q typed) ackBatch(batch []delivery) {
	q.AckBatch(convert(batch, func(d delivery) queue.Item[[]byte] { return d.(item).Item }))
}

func convert[A, B any](from []A, f func(A) B) (to []B) {
	for _, a := range from {
		to = append(to, f(a))
	}
	return to
}

type opener func(t testing.TB, budget *pool.Global, options ...option) subject

func openPlain(t testing.TB, budget *pool.Global, options ...option) subject {
	return plain{newQueue(t, budget, options...)}
}

func openTyped(t testing.TB, budget *pool.Global, options ...option) subject {
	q, err := queue.NewTyped(budget, configOf(options...), func(b []byte) int { return len(b) })
	require.NoError(t, err)
	t.Cleanup(func() { q.Close() })
	return typed{q}
}

// inBothForms runs a test on a fake clock, once for each form of queue.
func inBothForms(t *testing.T, test func(t *testing.T, open opener)) {
	t.Run("Queue", func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, openPlain) }) })
	t.Run("Typed", func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, openTyped) }) })
}

var noise = func() []byte {
	noise := make([]byte, 6<<20)
	for i := 0; i < len(noise); i += 8 {
		binary.LittleEndian.PutUint64(noise[i:], uint64(i+1)*0x9E3779B97F4A7C15)
	}
	return noise
}()

// record returns bytes that differ for each id and begin with it, if there are four.
func record(id, size int) []byte {
	r := bytes.Clone(noise[id%4093:][:size])
	if size >= 4 {
		binary.LittleEndian.PutUint32(r, uint32(id))
	}
	return r
}

func idOf(d delivery) int { return int(binary.LittleEndian.Uint32(d.Bytes())) }

func mustPut(t testing.TB, q subject, id, size int) {
	t.Helper()
	require.NoError(t, q.TryPut(record(id, size)))
}

func mustTake(t testing.TB, q subject) delivery {
	t.Helper()
	d, err := q.tryTake()
	require.NoError(t, err)
	return d
}

// fill puts records until one is refused, and returns how many got in.
func fill(t testing.TB, q subject, size int) (n int) {
	t.Helper()
	for ; ; n++ {
		if err := q.TryPut(record(n, size)); err != nil {
			require.ErrorIs(t, err, queue.ErrWouldBlock)
			return n
		}
	}
}

// drain acknowledges all that is queued, and returns the ids.
func drain(q subject) (ids []int) {
	for {
		d, err := q.tryTake()
		if err != nil {
			return ids
		}
		ids = append(ids, idOf(d))
		d.Ack()
	}
}

// A call runs in the background.
type call struct {
	done chan struct{}
	err  error
}

// start returns once f has returned or is blocked.
func start(f func() error) *call {
	c := &call{done: make(chan struct{})}
	go func() {
		defer close(c.done)
		c.err = f()
	}()
	synctest.Wait()
	return c
}

func startPut(ctx context.Context, q subject, id, size int) *call {
	return start(func() error { return q.Put(ctx, record(id, size)) })
}

func startTake(ctx context.Context, q subject) *call {
	return start(func() error {
		d, err := q.take(ctx)
		if err == nil {
			d.Ack()
		}
		return err
	})
}

func isClosed(c <-chan struct{}) bool {
	synctest.Wait()
	return signal.Poll(c)
}

func (c *call) isBlocked() bool { return !isClosed(c.done) }

// result fails the test unless the call has returned.
func (c *call) result(t testing.TB) error {
	t.Helper()
	require.False(t, c.isBlocked(), "the call is still blocked")
	return c.err
}
