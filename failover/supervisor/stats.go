package supervisor

import (
	"fmt"
	"sync"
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
	// Waiting is for the job to run, or for the region's inputs.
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

// ledger holds what Stats shows. Only the loop writes to it, so the loop reads
// it without the lock.
type ledger struct {
	mu       sync.Mutex
	restarts int
	regions  []regionRecord
}

type regionRecord struct {
	RegionStats
	downSince time.Time // zero unless the region is down
}

func (l *ledger) state(r failover.Region) State { return l.regions[r].State }

func (l *ledger) enter(r failover.Region, state State) {
	l.mu.Lock()
	defer l.mu.Unlock()
	record := &l.regions[r]
	record.State = state
	switch state {
	case Restarting:
		record.Restarts++
		if record.downSince.IsZero() {
			record.downSince = time.Now()
		}
	case Stopped:
		record.endDowntime()
	}
}

func (l *ledger) recovered(r failover.Region) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.regions[r].endDowntime()
}

func (r *regionRecord) endDowntime() {
	if !r.downSince.IsZero() {
		r.Downtime += time.Since(r.downSince)
		r.downSince = time.Time{}
	}
}

func (l *ledger) countRestart() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.restarts++
}

func (l *ledger) snapshot() Stats {
	regions := make([]RegionStats, len(l.regions))
	l.mu.Lock()
	defer l.mu.Unlock()
	for r, record := range l.regions {
		record.endDowntime() // of the copy
		regions[r] = record.RegionStats
	}
	return Stats{Restarts: l.restarts, Regions: regions}
}
