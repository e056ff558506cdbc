package dataflow

import (
	"maps"
	"sync"
	"time"

	"go.uber.org/atomic"

	"github.com/headrace/headrace/checkpoint"
	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/exchange/spill"
	"github.com/headrace/headrace/failover/supervisor"
	"github.com/headrace/headrace/internal/watermark"
	"github.com/headrace/headrace/pool"
)

// Stats is a snapshot of a job.
type Stats struct {
	Budget      pool.GlobalStats
	Recovery    supervisor.Stats
	Checkpoints checkpoint.Stats
	Spill       spill.Stats
	// Tasks has every task, in the order of the graph.
	Tasks []TaskStats
	// Bottleneck names the task that sets the job's pace, such as count[2], or is empty. That
	// is the running task which has lately been busy for the largest part of its time, if that is
	// over half. Lately is the last 5 to 10 seconds, or longer if Stats is called less often.
	Bottleneck string
}

// TaskStats is a snapshot of a task. Its counts and durations add up over the attempts in
// this process, and never decrease.
type TaskStats struct {
	Operator string
	Index    int
	// Attempt is the latest in this process, or 0.
	Attempt int
	// Running is true from the task's start until its function has returned or failed.
	Running bool
	// Busy, Idle and BackPressured divide the time for which it has been running: at work,
	// waiting for input, and waiting for room in an output.
	Busy, Idle, BackPressured time.Duration
	// Watermark is the last that it has passed on, or math.MinInt64.
	Watermark int64
	// IsBottleneck is true for the task that [Stats.Bottleneck] names.
	IsBottleneck bool

	// Input is nil for a source, and until the task has run.
	Input *exchange.GateStats
	// Outputs has each writer, by the operator that it leads to.
	Outputs map[string]exchange.WriterStats
}

// A meter keeps a task's stats over its attempts.
type meter struct {
	watermark atomic.Int64

	mu      sync.Mutex
	task    *Task // while it is running
	began   time.Time
	earlier TaskStats // the counters of the attempts that have ended
	busy    time.Duration
}

func (m *meter) begin(t *Task) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.task, m.began, m.earlier.Attempt = t, time.Now(), t.Attempt
	m.watermark.Store(watermark.None)
}

func (m *meter) end() {
	m.mu.Lock()
	defer m.mu.Unlock()
	s := m.read()
	if s.Running = false; s.Input != nil {
		s.Input = new(addGate(exchange.GateStats{}, *s.Input))
	}
	for to, out := range s.Outputs {
		s.Outputs[to] = addWriter(exchange.WriterStats{}, out)
	}
	m.task, m.earlier = nil, s
}

func (m *meter) stats() TaskStats {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.read()
}

func (m *meter) read() TaskStats {
	s, t := m.earlier, m.task
	if s.Outputs, s.Watermark = maps.Clone(s.Outputs), m.watermark.Load(); s.Attempt == 0 {
		s.Watermark = watermark.None
	}
	var input exchange.GateStats
	if s.Input != nil {
		input = *s.Input
		s.Input = &input
	}
	if t == nil {
		return s
	}
	idle, backPressured := t.idle.Elapsed(), time.Duration(0)
	if t.gate != nil {
		now := t.gate.Stats()
		idle += now.Idle
		input, s.Input = addGate(now, input), &input
	}
	if s.Outputs == nil && len(t.writers) > 0 {
		s.Outputs = make(map[string]exchange.WriterStats, len(t.writers))
	}
	for i, w := range t.writers {
		now, to := w.Stats(), t.outputs[i].to
		backPressured += now.SoftBackPressure + now.HardBackPressure
		s.Outputs[to] = addWriter(now, s.Outputs[to])
	}
	// The stopwatches are read one after another, and may overlap.
	m.busy = max(m.busy, s.Busy+time.Since(m.began)-idle-backPressured)
	s.Running, s.Busy, s.Idle, s.BackPressured = true, m.busy, s.Idle+idle, s.BackPressured+backPressured
	return s
}

// addGate adds the counters of earlier to s.
func addGate(s, earlier exchange.GateStats) exchange.GateStats {
	s.Records += earlier.Records
	s.Bytes += earlier.Bytes
	s.Idle += earlier.Idle
	s.Alignment += earlier.Alignment
	s.Pool.Withheld += earlier.Pool.Withheld
	return s
}

// addWriter adds the counters of earlier to s.
func addWriter(s, earlier exchange.WriterStats) exchange.WriterStats {
	s.Records += earlier.Records
	s.Bytes += earlier.Bytes
	s.SoftBackPressure += earlier.SoftBackPressure
	s.HardBackPressure += earlier.HardBackPressure
	s.Pool.Withheld += earlier.Pool.Withheld
	return s
}
