package metrics_test

import (
	"maps"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/metrics"
	"github.com/headrace/headrace/metrics/internal/metricstest"
)

var definitions = metrics.Definitions()

// key is such as "writer.records words 0".
func key(s metrics.Sample) string {
	return strings.TrimPrefix(definitions[s.Metric].Name, "headrace.") + " " + strings.Join(s.Labels, " ")
}

func scrape(t *testing.T, registry *metrics.Registry) map[string]float64 {
	values := map[string]float64{}
	for s := range registry.Samples() {
		_, seen := values[key(s)]
		require.False(t, seen, key(s))
		require.Len(t, s.Labels, len(definitions[s.Metric].Labels))
		values[key(s)] = s.Value
	}
	return values
}

func requireValues(t *testing.T, registry *metrics.Registry, want map[string]float64) {
	t.Helper()
	got := scrape(t, registry)
	maps.DeleteFunc(got, func(key string, _ float64) bool { _, wanted := want[key]; return !wanted })
	require.Equal(t, want, got)
}

func lane(t *testing.T) metricstest.Edge {
	return metricstest.Connect(t, metricstest.Budget(t), exchange.AllToAll(1, 1))
}

func TestCountersCarryOverHoweverAnObjectIsReplaced(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	registry := metricstest.Registry(t, 64)
	var records float64
	var series int
	check := func() {
		requireValues(t, registry, map[string]float64{"writer.records e 0": records, "gate.read e 0": 10 * records})
	}
	var late *metrics.Watch
	for attempt := range 200 {
		edge := lane(t)
		pass := func() {
			n := random.IntN(5)
			edge.Pass(t, n)
			records += float64(n)
		}
		pass()
		watch := registry.Edge("e", edge.Writers, edge.Gates)
		if late != nil {
			late.Close() // must not stop its successor
		}
		for range random.IntN(4) {
			switch random.IntN(3) {
			case 0:
				check()
			case 1:
				watch.Close()
				fallthrough
			default:
				watch = registry.Edge("e", edge.Writers, edge.Gates) // the same objects again
			}
			pass()
		}
		if random.IntN(2) == 0 {
			watch.Close()
		}
		edge.Close()
		late = watch
		if attempt == 0 {
			series = len(scrape(t, registry))
		}
	}
	check()
	require.Len(t, scrape(t, registry), series)
}

func TestAClosedWatchKeepsCountersAndZeroesTheRest(t *testing.T) {
	registry, edge := metricstest.Registry(t, 64), lane(t)
	defer edge.Close()
	watch := registry.Edge("e", map[int]*exchange.Writer{7: edge.Writers[0]}, nil)
	require.NoError(t, edge.Writers[0].TryWrite(0, nil))
	requireValues(t, registry, map[string]float64{"writer.records e 7": 1, "writer.buffers.used e 7": 1})
	require.NoError(t, edge.Writers[0].TryWrite(0, nil))
	require.NoError(t, watch.Close())
	require.NoError(t, edge.Writers[0].TryWrite(0, nil))
	require.NoError(t, watch.Close())
	requireValues(t, registry, map[string]float64{"writer.records e 7": 2, "writer.buffers.used e 7": 0})
}

func TestClosedObjectsAreNotKeptAlive(t *testing.T) {
	for _, closed := range []bool{true, false} {
		registry := metricstest.Registry(t, 64)
		budget := metricstest.Budget(t)
		edge, job := metricstest.Connect(t, budget, exchange.AllToAll(1, 1)), metricstest.Job(t, 1, 0)
		near, far := metricstest.Conns(t, budget)
		watches := []*metrics.Watch{
			registry.Budget("x", budget), registry.Edge("x", edge.Writers, edge.Gates), registry.Job("x", job), registry.Conn("x", near),
		}
		edge.Pass(t, 3)
		scrape(t, registry)
		edge.Close()
		near.Close()
		far.Close()
		budget.Close()
		b, w, g, j, c := weak.Make(budget), weak.Make(edge.Writers[0]), weak.Make(edge.Gates[0]), weak.Make(job), weak.Make(near)
		for i, watch := range watches {
			if closed {
				watch.Close()
			} else {
				watches[i] = nil
			}
		}
		// The runtime lets go of a stopped timer in its own time.
		require.Eventually(t, func() bool {
			runtime.GC()
			return b.Value() == nil && w.Value() == nil && g.Value() == nil && j.Value() == nil && c.Value() == nil
		}, 10*time.Second, time.Millisecond, "closed: %t", closed)
		requireValues(t, registry, map[string]float64{"writer.records x 0": 3, "gate.buffer_size x 0": 0})
		runtime.KeepAlive(watches)
	}
}

func TestAnOpenWatchKeepsTheLastCounts(t *testing.T) {
	registry, edge := metricstest.Registry(t, 64), lane(t)
	watch := registry.Edge("e", nil, map[int]*exchange.Gate{0: edge.Gates[0]})
	edge.Pass(t, 3)
	edge.Close()
	runtime.GC()
	watch.Close()
	requireValues(t, registry, map[string]float64{"gate.records e 0": 3})
}

func TestCountersNeverFallUnderConcurrentScrapesAndRestarts(t *testing.T) {
	const attempts, tasks, records = 100, 3, 20
	registry, budget := metricstest.Registry(t, 1), metricstest.Budget(t)
	done := make(chan struct{})
	var scrapers sync.WaitGroup
	for range 2 {
		scrapers.Go(func() {
			last := map[string]float64{}
			for {
				for s := range registry.Samples() {
					if definitions[s.Metric].Kind == metrics.Counter {
						assert.GreaterOrEqual(t, s.Value, last[key(s)], key(s))
						last[key(s)] = s.Value
					}
				}
				select {
				case <-done:
					return
				default:
				}
			}
		})
	}
	for range attempts {
		edge := metricstest.Connect(t, budget, exchange.Pointwise(tasks, tasks))
		watch := registry.Edge("e", edge.Writers, edge.Gates)
		edge.Pass(t, records)
		edge.Close()
		watch.Close()
	}
	close(done)
	scrapers.Wait()
	requireValues(t, registry, map[string]float64{"writer.records e 0": attempts * records, "gate.records e other": 2 * attempts * records})
}

func TestHighIndexesAreCombined(t *testing.T) {
	const tasks = 50
	edge := metricstest.Connect(t, metricstest.Budget(t), exchange.Pointwise(tasks, tasks))
	defer edge.Close()
	edge.Pass(t, 1)
	for _, limit := range []int{0, 3, tasks - 1} {
		registry := metricstest.Registry(t, limit)
		for task, gate := range edge.Gates { // as the regions of a pointwise edge would
			defer registry.Edge("e", nil, map[int]*exchange.Gate{task: gate}).Close()
		}
		requireValues(t, registry, map[string]float64{"gate.records e other": float64(tasks - limit), "gate.buffer_size e other": 32 << 10})
		one := metricstest.Registry(t, limit)
		one.Edge("e", nil, map[int]*exchange.Gate{0: edge.Gates[0]})
		require.Len(t, scrape(t, registry), (limit+1)*len(scrape(t, one)))
	}
}

func TestJobWithManyRegions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const regions = 2000
		registry, job := metricstest.Registry(t, 2), metricstest.Job(t, regions, 4*time.Second)
		defer registry.Job("j", job).Close()
		requireValues(t, registry, map[string]float64{"job.regions j waiting": regions, "job.regions j stopped": 0})
		ended := make(chan error)
		go func() { ended <- job.Run(t.Context()) }()
		time.Sleep(time.Second)
		requireValues(t, registry, map[string]float64{"job.regions j restarting": regions, "region.downtime j 1": 1})
		require.NoError(t, <-ended)
		requireValues(t, registry, map[string]float64{
			"job.restarts j": 1, "job.regions j finished": regions, "job.regions j restarting": 0,
			"region.restarts j 0": 1, "region.restarts j other": regions - 2, "region.downtime j other": 4 * (regions - 2),
		})

		smaller := metricstest.Job(t, 1, time.Second)
		defer registry.Job("j", smaller).Close()
		require.NoError(t, smaller.Run(t.Context()))
		requireValues(t, registry, map[string]float64{
			"job.restarts j": 2, "job.regions j finished": 1, "region.restarts j 0": 2, "region.restarts j other": regions - 2,
		})
		require.Len(t, scrape(t, registry), 1+5+3*2)
	})
}

func TestNamesStayApartAndCanBeForgotten(t *testing.T) {
	registry := metricstest.Registry(t, 64)
	metricstest.Everything(t, registry, `"plain"`)
	plain := slices.Collect(maps.Keys(scrape(t, registry)))
	require.Contains(t, plain, `budget.limit "plain"`)
	for _, name := range metricstest.Names {
		metricstest.Everything(t, registry, name)
	}
	values := scrape(t, registry)
	require.Len(t, values, len(plain)*(1+len(metricstest.Names)))
	require.Contains(t, values, `budget.limit "a\xff"`)
	for key := range values {
		require.True(t, utf8.ValidString(key), "%q", key)
	}
	for _, name := range metricstest.Names {
		registry.Forget(name)
	}
	require.ElementsMatch(t, plain, slices.Collect(maps.Keys(scrape(t, registry))))
}

func TestSamplesComeByNameAndIndex(t *testing.T) {
	registry, edge := metricstest.Registry(t, 10), metricstest.Connect(t, metricstest.Budget(t), exchange.Pointwise(12, 12))
	defer edge.Close()
	var want, got []string
	for _, name := range []string{"a", "b", "c", "d"} {
		defer registry.Edge(name, edge.Writers, nil).Close()
		for task := range strings.FieldsSeq("0 1 2 3 4 5 6 7 8 9 other") {
			want = append(want, name+" "+task)
		}
	}
	for s := range registry.Samples() {
		got = append(got, strings.Join(s.Labels, " "))
	}
	require.Equal(t, want, slices.Compact(got))
}

func TestSamplesCanStopEarly(t *testing.T) {
	registry := metricstest.Registry(t, 64)
	metricstest.Everything(t, registry, "x")
	for range registry.Samples() {
		registry.Forget("x") // no lock is held
		break
	}
	require.Empty(t, scrape(t, registry))
}

func TestBadArgumentsAreNamed(t *testing.T) {
	_, err := metrics.NewRegistry(metrics.Config{MaxIndexes: -1})
	require.EqualError(t, err, "metrics: Config.MaxIndexes is -1, want at least 0")
	registry := metricstest.Registry(t, 64)
	require.PanicsWithValue(t, `metrics: the *exchange.Gate for "e" is nil`, func() { registry.Edge("e", nil, map[int]*exchange.Gate{0: nil}) })
	require.PanicsWithValue(t, `metrics: a task of "e" has the index -1, want at least 0`, func() { registry.Edge("e", nil, map[int]*exchange.Gate{-1: lane(t).Gates[0]}) })
	require.Empty(t, scrape(t, registry))
}

func TestConnectionAcrossAReconnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		registry, budget := metricstest.Registry(t, 64), metricstest.Budget(t)
		var sent float64
		for range 2 {
			near, far := metricstest.Conns(t, budget)
			defer registry.Conn("p", near).Close()
			time.Sleep(time.Minute) // for keep-alives
			requireValues(t, registry, map[string]float64{"connection.up p": 1})
			far.Close()
			<-near.Done()
			require.Positive(t, near.Stats().BytesSent)
			sent += float64(near.Stats().BytesSent)
			requireValues(t, registry, map[string]float64{"connection.up p": 0, "connection.sent p": sent})
		}
	})
}
