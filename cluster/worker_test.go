package cluster_test

import (
	"context"
	"crypto/tls"
	"errors"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/headrace/headrace/checkpoint"
	"github.com/headrace/headrace/cluster"
	"github.com/headrace/headrace/cluster/internal/testbed"
	"github.com/headrace/headrace/cluster/internal/trial"
	"github.com/headrace/headrace/dataflow"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/failover/supervisor"
	"github.com/headrace/headrace/restart"
)

func TestJobIsSpreadAndGivesTheOutputOfOneProcess(t *testing.T) {
	r := newRig(t, trial.Shape{Wide: 3, Lanes: 3, Batch: 3})
	w := r.start(3)
	for _, worker := range w {
		require.Len(t, r.tasksOn(worker), 6)
	}
	require.ErrorContains(t, eventsOf[cluster.RegionUnplaced](r)[0].Err, "of the 3 workers that the job starts with")
	require.False(t, w[1].Stats().Leads)
	r.finish(w...)
	require.Empty(t, eventsOf[supervisor.Failed](r))
	require.Empty(t, eventsOf[supervisor.PartitionLost](r))

	r.finish(r.launch()) // a straggler finds the job done, and waits for nobody
}

func TestPlaintextWorksWhenAskedFor(t *testing.T) {
	r := newRig(t, trial.Shape{Wide: 2})
	r.config.InsecurePlaintext = true
	r.finish(r.start(2)...)
}

func TestHandOverCostsNoAttemptAndRepeatsNoWork(t *testing.T) {
	r := newRig(t, trial.Shape{Wide: 3, Lanes: 3, Batch: 2})
	r.settings.Supervisor.Strategy = restart.None{}
	w := r.start(3)
	r.requireRestarts(func() { w[1].handOver(t) }, r.needing(w[1])...)
	r.requireRestarts(func() { w[0].handOver(t) }, r.allTasks()...)
	require.Zero(t, w[2].Stats().Recovery.Restarts)
	w[2].handOver(t)

	// With no periodic checkpoint, only that of a hand-over can publish anything.
	r.settings.Checkpoint.Interval, r.config.Workers = 0, 2
	for _, leaver := range []int{1, 0} {
		w = []*worker{r.join(), r.join()}
		testbed.Eventually(t, "records flow", func() bool { return recordsRead(w[leaver]) > 0 && r.isFlowingOn(w...) })
		before := len(listFiles(t, r.Dir+"/out"))
		w[leaver].handOver(t)
		require.GreaterOrEqual(t, len(listFiles(t, r.Dir+"/out")), before+r.Wide)
		w[1-leaver].handOver(t)
	}
	r.finish(r.join(), r.launch())
	require.Empty(t, eventsOf[supervisor.Failed](r))
}

func (r *rig) isFlowingOn(workers ...*worker) bool {
	tasks := r.snapshot()
	return !slices.ContainsFunc([]string{"gather0", "gather1", "gather2"}, func(name string) bool {
		return !tasks[name].flowing || !slices.Contains(workers, tasks[name].worker)
	})
}

func TestSuccessorDoesNotWaitForTheLeaseOfADeadWorker(t *testing.T) {
	r := newRig(t, trial.Shape{Wide: 3})
	r.config.Lease, r.config.Remote.Timeout = time.Hour, time.Hour
	w := r.start(3)
	r.requireRestarts(w[2].kill, r.allTasks()...)
	r.requireRestarts(func() { w[0].handOver(t) }, r.allTasks()...)
	r.finish(w[1])
}

func TestHandOverTakesNoCheckpointOfAStatelessSource(t *testing.T) {
	r := newRig(t, trial.Shape{})
	r.settings.Checkpoint.Interval, r.settings.Supervisor.Strategy, r.config.HandOver = 0, restart.None{}, time.Hour
	started := make(chan struct{}, 2)
	r.job = func(config dataflow.Config) (*dataflow.Job, error) {
		var b failover.Builder
		b.Operator("listen", 1)
		graph, err := b.Build()
		require.NoError(t, err)
		return dataflow.New(graph, dataflow.Operators{"listen": dataflow.Stateless(func(ctx context.Context, t *dataflow.Task) error {
			started <- struct{}{}
			_, _, err := t.Await[int](ctx, nil)
			return err
		})}, config)
	}
	for _, w := range []*worker{r.join(), r.join()} {
		<-started
		w.handOver(t)
	}
}

func TestAllWorkersStopAtOnce(t *testing.T) {
	r := newRig(t, trial.Shape{Wide: 3, Lanes: 3})
	r.settings.Supervisor.Strategy, r.config.HandOver = restart.None{}, time.Hour
	for range 5 {
		var stopping sync.WaitGroup
		for _, w := range r.start(3) {
			stopping.Go(func() { w.handOver(t) })
		}
		stopping.Wait()
	}
	r.finish(r.start(2)...)
}

func TestWorkersStopWhileEtcdIsAway(t *testing.T) {
	r := newRig(t, trial.Shape{Wide: 2})
	r.config.HandOver = 100 * time.Millisecond
	w := r.start(2)
	r.etcd.Stop()
	for _, w := range []*worker{r.launch(), w[1], w[0]} {
		w.handOver(t)
	}
}

func TestWorkerThatJoinsTakesTasksAtTheNextRestart(t *testing.T) {
	r := newRig(t, trial.Shape{Wide: 3})
	w := r.start(2)
	r.requireRestarts(func() { w = append(w, r.join()) })
	require.Empty(t, r.tasksOn(w[2]))
	r.requireRestarts(func() { r.failTask("spray0", errors.New("fault")) }, r.allTasks()...)
	require.Len(t, r.tasksOn(w[2]), 2)
	r.finish(w...)
}

func TestJobWaitsForRoomAndSaysWhatItLacks(t *testing.T) {
	r := newRig(t, trial.Shape{Wide: 4})
	r.settings.Pool.Memory, r.settings.Supervisor.Strategy = 1<<20, restart.FixedDelay{Attempts: 1}
	w := []*worker{r.join()}
	testbed.Eventually(t, "it waits", func() bool { return len(eventsOf[cluster.RegionUnplaced](r)) > 0 })
	require.Regexp(t, `8 tasks require 1\.\d\d MiB .* 1 workers have 1\.00 MiB free`, eventsOf[cluster.RegionUnplaced](r)[0].Err.Error())
	require.Empty(t, r.snapshot())
	w = append(w, r.join())
	r.awaitFlow()
	r.requireRestarts(func() {
		w[1].kill()
		testbed.Eventually(t, "it waits again", func() bool { return len(eventsOf[cluster.RegionUnplaced](r)) > 1 })
		w[1] = r.join()
	}, r.allTasks()...)
	r.finish(w...)
}

func TestPlacementCanBeReplaced(t *testing.T) {
	r := newRig(t, trial.Shape{Wide: 2, Lanes: 2})
	r.config.Placement = func(r cluster.Request) ([]int, error) {
		for i, worker := range r.Workers {
			if worker.Name == "w1" {
				r.Workers[i].Free = -1
			}
		}
		return cluster.Spread(r)
	}
	w := r.start(2)
	require.Equal(t, r.allTasks(), r.tasksOn(w[1]))
	r.finish(w...)
}

func TestFaultyPlacementEndsTheJob(t *testing.T) {
	for want, placement := range map[string]cluster.Placement{
		"the placement chose [0 7]": func(cluster.Request) ([]int, error) { return []int{0, 7}, nil },
		"the placement chose []":    func(cluster.Request) ([]int, error) { return nil, nil },
		"out of ideas":              func(cluster.Request) ([]int, error) { panic("out of ideas") },
	} {
		t.Run(want, func(t *testing.T) {
			r := newRig(t, trial.Shape{Wide: 1})
			r.config.Placement = placement
			require.ErrorContains(t, r.launch().result(), want)
		})
	}
}

func TestWorkerOfAnotherProgramIsRefused(t *testing.T) {
	r := newRig(t, trial.Shape{Wide: 2})
	w := r.start(1)
	refused := func(want string) {
		err := r.launch().result()
		require.ErrorIs(t, err, cluster.ErrRefused)
		require.ErrorContains(t, err, want)
	}
	r.requireRestarts(func() {
		r.Wide = 3
		refused("spray[3] gather[3]")
		r.Wide, r.config.Version = 2, "next"
		refused(`the version "next"`)
	})
	r.finish(w...)
}

func TestPermanentFailureEndsEveryWorker(t *testing.T) {
	r := newRig(t, trial.Shape{Lanes: 2})
	w := r.start(2)
	r.failTask(r.tasksOn(w[1])[1], restart.Permanent(errors.New("bad input")))
	for _, w := range w {
		require.ErrorContains(t, w.result(), "bad input")
		require.True(t, restart.IsPermanent(w.result()))
	}
}

func TestJobNeverStartsAfreshByItself(t *testing.T) {
	r := newRig(t, trial.Shape{Wide: 2})
	r.start(1)[0].handOver(t)

	store := r.store
	r.store = cluster.SharedFolder(t.TempDir() + "/not-mounted")
	require.ErrorIs(t, r.launch().result(), os.ErrNotExist)
	r.store = cluster.SharedFolder(t.TempDir())
	require.ErrorIs(t, r.launch().result(), checkpoint.ErrDamaged)

	r.store = store
	_, err := r.etcd.Client().Delete(t.Context(), "headrace/", clientv3.WithPrefix())
	require.NoError(t, err)
	require.ErrorIs(t, r.launch().result(), checkpoint.ErrDamaged)
}

// Each task owns some numbers. It counts those that it has been given back.
func TestJobResumesAtAnotherParallelism(t *testing.T) {
	r := newRig(t, trial.Shape{})
	type owned struct{ Numbers []int }
	seen := make(chan []int, 16)
	run := func(parallelism int) (numbers []int) {
		r.job = func(config dataflow.Config) (*dataflow.Job, error) {
			var b failover.Builder
			b.Operator("hold", parallelism)
			graph, err := b.Build()
			require.NoError(t, err)
			return dataflow.New(graph, dataflow.Operators{"hold": dataflow.Stateful(func(ctx context.Context, t *dataflow.Task, state *owned) error {
				if t.Attempt == 1 {
					state.Numbers = []int{3 * t.Index, 3*t.Index + 1, 3*t.Index + 2}
				}
				seen <- state.Numbers
				_, _, err := t.Await(ctx, (<-chan int)(nil))
				return err
			}, func(t *dataflow.Task, state, saved *owned, _ bool) error {
				state.Numbers = append(state.Numbers, slices.DeleteFunc(saved.Numbers, func(n int) bool { return n%t.Parallelism != t.Index })...)
				return nil
			})}, config)
		}
		w := r.start(2)
		for range parallelism {
			numbers = append(numbers, <-seen...)
		}
		w[0].handOver(t)
		w[1].handOver(t)
		seen = make(chan []int, 16)
		return slices.Sorted(slices.Values(numbers))
	}
	require.Equal(t, []int{0, 1, 2, 3, 4, 5}, run(2))
	require.Equal(t, []int{0, 1, 2, 3, 4, 5}, run(5))
}

func TestConfigIsSafeByDefault(t *testing.T) {
	valid := cluster.DefaultConfig()
	valid.Job, valid.Etcd, valid.Listener = "job", new(clientv3.Client), testbed.Listen(t)
	valid.TLS, valid.Store = testbed.NewKey(t).TLS(), cluster.SharedFolder(".")
	require.NoError(t, valid.Validate())
	for want, edit := range map[string]func(*cluster.Config){
		"TLS is nil, want settings for mutual TLS, or InsecurePlaintext": func(c *cluster.Config) { c.TLS = nil },

		"TLS is set":             func(c *cluster.Config) { c.InsecurePlaintext = true },
		"TLS.RootCAs":            func(c *cluster.Config) { c.TLS = &tls.Config{Certificates: c.TLS.Certificates} },
		"TLS.Certificates":       func(c *cluster.Config) { c.TLS = &tls.Config{RootCAs: c.TLS.RootCAs} },
		"TLS.InsecureSkipVerify": func(c *cluster.Config) { c.TLS = c.TLS.Clone(); c.TLS.InsecureSkipVerify = true },
		`Job is "a/b"`:           func(c *cluster.Config) { c.Job = "a/b" },
		"Address is [::]:7400":   func(c *cluster.Config) { c.Address = "[::]:7400" },
		"Address is host":        func(c *cluster.Config) { c.Address = "host" },
		"Lease is 1.5s":          func(c *cluster.Config) { c.Lease = 1500 * time.Millisecond },
		"Remote.Timeout is 15s":  func(c *cluster.Config) { c.Lease = time.Minute },
		"Listener is nil":        func(c *cluster.Config) { *c = cluster.Config{} },
	} {
		config := valid
		edit(&config)
		require.ErrorContains(t, config.Validate(), "cluster.Config."+want)
	}
}
