package cluster_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/cluster"
	"github.com/headrace/headrace/cluster/internal/trial"
	"github.com/headrace/headrace/dataflow"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/restart"
)

func TestRegionKeepsItsMemoryOverARestart(t *testing.T) {
	r := newRig(t, trial.Shape{})
	r.settings.Pool.Memory, r.settings.Pool.Headroom = 10*32<<10, 0
	r.settings.Supervisor.Strategy = restart.FixedDelay{Attempts: 1, Delay: 200 * time.Millisecond}
	r.config.HandOver = 0
	got := make(chan int, 1)
	source := func(to string) dataflow.Operator {
		return dataflow.Stateful(func(ctx context.Context, t *dataflow.Task, _ *int) (err error) {
			for err == nil {
				if err = t.Ready(ctx); err == nil {
					err = t.Output(to).Write(ctx, 0, make([]byte, 1000))
				}
			}
			return err
		}, nil)
	}
	r.job = func(config dataflow.Config) (*dataflow.Job, error) {
		var b failover.Builder
		for _, n := range []string{"hoard", "stuck", "a", "b"} {
			b.Operator(n, 1)
		}
		b.Connect("hoard", "stuck", failover.AllToAll, failover.Pipelined)
		b.Connect("a", "b", failover.AllToAll, failover.Pipelined)
		graph, err := b.Build()
		require.NoError(t, err)
		return dataflow.New(graph, dataflow.Operators{"hoard": source("stuck"), "a": source("b"),
			"stuck": dataflow.Stateless(func(ctx context.Context, _ *dataflow.Task) error { <-ctx.Done(); return ctx.Err() }),
			"b": dataflow.Stateless(func(ctx context.Context, t *dataflow.Task) error {
				if t.Attempt == 1 {
					return errors.New("once")
				}
				for _, err := range t.Records(ctx) {
					if err != nil {
						return err
					}
					got <- 1
					break
				}
				<-ctx.Done()
				return ctx.Err()
			})}, config)
	}
	w := r.join()
	select {
	case <-got:
	case <-time.After(30 * time.Second):
		t.Errorf("no record: %+v", w.Stats().Budget)
	}
}

func TestWorkerWithAStoreOfItsOwnIsRefused(t *testing.T) {
	r := newRig(t, trial.Shape{Wide: 2})
	leader := r.start(1)[0]
	own := t.TempDir()
	r.store = cluster.SharedFolder(own)
	err := r.launch().result()
	require.ErrorIs(t, err, cluster.ErrRefused)
	require.ErrorContains(t, err, "the same Config.Store")
	require.Empty(t, listFiles(t, own))
	r.finish(leader)
}
