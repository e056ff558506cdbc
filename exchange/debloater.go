package exchange

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/headrace/headrace/debloat"
	"github.com/headrace/headrace/internal/admit"
	"github.com/headrace/headrace/internal/apportion"
	"github.com/headrace/headrace/internal/channel"
	"github.com/headrace/headrace/internal/stopwatch"
)

// A debloater drives a gate's splitter, on the reader's goroutine. Its timer only
// asks for attention, and is set again by the next read, so an idle gate has none.
type debloater struct {
	*apportion.Splitter
	gate      *Gate
	period    time.Duration
	timer     *time.Timer
	due       atomic.Bool
	measuring bool
	announced []admit.Limit
	// unfed runs while the gate waits for a writer, and not for data that the
	// network has yet to bring. It is needed only with remote channels.
	unfed stopwatch.Stopwatch

	mu    sync.Mutex
	state apportion.State
}

func newDebloater(g *Gate, config debloat.Config) (*debloater, error) {
	splitter, err := apportion.New(config, g.segmentSize, len(g.inputs))
	if err != nil {
		return nil, err
	}
	d := &debloater{Splitter: splitter, gate: g, period: config.Period, state: splitter.State()}
	for i := range g.inputs {
		d.announced = append(d.announced, d.Limit(i))
	}
	d.timer = time.AfterFunc(time.Hour, d.askToSample)
	d.timer.Stop()
	return d, nil
}

// limit returns what the gate allows a channel at first.
func (g *Gate) limit(channel int) admit.Limit {
	if g.debloater == nil {
		return admit.Unlimited(g.segmentSize)
	}
	return g.debloater.announced[channel]
}

// beginTurn returns the length of a channel's turn. The first one starts the measuring.
func (d *debloater) beginTurn(channel int) int {
	if !d.measuring {
		d.measuring = true
		d.Start(d.totals())
		d.timer.Reset(d.period)
	}
	return d.Turn(channel)
}

func (d *debloater) setIdle(idle bool) {
	switch credits := d.gate.credits; {
	case credits == nil:
	case !idle:
		d.unfed.Stop()
	case !credits.Pending() || d.gate.barriers.Pending():
		d.unfed.Start()
	}
}

func (d *debloater) totals() apportion.Totals {
	idle := &d.gate.idle
	if d.gate.credits != nil {
		idle = &d.unfed
	}
	return apportion.Totals{Now: time.Now(), Idle: idle.Elapsed(), Records: d.gate.records}
}

func (d *debloater) askToSample() {
	d.due.Store(true)
	d.gate.attention.Store(1)
}

func (d *debloater) count(channel, bytes int) {
	if d.Read(channel, bytes) && d.Grow(time.Now()) {
		d.announce()
	}
	if d.Outrun() {
		d.askToSample()
	}
}

func (d *debloater) sampleIfDue() {
	if !d.due.Load() {
		return
	}
	g := d.gate
	g.report()
	d.due.Store(false)
	totals := d.totals() // before the timer is set, or the next sample could seem early
	d.timer.Reset(d.period)
	d.Sample(totals, func(i int) (int, int64) {
		var stats channel.Stats
		g.inputs[i].queue.AddTo(&stats)
		return stats.Buffers, stats.Bytes
	})
	d.announce()
	if g.current != nil && g.data != nil {
		g.length = min(g.length, g.pos) // the next turn has the new length
	}
}

// announce passes on the channels' limits, but for those that have hardly moved.
func (d *debloater) announce() {
	for i, old := range d.announced {
		limit := d.Limit(i)
		moved := max(limit.Window, old.Window)-min(limit.Window, old.Window) > old.Window/32
		if !d.gate.barriers.Ended(i) && (moved || limit.BufferSize != old.BufferSize) {
			d.announced[i] = limit
			d.gate.inputs[i].queue.Update(func(p *channel.Progress) { p.Limit = limit })
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.state = d.State()
}

// shown may be called from any goroutine.
func (d *debloater) shown() apportion.State {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.state
}
