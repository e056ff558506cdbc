package exchange_test

import (
	"context"
	"runtime/metrics"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/debloat"
	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/internal/exchangetest"
)

// scriptedPolicy answers what the test tells it to, and keeps the last sample.
type scriptedPolicy struct {
	limit  atomic.Pointer[debloat.Limit]
	sample atomic.Pointer[debloat.Sample]
}

func newScriptedPolicy(buffers, size int) *scriptedPolicy {
	p := new(scriptedPolicy)
	p.limit.Store(&debloat.Limit{Buffers: buffers, BufferSize: size})
	return p
}

func (p *scriptedPolicy) Start(debloat.Config, debloat.Input) debloat.Sizer { return p }
func (p *scriptedPolicy) Limit() debloat.Limit                              { return *p.limit.Load() }

func (p *scriptedPolicy) Update(sample debloat.Sample) debloat.Limit {
	p.sample.Store(&sample)
	return p.Limit()
}

func (p *scriptedPolicy) use(s *exchangetest.Setup) { s.Debloat.Policy = p }

// pacedPair returns one debloated channel with nobody at either end.
func pacedPair(t *testing.T, tr exchangetest.Transport, tune func(*exchangetest.Setup)) (*exchange.Writer, *exchange.Gate) {
	w, g := tr.One(t, pacedSpec{sinks: 1, tune: tune}.withDefaults().setup(1))
	synctest.Wait()
	return w, g
}

// fillWindow writes records until the writer refuses one at rest, and returns how many it took.
func fillWindow(t *testing.T, w *exchange.Writer, size int) (n int) {
	for record, refused := make([]byte, size), false; ; {
		err := w.TryWrite(0, record)
		if err == nil {
			n, refused = n+1, false
			continue
		}
		require.ErrorIs(t, err, exchange.ErrWouldBlock)
		if refused {
			return n
		}
		refused = true
		synctest.Wait()
	}
}

func readSome(t *testing.T, g *exchange.Gate, n int, each time.Duration) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute+time.Duration(n)*each)
	defer cancel()
	for range n {
		_, err := g.Read(ctx)
		require.NoError(t, err)
		time.Sleep(each)
	}
	synctest.Wait()
}

func TestDebloatLimitCoversBothEnds(t *testing.T) {
	exchangetest.EachSynctest(t, func(t *testing.T, tr exchangetest.Transport) {
		const frame = 1024
		for _, limit := range []debloat.Limit{{Buffers: 3, BufferSize: frame}, {Buffers: 40, BufferSize: frame}, {Buffers: 9, BufferSize: pacedSegment}} {
			records := int(limit.Bytes() / frame)
			w, g := pacedPair(t, tr, newScriptedPolicy(limit.Buffers, limit.BufferSize).use)
			require.Equal(t, records, fillWindow(t, w, frame-pacedFraming))
			require.False(t, w.IsAvailable())
			require.EqualValues(t, records*frame, w.Stats().QueuedBytes)
			require.InDelta(t, records*frame, g.Stats().QueuedBytes, float64(records*frame/16), "a sender reports in sixteenths")

			// Room comes back as records are read, and not a segment at a time.
			readSome(t, g, records/2+1, 0)
			require.InDelta(t, records/2, fillWindow(t, w, frame-pacedFraming), float64(records/8))
		}
	})
}

func TestDebloatLimitOfTheGateCounts(t *testing.T) {
	exchangetest.EachSynctest(t, func(t *testing.T, tr exchangetest.Transport) {
		on := pacedSpec{tune: newScriptedPolicy(5, 1000).use}.withDefaults().setup(1).Config
		taken := func(writer, gate exchange.Config) int {
			budget := exchangetest.Budget(t, 100, pacedSegment)
			link, w := tr.Link(t, budget, budget), exchangetest.NewWriter(t, budget, 1, writer)
			exchangetest.NewGate(t, budget, gate, link.Carry(w.Channel(0)))
			synctest.Wait()
			return fillWindow(t, w, 1000-pacedFraming)
		}
		assert.Equal(t, 5, taken(exchange.DefaultConfig(), on))
		assert.Greater(t, taken(on, exchange.DefaultConfig()), 9*32)
	})
}

func TestLowerLimitReachesAWriterInMidBatch(t *testing.T) {
	exchangetest.EachSynctest(t, func(t *testing.T, tr exchangetest.Transport) {
		policy := newScriptedPolicy(64, pacedSegment)
		w, g := pacedPair(t, tr, func(s *exchangetest.Setup) { policy.use(s); s.FlushTimeout = exchange.NeverFlush })
		for range 3 {
			require.NoError(t, w.TryWrite(0, make([]byte, 96)))
		}
		w.Flush()
		policy.limit.Store(&debloat.Limit{Buffers: 1, BufferSize: 1000})
		readSome(t, g, 3, pacedPeriod*3/4)
		require.InDelta(t, 9, fillWindow(t, w, 96), 1)
	})
}

func TestFullWindowIsHandedOverAtOnce(t *testing.T) {
	exchangetest.EachSynctest(t, func(t *testing.T, tr exchangetest.Transport) {
		w, g := pacedPair(t, tr, newScriptedPolicy(1, 1000).use)
		require.NoError(t, w.Write(t.Context(), 0, make([]byte, 900)))
		require.False(t, w.IsAvailable(), "another such record would overdraw")
		start := time.Now()
		readSome(t, g, 1, 0)
		require.Zero(t, time.Since(start))
	})
}

func TestBatchIsHandedOverBeforeTheWindowIsFull(t *testing.T) {
	exchangetest.EachSynctest(t, func(t *testing.T, tr exchangetest.Transport) {
		// A batch is the buffer size, or a quarter of the window if that is less.
		for _, policy := range []*scriptedPolicy{newScriptedPolicy(50, 2000), newScriptedPolicy(1, 8000)} {
			w, g := pacedPair(t, tr, func(s *exchangetest.Setup) { policy.use(s); s.FlushTimeout = exchange.NeverFlush })
			for range 20 {
				require.NoError(t, w.TryWrite(0, make([]byte, 96)))
			}
			synctest.Wait()
			_, err := g.TryRead()
			require.ErrorIs(t, err, exchange.ErrWouldBlock)
			require.NoError(t, w.TryWrite(0, make([]byte, 96)))
			readSome(t, g, 21, 0)
		}
	})
}

func TestOverdraftBoundsWhatPassesAFullWindow(t *testing.T) {
	exchangetest.EachSynctest(t, func(t *testing.T, tr exchangetest.Transport) {
		w, _ := pacedPair(t, tr, newScriptedPolicy(1, 1024).use)
		require.True(t, w.IsAvailable())
		for ctx := exchangetest.Context(t); w.Write(ctx, 0, make([]byte, 1020)) == nil; {
			synctest.Wait()
		}
		require.InDelta(t, exchange.DefaultConfig().Overdraft*pacedSegment, w.Stats().QueuedBytes, pacedSegment)
	})
}

func TestHeldChannelKeepsItsShare(t *testing.T) {
	eachPaced(t, []pacedSpec{{sources: 2, sinks: 1, rate: 50e3}}, func(t *testing.T, tr exchangetest.Transport, spec pacedSpec) {
		j := startPaced(t, tr, spec)
		time.Sleep(2 * time.Second)
		j.inbox[0] <- func(s *pacedSource) error {
			_, err := s.Barrier(exchange.Barrier{ID: 1})
			return err
		}
		assertBetween(t, 0.8, 1.1, j.inTargets(j.watch(10*time.Second).peak), "most in flight during the alignment")
	})
}

func TestQuietChannelCanSpeedUp(t *testing.T) {
	supply := func(source int) float64 { return []float64{pacedFlood, 1e3}[source] }
	eachPaced(t, []pacedSpec{{sources: 2, sinks: 1, rate: 100e3, roundTrip: 300 * time.Millisecond, supply: supply}},
		func(t *testing.T, tr exchangetest.Transport, spec pacedSpec) {
			j := startPaced(t, tr, spec)
			time.Sleep(6 * time.Second)
			j.setSupply(1, pacedFlood)
			time.Sleep(3 * time.Second)
			seen := j.watch(2 * time.Second)
			assertBetween(t, 0.42, 0.58, seen.bytes[1]/seen.total(), "its part of the reading")
		})
}

func TestFastReaderDoesNotWaitForItsFirstSamples(t *testing.T) {
	eachPaced(t, []pacedSpec{{sources: 1, sinks: 1, rate: 10e6, record: 1000, target: 100 * time.Millisecond, roundTrip: 2 * time.Millisecond}},
		func(t *testing.T, tr exchangetest.Transport, spec pacedSpec) {
			j := startPaced(t, tr, spec)
			time.Sleep(pacedPeriod / 2)
			assertBetween(t, 0.9, 1.05, j.busy(pacedPeriod/2), "throughput late in the first period")
		})
}

func TestWindowGrowsWithinABurstIfTheReaderWaits(t *testing.T) {
	exchangetest.EachSynctest(t, func(t *testing.T, tr exchangetest.Transport) {
		// grown returns the limit in force after 40 KB have been read at once, long before any rate is proven.
		grown := func(wait, work time.Duration) int64 {
			policy := newScriptedPolicy(4, 1000)
			w, g := pacedPair(t, tr, policy.use)
			policy.limit.Store(&debloat.Limit{Buffers: 1000, BufferSize: 1000})
			for range 40 {
				require.NoError(t, w.TryWrite(0, make([]byte, 996)))
				w.Flush()
				readSome(t, g, 1, work)
				_, err := g.TryRead()
				require.ErrorIs(t, err, exchange.ErrWouldBlock)
				time.Sleep(wait)
			}
			return g.Stats().ByteLimit
		}
		assert.InEpsilon(t, 4e3+40e3/2, grown(time.Millisecond, time.Microsecond), 0.3)
		assert.InEpsilon(t, 4e3+40e3/16, grown(time.Microsecond, time.Millisecond), 0.3)
	})
}

func TestPollingAnIdleGateIsNoSample(t *testing.T) {
	exchangetest.EachSynctest(t, func(t *testing.T, tr exchangetest.Transport) {
		policy := newScriptedPolicy(10, 1000)
		w, g := pacedPair(t, tr, policy.use)
		readSome(t, g, fillWindow(t, w, 996), time.Millisecond)
		for range 5 {
			_, err := g.TryRead()
			require.ErrorIs(t, err, exchange.ErrWouldBlock)
			time.Sleep(2 * pacedPeriod)
		}
		require.Positive(t, policy.sample.Load().Bytes)
	})
}

func TestWriterWorksWhileItsLastRecordIsRead(t *testing.T) {
	// Each end needs twice the target for a record.
	eachPaced(t, []pacedSpec{{sources: 1, sinks: 1, rate: 1280, target: 100 * time.Millisecond}},
		func(t *testing.T, tr exchangetest.Transport, spec pacedSpec) {
			w, g := tr.One(t, spec.setup(1))
			const records, each = 50, 200 * time.Millisecond
			go func() {
				for range records {
					<-w.Available()
					time.Sleep(each)
					assert.NoError(t, w.Write(t.Context(), 0, make([]byte, 1000)))
					w.Flush()
				}
			}()
			start := time.Now()
			readSome(t, g, records, each)
			require.Less(t, time.Since(start), records*each*11/10)
		})
}

func TestRecordLargerThanTheWindowPasses(t *testing.T) {
	exchangetest.EachSynctest(t, func(t *testing.T, tr exchangetest.Transport) {
		w, g := pacedPair(t, tr, func(s *exchangetest.Setup) { newScriptedPolicy(1, 256).use(s); s.Overdraft = 0 })
		for _, size := range []int{12, 5000, 8 * pacedSegment, 12} {
			want := exchangetest.Record(0, 0, size)
			require.NoError(t, w.TryWrite(0, want), "%d bytes", size)
			w.Flush()
			got, err := g.Read(exchangetest.Context(t))
			require.NoError(t, err)
			require.Equal(t, want, got)
			_, err = g.TryRead()
			require.ErrorIs(t, err, exchange.ErrWouldBlock)
			synctest.Wait()
		}
	})
}

func TestSlowReaderNeverLooksStopped(t *testing.T) {
	// A segment takes these readers from 16 s to 5 minutes, and a record up to 12 periods.
	eachPaced(t, []pacedSpec{
		{sources: 1, sinks: 1, rate: 2000, record: 100},
		{sources: 2, sinks: 1, rate: 100, target: 20 * time.Second},
		{sources: 1, sinks: 1, rate: 2000, classic: true},
	}, func(t *testing.T, tr exchangetest.Transport, spec pacedSpec) {
		j := startPaced(t, tr, spec)
		time.Sleep(3 * time.Second)
		for range 200 {
			time.Sleep(pacedPeriod)
			require.InEpsilon(t, spec.rate, j.lastGate().Stats().Throughput, 0.05)
		}
	})
}

func TestIdleTimeIsNotPartOfTheThroughput(t *testing.T) {
	exchangetest.EachSynctest(t, func(t *testing.T, tr exchangetest.Transport) {
		j := startPaced(t, tr, pacedSpec{sources: 1, sinks: 1, rate: 20e3, supply: func(int) float64 { return 2e3 }})
		for range 3 {
			j.setAllSupplies(2e3)
			time.Sleep(2 * time.Second)
			j.setAllSupplies(0)
			time.Sleep(time.Minute)
			require.InEpsilon(t, 20e3, j.lastGate().Stats().Throughput, 0.05)
		}
	})
}

func TestDebloatStatsTellWhatIsReallyQueued(t *testing.T) {
	exchangetest.EachSynctest(t, func(t *testing.T, tr exchangetest.Transport) {
		const frame, each = 1000, 10 * time.Millisecond
		policy := newScriptedPolicy(50, 4000)
		w, g := pacedPair(t, tr, policy.use)
		require.Equal(t, exchange.GateStats{BufferSize: 4000, ByteLimit: 200e3, Pool: g.Stats().Pool}, g.Stats())

		queued := fillWindow(t, w, frame-pacedFraming)
		for queued > 0 {
			readSome(t, g, 50, each)
			queued -= 50
			stats := g.Stats()
			assert.InEpsilon(t, 100e3, stats.Throughput, 0.01)
			assert.InDelta(t, time.Duration(queued)*each, stats.TimeToConsume, float64(13*each), "to within a turn")
		}
		assert.Equal(t, 1, policy.sample.Load().ActiveChannels)
		assert.Positive(t, policy.sample.Load().BuffersInUse)
		_, err := g.TryRead()
		require.ErrorIs(t, err, exchange.ErrWouldBlock)
		require.Zero(t, g.Stats().TimeToConsume)
	})
}

func TestTimeToConsumeForetellsTheBarrier(t *testing.T) {
	eachPaced(t, []pacedSpec{
		{sources: 1, sinks: 1, record: 1000, rate: 100e3},
		{sources: 3, sinks: 1, record: 1000, rate: 400e3},
		{sources: 2, sinks: 1, rate: 10e3},
	}, func(t *testing.T, tr exchangetest.Transport, spec pacedSpec) {
		j := startPaced(t, tr, spec)
		time.Sleep(time.Second)
		for range 8 {
			time.Sleep(pacedPeriod * 3 / 4)
			foretold := j.lastGate().Stats().TimeToConsume
			assertBetween(t, 0.85, 1.15, foretold.Seconds()/j.checkpoint(exchange.Aligned).Seconds(), "estimate")
		}
	})
}

func TestAdaptivePolicyTakesFewerBuffersBeforeSmallerOnes(t *testing.T) {
	eachPaced(t, []pacedSpec{{sources: 1, sinks: 1, record: 1000}}, func(t *testing.T, tr exchangetest.Transport, spec pacedSpec) {
		j := startPaced(t, tr, spec)
		for _, step := range []struct{ rate, size float64 }{{250e3, pacedSegment}, {100e3, pacedSegment}, {20e3, 0.93 * 20e3 / 2}} {
			j.setRate(step.rate)
			time.Sleep(6 * time.Second)
			stats := j.lastGate().Stats()
			assert.InEpsilon(t, step.size, stats.BufferSize, 0.15)
			assert.InEpsilon(t, 0.93*step.rate, stats.ByteLimit, 0.05)
		}
	})
}

func TestDebloatingGivesSegmentsBack(t *testing.T) {
	held := func(j *pacedJob) float64 {
		time.Sleep(time.Second) // fast at first, so that there is something to give back
		j.setRate(j.rate / 100)
		time.Sleep(2 * time.Minute)
		var sum int
		const looks = 50
		for range looks {
			time.Sleep(pacedPeriod)
			e := j.edges[0]
			if sum += e.Sending.Stats().Held; e.Receiving != e.Sending {
				sum += e.Receiving.Stats().Held
			}
		}
		return float64(sum) / looks
	}
	deep := func(s *exchangetest.Setup) { s.Buffers.Floating, s.MaxBuffersPerChannel = 32, 20 }

	t.Run("four times fewer", func(t *testing.T) {
		eachPaced(t, inStyles(
			pacedSpec{sources: 1, sinks: 1, record: 2000, rate: 2e6},
			pacedSpec{sources: 2, sinks: 2, record: 2000, rate: 2e6, tune: deep},
		), func(t *testing.T, tr exchangetest.Transport, spec pacedSpec) {
			assertBetween(t, 4, 100, 1/againstOff(t, tr, spec, held), "times fewer segments")
		})
	})
	// With default counts, the required shares of a wider edge are over a quarter of its pools.
	t.Run("down to the required shares", func(t *testing.T) {
		eachPaced(t, inStyles(pacedSpec{record: 500, rate: 600e3}), func(t *testing.T, tr exchangetest.Transport, spec pacedSpec) {
			j := startPaced(t, tr, spec)
			required := j.edges[0].Sending.Stats().Required
			if tr.IsRemote() {
				required += j.edges[0].Receiving.Stats().Required
			}
			assertBetween(t, 0.5, 1.15, held(j)/float64(required), "segments held for each required one")
		})
	})
}

func TestUnusedTargetKeepsNoShareOfTheBudget(t *testing.T) {
	exchangetest.EachSynctest(t, func(t *testing.T, tr exchangetest.Transport) {
		w, _ := tr.One(t, pacedSpec{sinks: 2}.withDefaults().setup(1))
		synctest.Wait()
		require.Equal(t, 12, w.Stats().Pool.Size)
		fillWindow(t, w, 100)
		require.Equal(t, 5, w.Stats().Pool.Size)
	})
}

func TestClassicPolicyShrinksBuffersAndKeepsTheirNumber(t *testing.T) {
	eachPaced(t, inStyles(pacedSpec{sources: 2, sinks: 1, rate: 100e3, record: 100, classic: true}),
		func(t *testing.T, tr exchangetest.Transport, spec pacedSpec) {
			j := startPaced(t, tr, spec)
			var sizes []int
			for _, rate := range []float64{spec.rate, spec.rate / 5} {
				j.setRate(rate)
				time.Sleep(20 * time.Second)
				stats := j.lastGate().Stats()
				assert.Zero(t, stats.ByteLimit)
				assert.GreaterOrEqual(t, stats.QueuedBuffers, 18)
				assertBetween(t, 0.5, 2, j.steadyCheckpoint(), "checkpoint") // Flink itself settles at 0.7 to 1.8
				sizes = append(sizes, stats.BufferSize)
			}
			assertBetween(t, 2.5, 8, float64(sizes[0])/float64(sizes[1]), "buffer size before the drop, in those after it")
		})
}

func TestLongAverageStillClimbsFromTheSmallestSize(t *testing.T) {
	long := func(s *exchangetest.Setup) {
		s.Debloat.Samples, s.Debloat.StartingBufferSize, s.Debloat.Period = 1000, 256, 5*time.Millisecond
	}
	spec := pacedSpec{sources: 1, sinks: 1, record: 2000, rate: 800e3, tune: long}
	classic := spec
	classic.classic = true
	eachPaced(t, []pacedSpec{spec, classic}, func(t *testing.T, tr exchangetest.Transport, spec pacedSpec) {
		j := startPaced(t, tr, spec)
		for start := time.Now(); j.lastGate().Stats().BufferSize < pacedSegment; time.Sleep(100 * time.Millisecond) {
			require.Less(t, time.Since(start), 30*time.Second, "stuck at %d bytes", j.lastGate().Stats().BufferSize)
		}
	})
}

func TestTinyBuffersDoNotBlockTheRecordAtHand(t *testing.T) {
	exchangetest.EachSynctest(t, func(t *testing.T, tr exchangetest.Transport) {
		for _, policy := range []debloat.Policy{debloat.Classic{}, debloat.Adaptive{}} {
			for _, outputs := range []int{1, 16} {
				w, _ := pacedPair(t, tr, func(s *exchangetest.Setup) {
					s.Debloat.Policy, s.Debloat.StartingBufferSize, s.Overdraft = policy, 256, 0
				})
				// Each input yields 4 KiB, the last of them on the last free buffer.
				for w.IsAvailable() {
					for range outputs {
						require.NoError(t, w.Write(exchangetest.Context(t), 0, make([]byte, 4096/outputs-pacedFraming)))
					}
					synctest.Wait()
				}
				require.Positive(t, w.Stats().Records)
				require.Zero(t, w.Stats().HardBackPressure)
			}
		}
	})
}

// Not parallel, as it counts the goroutines of the whole process: a timer starts one each time it fires.
func TestIdleDebloatedGateRunsNoTimer(t *testing.T) {
	started := func() float64 {
		sample := []metrics.Sample{{Name: "/sched/goroutines-created:goroutines"}}
		metrics.Read(sample)
		return float64(sample[0].Value.Uint64())
	}
	exchangetest.EachSynctest(t, func(t *testing.T, tr exchangetest.Transport) {
		inLull := func(spec pacedSpec) float64 {
			j := startPaced(t, tr, spec)
			defer j.stop()
			time.Sleep(time.Second)
			j.setAllSupplies(0)
			time.Sleep(time.Minute)
			before := started()
			time.Sleep(1000 * pacedPeriod)
			return started() - before
		}
		spec := pacedSpec{sources: 1, sinks: 1, record: 1000}
		// Connections have keep-alives either way, and the first stays open.
		keepAlives := inLull(spec.undebloated())
		require.Less(t, inLull(spec), 2*keepAlives+100)
	})
}
