package bench

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/headrace/headrace/exchange"
)

// A shape is a workload for one producer and one consumer for each target.
type shape struct {
	name      string
	sizes     []int // of the records, in a cycle whose length is a power of two
	targets   int
	broadcast bool
}

func mixedSizes() []int {
	random, sizes := rand.New(rand.NewPCG(1, 2)), make([]int, 1024)
	for i := range sizes {
		sizes[i] = random.IntN(1 << random.IntN(15))
	}
	return sizes
}

var shapes = []shape{
	{"1B", []int{1}, 1, false},
	{"mixed", mixedSizes(), 1, false},
	{"33KiB", []int{33 << 10}, 1, false},
	{"1MiB", []int{1 << 20}, 1, false},
	{"10MiB", []int{10 << 20}, 1, false},
	{"keyed-1", []int{100}, 1, false},
	{"keyed-64", []int{100}, 64, false},
	{"keyed-1000", []int{100}, 1000, false},
	{"broadcast-1", []int{100}, 1, true},
	{"broadcast-64", []int{100}, 64, true},
	{"broadcast-1000", []int{100}, 1000, true},
}

func (s *shape) size(i int) int { return s.sizes[i&(len(s.sizes)-1)] }

func (s *shape) target(i int) int { return int(uint64(uint32(i)*0x9E3779B1) * uint64(s.targets) >> 32) }

// expect returns how many of the first n records each target gets.
func (s *shape) expect(n int) []int {
	counts := make([]int, s.targets)
	for i := range counts {
		if s.broadcast {
			counts[i] = n
		}
	}
	for i := 0; i < n && !s.broadcast; i++ {
		counts[s.target(i)]++
	}
	return counts
}

// A fan is a producer and its consumers, which read until it has finished.
type fan struct {
	produce func(n int) error
	consume func(target int) (recordTally, error)
}

// timeFan times a whole short-lived edge, so it includes first allocations.
func timeFan(b *testing.B, s *shape, f fan) {
	b.ReportAllocs()
	want, got := s.expect(b.N), make([]int, s.targets)
	b.ResetTimer()
	var group errgroup.Group
	for target := range s.targets {
		group.Go(func() error {
			tally, err := f.consume(target)
			got[target] = tally.count
			return err
		})
	}
	require.NoError(b, f.produce(b.N))
	require.NoError(b, group.Wait())
	b.StopTimer()
	require.Equal(b, want, got)
}

func connectFan(b *testing.B, targets int, config exchange.Config) (*exchange.Writer, []*exchange.Gate) {
	writers, gates, err := exchange.Connect(newBudget(b, 4096), exchange.AllToAll(1, targets), config)
	require.NoError(b, err)
	return writers[0], gates
}

func tallyGate(b *testing.B, gate *exchange.Gate) (tally recordTally, _ error) {
	for record, err := range gate.Records(b.Context()) {
		if err != nil {
			return tally, err
		}
		tally.add(record)
	}
	return tally, nil
}

func exchangeFan(b *testing.B, s *shape, payload []byte) fan {
	w, gates := connectFan(b, s.targets, exchange.DefaultConfig())
	return fan{
		produce: func(n int) error {
			for i, ctx := 0, b.Context(); i < n; i++ {
				target := s.target(i)
				if s.broadcast {
					target = exchange.All
				}
				if err := w.Write(ctx, target, payload[:s.size(i)]); err != nil {
					return err
				}
			}
			return w.Finish()
		},
		consume: func(target int) (recordTally, error) { return tallyGate(b, gates[target]) },
	}
}

// chunkFan is the plain Go alternative: a channel of hand-packed chunks for each
// target, without a flush timer or a shared budget. A chunk grows to hold a large
// record, and a broadcast chunk is shared and left to the collector.
func chunkFan(_ *testing.B, s *shape, payload []byte) fan {
	chunks := sync.Pool{New: func() any { return new(make([]byte, 0, segmentSize)) }}
	queues, open := make([]chan *[]byte, s.targets), make([]*[]byte, s.targets)
	for i := range queues {
		queues[i] = make(chan *[]byte, localWindow)
	}
	send := func(target int) {
		to := queues[target : target+1]
		if s.broadcast {
			to = queues
		}
		for _, queue := range to {
			queue <- open[target]
		}
		open[target] = nil
	}
	return fan{
		produce: func(n int) error {
			for i := range n {
				target, record := s.target(i), payload[:s.size(i)]
				if s.broadcast {
					target = 0
				}
				if open[target] != nil && len(*open[target])+lengthSize+len(record) > segmentSize {
					send(target)
				}
				if open[target] == nil {
					open[target] = chunks.Get().(*[]byte)
				}
				*open[target] = append(binary.LittleEndian.AppendUint32(*open[target], uint32(len(record))), record...)
			}
			for target := range queues {
				if open[target] != nil {
					send(target)
				}
				close(queues[target])
			}
			return nil
		},
		consume: func(target int) (tally recordTally, _ error) {
			for chunk := range queues[target] {
				if tally.addPacked(*chunk); !s.broadcast || s.targets == 1 {
					*chunk = (*chunk)[:0]
					chunks.Put(chunk)
				}
			}
			return tally, nil
		},
	}
}

// One op is one record written, however many consumers read it.
func BenchmarkShape(b *testing.B) {
	payload := newRecordMaker(10 << 20).at(0)
	for _, s := range shapes {
		b.Run(s.name+"/impl=headrace", func(b *testing.B) { timeFan(b, &s, exchangeFan(b, &s, payload)) })
		b.Run(s.name+"/impl=chunks", func(b *testing.B) { timeFan(b, &s, chunkFan(b, &s, payload)) })
	}
}

// A form is one way to move a 100-byte record through a writer and a gate.
type form struct {
	name  string
	tune  func(*exchange.Config)
	write func(b *testing.B, w *exchange.Writer, record []byte) error
	read  func(b *testing.B, g *exchange.Gate) (recordTally, error)
}

func writePlain(b *testing.B, w *exchange.Writer, record []byte) (err error) {
	for i, ctx := 0, b.Context(); i < b.N && err == nil; i++ {
		err = w.Write(ctx, 0, record)
	}
	return err
}

func writeTry(b *testing.B, w *exchange.Writer, record []byte) (err error) {
	for i := 0; i < b.N && err == nil; i++ {
		for err = w.TryWrite(0, record); err != nil && errors.Is(err, exchange.ErrWouldBlock); err = w.TryWrite(0, record) {
			<-w.Available()
		}
	}
	return err
}

// writeWhenAvailable checks between any two records, and finishes each on overdraft.
func writeWhenAvailable(b *testing.B, w *exchange.Writer, record []byte) (err error) {
	for i, ctx := 0, b.Context(); i < b.N && err == nil; i++ {
		if !w.IsAvailable() {
			select {
			case <-w.Available():
			case <-ctx.Done():
			}
		}
		err = w.Write(ctx, 0, record)
	}
	return err
}

func writeTyped(b *testing.B, w *exchange.Writer, record []byte) (err error) {
	encoder := exchange.NewEncoder(w, func(to []byte, value string) []byte { return append(to, value...) })
	for i, ctx, value := 0, b.Context(), string(record); i < b.N && err == nil; i++ {
		err = encoder.Write(ctx, 0, value)
	}
	return err
}

func writeBarriers(mode exchange.Mode) func(*testing.B, *exchange.Writer, []byte) error {
	return func(b *testing.B, w *exchange.Writer, record []byte) (err error) {
		due, id := time.Now(), uint64(0)
		for i, ctx := 0, b.Context(); i < b.N && err == nil; i++ {
			if err = w.Write(ctx, 0, record); err == nil && i%1024 == 0 && time.Until(due) <= 0 {
				due, id = due.Add(10*time.Millisecond), id+1
				_, err = w.Barrier(exchange.Barrier{ID: id, Mode: mode})
			}
		}
		return err
	}
}

func readEach(b *testing.B, g *exchange.Gate) (tally recordTally, _ error) {
	for ctx := b.Context(); tally.count < b.N; {
		record, err := g.Read(ctx)
		if err != nil {
			return tally, err
		}
		tally.add(record)
	}
	return tally, nil
}

func readTry(b *testing.B, g *exchange.Gate) (tally recordTally, _ error) {
	for tally.count < b.N {
		switch record, err := g.TryRead(); {
		case err == nil:
			tally.add(record)
		case errors.Is(err, exchange.ErrWouldBlock):
			<-g.Available()
		default:
			return tally, err
		}
	}
	return tally, nil
}

func readTyped(b *testing.B, g *exchange.Gate) (tally recordTally, _ error) {
	for value, err := range exchange.NewDecoder(g, func(record []byte) ([]byte, error) { return record, nil }).Values(b.Context()) {
		if err != nil {
			return tally, err
		}
		tally.add(value)
	}
	return tally, nil
}

func readBarriers(b *testing.B, g *exchange.Gate) (recordTally, error) {
	g.Handle(exchange.Handlers{Barrier: func(exchange.Barrier, *exchange.Snapshot) error { return nil }})
	return tallyGate(b, g)
}

func flushTimeout(timeout time.Duration) func(*exchange.Config) {
	return func(c *exchange.Config) { c.FlushTimeout = timeout }
}

// One op is one record. The peers are "range", and BenchmarkShape/keyed-1.
func BenchmarkForm(b *testing.B) {
	record := newRecordMaker(100).at(0)
	for _, f := range []form{
		{"range", nil, writePlain, tallyGate},
		{"read", nil, writePlain, readEach},
		{"try", nil, writeTry, readTry},
		{"select", nil, writeWhenAvailable, tallyGate},
		{"typed", nil, writeTyped, readTyped},
		{"flush-0", flushTimeout(0), writePlain, tallyGate},
		{"flush-never", flushTimeout(exchange.NeverFlush), writePlain, tallyGate},
		{"aligned-10ms", nil, writeBarriers(exchange.Aligned), readBarriers},
		{"unaligned-10ms", nil, writeBarriers(exchange.Unaligned), readBarriers},
	} {
		b.Run(f.name, func(b *testing.B) {
			w, gates := connectFan(b, 1, headrace{tune: f.tune}.config())
			defer gates[0].Close()
			timeFan(b, &shape{targets: 1}, fan{
				produce: func(int) error { return errors.Join(f.write(b, w, record), w.Finish()) },
				consume: func(int) (recordTally, error) { return f.read(b, gates[0]) },
			})
		})
	}
}

// One op is one call, on an edge with so many channels at each writer or gate.
func BenchmarkPerChannel(b *testing.B) {
	for _, n := range []int{10, 100, 1000} {
		connect := func(b *testing.B, edge exchange.Edge) ([]*exchange.Writer, []*exchange.Gate) {
			writers, gates, err := exchange.Connect(newBudget(b, 1<<16), edge, exchange.DefaultConfig())
			require.NoError(b, err)
			return writers, gates
		}
		b.Run(fmt.Sprintf("writer-stats/%d", n), func(b *testing.B) {
			writers, _ := connect(b, exchange.AllToAll(1, n))
			for b.Loop() {
				writers[0].Stats()
			}
		})
		b.Run(fmt.Sprintf("gate-stats/%d", n), func(b *testing.B) {
			_, gates := connect(b, exchange.AllToAll(n, 1))
			for b.Loop() {
				gates[0].Stats()
			}
		})
		b.Run(fmt.Sprintf("connect-close/%d", n), func(b *testing.B) {
			b.ReportAllocs()
			budget := newBudget(b, 1<<16)
			for b.Loop() {
				writers, gates, err := exchange.Connect(budget, exchange.AllToAll(1, n), exchange.DefaultConfig())
				require.NoError(b, err)
				writers[0].Close()
				for _, g := range gates {
					g.Close()
				}
			}
		})
		b.Run(fmt.Sprintf("align/%d", n), func(b *testing.B) {
			writers, gates := connect(b, exchange.AllToAll(n, 1))
			var id, aligned uint64
			gates[0].Handle(exchange.Handlers{Barrier: func(b exchange.Barrier, _ *exchange.Snapshot) error {
				aligned = b.ID
				return nil
			}})
			for b.Loop() {
				id++
				for _, w := range writers {
					if _, err := w.Barrier(exchange.Barrier{ID: id}); err != nil {
						b.Fatal(err)
					}
				}
				_, _ = gates[0].TryRead() // finds barriers only
			}
			require.Equal(b, id, aligned)
		})
	}
}
