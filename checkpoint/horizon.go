package checkpoint

import "github.com/headrace/headrace/failover"

// A Horizon tells [Archive.Sweep] which state files can no longer become part of a
// new checkpoint. That stays true however late it is used.
type Horizon struct {
	graph     *failover.Graph
	operators map[string]failover.Span // by operatorKey
	regions   []position               // the first that is still of use
	lowest    int                      // of their attempts
}

func (t *Tracker) horizon() *Horizon {
	h := &Horizon{graph: t.graph, operators: t.operators, regions: make([]position, len(t.regions)), lowest: t.regions[0].attempt}
	for i := range t.regions {
		r := &t.regions[i]
		switch {
		case r.isUnsaved():
			h.regions[i] = r.unsavedFrom
		case r.round != nil:
			h.regions[i] = position{r.attempt, r.round.id}
		default:
			h.regions[i] = position{r.attempt, t.lastID + 1}
		}
		h.lowest = min(h.lowest, h.regions[i].attempt)
	}
	return h
}

func (h *Horizon) hasPassed(name string) bool {
	key, index, at, ok := parseStateName(name)
	if !ok {
		return false
	}
	tasks := h.operators[key]
	if index >= tasks.Len { // of a run at another parallelism, which may be a later one
		return at.attempt < h.lowest
	}
	return at.before(h.regions[h.graph.RegionOf(tasks.First+failover.Task(index))])
}
