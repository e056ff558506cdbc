package dataflow

import (
	"context"
	"io"
	"iter"
	"slices"
	"strconv"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/exchange/spill"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/internal/flow"
)

// ends are a task's gate and writers.
type ends struct {
	gate    *exchange.Gate // nil for a source
	senders []string       // the operator behind each of its channels
	readers []io.Closer    // the gate, and whatever feeds it

	writers []*exchange.Writer
	outputs []output // one for each writer
}

type output struct {
	failover.Link
	to string
	// awaited is true if the records go to a file or a connection, where they are not safe
	// until the writer's Wait has returned.
	awaited bool
}

// gateName and writerName are the keys of a checkpoint's records in flight.
const gateName = "in"

func writerName(edge failover.Edge) string { return "out" + strconv.Itoa(int(edge)) }

// isUnwired is true in a batch job that has ended. Its partitions are gone, and only commits are left.
func (t *Task) isUnwired() bool { return t.isBatch && t.start.finished }

func (t *Task) makeWriters(context.Context) error {
	if t.isUnwired() {
		return nil
	}
	w := t.work
	for link := range w.graph.Outputs(t.id) {
		writer, err := t.newWriter(link)
		if err != nil {
			return err
		}
		t.writers = append(t.writers, writer)
		t.outputs = append(t.outputs, output{link, w.edges[link.Edge].To, link.Exchange == failover.Blocking})
	}
	return nil
}

func (t *Task) newWriter(link failover.Link) (*exchange.Writer, error) {
	w := t.work
	if link.Exchange == failover.Pipelined {
		return exchange.NewWriter(w.Budget, link.Consumers.Len, w.config.Exchange)
	}
	id := failover.Partition{Edge: link.Edge, Producer: t.Index}
	writer, partition, err := w.Spill.NewWriter(w.Budget, id, link.Consumers.Len, w.config.Exchange)
	if err == nil {
		w.Peers.Keep(id, partition)
	}
	return writer, err
}

// offer hands over the pipelined channels that other processes read.
func (t *Task) offer(ctx context.Context) error {
	for i, out := range t.outputs {
		for target := 0; target < out.Consumers.Len && out.Exchange == failover.Pipelined; target++ {
			to := out.Consumers.First + failover.Task(target)
			if t.work.tasks[to] != nil {
				continue
			}
			t.outputs[i].awaited = true
			name := flow.Channel{Edge: out.Edge, From: t.id, To: to, Producer: t.Index, Consumer: out.Consumers.Index + target}
			if err := t.work.Peers.Offer(ctx, name, t.writers[i].Channel(target)); err != nil {
				return err
			}
		}
	}
	return nil
}

// An inlet is one of the channels that a task reads.
type inlet struct {
	flow.Channel
	target   int // the task's number at the writer
	blocking bool
}

func (in inlet) isBlocking() bool { return in.blocking }

// inlets yields a task's channels in the order of its gate.
func (t *Task) inlets() iter.Seq[inlet] {
	return func(yield func(inlet) bool) {
		for link := range t.work.graph.Inputs(t.id) {
			for i := range link.Producers.Len {
				name := flow.Channel{
					Edge: link.Edge, From: link.Producers.First + failover.Task(i), To: t.id, Producer: link.Producers.Index + i, Consumer: t.Index,
				}
				if !yield(inlet{name, t.Index - link.Consumers.Index, link.Exchange == failover.Blocking}) {
					return
				}
			}
		}
	}
}

// makeEarlyGate leaves the gate to the task's goroutine if an input is blocking, as that
// may not be complete yet.
func (t *Task) makeEarlyGate(ctx context.Context) error {
	for link := range t.work.graph.Inputs(t.id) {
		if link.Exchange == failover.Blocking {
			return nil
		}
	}
	return t.makeGate(ctx)
}

// makeGate makes the one gate for all of a task's inputs, unless it has it or needs none.
func (t *Task) makeGate(ctx context.Context) (err error) {
	if t.gate != nil || t.isUnwired() || t.work.isSource(t.id) {
		return nil
	}
	inlets := slices.Collect(t.inlets())
	var openBlocking opener
	if slices.ContainsFunc(inlets, inlet.isBlocking) {
		if openBlocking, err = t.newBlockingOpener(ctx); err != nil {
			return err
		}
	}
	t.gate, err = t.work.newGate(ctx, inlets, func(ctx context.Context, in inlet) (*exchange.Channel, error) {
		if t.senders = append(t.senders, t.work.edges[in.Edge].From); in.blocking {
			return openBlocking(ctx, in)
		}
		return t.openPipelined(ctx, in)
	})
	if t.gate != nil {
		t.readers = append(t.readers, t.gate)
	}
	return err
}

// newGate may return a gate with an error, on the channels that it could open. Those
// that are remote stay on their connections until it is closed.
func (w *work) newGate(ctx context.Context, inlets []inlet, open opener) (*exchange.Gate, error) {
	channels := make([]*exchange.Channel, 0, len(inlets))
	for _, in := range inlets {
		channel, err := open(ctx, in)
		if err != nil {
			gate, _ := exchange.NewGate(w.Budget, channels, w.config.Exchange)
			return gate, err
		}
		channels = append(channels, channel)
	}
	return exchange.NewGate(w.Budget, channels, w.config.Exchange)
}

type opener func(context.Context, inlet) (*exchange.Channel, error)

func (t *Task) openPipelined(ctx context.Context, in inlet) (*exchange.Channel, error) {
	if producer := t.work.tasks[in.From]; producer != nil {
		for i, out := range producer.outputs {
			if out.Edge == in.Edge {
				return producer.writers[i].Channel(in.target), nil
			}
		}
	}
	return t.work.Peers.Request(ctx, in.Channel)
}

func (t *Task) newBlockingOpener(ctx context.Context) (opener, error) {
	reader, err := t.work.Spill.NewReader(t.work.Budget)
	if err != nil {
		return nil, err
	}
	t.readers = append(t.readers, reader)
	if t.work.needsRelay(t.id) {
		return t.startRelay(ctx, t.partitionOpener(reader))
	}
	return t.partitionOpener(reader), nil
}

func (t *Task) partitionOpener(reader *spill.Reader) opener {
	return func(ctx context.Context, in inlet) (*exchange.Channel, error) {
		partition, channel, err := t.work.Peers.Open(ctx, in.Channel)
		if err != nil || partition == nil {
			return channel, err
		}
		return reader.Channel(partition, in.target)
	}
}
