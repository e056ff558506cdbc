package bench

import (
	"context"
	"encoding/binary"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/headrace/headrace/exchange"
)

// A pipeline has three stages of as many tasks, and is keyed twice. Its records have 24 to 151 bytes.
type pipeline struct {
	width int
	// broadcast sends one source record in 100 to every task of the second stage, which keeps it.
	broadcast bool
}

var pipelineRecords = newRecordMaker(4096).at(0)

const smallestRecord = 24

func (p pipeline) record(i int) []byte {
	return pipelineRecords[uint(i)*7%2048:][:smallestRecord+uint(i)*37%128]
}

// isForAll says which records are broadcast. They are cut below the smallest size, which marks them.
func (p pipeline) isForAll(i int) bool { return p.broadcast && i%100 == 0 }

func (p pipeline) target(record []byte, stage int) int {
	return int(uint64(binary.LittleEndian.Uint32(record[4*stage:])) * uint64(p.width) >> 32)
}

func (p pipeline) expect(n int) (count int64) {
	for source := range p.width {
		mine := share(n, p.width, source)
		if count += int64(mine); p.broadcast {
			count -= int64(mine+99) / 100
		}
	}
	return count
}

// One op is one source record, in a job that starts and ends within the timing.
func BenchmarkPipeline(b *testing.B) {
	for _, c := range []struct {
		name string
		pipeline
	}{{"4x4", pipeline{4, false}}, {"4x4-broadcast", pipeline{4, true}}, {"32x32", pipeline{32, false}}, {"32x32-broadcast", pipeline{32, true}}} {
		b.Run(c.name+"/impl=headrace", func(b *testing.B) { c.time(b, c.onExchange(b, exchange.DefaultConfig())) })
		b.Run(c.name+"/impl=chunks", func(b *testing.B) { c.time(b, c.onChunks()) })
	}
}

// One op is a million records through a new pipeline of 32 x 32 with debloating, and as many without.
func BenchmarkDebloatStart(b *testing.B) {
	const records = 1_000_000
	p, on := pipeline{width: 32}, exchange.DefaultConfig()
	on.Debloat.Enabled = true
	runs, took := [2]func(int) int64{p.onExchange(b, on), p.onExchange(b, exchange.DefaultConfig())}, [2]time.Duration{}
	for _, run := range runs {
		run(records) // the budget allocates its segments on first use
	}
	for b.Loop() {
		for i, run := range runs {
			start := time.Now()
			require.EqualValues(b, records, run(records))
			took[i] += time.Since(start)
		}
	}
	b.ReportMetric(took[1].Seconds()/took[0].Seconds(), "on/off")
}

func (p pipeline) time(b *testing.B, run func(n int) int64) {
	run(p.width * 100_000) // both allocate on first use
	var got int64
	timeOps(b, func(n int) { got = run(n) }, func(n int) { require.Equal(b, p.expect(n), got) })
}

func (p pipeline) onExchange(b *testing.B, config exchange.Config) func(n int) int64 {
	edge := exchange.AllToAll(p.width, p.width)
	memory, err := exchange.MemoryFor(segmentSize, config, edge, edge)
	require.NoError(b, err)
	budget := newBudget(b, int(2*memory.Full/segmentSize))
	return func(n int) int64 {
		sources, middleGates, err := exchange.Connect(budget, edge, config)
		require.NoError(b, err)
		middleWriters, sinks, err := exchange.Connect(budget, edge, config)
		require.NoError(b, err)
		var count atomic.Int64
		group, ctx := errgroup.WithContext(b.Context())
		for i := range p.width {
			group.Go(func() error { return p.produce(ctx, sources[i], share(n, p.width, i)) })
			group.Go(func() error { return p.forward(ctx, middleGates[i], middleWriters[i]) })
			group.Go(func() error {
				var tally recordTally
				for record, err := range sinks[i].Records(ctx) {
					if err != nil {
						return err
					}
					tally.add(record)
				}
				count.Add(int64(tally.count))
				return nil
			})
		}
		require.NoError(b, group.Wait())
		return count.Load()
	}
}

func (p pipeline) produce(ctx context.Context, w *exchange.Writer, n int) error {
	err := w.Burst(func() (err error) {
		for i := 0; i < n && err == nil; i++ {
			if record := p.record(i); p.isForAll(i) {
				err = w.Write(ctx, exchange.All, record[:smallestRecord-1])
			} else {
				err = w.Write(ctx, p.target(record, 0), record)
			}
		}
		return err
	})
	if err != nil {
		return err
	}
	return w.Finish()
}

func (p pipeline) forward(ctx context.Context, g *exchange.Gate, w *exchange.Writer) error {
	for record, err := range g.Records(ctx, w) {
		if err == nil && len(record) >= smallestRecord {
			err = w.Write(ctx, p.target(record, 1), record)
		}
		if err != nil {
			return err
		}
	}
	return w.Finish()
}

// A chunker packs records by hand for each of a stage's channels. It has no flush timer.
type chunker struct {
	open   [][]byte
	queues []chan []byte
	spare  *sync.Pool
}

func (c *chunker) put(target int, record []byte) {
	chunk := c.open[target]
	if cap(chunk)-len(chunk) < lengthSize+len(record) {
		c.send(target)
		chunk = c.spare.Get().(*segmentBytes)[:0]
		clearForSmallRecords(chunk, len(record))
	}
	c.open[target] = append(binary.LittleEndian.AppendUint32(chunk, uint32(len(record))), record...)
}

func (c *chunker) send(target int) {
	if c.open[target] != nil {
		c.queues[target] <- c.open[target]
	}
}

func (p pipeline) onChunks() func(n int) int64 {
	spare := &sync.Pool{New: func() any { return new(segmentBytes) }}
	// stage starts the tasks that write to a new set of channels, and closes those after the last.
	stage := func(task func(i int, out *chunker)) []chan []byte {
		queues := make([]chan []byte, p.width)
		for i := range queues {
			queues[i] = make(chan []byte, max(localWindow, p.width)) // what the exchange lets a gate queue
		}
		var tasks sync.WaitGroup
		for i := range p.width {
			tasks.Go(func() {
				out := &chunker{make([][]byte, p.width), queues, spare}
				task(i, out)
				for target := range queues {
					out.send(target)
				}
			})
		}
		go func() {
			tasks.Wait()
			for _, queue := range queues {
				close(queue)
			}
		}()
		return queues
	}
	return func(n int) int64 {
		middle := stage(func(source int, out *chunker) {
			for i := range share(n, p.width, source) {
				record := p.record(i)
				if !p.isForAll(i) {
					out.put(p.target(record, 0), record)
					continue
				}
				for target := range p.width {
					out.put(target, record[:smallestRecord-1])
				}
			}
		})
		sinks := stage(func(i int, out *chunker) {
			for chunk := range middle[i] {
				for rest := chunk; len(rest) > 0; {
					end := lengthSize + int(binary.LittleEndian.Uint32(rest))
					if record := rest[lengthSize:end]; len(record) >= smallestRecord {
						out.put(p.target(record, 1), record)
					}
					rest = rest[end:]
				}
				spare.Put((*segmentBytes)(chunk[:segmentSize]))
			}
		})
		var count atomic.Int64
		var tasks sync.WaitGroup
		for _, queue := range sinks {
			tasks.Go(func() {
				var tally recordTally
				for chunk := range queue {
					tally.addPacked(chunk)
					spare.Put((*segmentBytes)(chunk[:segmentSize]))
				}
				count.Add(int64(tally.count))
			})
		}
		tasks.Wait()
		return count.Load()
	}
}
