package pool_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/headrace/headrace/buffer"
	"github.com/headrace/headrace/pool"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	segmentSize    = 64
	requestTimeout = 30 * time.Second
)

func budgetConfig(segments int) pool.Config {
	return pool.Config{Memory: int64(segments) * segmentSize, SegmentSize: segmentSize, RequestTimeout: requestTimeout}
}

func newBudget(t *testing.T, segments int) *pool.Global {
	t.Helper()
	budget, err := pool.NewGlobal(budgetConfig(segments))
	require.NoError(t, err)
	return budget
}

func open(t *testing.T, budget *pool.Global, config pool.LocalConfig) *pool.Local {
	t.Helper()
	local, err := budget.NewLocal(config)
	require.NoError(t, err)
	return local
}

func share(required, most int) pool.Share { return pool.Share{Required: required, Max: most} }

// sized configures a pool without overdraft or subpartitions.
func sized(required, most int) pool.LocalConfig {
	return pool.LocalConfig{Share: share(required, most)}
}

// borrowing configures a pool of a fixed size with overdraft.
func borrowing(size, overdraft int) pool.LocalConfig {
	return pool.LocalConfig{Share: share(size, size), Overdraft: overdraft}
}

func take(t *testing.T, local *pool.Local, n int) []buffer.Buffer {
	t.Helper()
	held := make([]buffer.Buffer, n)
	for i := range held {
		var err error
		if held[i], err = local.TryGet(); err != nil {
			t.Fatalf("buffer %d of %d: %v", i+1, n, err)
		}
	}
	return held
}

// drain takes buffers until the pool refuses.
func drain(t *testing.T, local *pool.Local) (held []buffer.Buffer) {
	t.Helper()
	for {
		b, err := local.TryGet()
		if err != nil {
			require.ErrorIs(t, err, pool.ErrExhausted)
			return held
		}
		held = append(held, b)
	}
}

func release(held ...buffer.Buffer) {
	for _, b := range held {
		b.Release()
	}
}

func tryErr(local *pool.Local) error {
	_, err := local.TryGet()
	return err
}

func isReady(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// A waiter is a call of Get on a goroutine of a synctest bubble.
type waiter struct {
	done   chan struct{}
	buffer buffer.Buffer
	err    error
}

// startWaiter returns once Get has blocked, and fails if it does not.
func startWaiter(ctx context.Context, t *testing.T, local *pool.Local) *waiter {
	t.Helper()
	w := &waiter{done: make(chan struct{})}
	go func() {
		defer close(w.done)
		w.buffer, w.err = local.Get(ctx)
	}()
	require.True(t, w.isWaiting(), "Get did not wait")
	return w
}

func (w *waiter) isWaiting() bool {
	synctest.Wait()
	return !isReady(w.done)
}

// requireResult checks that Get has ended with want, and no time has had to pass.
func (w *waiter) requireResult(t *testing.T, want error) {
	t.Helper()
	require.False(t, w.isWaiting(), "Get still waits")
	require.ErrorIs(t, w.err, want)
}

func tryGetN(local *pool.Local, n int) error { return local.TryGetN(make([]buffer.Buffer, n)) }
