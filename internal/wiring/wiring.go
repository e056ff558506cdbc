// Package wiring is the arithmetic of which tasks an edge joins, so that the
// channels of package exchange and the graph of package failover agree.
//
// An edge is divided into links, in each of which every consumer reads every
// producer. An all-to-all edge is one link, and a pointwise edge has one for each
// task of its narrower side. A side's width is its number of tasks.
package wiring

// Side is one end of an edge.
type Side uint8

// The sides, which can index an array.
const (
	Producing Side = iota
	Consuming
)

// Opposite returns the other side.
func (s Side) Opposite() Side { return 1 - s }

// LinkOf returns the number of the link that has the task with the given index.
func (s Side) LinkOf(index, width, links int64) int64 {
	if s == Producing {
		return ((index+1)*links - 1) / width
	}
	return index * links / width
}

// Start returns the index of a link's first task, which is also where the link
// before it ends. Producers round down and consumers up.
func (s Side) Start(link, width, links int64) int64 {
	return (link*width + int64(s)*(links-1)) / links
}
