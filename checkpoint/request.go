package checkpoint

import (
	"iter"

	"github.com/headrace/headrace/failover"
)

// Request asks for an aligned checkpoint of the regions, or of all if none is given,
// without waiting for the interval or the pause. One that is restarting takes it when
// it is back. It returns an ID to ask [Tracker.Reached] about.
func (t *Tracker) Request(regions ...failover.Region) uint64 {
	if t.rescaled != nil { // none can be saved without the others
		regions = nil
	}
	for r := range t.each(regions) {
		r.wanted = t.lastID + 1
		t.noteIdle(r)
	}
	return t.lastID + 1
}

// Reached reports whether each of the regions, or of all, has a saved state from that
// barrier or a later one, or from its end. One with blocking edges counts only once
// [Tracker.End] has been called.
func (t *Tracker) Reached(id uint64, regions ...failover.Region) bool {
	for r := range t.each(regions) {
		if r.savedCut < id && (r.done && r.isUnsaved() || !r.done && !r.batch) {
			return false
		}
	}
	return true
}

// Suspend ends the periodic checkpoints, so that none with records in flight
// follows a requested one.
func (t *Tracker) Suspend() { t.suspended = true }

func (t *Tracker) each(regions []failover.Region) iter.Seq[*region] {
	return func(yield func(*region) bool) {
		for _, id := range regions {
			if !yield(&t.regions[id]) {
				return
			}
		}
		for i := 0; i < len(t.regions) && len(regions) == 0; i++ {
			if !yield(&t.regions[i]) {
				return
			}
		}
	}
}
