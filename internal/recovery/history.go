package recovery

import (
	"encoding/json"

	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/internal/sequence"
	"github.com/headrace/headrace/restart"
)

// History is what outlives a machine. Its size follows the number of regions that
// have restarted. A machine that is given one starts every region anew, at once.
type History struct {
	// Attempts is the highest number that any region's attempt has had. Every
	// region goes on from there.
	Attempts int
	// Restarts is as in [Stats].
	Restarts int
	// Spending is that of the job's allowance.
	Spending *Spending                         `json:",omitzero"`
	Regions  map[failover.Region]RegionHistory `json:",omitzero"`
}

// RegionHistory is a region's part of a [History].
type RegionHistory struct {
	Restarts int
	Spending *Spending `json:",omitzero"`
}

// Spending is what a strategy remembers of past failures.
type Spending struct {
	Attempts int
	Clock    sequence.Clock
	State    json.RawMessage `json:",omitzero"`
}

// History returns what a machine needs to go on where this one is.
func (m *Machine) History() History {
	h := History{
		Attempts: m.highestAttempt, Restarts: m.books.restarts,
		Spending: m.allowance.save(), Regions: map[failover.Region]RegionHistory{},
	}
	for r := range m.regions {
		if saved := (RegionHistory{m.books.regions[r].restarts, m.regions[r].allowance.save()}); saved != (RegionHistory{}) {
			h.Regions[failover.Region(r)] = saved
		}
	}
	return h
}

// resume skips regions that the graph lacks, as it may after a change of parallelism.
func (m *Machine) resume(h History) {
	m.highestAttempt, m.books.restarts = h.Attempts, h.Restarts
	for r := range m.regions {
		m.regions[r].attempts = h.Attempts
	}
	if h.Spending != nil {
		m.allowance = *h.Spending.load(m.config.Strategy)
	}
	for r, saved := range h.Regions {
		if r < 0 || int(r) >= len(m.regions) {
			continue
		}
		if m.books.edit(r).restarts = saved.Restarts; saved.Spending != nil {
			m.regions[r].allowance = saved.Spending.load(m.config.Strategy)
		}
	}
}

func (a *allowance) save() *Spending {
	if a == nil || a.state == nil {
		return nil
	}
	state, _ := json.Marshal(a.state) // a state that cannot be saved starts afresh
	return &Spending{a.spent, a.clock, state}
}

func (s *Spending) load(strategy restart.Strategy) *allowance {
	a := &allowance{state: strategy.NewState(), clock: s.Clock, spent: s.Attempts}
	if json.Unmarshal(s.State, a.state) != nil {
		a.state = nil
	}
	return a
}
