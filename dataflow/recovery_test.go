package dataflow_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/checkpoint"
	"github.com/headrace/headrace/dataflow"
	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/pool"
	"github.com/headrace/headrace/restart"
)

// A brokenStore refuses to set the head while it is down.
type brokenStore struct {
	checkpoint.Store
	down atomic.Bool
}

func (s *brokenStore) SetHead(ctx context.Context, head []byte) error {
	if s.down.Load() {
		return errFault
	}
	return s.Store.SetHead(ctx, head)
}

func TestNothingIsCommittedBeforeItsCheckpointIsDurable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out outbox
		store := &brokenStore{Store: dataflow.NewMemoryStore()}
		operators := dataflow.Operators{"a": numbers("b", 1000, 10*time.Millisecond), "b": out.sink(nil)}
		job := newJob(t, "a:1 b:1 a>b", operators, testConfig(t))
		time.AfterFunc(time.Millisecond, func() { store.down.Store(true) })
		require.ErrorIs(t, job.Run(t.Context(), store), errFault)
		require.Greater(t, job.Stats().Tasks[1].Input.Records, int64(100))
		require.Empty(t, out.all())

		store.down.Store(false)
		require.NoError(t, newJob(t, "a:1 b:1 a>b", operators, testConfig(t)).Run(t.Context(), store))
		require.Equal(t, upTo(1000), out.all())
	})
}

func TestCommitsAreRepeatedUntilTheySucceed(t *testing.T) {
	for _, graph := range []string{"a:1 b:1 a>b", "a:1 b:1 a|b"} {
		synctest.Test(t, func(t *testing.T) {
			var out outbox
			var attempts journal[int]
			store, refuse := dataflow.NewMemoryStore(), true
			operators := dataflow.Operators{"a": numbers("b", 5, 0), "b": out.sink(nil).WithCommit(func(ctx context.Context, t *dataflow.Task, staged string) error {
				if attempts.add(t.Attempt); refuse {
					return errFault
				}
				return out.commit(ctx, t, staged)
			})}
			for range 2 {
				require.ErrorIs(t, newJob(t, graph, operators, testConfig(t)).Run(t.Context(), store), errFault)
			}
			require.Len(t, attempts.all(), 2*51)
			require.IsIncreasing(t, attempts.all(), "over restarts of the process too")
			refuse = false
			require.NoError(t, newJob(t, graph, operators, testConfig(t)).Run(t.Context(), store))
			require.Equal(t, upTo(5), out.all())
		})
	}
}

func TestSourcesGetCheckpointsWhileIdleOrBackPressured(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config := testConfig(t)
		config.Checkpoint.Mode = exchange.Unaligned
		var taken [2]atomic.Int32
		count := func(i int) dataflow.Handlers {
			return dataflow.Handlers{Checkpoint: func() error { taken[i].Add(1); return nil }}
		}
		job := newJob(t, "idle:1 fast:1 relay:1 slow:1 fast>relay relay>slow", dataflow.Operators{
			"idle": idle(func(_ context.Context, t *dataflow.Task) error { t.Handle(count(0)); return nil }),
			"fast": numbers("relay", 1<<60, 0),
			"relay": dataflow.Stateless(func(ctx context.Context, t *dataflow.Task) error {
				t.Handle(count(1))
				return each(ctx, t, func(record []byte) error { return t.Output("slow").Write(ctx, 0, record) })
			}),
			"slow": dataflow.Stateless(func(ctx context.Context, t *dataflow.Task) error {
				return each(ctx, t, func([]byte) error { return sleep(ctx, 30*time.Millisecond) })
			}),
		}, config)
		start(t, job, nil)
		synctest.Sleep(time.Second + 50*time.Millisecond)
		stats := job.Stats()
		require.Greater(t, stats.Tasks[1].BackPressured, time.Second)
		require.Equal(t, []int{10, 10, 10}, []int{int(taken[0].Load()), int(taken[1].Load()), stats.Checkpoints.Completed})
	})
}

func TestCheckpointsGoOnAfterSomeTasksHaveFinished(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out outbox
		var runs atomic.Int32
		store := dataflow.NewMemoryStore()
		operators := dataflow.Operators{
			"short": dataflow.Stateful(func(context.Context, *dataflow.Task, *int) error { runs.Add(1); return nil }, nil),
			"long":  numbers("b", 100, 10*time.Millisecond), "b": out.sink(nil),
		}
		const graph = "short:1 long:1 b:1 short>b long>b"
		crash := start(t, newJob(t, graph, operators, testConfig(t)), store)
		synctest.Sleep(555 * time.Millisecond)
		require.InDelta(t, 50, len(out.all()), 1)
		require.Error(t, crash())
		require.NoError(t, newJob(t, graph, operators, testConfig(t)).Run(t.Context(), store))
		require.Equal(t, upTo(100), out.all())
		require.EqualValues(t, 1, runs.Load())
	})
}

func TestRescalingNeedsACheckpointWithNothingInFlight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out outbox
		store, config := dataflow.NewMemoryStore(), testConfig(t)
		config.Checkpoint.OvertakeAfter = time.Millisecond
		operators := dataflow.Operators{
			"a": numbers("b", 3000, 0),
			"b": out.sink(func(ctx context.Context, _ *dataflow.Task) error { return sleep(ctx, 3*time.Millisecond) }),
		}
		crash := start(t, newJob(t, "a:1 b:2 a>b", operators, config), store)
		synctest.Sleep(time.Second)
		require.Error(t, crash())

		err := newJob(t, "a:1 b:3 a>b", operators, config).Run(t.Context(), store)
		require.ErrorIs(t, err, checkpoint.ErrMismatch)
		require.Regexp(t, `in flight.*(?i)stop`, err.Error())

		job := newJob(t, "a:1 b:2 a>b", operators, config)
		result := start(t, job, store)
		synctest.Sleep(time.Second)
		require.NoError(t, job.Stop(t.Context()))
		require.ErrorIs(t, result(), dataflow.ErrStopped)
		stopped := out.all()
		require.ElementsMatch(t, upTo(uint64(len(stopped))), stopped, "all that came before the last barrier is committed")

		err = newJob(t, "a:2 b:3 a>b", operators, config).Run(t.Context(), store)
		require.ErrorIs(t, err, checkpoint.ErrMismatch)
		require.ErrorContains(t, err, "had 1 tasks and now has 2; give dataflow.Stateful a function")

		require.NoError(t, newJob(t, "a:1 b:3 a>b", operators, config).Run(t.Context(), store))
		require.Len(t, out.all(), 3000)
		require.ElementsMatch(t, upTo(3000), out.all())
	})
}

func TestRescaledTasksReadAllTheStatesOfTheirOperator(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var read journal[string]
		store := dataflow.NewMemoryStore()
		operators := dataflow.Operators{"a": dataflow.Stateful(func(ctx context.Context, t *dataflow.Task, state *int) (err error) {
			if *state = 10 + t.Index; t.Index == 0 {
				_, _, err = t.Await[int](ctx, nil)
			}
			return err
		}, func(t *dataflow.Task, _, saved *int, finished bool) error {
			read.add(fmt.Sprint(t.Index, *saved, finished))
			return nil
		})}
		for _, graph := range []string{"a:2", "a:3"} {
			job := newJob(t, graph, operators, testConfig(t))
			start(t, job, store)
			require.NoError(t, job.Stop(t.Context()))
		}
		require.ElementsMatch(t, []string{"0 10 false", "0 11 true", "1 10 false", "1 11 true", "2 10 false", "2 11 true"}, read.all())
	})
}

func TestStopThatRunsOutOfTimeEndsTheJobAndSaysSo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		job := newJob(t, "a:1", dataflow.Operators{"a": idle(func(ctx context.Context, _ *dataflow.Task) error { return sleep(ctx, time.Hour) })}, testConfig(t))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorContains(t, job.Stop(ctx), "had not started")
		result := start(t, job, nil)
		synctest.Wait()
		require.ErrorIs(t, job.Stop(ctx), context.DeadlineExceeded)
		require.ErrorContains(t, result(), "before its last checkpoint")
	})
}

func TestStopWaitsForACommitThatFailsAtFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out outbox
		config := testConfig(t)
		config.Checkpoint.Interval = 0
		job := newJob(t, "a:1 b:1 a>b", dataflow.Operators{
			"a": numbers("b", 1000, time.Second),
			"b": out.sink(nil).WithCommit(func(ctx context.Context, t *dataflow.Task, staged string) error {
				if t.Attempt < 4 {
					return errors.Join(sleep(ctx, time.Millisecond), errFault)
				}
				return out.commit(ctx, t, staged)
			}),
		}, config)
		start(t, job, nil)
		synctest.Sleep(3500 * time.Millisecond)
		require.NoError(t, job.Stop(t.Context()))
		require.Equal(t, upTo(3), out.all())
	})
}

func TestAChangedOperatorIsNoSilentFreshStart(t *testing.T) {
	var out outbox
	store := dataflow.NewMemoryStore()
	stage := idle(func(_ context.Context, t *dataflow.Task) error { t.Stage("12345678"); return nil })
	operators := dataflow.Operators{"a": stage.WithCommit(out.commit), "b": dataflow.Stateless(discard)}
	synctest.Test(t, func(t *testing.T) {
		job := newJob(t, "a:1 b:1 a>b", operators, testConfig(t))
		start(t, job, store)
		synctest.Wait()
		require.NoError(t, job.Stop(t.Context()))
	})

	for want, changed := range map[string]dataflow.Operators{
		"between Stateless and Stateful": {"a": operators["a"], "b": keeping[int]()},
		"no longer has a commit":         {"a": stage, "b": operators["b"]},
		"cannot be read":                 {"a": keeping[string]().WithCommit(out.commit), "b": operators["b"]},
	} {
		err := newJob(t, "a:1 b:1 a>b", changed, testConfig(t)).Run(t.Context(), store)
		require.ErrorIs(t, err, checkpoint.ErrMismatch)
		require.ErrorContains(t, err, want)
	}
}

// A huge state is a number of zeros, which it never holds.
type huge struct{ size int64 }

func (h *huge) Save(w io.Writer) (err error) {
	piece := make([]byte, 1<<10)
	for left := h.size; left > 0 && err == nil; left -= 1 << 10 {
		_, err = w.Write(piece)
	}
	return err
}

func (h *huge) Load(r io.Reader) (err error) {
	h.size, err = io.Copy(io.Discard, r)
	return err
}

func TestStateIsStreamedAndItsDamageIsAnError(t *testing.T) {
	const size = 16 << 20
	dir, config := t.TempDir(), testConfig(t)
	config.Checkpoint.Interval, config.Checkpoint.Keep = 0, 1
	folder, err := checkpoint.OpenFolder(dir)
	require.NoError(t, err)
	defer folder.Close()
	var found journal[int64]
	operators := dataflow.Operators{"a": dataflow.Stateful(func(ctx context.Context, t *dataflow.Task, h *huge) error {
		found.add(h.size)
		h.size = size
		_, _, err := t.Await[int](ctx, nil)
		return err
	}, nil)}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for range 2 {
		job := newJob(t, "a:1", operators, config)
		start(t, job, folder)
		require.NoError(t, job.Stop(t.Context()))
	}
	runtime.ReadMemStats(&after)
	require.Equal(t, []int64{0, size}, found.all())
	require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(size/2))

	files, err := filepath.Glob(filepath.Join(dir, "*"))
	require.NoError(t, err)
	for _, file := range files {
		if data, _ := os.ReadFile(file); len(data) > size {
			require.NoError(t, os.WriteFile(file, bytes.Replace(data, make([]byte, 100), bytes.Repeat([]byte{1}, 100), 2000), 0o600))
		}
	}
	require.ErrorIs(t, newJob(t, "a:1", operators, config).Run(t.Context(), folder), checkpoint.ErrDamaged)
}

func TestShortageNamesTheBudgetForTheWholeJob(t *testing.T) {
	var runs atomic.Int32
	relay := func(to string) dataflow.Operator {
		return dataflow.Stateless(func(ctx context.Context, t *dataflow.Task) error {
			runs.Add(1)
			return each(ctx, t, func(record []byte) error { return t.Output(to).Write(ctx, 0, record) })
		})
	}
	const graph = "a:4 b:4 c:4 d:2 a>b b>c c|d"
	operators := dataflow.Operators{"a": numbers("b", 1000, 0), "b": relay("c"), "c": relay("d"), "d": dataflow.Stateless(discard)}
	config := testConfig(t)
	const enough = (2*4*5 + 4*3 + 2) * 128
	for _, config.Pool.Memory = range []int64{128, enough - 128} {
		err := newJob(t, graph, operators, config).Run(t.Context(), nil)
		require.ErrorAs(t, err, new(*pool.ShortageError))
		require.ErrorContains(t, err, fmt.Sprint("at least ", enough, " bytes"))
		require.Zero(t, runs.Load())
	}
	config.Pool.Memory = enough
	require.NoError(t, newJob(t, graph, operators, config).Run(t.Context(), nil))
}

func TestARegionKeepsItsShareAndItsNeighboursCommitWhileItRestarts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out outbox
		config := testConfig(t)
		config.Pool.Memory, config.Pool.Headroom = 6*128, 0
		config.Supervisor.Strategy = restart.FixedDelay{Attempts: 1, Delay: 10 * time.Second}
		// hoard would take every buffer that it can get, and keep it.
		job := newJob(t, "hoard:1 stuck:1 a:1 b:1 c:1 d:1 hoard>stuck a>b c>d", dataflow.Operators{
			"hoard": numbers("stuck", 1<<60, 0),
			"stuck": dataflow.Stateless(func(ctx context.Context, _ *dataflow.Task) error { return sleep(ctx, time.Hour) }),
			"a":     numbers("b", 500, 0),
			"b": dataflow.Stateless(func(ctx context.Context, t *dataflow.Task) error {
				if t.Attempt == 1 {
					return errFault
				}
				return discard(ctx, t)
			}),
			"c": numbers("d", 5, time.Second), "d": out.sink(nil),
		}, config)
		start(t, job, nil)
		synctest.Sleep(9 * time.Second)
		require.Equal(t, upTo(5), out.all())
		synctest.Sleep(2 * time.Second)
		stats := job.Stats()
		require.EqualValues(t, 500, stats.Tasks[3].Input.Records)
		require.Equal(t, []int{1, 2, 1}, []int{stats.Tasks[0].Attempt, stats.Tasks[3].Attempt, stats.Tasks[5].Attempt})
	})
}

type unsavable struct{ hidden }

func (*unsavable) Save(io.Writer) error { return errFault }

func TestStateThatCannotBeSavedFailsItsTaskInTheEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config := testConfig(t)
		config.Supervisor.Strategy = restart.None{}
		job := newJob(t, "a:1 b:1 a>b", dataflow.Operators{
			"a": idle(nil),
			"b": dataflow.Stateful(func(ctx context.Context, t *dataflow.Task, _ *unsavable) error { return discard(ctx, t) }, nil),
		}, config)
		require.ErrorContains(t, job.Run(t.Context(), nil), "b[0] declined it: saving its state: "+errFault.Error())
		require.Equal(t, 1+config.Checkpoint.Tolerated, job.Stats().Checkpoints.Failed)
	})
}

func TestCheckpointOnRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out outbox
		config := testConfig(t)
		config.Checkpoint.Interval = 0
		job := newJob(t, "a:1 b:1 a>b", dataflow.Operators{"a": numbers("b", 9, time.Second), "b": out.sink(nil)}, config)
		crash := start(t, job, nil)
		synctest.Sleep(2500 * time.Millisecond)
		require.Empty(t, out.all())
		require.NoError(t, job.Checkpoint(t.Context()))
		synctest.Wait()
		require.Equal(t, upTo(2), out.all())
		require.Error(t, crash())
		require.Error(t, job.Checkpoint(t.Context()))
	})
}
