package supervisor_test

import (
	"context"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/failover/supervisor"
	xt "github.com/headrace/headrace/internal/exchangetest"
	"github.com/headrace/headrace/pool"
	"github.com/headrace/headrace/restart"
)

// runPair runs a writing and a reading task, without restarts, for at most a minute.
func runPair[W, R io.Closer](
	t *testing.T, connect func(int, int) ([]W, []R, error), write func(context.Context, W) error, read func(context.Context, R) error,
) error {
	var b failover.Builder
	b.Operator("write", 1)
	b.Operator("read", 1)
	edge := b.Connect("write", "read", failover.Pointwise, failover.Pipelined)
	graph, err := b.Build()
	require.NoError(t, err)
	config := supervisor.DefaultConfig()
	config.Strategy = restart.None{}
	job, err := supervisor.New(graph, func(_ context.Context, region *supervisor.RegionAttempt) (supervisor.Tasks, error) {
		writers, readers, err := supervisor.Wire(region, edge, connect)
		return supervisor.Tasks{
			"write": func(ctx context.Context, _ supervisor.Attempt) error { return write(ctx, writers[0]) },
			"read":  func(ctx context.Context, _ supervisor.Attempt) error { return read(ctx, readers[0]) },
		}, err
	}, config)
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	return job.Run(ctx)
}

func TestTaskThatReturnsLeavesNoNeighbourWaiting(t *testing.T) {
	finish := (*exchange.Writer).Finish
	for name, c := range map[string]struct {
		writes, reads int
		end           func(*exchange.Writer) error
		want          string
	}{
		"no Finish":    {5, 6, func(*exchange.Writer) error { return nil }, "read[0]: the channel's writer went away: closed before Finish"},
		"early reader": {1000, 1, finish, "write[0]: the channel's reader went away: closed before the end of the stream"},
		"failure":      {5, 6, func(*exchange.Writer) error { return errBoom }, "write[0]: boom"},
		"late reader":  {5, 5, finish, ""},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				start, stream := time.Now(), xt.Stream{Size: 100}
				err := runPair(t, exchange.Connector(xt.Budget(t, 64, 256), exchange.DefaultConfig()),
					func(ctx context.Context, w *exchange.Writer) error {
						if err := stream.Write(ctx, w, 0, c.writes); err != nil {
							return err
						}
						return c.end(w)
					},
					func(ctx context.Context, g *exchange.Gate) (err error) {
						time.Sleep(sec)
						for i := 0; i < c.reads && err == nil; i++ {
							_, err = g.Read(ctx)
						}
						return err
					})
				if c.want == "" {
					require.NoError(t, err)
				} else {
					require.ErrorContains(t, err, c.want)
				}
				assert.Equal(t, sec, time.Since(start))
			})
		})
	}
}

type closeFunc func() error

func (f closeFunc) Close() error { return f() }

func TestWiredEndIsClosedEarlyOnlyAfterSuccess(t *testing.T) {
	for want, c := range map[string]struct {
		result   error
		closedAt time.Duration
	}{
		"write[0]: closing a wired end: other": {nil, 0},
		"write[0]: boom":                       {errBoom, sec},
	} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			var closedAt []time.Duration
			writer := closeFunc(func() error { closedAt = append(closedAt, time.Since(start)); return errOther })
			err := runPair(t,
				func(int, int) (_, _ []closeFunc, _ error) {
					return []closeFunc{writer}, []closeFunc{func() error { return nil }}, nil
				},
				func(context.Context, closeFunc) error { return c.result },
				func(context.Context, closeFunc) error { time.Sleep(sec); return nil })
			require.ErrorContains(t, err, want)
			assert.Equal(t, []time.Duration{c.closedAt}, closedAt)
		})
	}
}

func TestRegionWhoseEdgesCanNeverFitEndsTheJob(t *testing.T) {
	const each = 40 * 32 << 10 // 1.25 MiB
	var b failover.Builder
	b.Operator("a", 8)
	b.Operator("b", 4)
	b.Operator("c", 36)
	edges := []failover.Edge{
		b.Connect("a", "b", failover.AllToAll, failover.Pipelined), b.Connect("b", "c", failover.Pointwise, failover.Pipelined),
	}
	graph, err := b.Build()
	require.NoError(t, err)
	newBudget := func(memory int64) *pool.Global {
		config := pool.DefaultConfig()
		config.Memory = memory
		budget, err := pool.NewGlobal(config)
		require.NoError(t, err)
		return budget
	}
	// run returns the outcome of wiring each edge on its budget, with one restart.
	run := func(budgets ...*pool.Global) (restarts int, _ error) {
		config := supervisor.DefaultConfig()
		config.Strategy, config.OnEvent = restart.FixedDelay{Attempts: 1}, func(supervisor.Event) {}
		job, err := supervisor.New(graph, func(_ context.Context, region *supervisor.RegionAttempt) (supervisor.Tasks, error) {
			for i, edge := range edges {
				if _, _, err := supervisor.Wire(region, edge, exchange.Connector(budgets[i], exchange.DefaultConfig())); err != nil {
					return nil, err
				}
			}
			return nil, restart.Permanent(io.EOF)
		}, config)
		require.NoError(t, err)
		err = job.Run(t.Context())
		return job.Stats().Restarts, err
	}
	for _, memory := range []int64{1 << 20, each, 2 << 20, 2*each - 1} {
		budget := newBudget(memory)
		restarts, err := run(budget, budget)
		require.ErrorAs(t, err, new(*pool.ShortageError))
		require.ErrorContains(t, err, "at least 2621440 bytes", memory)
		require.Zero(t, restarts, memory)
	}
	enough := newBudget(2 * each)
	_, err = run(enough, enough)
	require.ErrorIs(t, err, io.EOF)

	// A neighbour may yet go away.
	crowded := newBudget(each)
	for _, budget := range []*pool.Global{enough, crowded} {
		_, err = budget.Guarantee(1)
		require.NoError(t, err)
	}
	for _, second := range []*pool.Global{enough, crowded} {
		restarts, err := run(enough, second)
		require.ErrorAs(t, err, new(*pool.ShortageError))
		require.Equal(t, 1, restarts)
	}
}
