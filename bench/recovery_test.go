package bench

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/checkpoint"
	"github.com/headrace/headrace/dataflow"
	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/failover/supervisor"
	"github.com/headrace/headrace/restart"
)

// BenchmarkRecovery times a task's failure, until every counter of the next attempt has
// its state back and has read a record. The job is that of Flink's RecoveryBench: four
// sources that write a record each millisecond, four counters, a checkpoint in a folder
// every 200 ms, and no restart delay. first-ns/op ends with the first counter's record.
func BenchmarkRecovery(b *testing.B) {
	b.Run("task/impl=headrace", func(b *testing.B) {
		const parallelism = 4
		config := dataflow.DefaultConfig()
		config.Checkpoint.Interval = 200 * time.Millisecond
		config.Supervisor.Strategy = restart.FixedDelay{Attempts: restart.Unlimited}
		config.Supervisor.OnEvent = func(supervisor.Event) {}
		var fail atomic.Bool
		failed, flowing := make(chan time.Time, 1), make(chan time.Time, parallelism)
		startKeyedJob(b, parallelism, config, pacedSource(time.Millisecond), keyedCounter("", func(t *dataflow.Task, first bool, keys int) error {
			switch {
			case first && t.Attempt > 1 && keys == 0:
				b.Error("the state was not restored")
				fallthrough
			case first && t.Attempt > 1:
				flowing <- time.Now()
			case t.Index == 0 && fail.Swap(false):
				failed <- time.Now()
				return errors.New("on purpose")
			}
			return nil
		}))
		var first, all time.Duration
		for b.Loop() {
			time.Sleep(500*time.Millisecond + rand.N(200*time.Millisecond))
			fail.Store(true)
			failure := <-failed
			first += (<-flowing).Sub(failure)
			for range parallelism - 2 {
				<-flowing
			}
			all += (<-flowing).Sub(failure)
		}
		b.ReportMetric(float64(all)/float64(b.N), "ns/op")
		b.ReportMetric(float64(first)/float64(b.N), "first-ns/op")
	})
	b.Run("worker/impl=headrace", recoverWorker)
}

// startKeyedJob runs a chain of operators, joined all-to-all, until the benchmark ends.
func startKeyedJob(b *testing.B, parallelism int, config dataflow.Config, chain ...dataflow.Operator) *dataflow.Job {
	operators := dataflow.Operators{}
	for i, operator := range chain {
		operators[fmt.Sprint("op", i)] = operator
	}
	graph := failoverBuild(b, failoverChain{operators: len(chain), width: parallelism, pattern: failover.AllToAll, exchange: failover.Pipelined}.builder())
	job, err := dataflow.New(graph, operators, config)
	require.NoError(b, err)
	folder, err := checkpoint.OpenFolder(b.TempDir())
	require.NoError(b, err)
	result := make(chan error)
	go func() { result <- job.Run(b.Context(), folder) }()
	b.Cleanup(func() {
		require.ErrorIs(b, <-result, context.Canceled)
		require.NoError(b, folder.Close())
	})
	return job
}

const jobKeys = 1024

func writeKey(ctx context.Context, out *exchange.Writer, key uint64) error {
	record := binary.LittleEndian.AppendUint64(make([]byte, 0, 8), key%jobKeys)
	return out.Write(ctx, dataflow.Target(record, out.Targets()), record)
}

// pacedSource starts from 0 in each attempt, as Flink's does.
func pacedSource(pause time.Duration) dataflow.Operator {
	return dataflow.Stateful(func(ctx context.Context, t *dataflow.Task, next *uint64) (err error) {
		for *next = 0; err == nil; *next++ {
			if err = writeKey(ctx, t.Output("op1"), *next); err == nil {
				_, _, err = t.Await(ctx, time.After(pause))
			}
		}
		return err
	}, nil)
}

// keyedCounter passes each record on under another key, if it has an output.
func keyedCounter(to string, before func(t *dataflow.Task, first bool, keys int) error) dataflow.Operator {
	return dataflow.Stateful(func(ctx context.Context, t *dataflow.Task, counts *map[uint64]int64) error {
		first := true
		for record, err := range t.Records(ctx) {
			if err == nil && before != nil {
				err, first = before(t, first, len(*counts)), false
			}
			if err == nil && to != "" {
				err = writeKey(ctx, t.Output(to), binary.LittleEndian.Uint64(record)*31+7)
			}
			if err != nil {
				return err
			}
			(*counts)[binary.LittleEndian.Uint64(record)]++
		}
		return nil
	}, nil)
}
