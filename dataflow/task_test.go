package dataflow_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/dataflow"
)

func TestLoopTicksWhileIdleBusyOrBackPressured(t *testing.T) {
	for name, source := range map[string]dataflow.Operator{"idle": idle(nil), "busy": numbers("b", 1<<60, 0), "back-pressured": numbers("b", 1<<60, 0)} {
		synctest.Test(t, func(t *testing.T) {
			var ticks journal[time.Time]
			job := newJob(t, "a:1 b:1 c:1 a>b b>c", dataflow.Operators{
				"a": source,
				"b": dataflow.Stateless(func(ctx context.Context, t *dataflow.Task) error {
					t.Handle(dataflow.Handlers{TickEvery: time.Second, Tick: func() error { ticks.add(time.Now()); return nil }})
					return each(ctx, t, func(record []byte) error {
						if name == "busy" {
							return sleep(ctx, 3*time.Millisecond)
						}
						return t.Output("c").Write(ctx, 0, record)
					})
				}),
				"c": dataflow.Stateless(func(ctx context.Context, _ *dataflow.Task) error { return sleep(ctx, time.Hour) }),
			}, testConfig(t))
			start(t, job, nil)
			synctest.Sleep(5500 * time.Millisecond)
			require.Len(t, ticks.all(), 5, name)
		})
	}
}

func TestWatermarkIsTheLowestOfTheInputsThatAreActive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const isIdle, fails = -1, -2
		scripts := []chan int64{make(chan int64), make(chan int64), make(chan int64)}
		var seen journal[int64]
		job := newJob(t, "a:3 b:1 c:1 a>b b>c", dataflow.Operators{
			"a": dataflow.Stateful(func(ctx context.Context, t *dataflow.Task, _ *struct{}) error {
				for {
					mark, ok, err := t.Await(ctx, scripts[t.Index])
					switch {
					case !ok:
						return err
					case mark == fails:
						return errFault
					case mark == isIdle:
						err = t.Idle(ctx)
					default:
						err = t.Watermark(ctx, mark)
					}
					if err != nil {
						return err
					}
				}
			}, nil),
			"b": dataflow.Stateless(discard),
			"c": dataflow.Stateless(func(ctx context.Context, t *dataflow.Task) error {
				t.Handle(dataflow.Handlers{Watermark: func(mark int64) error { seen.add(mark); return nil }})
				return discard(ctx, t)
			}),
		}, testConfig(t))
		start(t, job, nil)
		send := func(task int, mark int64, want ...int64) {
			if mark == 0 {
				close(scripts[task])
			} else {
				scripts[task] <- mark
			}
			synctest.Sleep(time.Second)
			require.Equal(t, want, seen.all(), "after %d from %d", mark, task)
		}
		send(0, 10)
		send(1, 20)
		send(2, 5, 5)
		send(2, isIdle, 5, 10)
		send(0, fails, 5, 10)
		send(0, 30, 5, 10, 20) // the others' marks and idleness were restored
		send(1, 0, 5, 10, 20, 30)
		send(2, 6, 5, 10, 20, 30)
		send(0, 40, 5, 10, 20, 30)
		send(2, 0, 5, 10, 20, 30, 40)
		send(0, 0, 5, 10, 20, 30, 40, math.MaxInt64)
	})
}

func TestIdlenessPassesThroughATask(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var seen journal[int64]
		job := newJob(t, "quiet:1 relay:1 live:1 c:1 quiet>relay relay>c live>c", dataflow.Operators{
			"quiet": idle(func(ctx context.Context, t *dataflow.Task) error { return t.Idle(ctx) }),
			"relay": dataflow.Stateless(discard),
			"live":  idle(func(ctx context.Context, t *dataflow.Task) error { return t.Watermark(ctx, 7) }),
			"c": dataflow.Stateless(func(ctx context.Context, t *dataflow.Task) error {
				t.Handle(dataflow.Handlers{Watermark: func(mark int64) error { seen.add(mark); return nil }})
				return discard(ctx, t)
			}),
		}, testConfig(t))
		start(t, job, nil)
		synctest.Sleep(time.Second)
		require.Equal(t, []int64{7}, seen.all())
	})
}

func TestDeferredStepsFollowTheLastCommit(t *testing.T) {
	var steps journal[string]
	note := func(step string) func() error { return func() error { steps.add(step); return nil } }
	job := newJob(t, "a:1", dataflow.Operators{"a": dataflow.Stateful(func(_ context.Context, t *dataflow.Task, _ *int) error {
		t.Defer(note("first"))
		t.Defer(note("second"))
		t.Handle(dataflow.Handlers{Checkpoint: func() error { t.Stage("commit"); return nil }})
		return nil
	}, nil).WithCommit(func(_ context.Context, _ *dataflow.Task, staged string) error { return note(staged)() })}, testConfig(t))
	require.NoError(t, job.Run(t.Context(), nil))
	require.Equal(t, []string{"commit", "second", "first"}, steps.all())
}

func TestTargetIsPinnedAndEven(t *testing.T) {
	var got []int
	for _, key := range []string{"", "a", "a\x00", "auction", "12345678", "a key of more than two words"} {
		got = append(got, dataflow.Target(key, 1_000_000))
		require.Equal(t, got[len(got)-1], dataflow.Target([]byte(key), 1_000_000))
	}
	require.Equal(t, []int{883310, 497828, 541188, 602772, 954571, 825147}, got, "saved states depend on these")
	for _, format := range []string{"%d", "user-%020d", "%08d-suffix"} {
		counts := make([]int, 7)
		for i := range 14_000 {
			counts[dataflow.Target(fmt.Sprintf(format, 16*i), len(counts))]++
		}
		for _, count := range counts {
			require.InEpsilon(t, 2000, count, 0.1, format)
		}
	}
}

func TestRecordsCostNoAllocation(t *testing.T) {
	allocations := func(records uint64) float64 {
		config := dataflow.DefaultConfig()
		config.Checkpoint.Interval, config.Pool.Memory = 0, 1<<20
		return testing.AllocsPerRun(1, func() {
			require.NoError(t, newJob(t, "a:1 b:2 c:2 a>b b>c", dataflow.Operators{
				"a": dataflow.Stateful(func(ctx context.Context, t *dataflow.Task, next *uint64) (err error) {
					for out, record := t.Output("b"), make([]byte, 8); *next < records && err == nil; *next++ {
						record[0]++
						err = errors.Join(t.Ready(ctx), out.Write(ctx, int(*next%2), record), t.Watermark(ctx, int64(*next/100)))
					}
					return err
				}, nil),
				"b": relayTo("c"), "c": dataflow.Stateless(discard),
			}, config).Run(t.Context(), nil))
		})
	}
	require.Less(t, allocations(201_000)-allocations(1000), 1000.0)
}

func TestStatsNameTheBottleneckAndNoFinishedTask(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		job := newJob(t, "a:1 early:1 b:2 c:1 a>b early>b b>c", dataflow.Operators{
			"a":     numbers("b", 1<<60, 0),
			"early": dataflow.Stateful(func(ctx context.Context, _ *dataflow.Task, _ *int) error { return sleep(ctx, time.Second) }, nil),
			"b": dataflow.Stateless(func(ctx context.Context, t *dataflow.Task) error {
				return each(ctx, t, func(record []byte) error {
					if t.Index == 1 && time.Since(began) < time.Minute {
						_ = sleep(ctx, 50*time.Millisecond)
					}
					return t.Output("c").Write(ctx, 0, record)
				})
			}),
			"c": dataflow.Stateless(func(ctx context.Context, t *dataflow.Task) error {
				return each(ctx, t, func([]byte) error {
					if t.Attempt == 1 && time.Since(began) > 70*time.Second {
						return errFault
					}
					return sleep(ctx, 5*time.Millisecond)
				})
			}),
		}, testConfig(t))
		require.Equal(t, dataflow.TaskStats{Operator: "c", Watermark: math.MinInt64}, job.Stats().Tasks[4])
		start(t, job, nil)
		last := job.Stats()
		watch := func(seconds int) {
			for range seconds {
				synctest.Sleep(time.Second)
				now := job.Stats()
				for i, task := range now.Tasks {
					require.GreaterOrEqual(t, task.Busy, last.Tasks[i].Busy)
					require.GreaterOrEqual(t, task.Outputs["c"].Records, last.Tasks[i].Outputs["c"].Records)
				}
				last = now
			}
		}
		watch(59)
		require.Equal(t, "b[1]", last.Bottleneck)
		require.True(t, last.Tasks[3].IsBottleneck)
		require.Greater(t, last.Tasks[0].BackPressured, 58*time.Second)
		require.Greater(t, last.Tasks[2].Idle, 50*time.Second)
		watch(21)
		require.Equal(t, "c[0]", last.Bottleneck)
		require.Equal(t, 2, last.Tasks[4].Attempt)
		require.False(t, last.Tasks[1].Running)
		require.Equal(t, time.Second, last.Tasks[1].Busy)
	})
}
