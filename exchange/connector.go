package exchange

import (
	"errors"
	"io"
	"iter"
	"math"

	"github.com/headrace/headrace/pool"
)

// Connector returns [Connect] in the form that supervisor.Wire calls, once for
// each group of tasks that are all joined to one another.
func Connector(budget *pool.Global, config Config) func(producers, consumers int) ([]*Writer, []*Gate, error) {
	return func(producers, consumers int) ([]*Writer, []*Gate, error) {
		writers, gates, err := Connect(budget, AllToAll(producers, consumers), config)
		if shortage, short := errors.AsType[*pool.ShortageError](err); short {
			err = groupShortage{shortage, budget, config}
		}
		return writers, gates, err
	}
}

// A groupShortage is that of one group of a region's tasks, which supervisor.Wire turns into that of the region.
type groupShortage struct {
	*pool.ShortageError
	budget *pool.Global
	config Config
}

func (s groupShortage) Unwrap() error { return s.ShortageError }

// ForRegion counts in the region's writers so far, and the groups that are left of the edge at
// hand. Those of its other edges may be meant for another budget, so they do not decide
// whether the shortage is permanent. If it is, they count towards the budget that it asks for.
func (s groupShortage) ForRegion(writers []io.Closer, edge, otherEdges iter.Seq2[int, int]) error {
	var held int64
	for _, end := range writers {
		if w, ok := end.(*Writer); ok && w.producer.Account.Budget == s.budget {
			held += int64(w.buffers.share.Required)
		}
	}
	needed := held + s.required(edge)
	if needed > int64(s.Total) {
		needed += s.required(otherEdges)
	}
	region := *s.ShortageError
	region.Needed, region.Free = int(min(needed, math.MaxInt)), s.Free+int(held)
	return &region
}

func (s groupShortage) required(groups iter.Seq2[int, int]) (segments int64) {
	for producers, consumers := range groups {
		memory, _ := MemoryFor(1, s.config, AllToAll(producers, consumers)) // Connect has accepted the config
		segments += memory.Required
	}
	return segments
}
