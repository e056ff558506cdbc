package recovery

import (
	"fmt"
	"time"

	"github.com/headrace/headrace/failover"
)

// Stats is a snapshot of a job. Its counts and durations never decrease.
type Stats struct {
	// Restarts counts the attempts that the strategy has granted: one for an
	// outage, however many regions it restarted, or one for each budget it hit.
	Restarts int
	// Regions is indexed by [failover.Region].
	Regions []RegionStats
}

// RegionStats describes one region.
type RegionStats struct {
	State State
	// Restarts counts the attempts that were given up to be made again, for the
	// region's own failure or another's.
	Restarts int
	// Downtime sums the time from each of those moments until the region's tasks
	// ran again, or the job ended. It includes an outage that is still going on.
	Downtime time.Duration
}

// State is where a region stands.
type State uint8

const (
	// Waiting is for the job to run, for the region's inputs, or for workers.
	Waiting State = iota
	// Running lasts from the start of the set-up to the end of the tear-down.
	Running
	// Restarting is waiting for the back-off to pass and for tasks to stop.
	Restarting
	// Finished means that the last attempt succeeded.
	Finished
	// Stopped means that the job ended before the region finished.
	Stopped
)

var stateNames = [...]string{"waiting", "running", "restarting", "finished", "stopped"}

// String returns the state's name in lower case.
func (s State) String() string {
	if int(s) >= len(stateNames) {
		return fmt.Sprintf("State(%d)", uint8(s))
	}
	return stateNames[s]
}

// A Ledger is a copy of what [Stats] shows. A driver keeps one behind a lock, so
// that the machine needs none, and brings it up to date with [Machine.Publish].
type Ledger struct {
	restarts int
	regions  []regionRecord
}

type regionRecord struct {
	state     State
	changed   bool // since it was published
	restarts  int
	downtime  time.Duration
	downSince time.Time // zero unless the region is down
}

// NewLedger returns the ledger of a job that has not begun.
func NewLedger(g *failover.Graph) Ledger {
	return Ledger{regions: make([]regionRecord, g.NumRegions())}
}

// Stats returns a snapshot.
func (l *Ledger) Stats(now time.Time) Stats {
	regions := make([]RegionStats, len(l.regions))
	for r, record := range l.regions {
		record.endDowntime(now) // of the copy
		regions[r] = RegionStats{record.state, record.restarts, record.downtime}
	}
	return Stats{Restarts: l.restarts, Regions: regions}
}

func (r *regionRecord) endDowntime(now time.Time) {
	if !r.downSince.IsZero() {
		r.downtime += now.Sub(r.downSince)
		r.downSince = time.Time{}
	}
}

// Publish copies what has changed since its last call, which had the same ledger.
func (m *Machine) Publish(to *Ledger) {
	b := &m.books
	to.restarts = b.restarts
	for _, r := range b.changed {
		b.regions[r].changed = false
		to.regions[r] = b.regions[r]
	}
	b.changed = b.changed[:0]
}

// books is the machine's own ledger.
type books struct {
	Ledger
	changed []failover.Region
}

func (b *books) state(r failover.Region) State { return b.regions[r].state }

func (b *books) edit(r failover.Region) *regionRecord {
	if !b.regions[r].changed {
		b.changed, b.regions[r].changed = append(b.changed, r), true
	}
	return &b.regions[r]
}

func (b *books) enter(r failover.Region, state State) { b.edit(r).state = state }

// down counts a restart of a region.
func (b *books) down(r failover.Region, now time.Time) {
	record := b.edit(r)
	if record.restarts++; record.downSince.IsZero() {
		record.downSince = now
	}
}

func (b *books) up(r failover.Region, now time.Time) {
	if !b.regions[r].downSince.IsZero() {
		b.edit(r).endDowntime(now)
	}
}
