package failover

import (
	"fmt"
	"iter"

	"github.com/headrace/headrace/internal/wiring"
)

// Edge identifies a connection between two operators. Edges are numbered from
// 0 in the order of the calls to [Builder.Connect].
type Edge int

// Pattern says which producers of an edge each consumer reads.
type Pattern uint8

const (
	// Pointwise divides the tasks of the wider operator among those of the
	// narrower one, in order. With p producers and q consumers, consumer c
	// reads producer c*p/q and any others below (c+1)*p/q.
	Pointwise Pattern = iota
	// AllToAll has every consumer read every producer.
	AllToAll
)

// String returns "pointwise" or "all-to-all".
func (p Pattern) String() string {
	switch p {
	case Pointwise:
		return "pointwise"
	case AllToAll:
		return "all-to-all"
	}
	return fmt.Sprintf("Pattern(%d)", uint8(p))
}

// Connection is an edge as it was given to [Builder.Connect].
type Connection struct {
	From, To string
	Pattern  Pattern
	Exchange Exchange
}

// Exchange says when the data on an edge can be read, and how often.
type Exchange uint8

const (
	// Pipelined data is read once, while it is written. It is the only kind
	// that joins its producers and consumers in one region.
	Pipelined Exchange = iota
	// Blocking data is read once complete, and again for as long as it is kept.
	Blocking
	// HybridFull data may be read while it is written, and again for as long
	// as it is kept.
	HybridFull
	// HybridSelective data may be read while it is written or later, but only
	// once: a consumer that restarts takes its producers with it.
	HybridSelective
	// Approximate data is read while it is written. A consumer that restarts
	// joins the stream again and misses what it had in flight.
	Approximate
)

var exchangeNames = [...]string{"pipelined", "blocking", "hybrid full", "hybrid selective", "approximate"}

// String returns the kind's name, such as "hybrid full".
func (e Exchange) String() string {
	if int(e) >= len(exchangeNames) {
		return fmt.Sprintf("Exchange(%d)", uint8(e))
	}
	return exchangeNames[e]
}

// Partition is what one producer writes to one edge.
type Partition struct {
	Edge Edge
	// Producer is the index of the writing task within its operator.
	Producer int
}

// Link is a part of an edge in which every consumer reads every producer. An
// all-to-all edge is one link; a pointwise edge has one for each task of its
// narrower operator. A task is in exactly one link of each of its edges.
type Link struct {
	Edge                 Edge
	Exchange             Exchange
	Producers, Consumers Span
}

// Span is a run of consecutive tasks of one operator.
type Span struct {
	// Index is that of the first task within its operator.
	Index int
	// Len is the number of tasks, at least 1.
	Len int
	// First is the first task.
	First Task
}

// Tasks yields the span's tasks in order.
func (s Span) Tasks() iter.Seq[Task] {
	return func(yield func(Task) bool) {
		for i := range Task(s.Len) {
			if !yield(s.First + i) {
				return
			}
		}
	}
}

// interval holds the numbers from lo up to but excluding hi.
type interval[T ~int32 | ~int64] struct{ lo, hi T }

func (i interval[T]) len() int { return int(i.hi - i.lo) }

type side = wiring.Side

const producing, consuming = wiring.Producing, wiring.Consuming

// edge stores no wiring: which tasks a link joins is arithmetic.
type edge struct {
	tasks    [2]interval[Task] // by side
	links    int64
	pattern  Pattern
	exchange Exchange
}

// linkOf returns the number of the link that has task t on side s.
func (e *edge) linkOf(s side, t Task) int64 {
	return s.LinkOf(int64(t-e.tasks[s].lo), int64(e.tasks[s].len()), e.links)
}

// tasksOf returns the tasks on side s of the links from lo up to hi.
func (e *edge) tasksOf(s side, lo, hi int64) interval[Task] {
	first, width := e.tasks[s].lo, int64(e.tasks[s].len())
	return interval[Task]{first + Task(s.Start(lo, width, e.links)), first + Task(s.Start(hi, width, e.links))}
}

func (e *edge) span(s side, link int64) Span {
	tasks := e.tasksOf(s, link, link+1)
	return Span{Index: int(tasks.lo - e.tasks[s].lo), Len: tasks.len(), First: tasks.lo}
}
