package bench

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/headrace/headrace/dataflow"
	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/pool"
)

// BenchmarkDataflow sends records from a source through a relay to a sink, as a dataflow
// with its default checkpoints, and in the same loops on bare writers and gates. The source
// writes bursts, so that the loops set the pace, and calls Ready between two.
func BenchmarkDataflow(b *testing.B) {
	for _, size := range []int{16, 256} {
		b.Run(fmt.Sprint(size, "B/impl=dataflow"), func(b *testing.B) { benchmarkDataflow(b, make([]byte, size), false) })
		b.Run(fmt.Sprint(size, "B/impl=by-hand"), func(b *testing.B) { benchmarkByHand(b, make([]byte, size)) })
		b.Run(fmt.Sprint(size, "B/impl=batch"), func(b *testing.B) { benchmarkDataflow(b, make([]byte, size), true) })
	}
}

func writeBurst(ctx context.Context, out *exchange.Writer, record []byte, left int) error {
	return out.Burst(func() (err error) {
		for i := 0; i < min(left, writeBatch) && err == nil; i++ {
			err = out.Write(ctx, 0, record)
		}
		return err
	})
}

// BenchmarkDataflowReady times what a source pays for each point at which it can take a checkpoint.
func BenchmarkDataflowReady(b *testing.B) {
	graph := failoverBuild(b, failoverChain{operators: 2, width: 1, pattern: failover.AllToAll, exchange: failover.Pipelined}.builder())
	job, err := dataflow.New(graph, dataflow.Operators{
		"op0": dataflow.Stateful(func(ctx context.Context, t *dataflow.Task, _ *int) (err error) {
			for i := 0; i < b.N && err == nil; i++ {
				err = t.Ready(ctx)
			}
			return err
		}, nil),
		"op1": keyedCounter("", nil),
	}, dataflow.DefaultConfig())
	require.NoError(b, err)
	require.NoError(b, job.Run(b.Context(), nil))
}

func benchmarkDataflow(b *testing.B, record []byte, batch bool) {
	b.ReportAllocs()
	config, read := dataflow.DefaultConfig(), 0
	config.Batch, config.Spill.Folders = batch, []string{b.TempDir()}
	graph := failoverBuild(b, failoverChain{operators: 3, width: 1, pattern: failover.AllToAll, exchange: failover.Pipelined}.builder())
	job, err := dataflow.New(graph, dataflow.Operators{
		"op0": dataflow.Stateful(func(ctx context.Context, t *dataflow.Task, sent *int) error {
			for out := t.Output("op1"); *sent < b.N; *sent += writeBatch {
				if err := t.Ready(ctx); err != nil {
					return err
				}
				if err := writeBurst(ctx, out, record, b.N-*sent); err != nil {
					return err
				}
			}
			return nil
		}, nil),
		"op1": dataflow.Stateless(func(ctx context.Context, t *dataflow.Task) error {
			out := t.Output("op2")
			for record, err := range t.Records(ctx) {
				if err != nil {
					return err
				}
				if err := out.Write(ctx, 0, record); err != nil {
					return err
				}
			}
			return nil
		}),
		"op2": dataflow.Stateless(func(ctx context.Context, t *dataflow.Task) error {
			count := 0
			for _, err := range t.Records(ctx) {
				if err != nil {
					return err
				}
				count++
			}
			read = count
			return nil
		}),
	}, config)
	require.NoError(b, err)
	require.NoError(b, job.Run(b.Context(), nil))
	require.Equal(b, b.N, read)
}

func benchmarkByHand(b *testing.B, record []byte) {
	b.ReportAllocs()
	budget, err := pool.NewGlobal(pool.DefaultConfig())
	require.NoError(b, err)
	source, relayIn, err := exchange.Connect(budget, exchange.AllToAll(1, 1), exchange.DefaultConfig())
	require.NoError(b, err)
	relayOut, sink, err := exchange.Connect(budget, exchange.AllToAll(1, 1), exchange.DefaultConfig())
	require.NoError(b, err)
	tasks, ctx := errgroup.WithContext(b.Context())
	tasks.Go(func() error {
		out := source[0]
		for sent := 0; sent < b.N; sent += writeBatch {
			if err := writeBurst(ctx, out, record, b.N-sent); err != nil {
				return err
			}
		}
		return out.Finish()
	})
	tasks.Go(func() error {
		out := relayOut[0]
		for record, err := range relayIn[0].Records(ctx, out) {
			if err != nil {
				return err
			}
			if err := out.Write(ctx, 0, record); err != nil {
				return err
			}
		}
		return out.Finish()
	})
	read := 0
	tasks.Go(func() error {
		count := 0
		for _, err := range sink[0].Records(ctx) {
			if err != nil {
				return err
			}
			count++
		}
		read = count
		return nil
	})
	require.NoError(b, tasks.Wait())
	require.Equal(b, b.N, read)
	require.NoError(b, budget.Close())
}
