package checkpoint

import (
	"slices"

	"github.com/headrace/headrace/failover"
)

// rescaled is a checkpoint of another parallelism. Its states cannot be carried into
// a new checkpoint region by region, so the first one waits for all the regions.
type rescaled struct {
	id       uint64
	states   map[string][]TaskState
	finished map[string]bool // by operator
	uncut    int             // regions that the first checkpoint still waits for
}

// covers reports whether there is such a checkpoint, with states of the region.
func (c *rescaled) covers(r *region) bool { return c != nil && (!r.batch || r.done && r.cut == 0) }

func (t *Tracker) resume(from *Checkpoint) error {
	isRescaled, err := from.fit(t.graph)
	if err != nil {
		return err
	}
	t.lastID, t.lastCheckpointID = from.ID, from.ID
	t.stats.ID, t.stats.Size = from.ID, from.Size()
	lastAttempt := from.lastAttempt()
	for i := range t.regions {
		t.regions[i].attempt = lastAttempt
	}
	if isRescaled {
		t.resumeRescaled(from)
		return nil
	}

	states := from.byOperator()
	for task, s := range t.cuts {
		t.cuts[task] = states[s.Operator][s.Index]
	}
	t.saved = slices.Clone(t.cuts)
	for i := range t.regions {
		r := &t.regions[i]
		r.done = true
		for task := range t.graph.Tasks(failover.Region(i)) {
			r.cut, r.savedCut = t.cuts[task].Barrier, t.cuts[task].Barrier
			r.done = r.done && t.cuts[task].Finished
		}
	}
	return nil
}

// resumeRescaled has even finished regions report again, unless the whole job had
// ended and no checkpoint is to follow.
func (t *Tracker) resumeRescaled(from *Checkpoint) {
	t.rescaled = &rescaled{id: from.ID, states: from.byOperator(), finished: map[string]bool{}}
	for operator, states := range t.rescaled.states {
		t.rescaled.finished[operator] = allFinished(states)
	}
	ended := allFinished(from.Tasks)
	for i := range t.regions {
		if t.regions[i].done = ended; !t.regions[i].batch {
			t.rescaled.uncut++
		}
	}
}
