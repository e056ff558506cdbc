package metrics

import (
	"fmt"
	"runtime"
	"sync"
	"weak"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/exchange/remote"
	"github.com/headrace/headrace/failover/supervisor"
	"github.com/headrace/headrace/pool"
	"github.com/headrace/headrace/queue"
)

// Budget watches a memory budget.
func (r *Registry) Budget(name string, budget *pool.Global) *Watch {
	w := &Watch{}
	watch(w, r, budgets.family, name, 0, budget, func(b *pool.Global) []float64 { return budgets.rows(b.Stats()) })
	return w
}

// Pool watches a pool of your own. Queues, writers and gates report theirs.
func (r *Registry) Pool(name string, local *pool.Local) *Watch {
	w := &Watch{}
	watch(w, r, pools.family, name, 0, local, func(p *pool.Local) []float64 { return pools.rows(p.Stats()) })
	return w
}

// Queue watches a [queue.Queue] or a [queue.Typed].
func (r *Registry) Queue[Q any, P interface {
	*Q
	Stats() queue.Stats
}](name string, q P) *Watch {
	w := &Watch{}
	watch(w, r, queues.family, name, 0, (*Q)(q), func(q *Q) []float64 { return queues.rows(P(q).Stats()) })
	return w
}

// Edge watches writers and gates by the index of their task, as [supervisor.Wire]
// returns them. Each region, or each process, passes the part that it has;
// either map may be nil.
func (r *Registry) Edge(name string, out map[int]*exchange.Writer, in map[int]*exchange.Gate) *Watch {
	w := &Watch{}
	for task, writer := range out {
		watch(w, r, writers.family, name, task, writer, func(w *exchange.Writer) []float64 { return writers.rows(w.Stats()) })
	}
	for task, gate := range in {
		watch(w, r, gates.family, name, task, gate, func(g *exchange.Gate) []float64 { return gates.rows(g.Stats()) })
	}
	return w
}

// Conn watches a connection. Name the peer by something that a reconnection
// keeps, which its port does not.
func (r *Registry) Conn(peer string, conn *remote.Conn) *Watch {
	w := &Watch{}
	watch(w, r, connections.family, peer, 0, conn, func(c *remote.Conn) []float64 {
		stats := connStats{Stats: c.Stats()}
		if c.Err() == nil {
			stats.up = 1
		}
		return connections.rows(stats)
	})
	return w
}

// Job watches a supervised job and its regions.
func (r *Registry) Job(name string, job *supervisor.Job) *Watch {
	w := &Watch{}
	watch(w, r, jobs.family, name, 0, job, func(j *supervisor.Job) []float64 { return jobs.rows(j.Stats()) })
	watch(w, r, regions.family, name, 0, job, func(j *supervisor.Job) []float64 { return regions.rows(j.Stats().Regions...) })
	watch(w, r, states.family, name, 0, job, func(j *supervisor.Job) []float64 { return stateRows(j.Stats()) })
	return w
}

func stateRows(stats supervisor.Stats) []float64 {
	counts := make([]int, len(states.indexNames))
	for _, region := range stats.Regions {
		counts[region.State]++
	}
	return states.rows(counts...)
}

// A Watch keeps objects alive until their last counts have been taken, which the
// registry does not. Close it when they have done their work.
//
// If a watch is dropped instead, its objects are still reported for as long as
// they live, but what they count after their last scrape may be lost.
type Watch struct {
	mu    sync.Mutex
	stops []func()
}

// Close takes the last counts and lets go of the objects, which it does not close.
// The series stay: counters stand still, and the others read 0. It returns nil,
// and fits [supervisor.RegionAttempt.Defer].
func (w *Watch) Close() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, stop := range w.stops {
		stop()
	}
	w.stops = nil
	return nil
}

func watch[T any](w *Watch, r *Registry, f *family, name string, index int, object *T, read func(*T) []float64) {
	if object == nil {
		panic(fmt.Sprintf("metrics: the %T for %q is nil", object, name))
	}
	if index < 0 {
		panic(fmt.Sprintf("metrics: a task of %q has the index %d, want at least 0", name, index))
	}
	pointer := weak.Make(object)
	s := &source{pointer, func() []float64 {
		if alive := pointer.Value(); alive != nil {
			return read(alive)
		}
		return nil
	}}
	t := r.tally(f, name, index)
	t.follow(s)
	w.stops = append(w.stops, func() {
		t.stop(s)
		runtime.KeepAlive(object)
	})
}
