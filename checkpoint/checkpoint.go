package checkpoint

import (
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"unicode/utf8"

	"github.com/headrace/headrace/failover"
)

// A Checkpoint has the latest state of each region of a job. The tasks of one
// region saved theirs at the same barrier, and other regions perhaps at others.
// It is read-only.
type Checkpoint struct {
	// ID grows from each checkpoint to the next, and no barrier in it has a higher one.
	ID uint64 `json:"id"`
	// Edges are those of the job's graph.
	Edges []Edge `json:"edges"`
	// Tasks has an entry for every task of the graph, operator by operator.
	Tasks []TaskState `json:"tasks"`
}

// An Edge is a [failover.Connection] in words.
type Edge struct {
	From     string `json:"from"`
	To       string `json:"to"`
	Pattern  string `json:"pattern"`
	Exchange string `json:"exchange"`
}

func edgesOf(graph *failover.Graph) []Edge {
	edges := []Edge{}
	for _, c := range graph.Edges() {
		edges = append(edges, Edge{c.From, c.To, c.Pattern.String(), c.Exchange.String()})
	}
	return edges
}

// Size returns the bytes of state and of data in flight.
func (c *Checkpoint) Size() (size int64) {
	for blob := range c.blobs() {
		size += blob.Size()
	}
	return size
}

func (c *Checkpoint) blobs() iter.Seq[Blob] {
	return func(yield func(Blob) bool) {
		for i := range c.Tasks {
			for blob := range c.Tasks[i].blobs() {
				if !yield(blob) {
					return
				}
			}
		}
	}
}

func (c *Checkpoint) lastAttempt() (last int) {
	for i := range c.Tasks {
		last = max(last, c.Tasks[i].Attempt)
	}
	return last
}

func (c *Checkpoint) byOperator() map[string][]TaskState {
	states := map[string][]TaskState{}
	for _, s := range c.Tasks {
		states[s.Operator] = append(states[s.Operator], s)
	}
	return states
}

func checkGraph(graph *failover.Graph) error {
	if graph == nil || graph.NumTasks() == 0 {
		return errors.New("checkpoint: no graph, want one from failover.Builder")
	}
	for name := range graph.Operators() {
		if !utf8.ValidString(name) {
			return fmt.Errorf("checkpoint: the name of operator %q is not UTF-8, and could not be stored", name)
		}
	}
	return nil
}

// fit fails unless a job with the graph can resume from the checkpoint.
func (c *Checkpoint) fit(graph *failover.Graph) (rescaled bool, _ error) {
	states, change := c.byOperator(), ""
	for name, tasks := range graph.Operators() {
		if was := len(states[name]); was == 0 {
			return false, mismatch("checkpoint %d is of another graph, which has no operator %q", c.ID, name)
		} else if was != tasks.Len {
			change = fmt.Sprintf("the parallelism of %q from %d to %d", name, was, tasks.Len)
		}
		delete(states, name)
	}
	if len(states) > 0 {
		return false, mismatch("checkpoint %d is of another graph, which also has the operators %q", c.ID, slices.Sorted(maps.Keys(states)))
	}
	if edges := edgesOf(graph); !slices.Equal(edges, c.Edges) {
		return false, mismatch("checkpoint %d is of another graph, with the edges %q and not %q", c.ID, c.Edges, edges)
	}
	if change != "" && slices.ContainsFunc(c.Tasks, func(s TaskState) bool { return len(s.InFlight) > 0 }) {
		return false, mismatch("checkpoint %d has records in flight, which changing %s would lose; "+
			"resume at the old parallelism, stop the job cleanly, and then change it", c.ID, change)
	}
	return change != "", nil
}
