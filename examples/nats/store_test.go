package main

import (
	"context"
	"errors"
	"maps"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/checkpoint"
	"github.com/headrace/headrace/dataflow"
)

func (r *rig) useFolder(path string) {
	folder, err := checkpoint.OpenFolder(path)
	require.NoError(r, err)
	r.Cleanup(func() { folder.Close() })
	r.folder, r.service.store = path, folder
}

// resume runs a job with the service's states but no broker, lets it change the
// position, and stores that. It returns the totals that it found.
func (r *rig) resume(counters int, change func(*position)) totals {
	graph, err := newGraph(counters)
	require.NoError(r, err)
	var mu sync.Mutex
	found := totals{}
	source := func(ctx context.Context, t *dataflow.Task, at *position) error {
		change(at)
		_, _, err := t.Await(ctx, make(chan struct{}))
		return err
	}
	count := func(ctx context.Context, t *dataflow.Task, state *totals) error {
		mu.Lock()
		maps.Copy(found, *state)
		mu.Unlock()
		for _, err := range t.Records(ctx) {
			return err
		}
		return nil
	}
	discard := func(context.Context, *dataflow.Task, string) error { return nil }
	job, err := dataflow.New(graph, dataflow.Operators{
		"source": dataflow.Stateful(source, nil).WithCommit(discard),
		"count":  dataflow.Stateful(count, takeShare).WithCommit(discard),
	}, dataflow.DefaultConfig())
	require.NoError(r, err)
	stopped := make(chan error, 1)
	go func() { stopped <- job.Stop(r.ctx) }()
	require.ErrorIs(r, job.Run(r.ctx, r.service.store), dataflow.ErrStopped)
	require.NoError(r, <-stopped)
	return found
}

func (r *rig) storedTotals() totals { return r.resume(parallelism, func(*position) {}) }

// A watchedStore lets a test step in where a checkpoint becomes durable.
type watchedStore struct {
	checkpoint.Store
	around func(store func() error) error
}

func (s watchedStore) SetHead(ctx context.Context, head []byte) error {
	return s.around(func() error { return s.Store.SetHead(ctx, head) })
}

func (r *rig) countProcessed() *atomic.Int64 {
	processed := new(atomic.Int64)
	r.service.process = func(message) error { processed.Add(1); return nil }
	return processed
}

func TestNothingIsAcknowledgedUntilACheckpointIsStored(t *testing.T) {
	r := newRig(t)
	processed, stall := r.countProcessed(), make(chan struct{})
	resume := sync.OnceFunc(func() { close(stall) })
	defer resume()
	r.service.store = watchedStore{r.service.store, func(store func() error) error {
		if processed.Load() > 0 {
			<-stall
		}
		return store()
	}}
	r.publish(0, 500)
	r.start()
	r.awaitSum(500, "headrace_gate_records_total")
	time.Sleep(5 * r.service.settings.CheckpointInterval)
	require.Equal(t, 500, r.consumerInfo().NumAckPending)
	require.Empty(t, r.service.report.read())
	resume()
	r.requireCountedOnce()
}

// The process dies after it has stored a checkpoint, and before it acknowledges.
func TestCheckpointedMessagesAreSkippedAndAcknowledged(t *testing.T) {
	r := newRig(t)
	processed, folder, errDied := r.countProcessed(), r.service.store, errors.New("died")
	ctx, die := context.WithCancelCause(r.ctx)
	r.service.store = watchedStore{folder, func(store func() error) error {
		dies := processed.Load() > 0
		if err := store(); err != nil || !dies {
			return err
		}
		die(errDied)
		return errDied
	}}
	r.publish(0, 300)
	require.ErrorIs(t, r.service.run(ctx, r.listen()), errDied)
	require.EqualValues(t, 300, r.streamInfo().State.Msgs)

	r.service.store = folder
	stored := r.storedTotals().messages()
	processed.Store(0)
	r.publish(300, 500)
	r.countAll()
	require.Equal(t, 500-stored, processed.Load())
}

func TestTotalsSurviveAnotherParallelism(t *testing.T) {
	r := newRig(t)
	r.publish(0, 300)
	r.countAll()
	require.Equal(t, r.sent, r.resume(parallelism-1, func(*position) {}))
	r.publish(300, 500)
	r.countAll()
}
