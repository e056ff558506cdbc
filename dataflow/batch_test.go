package dataflow_test

import (
	"context"
	"errors"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/dataflow"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/failover/supervisor"
)

func relayTo(to string) dataflow.Operator {
	return dataflow.Stateless(func(ctx context.Context, t *dataflow.Task) error {
		out := t.Output(to)
		return each(ctx, t, func(record []byte) error { return out.Write(ctx, dataflow.Target(record, out.Targets()), record) })
	})
}

func TestBatchModeRestartsOneTaskAndCommitsAtTheEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out outbox
		var job *dataflow.Job
		var partitions journal[int]
		config := testConfig(t)
		config.Batch = true
		config.Supervisor.OnEvent = func(event supervisor.Event) {
			_, lost := event.(supervisor.PartitionLost)
			require.False(t, lost, "a partition that is no longer needed is no loss")
		}
		job = newJob(t, "a:1 b:2 c:2 a>b b>c", dataflow.Operators{
			"a": numbers("b", 200, 0), "b": relayTo("c"),
			"c": out.sink(func(ctx context.Context, task *dataflow.Task) error {
				_ = sleep(ctx, config.Checkpoint.Interval)
				require.Empty(t, out.all())
				if partitions.add(job.Stats().Spill.Partitions); task.Index == 0 && task.Attempt == 1 {
					return errFault
				}
				return nil
			}),
		}, config)
		for _, edge := range job.Graph().Edges() {
			require.Equal(t, failover.Blocking, edge.Exchange)
		}
		require.NoError(t, job.Run(t.Context(), nil))
		require.ElementsMatch(t, upTo(200), out.all())
		require.Equal(t, 2, partitions.all()[0], "the source's file has gone by the time the last stage runs")
		var restarts []int
		for _, region := range job.Stats().Recovery.Regions {
			restarts = append(restarts, region.Restarts)
		}
		require.Equal(t, []int{0, 0, 0, 1, 0}, restarts)
		left, err := os.ReadDir(config.Spill.Folders[0])
		require.NoError(t, err)
		require.Empty(t, left)
	})
}

func TestTaskReadsAPipelinedInputThatItsBlockingOneWaitsFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		from := map[string]int{}
		job := newJob(t, "a:2 b:2 c:1 a-b a>c b|c", dataflow.Operators{
			"a": dataflow.Stateless(func(ctx context.Context, t *dataflow.Task) (err error) {
				for i := 0; i < 6000 && err == nil; i++ {
					err = t.Output([]string{"b", "c", "c"}[i%3]).Write(ctx, 0, []byte("far more than the buffers hold"))
				}
				return err
			}),
			"b": relayTo("c"),
			"c": dataflow.Stateless(func(ctx context.Context, t *dataflow.Task) error {
				return each(ctx, t, func([]byte) error { from[t.From()]++; return nil })
			}),
		}, testConfig(t))
		require.NoError(t, job.Run(t.Context(), nil))
		require.Equal(t, map[string]int{"a": 8000, "b": 4000}, from)
	})
}

func TestPauseOfAProducerMakesNoStoredRecordLate(t *testing.T) {
	source := dataflow.Stateless(func(ctx context.Context, t *dataflow.Task) (err error) {
		for at := int64(1); at < 200 && err == nil; at++ {
			err = errors.Join(t.Output("b").Write(ctx, 0, []byte{byte(at)}), t.Watermark(ctx, at), t.Idle(ctx), t.Watermark(ctx, at))
		}
		return errors.Join(err, t.Idle(ctx))
	})
	late := 0
	job := newJob(t, "a:3 b:1 a|b", dataflow.Operators{"a": source, "b": dataflow.Stateless(func(ctx context.Context, t *dataflow.Task) error {
		var mark int64
		t.Handle(dataflow.Handlers{Watermark: func(m int64) error { mark = m; return nil }})
		return each(ctx, t, func(record []byte) error {
			if int64(record[0]) <= mark {
				late++
			}
			return nil
		})
	})}, testConfig(t))
	require.NoError(t, job.Run(t.Context(), nil))
	require.Zero(t, late)
}

func TestShuffleIsFarLargerThanItsBudget(t *testing.T) {
	const records, size, budget = 16 << 10, 256, 256 << 10
	config := testConfig(t)
	config.Pool.SegmentSize, config.Pool.Memory = 8<<10, budget
	job := newJob(t, "a:4 b:4 a|b", dataflow.Operators{
		"a": dataflow.Stateless(func(ctx context.Context, t *dataflow.Task) (err error) {
			for i, record := 0, make([]byte, size); i < records && err == nil; i++ {
				err = t.Output("b").Write(ctx, i%4, record)
			}
			return err
		}),
		"b": dataflow.Stateless(discard),
	}, config)
	require.NoError(t, job.Run(t.Context(), nil))
	stats := job.Stats()
	for _, task := range stats.Tasks[4:] {
		require.EqualValues(t, records, task.Input.Records)
	}
	require.Greater(t, stats.Spill.BytesWritten, int64(64*budget))
	require.LessOrEqual(t, stats.Budget.PeakHeld*stats.Budget.SegmentSize, budget)
}

func TestStopLetsABatchJobThatHasEndedCommit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out outbox
		job := newJob(t, "a:1 b:1 a|b", dataflow.Operators{
			"a": numbers("b", 5, 0),
			"b": out.sink(nil).WithCommit(func(ctx context.Context, t *dataflow.Task, staged string) error {
				if err := sleep(ctx, time.Second); err != nil {
					return err
				}
				return out.commit(ctx, t, staged)
			}),
		}, testConfig(t))
		result := start(t, job, nil)
		synctest.Sleep(2500 * time.Millisecond)
		require.NoError(t, job.Stop(t.Context()))
		require.Equal(t, upTo(5), out.all())
		require.NoError(t, result())
	})
}
