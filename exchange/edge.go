package exchange

import (
	"errors"
	"math"

	"github.com/headrace/headrace/internal/invalid"
	"github.com/headrace/headrace/pool"
)

// An Edge is the shape of the channels between two operators.
type Edge struct {
	producers, consumers int
	pointwise            bool
	ends                 ends
}

const maxTasks = 1<<24 - 1

type ends int

const (
	bothEnds ends = iota
	sendingEnd
	receivingEnd
)

// AllToAll joins every producer to every consumer. Target j of any writer is
// gate j, and channel i of any gate is writer i.
func AllToAll(producers, consumers int) Edge { return Edge{producers: producers, consumers: consumers} }

// Pointwise joins each task to a run of neighbours on the larger side. Consumer
// c reads producers c*p/q up to but excluding (c+1)*p/q, and at least the first.
func Pointwise(producers, consumers int) Edge {
	return Edge{producers: producers, consumers: consumers, pointwise: true}
}

// Sending returns, for [MemoryFor], the edge as seen by a process that has only its producers.
func (e Edge) Sending() Edge { e.ends = sendingEnd; return e }

// Receiving returns, for [MemoryFor], the edge as seen by a process that has only its consumers.
func (e Edge) Receiving() Edge { e.ends = receivingEnd; return e }

func (e Edge) validate() error {
	switch {
	case e.producers < 1 || e.producers > maxTasks:
		return invalid.Field("the edge's number of producers", e.producers, "1 to 16777215")
	case e.consumers < 1 || e.consumers > maxTasks:
		return invalid.Field("the edge's number of consumers", e.consumers, "1 to 16777215")
	}
	return nil
}

// Sources returns the producers that a consumer reads, from up to but excluding
// to. They are its gate's channels, in order.
func (e Edge) Sources(consumer int) (from, to int) {
	if !e.pointwise {
		return 0, e.producers
	}
	at := func(c int) int { return int(int64(c) * int64(e.producers) / int64(e.consumers)) }
	return at(consumer), max(at(consumer)+1, at(consumer+1))
}

// Targets returns the consumers that read a producer, from up to but excluding
// to. They are its writer's targets, in order.
func (e Edge) Targets(producer int) (from, to int) {
	if !e.pointwise {
		return 0, e.consumers
	}
	// The first consumer whose sources start at p or later.
	first := func(p int) int {
		return int((int64(p)*int64(e.consumers) + int64(e.producers) - 1) / int64(e.producers))
	}
	to = first(producer + 1)
	return min(first(producer), to-1), to
}

func count(from, to int) int { return to - from }

// Memory is the part of a budget that some edges need, in bytes.
type Memory struct {
	// Required is the least with which they start and make progress.
	Required int64
	// Full gives every pool its optional buffers too. Overdraft comes on top.
	Full int64
}

// MemoryFor returns what a set of edges needs, before any of it is set up.
func MemoryFor(segmentSize int, config Config, edges ...Edge) (Memory, error) {
	if segmentSize < 1 {
		return Memory{}, invalid.Field("the segment size", segmentSize, "1 or more")
	}
	var buffers Memory
	for _, e := range edges {
		if err := e.validate(); err != nil {
			return Memory{}, err
		}
		tasks, shareOf := e.producers, func(p int) (pool.Share, error) { return config.Buffers.Output(count(e.Targets(p))) }
		if e.ends == receivingEnd {
			tasks, shareOf = e.consumers, func(c int) (pool.Share, error) {
				share, err := config.Buffers.Gate(count(e.Sources(c)))
				return share.Share, err
			}
		}
		for task := range tasks {
			share, err := shareOf(task)
			if err != nil {
				return Memory{}, err
			}
			buffers.Required += int64(share.Required)
			buffers.Full += int64(share.Max)
		}
	}
	return Memory{buffers.Required * int64(segmentSize), buffers.Full * int64(segmentSize)}, nil
}

// Connect makes the writers and gates of an edge in one process. The caller
// closes each. If the budget is short, the [*pool.ShortageError] gives the need
// of the whole edge.
func Connect(budget *pool.Global, edge Edge, config Config) (_ []*Writer, _ []*Gate, err error) {
	if edge.ends != bothEnds {
		return nil, nil, errors.New("an edge with one end in another process needs package remote")
	}
	buffers, err := MemoryFor(1, config, edge)
	if err != nil {
		return nil, nil, err
	}
	var writers []*Writer
	var gates []*Gate
	defer func() {
		if err == nil {
			return
		}
		shortage, short := errors.AsType[*pool.ShortageError](err)
		for _, w := range writers {
			w.Fail(err)
			if short {
				shortage.Free += w.share.Required
			}
		}
		for _, g := range gates {
			g.Fail(err)
		}
		if short {
			shortage.Needed = int(min(buffers.Required, math.MaxInt))
		}
	}()

	for producer := range edge.producers {
		w, err := NewWriter(budget, count(edge.Targets(producer)), config)
		if err != nil {
			return nil, nil, err
		}
		writers = append(writers, w)
	}
	attached := make([]int, edge.producers)
	var channels []*Channel
	for consumer := range edge.consumers {
		channels = channels[:0]
		for producer, to := edge.Sources(consumer); producer < to; producer++ {
			channels = append(channels, writers[producer].Channel(attached[producer]))
			attached[producer]++
		}
		g, err := NewGate(budget, channels, config)
		if err != nil {
			return nil, nil, err
		}
		gates = append(gates, g)
	}
	return writers, gates, nil
}

// Connector returns [Connect] in the form that supervisor.Wire calls, once for
// each group of tasks that are all joined to one another.
func Connector(budget *pool.Global, config Config) func(producers, consumers int) ([]*Writer, []*Gate, error) {
	return func(producers, consumers int) ([]*Writer, []*Gate, error) {
		return Connect(budget, AllToAll(producers, consumers), config)
	}
}
