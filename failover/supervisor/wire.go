package supervisor

import (
	"errors"
	"fmt"
	"io"
	"iter"

	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/internal/recovery"
	"github.com/headrace/headrace/restart"
)

// Wire makes the channels for the part of a pipelined edge that lies in a region.
//
// It calls connect for each [failover.Link] there: once for an all-to-all edge,
// and once for each lane of a pointwise one. connect must join every producer
// to every consumer, and return a writer for each producer and a reader for each
// consumer. Wire returns them by [Attempt.Index]. The maps are empty if the edge
// lies elsewhere.
//
// Each end is closed once, even if its task has done so: when that task succeeds,
// so that no neighbour waits for it in vain, or else in the tear-down.
//
// With exchange.Connector, a shortage of memory gives the need of the whole region. It
// ends the job if the region's edges together can never fit the budget.
//
// An end may have a method Ended() error, as those of package exchange do, which
// returns nil while its stream is open and io.EOF once that has ended well. A task
// that returns nil sooner, and so fails a neighbour, in two attempts running ends the job.
func Wire[W, R io.Closer](
	region *RegionAttempt, edge failover.Edge, connect func(producers, consumers int) ([]W, []R, error),
) (writers map[int]W, readers map[int]R, err error) {
	links, err := region.pipelinedLinks(edge)
	if err != nil {
		return nil, nil, restart.Permanent(err)
	}
	writers, readers = map[int]W{}, map[int]R{}
	for i, link := range links {
		w, r, err := connect(link.Producers.Len, link.Consumers.Len)
		if err != nil {
			return nil, nil, fmt.Errorf("wiring edge %d: %w", edge, region.widen(err, links[i:]))
		}
		region.noteWired(edge, w)
		adopt(region.part.AddWriter, writers, link.Producers, w)
		adopt(region.part.AddReader, readers, link.Consumers, r)
		if len(w) != link.Producers.Len || len(r) != link.Consumers.Len {
			return nil, nil, restart.Permanent(fmt.Errorf("wiring edge %d: got %d writers and %d readers, want %d and %d",
				edge, len(w), len(r), link.Producers.Len, link.Consumers.Len))
		}
	}
	return writers, readers, nil
}

// A shortage is an error of exchange.Connector. It takes the sizes of links as producers and consumers.
type shortage interface {
	error
	ForRegion(writers []io.Closer, edge, otherEdges iter.Seq2[int, int]) error
}

// widen turns a shortage for the first of an edge's remaining links into that of the whole
// region. Otherwise a region whose own edges are in its way would be retried for ever.
func (r *RegionAttempt) widen(err error, remaining []failover.Link) error {
	short, ok := errors.AsType[shortage](err)
	if !ok {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	var writers []io.Closer
	var others []failover.Link
	for edge, links := range r.links {
		if writers = append(writers, r.writers[edge]...); r.writers[edge] == nil && edge != remaining[0].Edge {
			others = append(others, links...)
		}
	}
	return short.ForRegion(writers, sizes(remaining), sizes(others))
}

func sizes(links []failover.Link) iter.Seq2[int, int] {
	return func(yield func(int, int) bool) {
		for _, link := range links {
			if !yield(link.Producers.Len, link.Consumers.Len) {
				return
			}
		}
	}
}

func (r *RegionAttempt) noteWired[W io.Closer](edge failover.Edge, writers []W) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, w := range writers {
		r.writers[edge] = append(r.writers[edge], w)
	}
}

func adopt[C io.Closer](add func(failover.Task, io.Closer), byIndex map[int]C, tasks failover.Span, ends []C) {
	for i, end := range ends {
		byIndex[tasks.Index+i] = end
		add(tasks.First+failover.Task(i), end)
	}
}

func (r *RegionAttempt) pipelinedLinks(edge failover.Edge) ([]failover.Link, error) {
	_, first, err := recovery.Locate(r.graph, failover.Partition{Edge: edge})
	if err != nil {
		return nil, err
	}
	if first.Exchange != failover.Pipelined {
		return nil, fmt.Errorf("wiring edge %d: it is %v, want pipelined", edge, first.Exchange)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.links == nil {
		r.links, r.writers = map[failover.Edge][]failover.Link{}, map[failover.Edge][]io.Closer{}
		for t := range r.graph.Tasks(r.Region) {
			for link := range r.graph.Outputs(t) {
				if link.Producers.First == t && link.Exchange == failover.Pipelined {
					r.links[link.Edge] = append(r.links[link.Edge], link)
				}
			}
		}
	}
	return r.links[edge], nil
}
