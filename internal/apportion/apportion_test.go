package apportion

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/debloat"
	"github.com/headrace/headrace/internal/admit"
)

const segment, record = 1000, 10

// A bench is a splitter, and the policy that it asks.
type bench struct {
	*Splitter
	answer debloat.Limit
	sample debloat.Sample
	totals Totals
	queued []int64
}

type policy struct{ *bench }

func (p policy) Start(debloat.Config, debloat.Input) debloat.Sizer { return p }
func (p policy) Limit() debloat.Limit                              { return p.answer }

func (p policy) Update(sample debloat.Sample) debloat.Limit {
	p.sample = sample
	return p.answer
}

func newBench(t *testing.T, channels, buffers int) *bench {
	b := &bench{answer: debloat.Limit{Buffers: buffers, BufferSize: segment}, totals: Totals{Now: time.Unix(0, 0)}, queued: make([]int64, channels)}
	config := debloat.DefaultConfig()
	config.Policy, config.Target, config.Period = policy{b}, time.Second, 200*time.Millisecond
	config.MinBufferSize, config.StartingBufferSize = 1, segment
	var err error
	b.Splitter, err = New(config, segment, channels)
	require.NoError(t, err)
	b.Start(b.totals)
	return b
}

// run reads each channel at its rate, in bytes a second, for so many periods.
func (b *bench) run(periods int, rates ...int) {
	for range periods {
		for range 20 {
			b.totals.Now = b.totals.Now.Add(10 * time.Millisecond)
			for i, rate := range rates {
				if b.totals.Records += int64(rate / 100 / record); b.Read(i, rate/100) {
					b.Grow(b.totals.Now)
				}
			}
		}
		b.Sample(b.totals, func(i int) (int, int64) { return 1, b.queued[i] })
	}
}

func (b *bench) windows() (windows []int64) {
	for i := range b.lanes {
		windows = append(windows, b.Limit(i).Window)
	}
	return windows
}

func TestSharesFollowTheTraffic(t *testing.T) {
	b := newBench(t, 4, 64)
	assert.Equal(t, []int64{16_000, 16_000, 16_000, 16_000}, b.windows())
	b.run(10, 60_000, 40_000, 0, 0)
	assert.InDeltaSlice(t, []int64{31_000, 31_000, 1000, 1000}, b.windows(), 1, "busy ones share equally, and silent ones keep a little")
	assert.Equal(t, debloat.Sample{
		Bytes: 20_000, Busy: 200 * time.Millisecond, Elapsed: 200 * time.Millisecond, Throughput: 100_000, BuffersInUse: 4, ActiveChannels: 2,
	}, b.sample)
	b.run(40, 95_000, 0, 5000, 0)
	assert.InDeltaSlice(t, []int64{55_600, 1000, 6400, 1000}, b.windows(), 10, "a slow one has twice its part")
	b.End(0)
	b.run(1, 0, 0, 5000, 0)
	assert.Greater(t, b.Limit(2).Window, int64(60_000))
}

func TestWindowFallsAtOnceAndRisesAsReadingBearsItOut(t *testing.T) {
	b := newBench(t, 1, 100)
	b.answer.Buffers = 2
	b.run(1, 10_000)
	assert.Equal(t, []int64{2000}, b.windows())
	b.answer.Buffers = 1000
	b.run(1, 200_000)
	assert.Less(t, b.Limit(0).Window, int64(10_000), "a spurt proves nothing")
	b.run(3, 200_000)
	assert.InEpsilon(t, trust*200_000, b.Limit(0).Window, 0.05)
	assert.Equal(t, State{BufferSize: segment, ByteLimit: b.Limit(0).Window, Throughput: 200_000}, b.State())

	b.answer = debloat.Limit{Buffers: 1, BufferSize: 1}
	b.run(1, 10_000)
	assert.Equal(t, []int64{2 * record}, b.windows())
}

func TestChannelOverItsShareGetsLongerTurnsAndCostsTheOthers(t *testing.T) {
	b := newBench(t, 2, 8)
	b.run(5, 4000, 4000)
	even := b.Turn(0)
	b.queued[0] = 5000
	b.run(1, 4000, 4000)
	assert.Greater(t, b.Turn(0), 2*max(even, b.Turn(1)))
	assert.Less(t, b.Limit(0).Window+b.Limit(1).Window, int64(8000))
}

func TestIdleTimeAndEmptyPeriodsAreNoThroughput(t *testing.T) {
	b := newBench(t, 1, 8)
	b.totals.Idle = 150 * time.Millisecond
	b.run(1, 10_000)
	b.run(1, 0)
	assert.EqualValues(t, 40_000, b.State().Throughput)
}

func TestReadingFarAheadOfTheLimitAsksForASample(t *testing.T) {
	b := newBench(t, 1, 10)
	b.Read(0, earlySample*2000-1)
	require.False(t, b.Outrun())
	b.Read(0, 1)
	require.True(t, b.Outrun())
}

func TestPolicyWithoutACountSetsNoWindow(t *testing.T) {
	b := newBench(t, 2, debloat.Unlimited)
	b.answer.BufferSize = 300
	b.run(1, 1000, 0)
	assert.Equal(t, admit.Limit{Window: admit.NoWindow, BufferSize: 300}, b.Limit(1))
	assert.Zero(t, b.State().ByteLimit)
}

func TestRandomLoadsKeepTheInvariants(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		rates := make([]int, 1+random.IntN(8))
		b := newBench(t, len(rates), 1+random.IntN(100))
		for range 30 {
			b.answer = debloat.Limit{Buffers: 1 + random.IntN(1<<random.IntN(12)), BufferSize: 1 + random.IntN(segment)}
			if i := random.IntN(20 * len(rates)); i > 0 && i < len(rates) && !b.lanes[i].ended {
				b.End(i)
			}
			for i := range rates {
				if rates[i], b.queued[i] = 0, 0; i == 0 || !b.lanes[i].ended && random.IntN(2) == 0 {
					rates[i], b.queued[i] = 1000<<random.IntN(12), random.Int64N(1<<random.IntN(20))
				}
			}
			b.run(1, rates...)
			b.check(record)
			var sum int64
			for _, window := range b.windows() {
				require.Positive(t, window, "seed %d", seed)
				sum += window
			}
			require.LessOrEqual(t, sum, max(b.answer.Bytes(), 2*record)+int64(len(rates)), "seed %d", seed)
		}
	}
}
