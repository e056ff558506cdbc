package dataflow_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/headrace/headrace/dataflow"
	"github.com/headrace/headrace/failover"
)

// This file is a random job, and the plain loop that gives its right output.

type row struct{ Time, Value int64 }

func (r row) key() []byte { return []byte{byte(r.Value % 7)} }

// through depends on the edge, so that a record which takes another path shows.
func (r row) through(from, to string) row {
	return row{r.Time, (r.Value*31 + int64(from[0])*7 + int64(to[0])) % 1_000_003}
}

type kind int

const (
	source kind = iota
	mapper
	windower // adds up by key and window, and writes at watermarks
	totaller // adds up by key, and writes after its loop
	sink
)

const (
	shards     = 4
	windowSize = 20
	lastWindow = 1 << 40
)

type node struct {
	name            string
	kind            kind
	rows            int64 // of each shard of a source
	pause           time.Duration
	inputs, outputs []string
}

type randomJob struct {
	nodes []*node
	edges []failover.Connection

	mu        sync.Mutex
	random    *rand.Rand
	faults    int // left to cause
	staged    map[string][]row
	committed map[string]bool
	output    map[row]int
}

func newRandomJob(random *rand.Rand, aggregates, blocking bool) *randomJob {
	j := &randomJob{random: random, faults: 12, staged: map[string][]row{}, committed: map[string]bool{}, output: map[row]int{}}
	for i := range 3 + random.IntN(4) {
		n := &node{name: string(rune('a' + i)), rows: []int64{0, 3, 40, 120}[random.IntN(4)], pause: time.Duration(random.IntN(3)) * time.Millisecond}
		if i > 0 && random.IntN(5) > 0 {
			if n.kind = mapper; aggregates {
				n.kind += kind(random.IntN(3))
			}
			for _, from := range random.Perm(i)[:min(i, 1+random.IntN(2))] {
				j.connect(j.nodes[from], n, blocking)
			}
		}
		j.nodes = append(j.nodes, n)
	}
	for i, n := range slices.Clone(j.nodes) {
		if len(n.outputs) == 0 {
			end := &node{name: string(rune('A' + i)), kind: sink, pause: time.Duration(random.IntN(6)) * time.Millisecond}
			j.connect(n, end, blocking)
			j.nodes = append(j.nodes, end)
		}
	}
	return j
}

func (j *randomJob) connect(from, to *node, blocking bool) {
	edge := failover.Connection{From: from.name, To: to.name, Pattern: failover.AllToAll}
	if (to.kind == mapper || to.kind == sink) && j.random.IntN(3) > 0 {
		edge.Pattern = failover.Pointwise
	}
	if blocking && j.random.IntN(3) == 0 {
		edge.Exchange = failover.Blocking
	}
	from.outputs, to.inputs, j.edges = append(from.outputs, to.name), append(to.inputs, from.name), append(j.edges, edge)
}

func (j *randomJob) graph(random *rand.Rand) (*failover.Graph, error) {
	var b failover.Builder
	for _, n := range j.nodes {
		b.Operator(n.name, 1+random.IntN(3))
	}
	for _, e := range j.edges {
		b.Connect(e.From, e.To, e.Pattern, e.Exchange)
	}
	return b.Build()
}

func (n *node) rowAt(shard int, time int64) row {
	return row{time, int64(n.name[0])*1000 + time*shards + int64(shard)}
}

// sums are by the last time of a window, and a key.
type sums map[row]int64

func (s sums) add(n *node, r row) {
	end := int64(lastWindow)
	if n.kind == windower {
		end = r.Time - r.Time%windowSize + windowSize - 1
	}
	s[row{end, r.Value % 7}] += r.Value
}

func (s sums) result(window row) row { return row{window.Time, s[window]*7 + window.Value} }

func (j *randomJob) expected() map[row]int {
	want, written := map[row]int{}, map[string][]row{}
	for _, n := range j.nodes {
		var rows []row
		for i := int64(0); n.kind == source && i < n.rows*shards; i++ {
			rows = append(rows, n.rowAt(int(i%shards), i/shards))
		}
		s := sums{}
		for _, from := range n.inputs {
			for _, r := range written[from] {
				switch r = r.through(from, n.name); n.kind {
				case mapper:
					rows = append(rows, r)
				case sink:
					want[r]++
				default:
					s.add(n, r)
				}
			}
		}
		for window := range s {
			rows = append(rows, s.result(window))
		}
		written[n.name] = rows
	}
	return want
}

var errFault = errors.New("a fault on purpose")

func (j *randomJob) fault(oneIn int) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.faults == 0 || j.random.IntN(oneIn) > 0 {
		return nil
	}
	j.faults--
	return errFault
}

func (j *randomJob) operators() dataflow.Operators {
	operators := dataflow.Operators{}
	for _, n := range j.nodes {
		code := nodeCode{j, n}
		operators[n.name] = map[kind]dataflow.Operator{
			source:   dataflow.Stateful(code.generate, rescaleShards),
			mapper:   dataflow.Stateless(code.forward),
			windower: dataflow.Stateful(code.aggregate, rescaleSums),
			totaller: dataflow.Stateful(code.aggregate, rescaleSums),
			sink:     dataflow.Stateless(code.stage).WithCommit(j.commit),
		}[n.kind]
	}
	return operators
}

type nodeCode struct {
	*randomJob
	*node
}

func (c nodeCode) write(ctx context.Context, t *dataflow.Task, r row) error {
	for _, to := range c.outputs {
		out, sent := t.Output(to), r.through(c.name, to)
		record := binary.AppendVarint(binary.AppendVarint(nil, sent.Time), sent.Value)
		if r.Value%97 == 0 { // larger than a segment
			record = append(record, make([]byte, 300)...)
		}
		if err := out.Write(ctx, dataflow.Target(sent.key(), out.Targets()), record); err != nil {
			return err
		}
	}
	return nil
}

func (c nodeCode) read(ctx context.Context, t *dataflow.Task, do func(row) error) error {
	return each(ctx, t, func(record []byte) error {
		if !slices.Contains(c.inputs, t.From()) {
			panic("a record from " + t.From())
		}
		time, n := binary.Varint(record)
		value, _ := binary.Varint(record[n:])
		if value%4 == 0 {
			_ = sleep(ctx, c.pause)
		}
		return errors.Join(do(row{time, value}), c.fault(1500))
	})
}

func (c nodeCode) generate(ctx context.Context, t *dataflow.Task, next *[shards]int64) error {
	for now := range c.rows {
		for shard := t.Index; shard < shards; shard += t.Parallelism {
			if next[shard] != now {
				continue
			}
			if _, _, err := t.Await(ctx, time.After(c.pause)); err != nil {
				return err
			}
			next[shard]++
			if err := errors.Join(c.write(ctx, t, c.rowAt(shard, now)), c.fault(1500)); err != nil {
				return err
			}
		}
		if now%8 == 0 {
			if err := t.Watermark(ctx, now); err != nil {
				return err
			}
		}
	}
	return c.fault(30)
}

func rescaleShards(_ *dataflow.Task, next, saved *[shards]int64, _ bool) error {
	for shard := range next {
		next[shard] = max(next[shard], saved[shard])
	}
	return nil
}

func (c nodeCode) forward(ctx context.Context, t *dataflow.Task) error {
	return c.read(ctx, t, func(r row) error { return c.write(ctx, t, r) })
}

func (c nodeCode) aggregate(ctx context.Context, t *dataflow.Task, s *sums) error {
	flush := func(mark int64, between func(context.Context) error) error {
		for _, window := range slices.Collect(maps.Keys(*s)) {
			if window.Time <= mark {
				err := c.write(ctx, t, s.result(window))
				if delete(*s, window); err != nil {
					return err
				}
				if err := between(ctx); err != nil {
					return err
				}
			}
		}
		return nil
	}
	if c.kind == windower {
		t.Handle(dataflow.Handlers{Watermark: func(mark int64) error { return flush(mark, context.Context.Err) }})
	}
	if err := c.read(ctx, t, func(r row) error { s.add(c.node, r); return nil }); err != nil {
		return err
	}
	return flush(lastWindow, func(ctx context.Context) error {
		_, _, err := t.Await(ctx, time.After(10*c.pause))
		return errors.Join(err, c.fault(50))
	})
}

func rescaleSums(t *dataflow.Task, s, saved *sums, _ bool) error {
	for window, sum := range *saved {
		if t.Owns(window.key()) {
			(*s)[window] += sum
		}
	}
	return nil
}

// stage also clears what earlier attempts have left, by the rule that the manual gives.
func (c nodeCode) stage(ctx context.Context, t *dataflow.Task) error {
	const format = "%s %d %d %d"
	c.mu.Lock()
	maps.DeleteFunc(c.staged, func(name string, _ []row) bool {
		var operator string
		var index, attempt int
		_, err := fmt.Sscanf(name, format, &operator, &index, &attempt, new(int))
		return err == nil && operator == t.Operator && index%t.Parallelism == t.Index && attempt < t.Attempt && !slices.Contains(t.Staged(), name)
	})
	c.mu.Unlock()
	var rows []row
	var files int
	t.Handle(dataflow.Handlers{Checkpoint: func() error {
		files++
		name := fmt.Sprintf(format, t.Operator, t.Index, t.Attempt, files)
		t.Stage(name)
		c.mu.Lock()
		c.staged[name], rows = rows, nil
		c.mu.Unlock()
		return c.fault(100)
	}})
	return c.read(ctx, t, func(r row) error { rows = append(rows, r); return nil })
}

func (j *randomJob) commit(_ context.Context, _ *dataflow.Task, name string) error {
	if err := j.fault(60); err != nil {
		return err
	}
	j.mu.Lock()
	for _, r := range j.staged[name] {
		j.output[r]++
	}
	_, found := j.staged[name]
	found, j.committed[name] = found || j.committed[name], true
	delete(j.staged, name)
	j.mu.Unlock()
	if !found {
		panic(permanent("staged output has been cleared away: " + name))
	}
	return j.fault(60)
}
