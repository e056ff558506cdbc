package exchange

import (
	"github.com/headrace/headrace/internal/invalid"
	"github.com/headrace/headrace/internal/wiring"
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
	return joined(wiring.Consuming, consumer, e.consumers, e.producers)
}

// Targets returns the consumers that read a producer, from up to but excluding
// to. They are its writer's targets, in order.
func (e Edge) Targets(producer int) (from, to int) {
	if !e.pointwise {
		return 0, e.consumers
	}
	return joined(wiring.Producing, producer, e.producers, e.consumers)
}

// joined returns the tasks across a pointwise edge from one on the given side.
func joined(side wiring.Side, task, width, oppositeWidth int) (from, to int) {
	links := int64(min(width, oppositeWidth))
	link := side.LinkOf(int64(task), int64(width), links)
	start := func(link int64) int { return int(side.Opposite().Start(link, int64(oppositeWidth), links)) }
	return start(link), start(link + 1)
}

func count(from, to int) int { return to - from }
