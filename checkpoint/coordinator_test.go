package checkpoint

import (
	"context"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/internal/logtest"
	"github.com/headrace/headrace/restart"
)

// obedient coordinates one task, which reports as soon as it is triggered.
type obedient struct {
	*Coordinator
	mu      sync.Mutex
	commits []uint64
}

func newObedient(t *testing.T, store Store) *obedient {
	o := &obedient{}
	var err error
	o.Coordinator, err = NewCoordinator(t.Context(), store, chain(t, "a1"), DefaultConfig(), func(order Order) {
		if order.Kind == Trigger {
			assert.NoError(t, o.Tell(Report{Operator: "a", Attempt: order.Attempt, Barrier: order.ID}))
			return
		}
		o.mu.Lock()
		defer o.mu.Unlock()
		o.commits = append(o.commits, order.ID)
	})
	require.NoError(t, err)
	_, err = o.Begin(t.Context(), 0, o.PriorAttempts()+1)
	require.NoError(t, err)
	return o
}

func (o *obedient) committed() []uint64 {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.commits
}

func (o *obedient) start(ctx context.Context) <-chan error {
	result := make(chan error, 1)
	go func() { result <- o.Run(ctx) }()
	synctest.Wait()
	return result
}

func TestCoordinatorTakesCheckpointsByTheClockAndOnRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memStore()
		o := newObedient(t, store)
		ctx, cancel := context.WithCancel(t.Context())
		result := o.start(ctx)
		time.Sleep(4500 * time.Millisecond)
		require.NoError(t, o.Take(ctx))
		assert.Equal(t, []uint64{1, 2, 3, 4, 5}, o.committed())
		require.NoError(t, o.Stop(ctx))
		time.Sleep(time.Hour)
		assert.Equal(t, Stats{Completed: 6, ID: 6}, o.Stats())
		names, err := store.List(ctx)
		require.NoError(t, err)
		assert.Len(t, names, 4, "the head, and three manifests")

		o.Cancel(0, 1)
		brief, stop := context.WithTimeout(ctx, sec)
		defer stop()
		assert.ErrorIs(t, o.Take(brief), context.DeadlineExceeded)
		assert.ErrorContains(t, o.End(ctx), "has not reported its final state")
		time.AfterFunc(sec, cancel)
		assert.ErrorContains(t, o.Take(t.Context()), "has stopped")
		assert.NoError(t, <-result)
	})
}

func TestAttemptNumbersGrowFromRunToRunWithoutACheckpoint(t *testing.T) {
	store := memStore()
	for run := range 3 {
		o := newObedient(t, store)
		assert.Equal(t, run, o.PriorAttempts())
		_, err := o.Begin(t.Context(), 0, run)
		assert.ErrorContains(t, err, "supervisor.Config.PriorAttempts")
	}
}

func TestStoreThatKeepsFailingIsReported(t *testing.T) {
	out := logtest.Capture(t)
	synctest.Test(t, func(t *testing.T) {
		disk := newMemDisk()
		o := newObedient(t, &Folder{disk: disk})
		disk.failWith(func(operation string) error { return map[string]error{"write": errBoom}[operation] })
		result := o.start(t.Context())
		err := o.Take(t.Context())
		assert.EqualError(t, err, "checkpoint 4 could not be saved: boom; that makes 4 in a row, which is more than checkpoint.Config.Tolerated")
		assert.Equal(t, err, <-result)
		assert.False(t, restart.IsPermanent(err))
		assert.Empty(t, o.committed())

		disk.failWith(nil)
		ctx, cancel := context.WithCancel(t.Context())
		result = o.start(ctx)
		time.Sleep(retryDelay)
		synctest.Wait()
		assert.Contains(t, o.committed(), uint64(1))
		cancel()
		assert.NoError(t, <-result)
	})
	assert.Equal(t, 3, strings.Count(out.String(), `level=WARN msg="checkpoint failed"`))
}
