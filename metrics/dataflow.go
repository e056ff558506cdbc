package metrics

import (
	"maps"
	"math"
	"sync"

	"github.com/headrace/headrace/checkpoint"
	"github.com/headrace/headrace/dataflow"
	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/exchange/spill"
	"github.com/headrace/headrace/failover"
)

// Dataflow watches all of a job, before it runs or while it does: its budget, restarts,
// checkpoints and spilled data under the name itself, its tasks and their gates under
// name/operator, and their writers under name/operator>consumer.
func (r *Registry) Dataflow(name string, job *dataflow.Job) *Watch {
	var snapshot jobSnapshot
	// The first step of Close, like this call, must not count from an old snapshot.
	w := &Watch{stops: []func(){func() { r.readings.Add(1) }}}
	r.readings.Add(1)
	add := func(f *family, part string, rows func(*dataflow.Stats) []float64) {
		r.addPart(name, part)
		watch(w, r, f, part, 0, job, func(j *dataflow.Job) []float64 { return rows(snapshot.of(j, r.readings.Load())) })
	}
	add(budgets.family, name, func(s *dataflow.Stats) []float64 { return budgets.rows(s.Budget) })
	add(jobs.family, name, func(s *dataflow.Stats) []float64 { return jobs.rows(s.Recovery) })
	add(regions.family, name, func(s *dataflow.Stats) []float64 { return regions.rows(s.Recovery.Regions...) })
	add(states.family, name, func(s *dataflow.Stats) []float64 { return stateRows(s.Recovery) })
	add(checkpoints.family, name, func(s *dataflow.Stats) []float64 { return checkpoints.rows(s.Checkpoints) })
	add(spills.family, name, func(s *dataflow.Stats) []float64 { return spills.rows(s.Spill) })

	spans, reads := maps.Collect(job.Graph().Operators()), map[string]bool{}
	for _, edge := range job.Graph().Edges() {
		reads[edge.To] = true
		add(writers.family, name+"/"+edge.From+">"+edge.To,
			byTask(writers, spans[edge.From], func(t dataflow.TaskStats) exchange.WriterStats { return t.Outputs[edge.To] }))
	}
	for operator, span := range spans {
		add(tasks.family, name+"/"+operator, byTask(tasks, span, func(t dataflow.TaskStats) dataflow.TaskStats { return t }))
		if reads[operator] {
			add(gates.family, name+"/"+operator, byTask(gates, span, inputOf))
		}
	}
	return w
}

func byTask[S any](t table[S], span failover.Span, of func(dataflow.TaskStats) S) func(*dataflow.Stats) []float64 {
	return func(s *dataflow.Stats) []float64 {
		snapshots := make([]S, span.Len)
		for i, task := range s.Tasks[span.First:][:span.Len] {
			snapshots[i] = of(task)
		}
		return t.rows(snapshots...)
	}
}

func inputOf(t dataflow.TaskStats) exchange.GateStats {
	if t.Input == nil {
		return exchange.GateStats{}
	}
	return *t.Input
}

// A jobSnapshot lets all of a job's series share one call of Stats in each reading.
type jobSnapshot struct {
	mu      sync.Mutex
	reading int64
	stats   *dataflow.Stats
}

func (s *jobSnapshot) of(job *dataflow.Job, reading int64) *dataflow.Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.reading < reading {
		s.reading, s.stats = reading, new(job.Stats())
	}
	return s.stats
}

var tasks = newTable("task", family{labels: []string{"operator", "task"}}, []column[dataflow.TaskStats]{
	{"running", "{task}", Level, "1 from the task's start until its function has returned or failed.",
		func(s dataflow.TaskStats) float64 { return oneIf(s.Running) }},
	{"bottleneck", "{task}", Level, "1 for the task that sets the job's pace.",
		func(s dataflow.TaskStats) float64 { return oneIf(s.IsBottleneck) }},
	{"busy", "s", Counter, "Time spent running, and waiting neither for input nor for room in an output.",
		func(s dataflow.TaskStats) float64 { return s.Busy.Seconds() }},
	{"idle", "s", Counter, "Time spent waiting for input.",
		func(s dataflow.TaskStats) float64 { return s.Idle.Seconds() }},
	{"backpressure", "s", Counter, "Time spent waiting for room in an output.",
		func(s dataflow.TaskStats) float64 { return s.BackPressured.Seconds() }},
	{"watermark", "{time}", Gauge, "The last watermark that the task has passed on, in the job's unit, or 0.",
		func(s dataflow.TaskStats) float64 {
			if s.Watermark == math.MinInt64 {
				return 0
			}
			return float64(s.Watermark)
		}},
})

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

var checkpoints = newTable("checkpoint", family{labels: []string{jobLabel}}, []column[checkpoint.Stats]{
	{"completed", "{checkpoint}", Counter, "Checkpoints that have become durable.",
		func(s checkpoint.Stats) float64 { return float64(s.Completed) }},
	{"failed", "{checkpoint}", Counter, "Checkpoints that could not be saved, and regions that declined one or took too long.",
		func(s checkpoint.Stats) float64 { return float64(s.Failed) }},
	{"size", "By", Gauge, "State and records in flight in the latest complete checkpoint.",
		func(s checkpoint.Stats) float64 { return float64(s.Size) }},
	{"duration", "s", Gauge, "Time from the start of that checkpoint until it was durable.",
		func(s checkpoint.Stats) float64 { return s.Duration.Seconds() }},
})

var spills = newTable("spill", family{labels: []string{jobLabel}}, []column[spill.Stats]{
	{"partitions", "{partition}", Level, "Files of blocking edges.",
		func(s spill.Stats) float64 { return float64(s.Partitions) }},
	{"size", "By", Level, "Data in those files.",
		func(s spill.Stats) float64 { return float64(s.Bytes) }},
	{"open_files", "{file}", Level, "Files that are being written or read.",
		func(s spill.Stats) float64 { return float64(s.OpenFiles) }},
	{"written", "By", Counter, "Data written to files.",
		func(s spill.Stats) float64 { return float64(s.BytesWritten) }},
	{"read", "By", Counter, "Data read from files.",
		func(s spill.Stats) float64 { return float64(s.BytesRead) }},
	{"lost", "{partition}", Counter, "Files that were found missing, cut or damaged.",
		func(s spill.Stats) float64 { return float64(s.Lost) }},
})
