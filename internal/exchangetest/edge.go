package exchangetest

import (
	"testing"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/pool"
)

// A Setup describes an all-to-all edge. Start from [NewSetup].
type Setup struct {
	Producers, Consumers int
	SegmentSize          int
	// Segments is the size of the budget, at each end if the transport is remote.
	Segments int
	// Prepare, if set, is called with each budget while that has no pool yet.
	Prepare func(*pool.Global)
	exchange.Config
}

// NewSetup returns the default config, but with buffer counts that do not grow,
// and an ample budget of 256 B segments.
func NewSetup(producers, consumers int) Setup {
	s := Setup{Producers: producers, Consumers: consumers, SegmentSize: 256, Segments: 4096, Config: exchange.DefaultConfig()}
	s.GrowBuffers = false
	return s
}

// An Edge is a wired all-to-all edge: target j of any writer is gate j, and
// channel i of any gate is writer i.
type Edge struct {
	Writers []*exchange.Writer
	Gates   []*exchange.Gate
	// Sending and Receiving are the budgets: one and the same for Local.
	Sending, Receiving *pool.Global
	*Link
}

// Connect wires an edge, with all its channels on one connection.
func (tr Transport) Connect(tb testing.TB, s Setup) *Edge {
	newBudget := func() *pool.Global {
		budget := Budget(tb, s.Segments, s.SegmentSize)
		if s.Prepare != nil {
			s.Prepare(budget)
		}
		return budget
	}
	e := &Edge{Sending: newBudget()}
	if e.Receiving = e.Sending; tr.IsRemote() {
		e.Receiving = newBudget()
	}
	e.Link = tr.Link(tb, e.Sending, e.Receiving)
	for range s.Producers {
		e.Writers = append(e.Writers, NewWriter(tb, e.Sending, s.Consumers, s.Config))
	}
	for consumer := range s.Consumers {
		var channels []*exchange.Channel
		for _, w := range e.Writers {
			channels = append(channels, e.Carry(w.Channel(consumer)))
		}
		e.Gates = append(e.Gates, NewGate(tb, e.Receiving, s.Config, channels...))
	}
	return e
}

// One wires an edge, and returns its first writer and its first gate.
func (tr Transport) One(tb testing.TB, s Setup) (*exchange.Writer, *exchange.Gate) {
	e := tr.Connect(tb, s)
	return e.Writers[0], e.Gates[0]
}
