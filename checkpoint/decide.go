package checkpoint

import (
	"fmt"
	"slices"
	"time"

	"github.com/headrace/headrace/failover"
)

// retryDelay keeps what is retried without waiting for the interval from spinning.
const retryDelay = time.Second

// schedule is what a tracker knows of time.
type schedule struct {
	suspended bool
	// These may be true in vain. They save a look at every region in most decisions.
	anyIdle, anyWanted bool

	lastStart, lastEnd        time.Time // of periodic rounds; of any round's failure, or saving
	retryRoundAt, retrySaveAt time.Time
	cutBegan, savingBegan     time.Time // the oldest round behind the new cuts, and behind those being saved
}

// A Decision is what a tracker's driver is to do.
type Decision struct {
	// Orders are to be delivered to the tasks.
	Orders []Order
	// Save, if not nil, is to be given to [Archive.Save], and the outcome to [Tracker.Saved].
	Save *Checkpoint
	// Sweep, if not nil, is to be given to [Archive.Sweep]. Nothing waits for that, and
	// a later horizon makes up for one that is skipped.
	Sweep *Horizon
	// Next is when to call Decide if nothing else has happened, or zero for never.
	Next time.Time
}

// Decide returns what there is to do. The first periodic checkpoint starts an
// interval after its first call. Times must not decrease.
func (t *Tracker) Decide(now time.Time) (d Decision) {
	// due reports whether a time has come, and otherwise asks to be called then.
	due := func(at time.Time) bool {
		if at.After(now) && (d.Next.IsZero() || at.Before(d.Next)) {
			d.Next = at
		}
		return !at.After(now)
	}
	if t.lastStart.IsZero() {
		t.lastStart = now
	}
	for _, round := range t.rounds {
		if round.open > 0 && !round.began.Add(t.config.Timeout).After(now) {
			t.timeOut(now, round)
		}
	}

	if t.shouldSave(due) {
		d.Save = t.startSaving()
	}
	periodic := t.anyIdle && t.saving == nil && t.config.Interval > 0 && !t.suspended &&
		due(t.lastStart.Add(t.config.Interval)) && due(t.lastEnd.Add(t.config.Pause))
	if periodic || t.anyWanted && due(t.retryRoundAt) {
		t.startRound(now, periodic)
	}
	if i := slices.IndexFunc(t.rounds, func(r *round) bool { return r.open > 0 }); i >= 0 {
		due(t.rounds[i].began.Add(t.config.Timeout))
	}
	if t.sweep && t.saving == nil {
		d.Sweep, t.sweep = t.horizon(), false
	}
	d.Orders, t.orders = t.orders, nil
	return d
}

// shouldSave lets the regions of the latest round share one checkpoint. Those that
// are slow hold the others back only until the next round is due.
func (t *Tracker) shouldSave(due func(time.Time) bool) bool {
	if t.unsaved == 0 || t.saving != nil || t.rescaled != nil && t.rescaled.uncut > 0 || !due(t.retrySaveAt) {
		return false
	}
	if len(t.rounds) == 0 {
		return true
	}
	latest := t.rounds[len(t.rounds)-1]
	return latest.open == 0 || t.config.Interval > 0 && due(latest.began.Add(t.config.Interval))
}

func (t *Tracker) startSaving() *Checkpoint {
	if t.lastID == t.lastCheckpointID {
		t.lastID++
	}
	t.lastCheckpointID = t.lastID
	if !t.cutBegan.IsZero() { // else this is a retry
		t.savingBegan, t.cutBegan = t.cutBegan, time.Time{}
	}
	t.saving = &Checkpoint{ID: t.lastID, Edges: t.edges, Tasks: slices.Clone(t.cuts)}
	return t.saving
}

// Saved gives the outcome of saving the checkpoint of the last decision that had one.
// After a failure it is tried again, with any newer cuts. Saved returns an error
// if that has happened more often in a row than the config tolerates.
func (t *Tracker) Saved(now time.Time, outcome error) error {
	c := t.saving
	if c == nil {
		return nil
	}
	t.saving, t.lastEnd, t.sweep = nil, now, true
	if outcome != nil {
		t.stats.Failed++
		t.stats.LastFailure = fmt.Errorf("checkpoint %d could not be saved: %w", c.ID, outcome)
		t.retrySaveAt = now.Add(retryDelay)
		if t.saveFailures++; t.saveFailures > t.config.Tolerated {
			return tooMany(t.saveFailures, t.stats.LastFailure)
		}
		return nil
	}

	t.saved, t.rescaled, t.saveFailures = c.Tasks, nil, 0
	t.stats.Completed++
	t.stats.ID, t.stats.Size, t.stats.Duration = c.ID, c.Size(), now.Sub(t.savingBegan)
	for task := range c.Tasks {
		id := t.graph.RegionOf(failover.Task(task))
		if r := &t.regions[id]; c.Tasks[task].Barrier > r.savedCut {
			if r.savedCut = c.Tasks[task].Barrier; !r.isUnsaved() {
				t.unsaved--
			}
			if r.running || r.batch {
				t.commit(id)
			}
			t.noteIdle(r)
		}
	}
	return nil
}

// commit tells a region's tasks how much of their output is safe.
func (t *Tracker) commit(id failover.Region) {
	for i := range t.graph.Tasks(id) {
		order := Order{Kind: Commit}
		if t.rescaled.covers(&t.regions[id]) {
			order.ID, order.Final = t.rescaled.id, t.rescaled.finished[t.cuts[i].Operator]
		} else if t.saved != nil {
			order.ID, order.Final = t.saved[i].Barrier, t.saved[i].Finished
		}
		if task := &t.tasks[i]; order.ID > 0 && !task.committed {
			task.committed = order.Final
			t.order(i, order)
		}
	}
}

func (r *region) isIdle() bool { return r.running && !r.batch && !r.done && r.round == nil }

func (t *Tracker) noteIdle(r *region) {
	if r.isIdle() {
		t.anyIdle = t.anyIdle || !r.isUnsaved()
		t.anyWanted = t.anyWanted || r.wanted > r.cut
	}
}

// startRound takes in the idle regions that owe a cut and, if it is periodic, those
// whose last one is saved.
func (t *Tracker) startRound(now time.Time, periodic bool) {
	next := &round{id: t.lastID + 1, began: now}
	for i := range t.regions {
		if r := &t.regions[i]; r.isIdle() && (r.wanted > r.cut || periodic && !r.isUnsaved()) {
			t.enterRound(failover.Region(i), next)
		}
	}
	t.anyIdle, t.anyWanted = t.anyIdle && !periodic, false
	if next.open == 0 {
		return
	}
	t.lastID = next.id
	t.rounds = append(slices.DeleteFunc(t.rounds, func(r *round) bool { return r.open == 0 }), next)
	if periodic {
		t.lastStart = now
	}
}
