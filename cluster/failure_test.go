package cluster_test

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/atomic"

	"github.com/headrace/headrace/cluster"
	"github.com/headrace/headrace/cluster/internal/testbed"
	"github.com/headrace/headrace/cluster/internal/trial"
	"github.com/headrace/headrace/dataflow"
	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/failover/supervisor"
	"github.com/headrace/headrace/restart"
)

func isWide(task string) bool {
	return strings.HasPrefix(task, "spray") || strings.HasPrefix(task, "gather")
}

// needing returns the tasks that cannot go on without a worker.
func (r *rig) needing(lost *worker) []string {
	hasScan := slices.ContainsFunc(r.tasksOn(lost), func(task string) bool { return strings.HasPrefix(task, "scan") })
	return r.tasksOf(func(task string, w *worker) bool {
		return w == lost || isWide(task) || hasScan && strings.HasPrefix(task, "total")
	})
}

func TestLostWorkerRestartsOnlyItsRegionsForOneAttempt(t *testing.T) {
	for name, mode := range map[string]exchange.Mode{"aligned": exchange.Aligned, "unaligned": exchange.Unaligned} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, trial.Shape{Wide: 3, Lanes: 3, Batch: 3})
			r.config.Lease, r.config.Remote.Timeout = time.Hour, time.Hour // so only the broken connection can tell
			r.settings.Checkpoint.Mode = mode
			w := r.start(3)
			before := r.snapshot()
			require.Less(t, len(r.needing(w[2])), len(before))
			r.requireRestarts(w[2].kill, r.needing(w[2])...)
			require.Equal(t, 1, w[0].Stats().Recovery.Restarts)
			require.ErrorContains(t, eventsOf[supervisor.Failed](r)[0].Err, `worker "w3" was lost`)
			for task, run := range r.snapshot() {
				require.True(t, before[task].worker == w[2] || before[task].worker == run.worker, "%s has moved", task)
			}
			r.finish(w[:2]...)
		})
	}
}

func TestNewLeaderRestartsEverythingAndKeepsTheCount(t *testing.T) {
	r := newRig(t, trial.Shape{Wide: 3, Lanes: 2, Batch: 2})
	r.settings.Supervisor.Strategy = restart.FixedDelay{Attempts: 2}
	w := r.start(3)
	r.requireRestarts(func() { r.failTask("pour0", errors.New("first")) }, "pour0", "catch0")
	r.requireRestarts(func() { w[0].kill(); r.expire(w[0]) }, r.allTasks()...)
	stats := w[1].Stats()
	require.True(t, stats.Leads)
	require.Equal(t, []string{"w2", "w3"}, stats.Workers)
	require.Equal(t, 2, stats.Recovery.Restarts)

	r.failTask("pour1", errors.New("one too many"))
	require.ErrorAs(t, w[1].result(), new(*restart.GaveUpError))
	require.ErrorContains(t, w[2].result(), "one too many")

	// Workers that are started afterwards make a new run, with a new allowance.
	w = r.start(2)
	r.requireRestarts(func() { r.failTask("pour0", errors.New("again")) }, "pour0", "catch0")
	r.finish(w...)
}

// expire ends a worker's lease now.
func (r *rig) expire(w *worker) {
	client := r.etcd.Client()
	listed, err := client.Get(r.Context(), "headrace/trial/workers/", clientv3.WithPrefix())
	require.NoError(r, err)
	for _, kv := range listed.Kvs {
		if strings.Contains(string(kv.Value), `"`+w.name+`"`) {
			_, err := client.Revoke(r.Context(), clientv3.LeaseID(kv.Lease))
			require.NoError(r, err)
		}
	}
}

func TestWorkerThatWasGivenUpJoinsAgain(t *testing.T) {
	r := newRig(t, trial.Shape{Wide: 3, Lanes: 3})
	w := r.start(3)
	r.requireRestarts(func() { r.expire(w[1]) }, r.needing(w[1])...)
	r.requireRestarts(func() { r.expire(w[0]) }, r.allTasks()...)
	require.Equal(t, []string{"w3", "w2", "w1"}, w[2].Stats().Workers)
	require.Equal(t, 2, w[2].Stats().Recovery.Restarts)
	r.finish(w...)
}

func TestCutConnectionsCostOneAttempt(t *testing.T) {
	r := newRig(t, trial.Shape{Wide: 3, Lanes: 3})
	r.config.Lease, r.config.Remote.Timeout = time.Hour, time.Hour // nothing may wait for a lease
	w := r.start(3)
	r.requireRestarts(w[1].inbound.Cut, r.tasksOf(func(task string, _ *worker) bool { return isWide(task) })...)
	require.Equal(t, 1, w[0].Stats().Recovery.Restarts)
	require.ErrorContains(t, eventsOf[supervisor.Failed](r)[0].Err, "connection to")

	r.requireRestarts(w[0].inbound.Cut, r.tasksOf(func(task string, host *worker) bool { return isWide(task) || host != w[0] })...)
	r.finish(w...)
}

// A worker's peers can know of its death before the leader does.
func TestBrokenConnectionWaitsForItsCause(t *testing.T) {
	r := newRig(t, trial.Shape{Wide: 3})
	w := r.start(3)
	r.requireRestarts(func() {
		w[1].inbound.Block(true)
		time.Sleep(300 * time.Millisecond)
		w[1].kill()
	}, r.allTasks()...)
	require.Equal(t, 1, w[0].Stats().Recovery.Restarts)
	r.finish(w[0], w[2])
}

func TestWorkersThatCannotConnectSaySo(t *testing.T) {
	r := newRig(t, trial.Shape{Wide: 3})
	r.config.Lease = 2 * time.Second
	w := r.start(3)
	r.requireRestarts(func() {
		w[1].inbound.Block(true)
		testbed.Eventually(t, "an attempt says why", func() bool {
			return slices.ContainsFunc(eventsOf[supervisor.Failed](r), func(e supervisor.Failed) bool {
				return strings.Contains(e.Err.Error(), "has no connection to worker")
			})
		})
		w[1].inbound.Block(false)
	}, r.allTasks()...)
	r.finish(w...)
}

// Each goes on in the belief that it is alive, and the leader that it leads.
func TestWorkerThatLosesEtcdIsFencedAndComesBack(t *testing.T) {
	for name, victim := range map[string]int{"leader": 0, "follower": 2} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, trial.Shape{Wide: 3})
			r.config.Lease = 2 * time.Second
			w := r.start(3)
			r.requireRestarts(func() { w[victim].toEtcd.Block(true) }, r.allTasks()...)
			completed := w[victim].Stats().Checkpoints.Completed
			time.Sleep(r.config.Lease + 1500*time.Millisecond) // for which the others refuse it
			require.Len(t, w[victim].Stats().Workers, 3)
			require.Equal(t, completed, w[victim].Stats().Checkpoints.Completed)
			require.Empty(t, r.tasksOn(w[victim]))
			r.requireRestarts(func() {
				w[victim].toEtcd.Block(false)
				testbed.Eventually(t, "it is back", func() bool { return len(w[1].Stats().Workers) == 3 })
			})
			r.finish(w...)
		})
	}
}

func TestTaskThatIgnoresTheLossOfItsLeaderEndsItsWorker(t *testing.T) {
	r := newRig(t, trial.Shape{Lanes: 2})
	r.settings.Supervisor.Grace = 50 * time.Millisecond
	w := r.start(2)
	r.mu.Lock() // which every task is about to need
	time.Sleep(500 * time.Millisecond)
	w[0].inbound.Cut()
	err := w[1].result()
	r.mu.Unlock()
	require.ErrorAs(t, err, new(*supervisor.StuckError))
	r.finish(w[0])
}

func TestWipedSpillFolderRerunsOnlyItsProducer(t *testing.T) {
	r := newRig(t, trial.Shape{Lanes: 1, Batch: 3})
	w := r.start(3)
	wiped := r.snapshot()["scan1"].worker
	r.requireRestarts(func() {
		require.NoError(t, os.RemoveAll(wiped.spill))
		r.failTask("total0", errors.New("read it again"))
	}, r.tasksOf(func(task string, w *worker) bool {
		return strings.HasPrefix(task, "total") || strings.HasPrefix(task, "scan") && w == wiped
	})...)
	require.NotEmpty(t, eventsOf[supervisor.PartitionLost](r))
	r.finish(w...)
}

func TestNoCheckpointCompletesWhileEtcdIsAway(t *testing.T) {
	r := newRig(t, trial.Shape{Wide: 2, Lanes: 2})
	r.config.Lease = 3 * time.Second
	w := r.start(2)
	r.requireRestarts(func() {
		r.etcd.Stop()
		time.Sleep(time.Second) // for a checkpoint that had just completed
		completed, output, read := w[0].Stats().Checkpoints.Completed, listFiles(t, r.Dir+"/out"), recordsRead(w[1])
		r.failTask("pour0", errors.New("in the meantime"))
		time.Sleep(r.config.Lease)
		require.Equal(t, completed, w[0].Stats().Checkpoints.Completed)
		require.Len(t, listFiles(t, r.Dir+"/out"), len(output))
		require.Greater(t, recordsRead(w[1]), read)
		r.etcd.Start()
	}, "pour0", "catch0")
	r.finish(w...)
}

func recordsRead(w *worker) (records int64) {
	for _, task := range w.Stats().Tasks {
		if task.Input != nil {
			records += task.Input.Records
		}
	}
	return records
}

// A start that waits for etcd is cancelled without its worker's help.
func TestWorkerIsLostWhileEtcdIsAway(t *testing.T) {
	r := newRig(t, trial.Shape{Wide: 3})
	w := r.start(3)
	r.requireRestarts(func() {
		r.etcd.Stop()
		r.failTask("spray0", errors.New("first"))
		testbed.Eventually(t, "the next attempt is due", func() bool { return len(eventsOf[supervisor.RegionStarted](r)) == 2 })
		w[2].kill()
		testbed.Eventually(t, "the one after is due", func() bool { return len(eventsOf[supervisor.RegionStarted](r)) == 3 })
		r.etcd.Start()
	}, r.allTasks()...)
	r.finish(w[:2]...)
}

type failingStore struct {
	cluster.Store
	failing atomic.Bool
}

func (s *failingStore) Create(ctx context.Context, name string) (io.WriteCloser, error) {
	if s.failing.Load() {
		return nil, errors.New("the store is away")
	}
	return s.Store.Create(ctx, name)
}

func TestStoreThatKeepsFailingIsAFailureOfTheJob(t *testing.T) {
	r := newRig(t, trial.Shape{Wide: 1})
	store := &failingStore{Store: r.store}
	r.store, r.settings.Checkpoint.Tolerated = store, 0
	w := r.start(2)
	r.requireRestarts(func() {
		store.failing.Store(true)
		testbed.Eventually(t, "it has failed", func() bool { return len(eventsOf[supervisor.Failed](r)) > 0 })
		store.failing.Store(false)
	}, r.allTasks()...)
	require.ErrorContains(t, eventsOf[supervisor.Failed](r)[0].Err, "the store is away")
	r.finish(w...)
}

// The reader asks on the next connection, where nothing is offered, so only the writer can tell.
func TestConnectionIsCutBetweenAWritersEndAndItsReadersStart(t *testing.T) {
	r := newRig(t, trial.Shape{})
	r.config.Workers = 4
	r.config.Placement = func(cluster.Request) ([]int, error) { return []int{1, 2, 3}, nil }
	r.job = func(config dataflow.Config) (*dataflow.Job, error) {
		var b failover.Builder
		b.Operator("write", 2)
		b.Operator("read", 1)
		b.Connect("write", "read", failover.AllToAll, failover.Pipelined)
		graph, err := b.Build()
		require.NoError(t, err)
		return dataflow.New(graph, dataflow.Operators{
			"write": dataflow.Stateful(func(ctx context.Context, t *dataflow.Task, _ *struct{}) error {
				return t.Output("read").Write(ctx, 0, []byte("all"))
			}, nil),
			"read": dataflow.Stateless(func(ctx context.Context, t *dataflow.Task) error {
				for _, err := range t.Records(ctx) {
					if err != nil {
						return err
					}
				}
				return nil
			}),
		}, config)
	}
	w := []*worker{r.join(), r.join()}
	w[1].inbound.Block(true) // the reader waits for its first writer
	w = append(w, r.join(), r.join())
	testbed.Eventually(t, "the second writer has finished", func() bool {
		task := w[2].Stats().Tasks[1]
		return task.Attempt > 0 && !task.Running
	})
	w[2].inbound.Cut()
	w[1].inbound.Block(false)
	for _, w := range w {
		require.NoError(t, w.result())
	}
}
