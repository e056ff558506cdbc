package exchange_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/failover"
	xt "github.com/headrace/headrace/internal/exchangetest"
	"github.com/headrace/headrace/pool"
)

// producersRead sends a record on every channel of an edge, and returns for each
// gate the producer at each of its channels.
func producersRead(t *testing.T, budget *pool.Global, edge exchange.Edge) [][]int {
	writers, gates, err := exchange.Connect(budget, edge, exchange.DefaultConfig())
	require.NoError(t, err)
	for producer, w := range writers {
		for target := range w.Targets() {
			require.NoError(t, w.TryWrite(target, []byte{byte(producer), byte(target)}))
		}
		require.NoError(t, w.Finish())
	}
	read, nextTarget := make([][]int, len(gates)), make([]byte, len(writers))
	for consumer, g := range gates {
		for record, err := range g.Records(t.Context()) {
			require.NoError(t, err)
			require.Len(t, read[consumer], g.Source())
			require.Equal(t, nextTarget[record[0]], record[1], "targets are in the order of the consumers")
			nextTarget[record[0]]++
			read[consumer] = append(read[consumer], int(record[0]))
		}
	}
	return read
}

func TestEdgesAreWiredAsFailoverPlansThem(t *testing.T) {
	budget := xt.Budget(t, 1000, 64)
	for pattern, edge := range map[failover.Pattern]func(int, int) exchange.Edge{
		failover.AllToAll: exchange.AllToAll, failover.Pointwise: exchange.Pointwise,
	} {
		for producers := 1; producers <= 8; producers++ {
			for consumers := 1; consumers <= 8; consumers++ {
				var job failover.Builder
				job.Operator("from", producers)
				job.Operator("to", consumers)
				job.Connect("from", "to", pattern, failover.Pipelined)
				graph, err := job.Build()
				require.NoError(t, err)

				want := make([][]int, consumers)
				for consumer := range want {
					task, err := graph.Task("to", consumer)
					require.NoError(t, err)
					for link := range graph.Inputs(task) {
						for i := range link.Producers.Len {
							want[consumer] = append(want[consumer], link.Producers.Index+i)
						}
					}
				}
				e := edge(producers, consumers)
				require.Equal(t, want, producersRead(t, budget, e), "%d to %d", producers, consumers)
				for producer := range producers {
					for consumer := range consumers {
						reads := slices.Contains(want[consumer], producer)
						from, to := e.Sources(consumer)
						require.Equal(t, reads, from <= producer && producer < to)
						from, to = e.Targets(producer)
						require.Equal(t, reads, from <= consumer && consumer < to)
					}
				}
			}
		}
	}
}

func TestMemoryForIsExactlyWhatConnectNeeds(t *testing.T) {
	config := exchange.DefaultConfig()
	for _, c := range []struct {
		edge           exchange.Edge
		required, full int
	}{
		{exchange.AllToAll(1, 1), 2, 10},
		{exchange.AllToAll(3, 4), 3 * 5, 3 * 16},
		{exchange.Pointwise(5, 2), 5 * 2, 5 * 10},
		{exchange.Pointwise(2, 5), 4 + 3, 14 + 12},
	} {
		memory, err := exchange.MemoryFor(64, config, c.edge)
		require.NoError(t, err)
		require.Equal(t, exchange.Memory{Required: 64 * int64(c.required), Full: 64 * int64(c.full)}, memory)

		producersRead(t, xt.Budget(t, c.required, 64), c.edge)
		_, _, err = exchange.Connect(xt.Budget(t, c.required-1, 64), c.edge, config)
		assert.Equal(t, &pool.ShortageError{Needed: c.required, Free: c.required - 1, Total: c.required - 1, SegmentSize: 64}, err)

		for _, segments := range []int{c.full - 1, c.full, c.full + 1} {
			writers, _, err := exchange.Connect(xt.Budget(t, segments, 64), c.edge, config)
			require.NoError(t, err)
			size := 0
			for _, w := range writers {
				size += w.Stats().Pool.Size
			}
			assert.Equal(t, min(segments, c.full), size)
		}
	}
}

func TestMemoryForIsExactlyWhatEachEndNeeds(t *testing.T) {
	for _, sizing := range []pool.Sizing{
		pool.DefaultSizing(),
		{PerChannel: 0, Floating: 1, RequiredMax: pool.Unlimited},
		{PerChannel: 2, Floating: 8, RequiredMax: 5},
	} {
		xt.Pipe.Run(t, func(t *testing.T, tr xt.Transport) {
			ctx, config, edge := xt.Context(t), exchange.DefaultConfig(), exchange.AllToAll(3, 1)
			config.Buffers = sizing
			budgetFor := func(end exchange.Edge) *pool.Global {
				memory, err := exchange.MemoryFor(64, config, end)
				require.NoError(t, err)
				return xt.Budget(t, int(memory.Required/64), 64)
			}
			sending, receiving := budgetFor(edge.Sending()), budgetFor(edge.Receiving())
			link := tr.Link(t, sending, receiving)
			var channels []*exchange.Channel
			for i := range 3 {
				w, stream := xt.NewWriter(t, sending, 1, config), xt.Stream{Source: i, Size: 40 * (i + 1)}
				channels = append(channels, link.Carry(w.Channel(0)))
				defer stream.Produce(ctx, w, 0, 30).Succeeds(t)
			}
			g := xt.NewGate(t, receiving, config, channels...)
			assert.Equal(t, sending.Stats().Total, sending.Stats().Required)
			assert.Equal(t, receiving.Stats().Total, receiving.Stats().Required)
			assert.Equal(t, map[int]int{0: 30, 1: 30, 2: 30}, xt.Drain(ctx, t, g))
		})
	}
}

func TestMemoryForAddsEdgesUp(t *testing.T) {
	edge := exchange.AllToAll(2, 3)
	memory, err := exchange.MemoryFor(64, exchange.DefaultConfig(), edge, edge.Sending(), edge.Receiving())
	require.NoError(t, err)
	assert.Equal(t, exchange.Memory{Required: 64 * (8 + 8 + 15), Full: 64 * (28 + 28 + 36)}, memory)
}

func TestShortageGivesTheWholeEdgesNeedAndKeepsNothing(t *testing.T) {
	budget, config := xt.Budget(t, 20, 64), exchange.DefaultConfig()
	xt.NewWriter(t, budget, 3, config)
	_, _, err := exchange.Connect(budget, exchange.AllToAll(6, 2), config)
	assert.Equal(t, &pool.ShortageError{Needed: 18, Free: 16, Total: 20, SegmentSize: 64}, err)
	require.ErrorContains(t, err, "pool.Config.Memory")
	assert.Equal(t, 4, budget.Stats().Required)
	assert.Equal(t, 1, budget.Stats().Pools)
}

func TestGateThatIsShortOfBuffersCanBeTriedAgain(t *testing.T) {
	xt.EachRemote(t, func(t *testing.T, tr xt.Transport) {
		ctx, config := xt.Context(t), exchange.DefaultConfig()
		sending, receiving := xt.Budget(t, 10, 64), xt.Budget(t, 4, 64)
		link, w := tr.Link(t, sending, receiving), xt.NewWriter(t, sending, 2, config)
		channels := []*exchange.Channel{link.Carry(w.Channel(0)), link.Carry(w.Channel(1))}
		_, err := exchange.NewGate(receiving, channels, config)
		assert.Equal(t, &pool.ShortageError{Needed: 5, Free: 4, Total: 4, SegmentSize: 64}, err)

		config.Buffers.PerChannel = 1
		g, stream := xt.NewGate(t, receiving, config, channels...), xt.Stream{Size: 40}
		defer stream.Produce(ctx, w, 1, 20).Succeeds(t)
		assert.Equal(t, map[int]int{0: 20}, xt.Drain(ctx, t, g))
	})
}

func TestChannelHasOneReader(t *testing.T) {
	budget, config := xt.Budget(t, 10, 64), exchange.DefaultConfig()
	w := xt.NewWriter(t, budget, 2, config)
	xt.NewGate(t, budget, config, w.Channel(1))
	for second := range 2 {
		_, err := exchange.NewGate(budget, []*exchange.Channel{w.Channel(0), w.Channel(second)}, config)
		require.ErrorContains(t, err, "channel 1: channel already has a reader")
	}
	xt.NewGate(t, budget, config, w.Channel(0))
}

func TestBadConfigIsNamed(t *testing.T) {
	for field, spoil := range map[string]func(*exchange.Config){
		"MaxBuffersPerChannel": func(c *exchange.Config) { c.MaxBuffersPerChannel = 0 },
		"Overdraft":            func(c *exchange.Config) { c.Overdraft = -1 },
		"FlushTimeout":         func(c *exchange.Config) { c.FlushTimeout = -time.Second },
		"MaxRecordSize is 0":   func(c *exchange.Config) { c.MaxRecordSize = 0 },
		"MaxRecordSize is 536": func(c *exchange.Config) { c.MaxRecordSize = 512 << 20 },
		"MaxSnapshotSize":      func(c *exchange.Config) { c.MaxSnapshotSize = -1 },
		"PerChannel":           func(c *exchange.Config) { c.Buffers.PerChannel = -1 },
		"Floating":             func(c *exchange.Config) { c.Buffers.Floating = -1 },
		"Target":               func(c *exchange.Config) { c.Debloat.Enabled, c.Debloat.Target = true, 0 },
	} {
		budget, config := xt.Budget(t, 100, 32<<10), exchange.DefaultConfig()
		spoil(&config)
		_, _, err := exchange.Connect(budget, exchange.AllToAll(2, 2), config)
		assert.ErrorContains(t, err, field)
		assert.Zero(t, budget.Stats().Pools)
	}
}

func TestBadArgumentsAreNamed(t *testing.T) {
	budget, config := xt.Budget(t, 100, 64), exchange.DefaultConfig()
	w := xt.NewWriter(t, budget, 2, config)
	connect := func(edge exchange.Edge) error {
		_, _, err := exchange.Connect(budget, edge, config)
		return err
	}
	newGate := func(budget *pool.Global, channels ...*exchange.Channel) (err error) {
		assert.NotPanics(t, func() { _, err = exchange.NewGate(budget, channels, config) })
		return err
	}
	assert.ErrorContains(t, connect(exchange.AllToAll(0, 1)), "producers")
	assert.ErrorContains(t, connect(exchange.Pointwise(1, -1)), "consumers")
	assert.ErrorContains(t, connect(exchange.AllToAll(1<<25, 1)), "producers")
	assert.ErrorContains(t, connect(exchange.AllToAll(1, 1).Sending()), "remote")
	assert.ErrorContains(t, newGate(budget), "at least one channel")
	assert.ErrorContains(t, newGate(budget, nil), "channel 0")
	assert.ErrorContains(t, newGate(xt.Budget(t, 1, 128), w.Channel(0)), "segments of 64 bytes")
	assert.ErrorContains(t, w.Write(t.Context(), 2, nil), "target is 2")
	assert.ErrorContains(t, w.TryWrite(-1, nil), "target is -1")
	assert.ErrorContains(t, w.WriteEvent(t.Context(), 2, nil), "target is 2")
	_, err := w.WriteBatch(t.Context(), 2, [][]byte{nil})
	assert.ErrorContains(t, err, "target is 2")
	_, err = exchange.NewWriter(budget, 0, config)
	assert.ErrorContains(t, err, "is 0")
	_, err = exchange.MemoryFor(0, config, exchange.AllToAll(1, 1))
	assert.ErrorContains(t, err, "is 0")
}
