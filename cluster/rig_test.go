package cluster_test

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/headrace/headrace/cluster"
	"github.com/headrace/headrace/cluster/internal/testbed"
	"github.com/headrace/headrace/cluster/internal/trial"
	"github.com/headrace/headrace/dataflow"
	"github.com/headrace/headrace/failover/supervisor"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler)) // the tests look at events instead
	_ = flag.Set("test.parallel", "4")             // they mostly wait; the command line has the last word
	os.Exit(m.Run())
}

// A rig runs the workers of a job in this process, over TLS on loopback.
type rig struct {
	*testing.T
	trial.Shape
	etcd  *testbed.Etcd
	key   testbed.Key
	store cluster.Store
	// These are edited for the workers that are started afterwards.
	settings dataflow.Config
	config   cluster.Config
	job      func(dataflow.Config) (*dataflow.Job, error)

	mu      sync.Mutex
	started int
	tasks   map[string]taskRun // the latest attempt of each
	events  []supervisor.Event
	faults  map[string]error // for a waiting task to return, once
}

type taskRun struct {
	worker           *worker
	attempt, commits int
	flowing          bool
}

type worker struct {
	*cluster.Worker
	name string
	// inbound has its connections from younger workers, and toEtcd those of its client.
	inbound, toEtcd testbed.Cutter
	client          *clientv3.Client
	spill           string
	stop            context.CancelFunc
	result          func() error
}

func newRig(t *testing.T, shape trial.Shape) *rig {
	t.Parallel()
	shape.Dir, shape.Records = t.TempDir(), 8000
	r := &rig{
		T: t, Shape: shape, etcd: testbed.StartEtcd(t), key: testbed.NewKey(t), store: cluster.SharedFolder(t.TempDir()),
		settings: trial.Config(), config: cluster.DefaultConfig(), tasks: map[string]taskRun{}, faults: map[string]error{},
	}
	r.config.Job = "trial"
	r.settings.Supervisor.OnEvent = func(e supervisor.Event) {
		r.mu.Lock()
		defer r.mu.Unlock()
		t.Logf("%T%+v", e, e)
		r.events = append(r.events, e)
	}
	return r
}

// start starts workers one after the other, so that the first leads. The job starts with that many.
func (r *rig) start(n int) (workers []*worker) {
	r.config.Workers = n
	for range n {
		workers = append(workers, r.join())
	}
	r.awaitFlow()
	return workers
}

func (r *rig) join() *worker {
	w := r.launch()
	testbed.Eventually(r, w.name+" has registered", func() bool { return len(w.Stats().Workers) > 0 })
	return w
}

func (r *rig) launch() *worker {
	r.started++
	w := &worker{name: fmt.Sprint("w", r.started), spill: r.TempDir()}
	w.client = r.etcd.Client(grpc.WithContextDialer(w.toEtcd.Dial))
	settings, config := r.settings, r.config
	settings.Spill.Folders = []string{w.spill}
	config.Name, config.Etcd, config.Listener, config.Store = w.name, w.client, w.inbound.Listener(testbed.Listen(r)), r.store
	if !config.InsecurePlaintext {
		config.TLS = r.key.TLS()
	}
	job, err := r.Job(settings, func(t *dataflow.Task, moment trial.Moment) error { return r.observe(w, t, moment) })
	if r.job != nil {
		job, err = r.job(settings)
	}
	require.NoError(r, err)
	w.Worker, err = cluster.NewWorker(job, config)
	require.NoError(r, err)

	ctx, stop := context.WithCancel(r.Context())
	result := make(chan error, 1)
	go func() { result <- w.Run(ctx) }()
	w.stop, w.result = stop, sync.OnceValue(func() error {
		select {
		case err := <-result:
			return err
		case <-time.After(time.Minute):
			panic(r.Name() + ": " + w.name + " does not end")
		}
	})
	r.Cleanup(func() { _ = w.result() })
	return w
}

// kill ends a worker with no word to the others, and leaves its lease to expire.
func (w *worker) kill() {
	w.client.Close()
	_ = w.result()
}

func (w *worker) handOver(t testing.TB) {
	w.stop()
	require.ErrorIs(t, w.result(), context.Canceled)
}

func (r *rig) observe(w *worker, t *dataflow.Task, moment trial.Moment) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	name := fmt.Sprint(t.Operator, t.Index)
	run := r.tasks[name]
	switch {
	case t.Attempt < run.attempt:
	case moment == trial.Started:
		run = taskRun{worker: w, attempt: t.Attempt}
	case moment == trial.Flowing:
		run.flowing = true
	case moment == trial.Committed && t.Attempt == run.attempt:
		run.commits++
	case moment == trial.Waiting:
		defer delete(r.faults, name)
		return r.faults[name]
	}
	r.tasks[name] = run
	return nil
}

func (r *rig) snapshot() map[string]taskRun {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.tasks)
}

func (r *rig) failTask(name string, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.faults[name] = err
}

// awaitFlow waits until every streaming sink has committed anew, and every batch one has read its input.
func (r *rig) awaitFlow() {
	r.Helper()
	before := r.snapshot()
	testbed.Eventually(r, "records flow", func() bool {
		now := r.snapshot()
		for operator, tasks := range map[string]int{"gather": r.Wide, "catch": r.Lanes, "total": r.Batch} {
			for i := range tasks {
				was, is := before[fmt.Sprint(operator, i)], now[fmt.Sprint(operator, i)]
				if was.attempt != is.attempt {
					was.commits = 0
				}
				if !is.flowing || operator != "total" && is.commits < was.commits+3 {
					return false
				}
			}
		}
		return true
	})
}

// requireRestarts makes a fault, and checks that just these tasks start again.
func (r *rig) requireRestarts(fault func(), want ...string) {
	r.Helper()
	before := r.snapshot()
	restarted := func() (names []string) {
		for name, run := range r.snapshot() {
			if run.attempt != before[name].attempt {
				names = append(names, name)
			}
		}
		return names
	}
	fault()
	testbed.Eventually(r, fmt.Sprint(want, " have restarted"), func() bool { return len(restarted()) >= len(want) })
	r.awaitFlow()
	require.ElementsMatch(r, want, restarted())
}

// tasksOf returns the tasks that pass a test.
func (r *rig) tasksOf(test func(name string, w *worker) bool) (names []string) {
	for name, run := range r.snapshot() {
		if test(name, run.worker) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

func (r *rig) allTasks() []string { return r.tasksOf(func(string, *worker) bool { return true }) }

func (r *rig) tasksOn(w *worker) []string {
	return r.tasksOf(func(_ string, host *worker) bool { return host == w })
}

func eventsOf[E supervisor.Event](r *rig) (events []E) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, e := range r.events {
		if e, ok := e.(E); ok {
			events = append(events, e)
		}
	}
	return events
}

// finish lets the job end, and checks its output.
func (r *rig) finish(workers ...*worker) {
	r.Helper()
	require.NoError(r, r.Hurry())
	for _, w := range workers {
		require.NoError(r, w.result())
		require.Empty(r, listFiles(r, w.spill))
	}
	r.Check(r)
}

func listFiles(t testing.TB, dir string) []os.DirEntry {
	files, err := os.ReadDir(dir)
	require.NoError(t, err)
	return files
}
