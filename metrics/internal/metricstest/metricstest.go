// Package metricstest makes real objects for the tests of the registry and its exporters.
package metricstest

import (
	"context"
	"errors"
	"maps"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/exchange/remote"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/failover/supervisor"
	"github.com/headrace/headrace/metrics"
	"github.com/headrace/headrace/pool"
	"github.com/headrace/headrace/queue"
	"github.com/headrace/headrace/restart"
)

// Names are awkward for an exporter. No two may become the same.
var Names = []string{"", "a\xff", "a\xfe", "a\uFFFD", `"a\xff"`, `"\"a\\xff\""`, "x\"} 1\n# HELP \\", "größe\x00"}

// Registry returns an empty registry.
func Registry(t testing.TB, maxIndexes int) *metrics.Registry {
	registry, err := metrics.NewRegistry(metrics.Config{MaxIndexes: maxIndexes})
	require.NoError(t, err)
	return registry
}

// Budget returns a budget of 1 GiB in 32 KiB segments.
func Budget(t testing.TB) *pool.Global {
	config := pool.DefaultConfig()
	config.Memory = 1 << 30
	budget, err := pool.NewGlobal(config)
	require.NoError(t, err)
	return budget
}

// An Edge is the two sides of an edge, by task.
type Edge struct {
	Writers map[int]*exchange.Writer
	Gates   map[int]*exchange.Gate
}

// Connect makes an edge that flushes only when told to.
func Connect(t testing.TB, budget *pool.Global, shape exchange.Edge) Edge {
	config := exchange.DefaultConfig()
	config.FlushTimeout = exchange.NeverFlush
	writers, gates, err := exchange.Connect(budget, shape, config)
	require.NoError(t, err)
	return Edge{maps.Collect(slices.All(writers)), maps.Collect(slices.All(gates))}
}

// Pass sends records of 6 bytes, 10 with framing, from each writer to its first
// target, and reads them.
func (e Edge) Pass(t testing.TB, records int) {
	for _, w := range e.Writers {
		for range records {
			require.NoError(t, w.TryWrite(0, []byte("record")))
		}
		w.Flush()
	}
	for _, g := range e.Gates {
		var err error
		for err == nil {
			_, err = g.TryRead()
		}
		require.ErrorIs(t, err, exchange.ErrWouldBlock)
	}
}

// Close closes both sides.
func (e Edge) Close() {
	for _, w := range e.Writers {
		w.Close()
	}
	for _, g := range e.Gates {
		g.Close()
	}
}

// Conns returns the two ends of a connection in memory.
func Conns(t testing.TB, budget *pool.Global) (near, far *remote.Conn) {
	a, b := net.Pipe()
	opened := make(chan error)
	go func() {
		var err error
		far, err = remote.Open(t.Context(), b, budget, remote.DefaultConfig())
		opened <- err
	}()
	near, err := remote.Open(t.Context(), a, budget, remote.DefaultConfig())
	require.NoError(t, errors.Join(err, <-opened))
	return near, far
}

// Job returns a job of so many regions, each of which fails once and restarts after delay.
func Job(t testing.TB, regions int, delay time.Duration) *supervisor.Job {
	var b failover.Builder
	b.Operator("task", regions)
	graph, err := b.Build()
	require.NoError(t, err)
	config := supervisor.DefaultConfig()
	config.Strategy = restart.FixedDelay{Attempts: restart.Unlimited, Delay: delay}
	job, err := supervisor.New(graph, supervisor.Tasks{"task": func(_ context.Context, a supervisor.Attempt) error {
		if a.Number == 1 {
			return errors.New("crash")
		}
		return nil
	}}.SetUp, config)
	require.NoError(t, err)
	return job
}

// Everything watches an object of each type under a name until the test ends. The
// edge has two tasks a side, and each has passed 3 records.
func Everything(t testing.TB, registry *metrics.Registry, name string) {
	budget := Budget(t)
	local, err := budget.NewLocal(pool.DefaultLocalConfig(pool.Share{Required: 1, Max: 1}))
	require.NoError(t, err)
	q, err := queue.New(budget, queue.DefaultConfig())
	require.NoError(t, err)
	edge := Connect(t, budget, exchange.Pointwise(2, 2))
	edge.Pass(t, 3)
	near, far := Conns(t, budget)
	job := Job(t, 1, 0)
	require.NoError(t, job.Run(t.Context()))
	watches := []*metrics.Watch{
		registry.Dataflow(name, Dataflow(t)), registry.Budget(name, budget), registry.Pool(name, local), registry.Edge(name, edge.Writers, edge.Gates),
		registry.Conn(name, near), registry.Job(name, job), registry.Queue(name, q),
	}
	t.Cleanup(func() {
		for _, w := range watches {
			w.Close()
		}
		edge.Close()
		q.Close()
		require.NoError(t, errors.Join(near.Close(), far.Close(), budget.Close()))
	})
}
