package remote_test

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/exchange/remote"
	xt "github.com/headrace/headrace/internal/exchangetest"
	"github.com/headrace/headrace/pool"
)

// These tests run default settings over simulated paths. They log their figures.

const (
	megabit      = 1_000_000 / 8
	socketBuffer = 4 << 20
	bulkRecord   = 8000
)

var (
	longPath   = xt.Path{Rate: 400 * megabit, RoundTrip: 60 * time.Millisecond, Buffer: socketBuffer}
	narrowPath = xt.Path{Rate: 100 * megabit, RoundTrip: 2 * time.Millisecond, Buffer: socketBuffer}
)

// A route is two processes, and tasks that run until the test ends.
type route struct {
	t        *testing.T
	ctx      context.Context
	from, to *end
	wire     net.Conn
	config   exchange.Config
	tasks    sync.WaitGroup
	channels int
}

func overPath(t *testing.T, path xt.Path, config remote.Config, test func(*testing.T, *route)) {
	t.Helper()
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		newEnd := func() *end {
			budget, err := pool.NewGlobal(pool.DefaultConfig())
			require.NoError(t, err)
			t.Cleanup(func() { assert.NoError(t, budget.Close()) })
			return &end{t: t, budget: budget}
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		r := &route{t: t, ctx: ctx, from: newEnd(), to: newEnd(), config: exchange.DefaultConfig()}
		defer r.tasks.Wait()
		defer cancel()
		a, b := path.Pair(t)
		r.wire = a
		r.from.Conn, r.to.Conn = xt.OpenPair(t, a, b, r.from.budget, r.to.budget, config)
		test(t, r)
	})
}

func (r *route) channel(from, to *end) (*exchange.Writer, *exchange.Gate) {
	r.channels++
	w := xt.NewWriter(r.t, from.budget, 1, r.config)
	require.NoError(r.t, from.Offer(stream(r.channels), w.Channel(0)))
	return w, to.configuredGate(r.config, stream(r.channels))
}

// flood writes until the returned function is called.
func (r *route) flood(w *exchange.Writer, size int) (stop func()) {
	ctx, stop := context.WithCancel(r.ctx)
	r.tasks.Go(func() {
		for record := make([]byte, size); ctx.Err() == nil; {
			if err := w.Write(ctx, 0, record); ctx.Err() == nil && !assert.NoError(r.t, err) {
				return
			}
		}
	})
	return stop
}

// drain calls each for every record.
func (r *route) drain(g *exchange.Gate, each func()) {
	r.tasks.Go(func() {
		for _, err := range g.Records(r.ctx) {
			if assert.True(r.t, err == nil || r.ctx.Err() != nil, "%v", err); each != nil && err == nil {
				each()
			}
		}
	})
}

func (r *route) busyChannel(from, to *end) *exchange.Gate {
	w, g := r.channel(from, to)
	r.flood(w, bulkRecord)
	r.drain(g, nil)
	return g
}

// shareOf returns the part of a path's rate at which a gate is read during a span of time.
func shareOf(path xt.Path, g *exchange.Gate, span time.Duration) float64 {
	before := g.Stats().Bytes
	time.Sleep(span)
	return float64(g.Stats().Bytes-before) / span.Seconds() / float64(path.Rate)
}

func TestOneChannelFillsALongLinkAndGivesItsCreditBackWhenIdle(t *testing.T) {
	overPath(t, longPath, remote.DefaultConfig(), func(t *testing.T, r *route) {
		w, g := r.channel(r.from, r.to)
		stop := r.flood(w, bulkRecord)
		r.drain(g, nil)
		var shares []float64
		for range 10 {
			shares = append(shares, shareOf(longPath, g, 250*time.Millisecond))
		}
		t.Logf("of the rate in each 250 ms: %.2f; buffers: %d and %d", shares, w.Stats().Pool.Held, g.Stats().Pool.Held)
		assert.Greater(t, min(shares[7], shares[8], shares[9]), 0.9)

		stop()
		time.Sleep(time.Second)
		t.Logf("buffers after a second's rest: %d and %d", w.Stats().Pool.Held, g.Stats().Pool.Held)
		assert.LessOrEqual(t, max(w.Stats().Pool.Held, g.Stats().Pool.Held), 10)
	})
}

func TestLinkIsFilledAgainAfterItsPathHasGrownLonger(t *testing.T) {
	overPath(t, narrowPath, remote.DefaultConfig(), func(t *testing.T, r *route) {
		g := r.busyChannel(r.from, r.to)
		time.Sleep(300 * time.Millisecond)
		xt.Reroute(r.wire, 80*time.Millisecond)
		time.Sleep(3 * time.Second)
		assert.Greater(t, shareOf(narrowPath, g, time.Second), 0.9)
	})
}

func TestFixedBuffersDoNotGrow(t *testing.T) {
	overPath(t, longPath, remote.DefaultConfig(), func(t *testing.T, r *route) {
		r.config.GrowBuffers = false
		g := r.busyChannel(r.from, r.to)
		time.Sleep(2 * time.Second)
		assert.LessOrEqual(t, max(r.from.budget.Stats().PeakHeld, r.to.budget.Stats().PeakHeld), 10)
		assert.Positive(t, g.Stats().Records)
	})
}

func TestSlowReaderCollectsNoLargeWindow(t *testing.T) {
	for _, quickFor := range []time.Duration{0, time.Second} {
		t.Run(fmt.Sprint("quick for ", quickFor), func(t *testing.T) {
			overPath(t, longPath, remote.DefaultConfig(), func(t *testing.T, r *route) {
				w, g := r.channel(r.from, r.to)
				r.flood(w, bulkRecord)
				slowFrom := time.Now().Add(quickFor)
				r.drain(g, func() {
					if !time.Now().Before(slowFrom) {
						time.Sleep(8 * time.Millisecond) // 1 MB/s, or two segments in a round trip
					}
				})
				time.Sleep(2*time.Second + 15*quickFor)
				t.Logf("buffers: %d and %d", w.Stats().Pool.Held, g.Stats().Pool.Held)
				assert.LessOrEqual(t, max(w.Stats().Pool.Held, g.Stats().Pool.Held), 12)
				assert.InDelta(t, 1e6/float64(longPath.Rate), shareOf(longPath, g, time.Second), 0.001, "the reader is kept busy")
			})
		})
	}
}

func TestGrownBuffersGoToANeighbourThatRequiresThem(t *testing.T) {
	for _, side := range []string{"writer", "reader"} {
		t.Run(side, func(t *testing.T) {
			overPath(t, longPath, remote.DefaultConfig(), func(t *testing.T, r *route) {
				g, budget := r.busyChannel(r.from, r.to), map[string]*end{"writer": r.from, "reader": r.to}[side].budget
				time.Sleep(750 * time.Millisecond)
				require.Greater(t, budget.Stats().Held, 50)
				rest, start := budget.Stats().Total-budget.Stats().Required, time.Now()
				neighbour, err := budget.NewLocal(pool.LocalConfig{Required: rest, Max: rest})
				require.NoError(t, err)
				defer neighbour.Close()
				lease, err := neighbour.Lease(r.ctx, int64(rest*budget.SegmentSize()))
				require.NoError(t, err)
				defer lease.Release()
				t.Logf("it waited for %v", time.Since(start))
				assert.Less(t, time.Since(start), 500*time.Millisecond)
				assert.Positive(t, shareOf(longPath, g, time.Second))
			})
		})
	}
}

func TestDebloatingWindowWinsOverTheLink(t *testing.T) {
	overPath(t, longPath, remote.DefaultConfig(), func(t *testing.T, r *route) {
		r.config.Debloat.Enabled, r.config.Debloat.Target = true, 200*time.Millisecond
		w, g := r.channel(r.from, r.to)
		r.flood(w, 1000)
		r.drain(g, func() { time.Sleep(2 * time.Millisecond) })
		time.Sleep(8 * time.Second)
		assert.InDelta(t, 100_000, w.Stats().QueuedBytes, 50_000)
	})
}

func TestSmallThingsDoNotQueueBehindBulk(t *testing.T) {
	for _, roundTrip := range []time.Duration{2 * time.Millisecond, 60 * time.Millisecond} {
		path := narrowPath
		path.RoundTrip = roundTrip
		t.Run(roundTrip.String(), func(t *testing.T) { smallThingsAmongBulk(t, path) })
	}
}

func smallThingsAmongBulk(t *testing.T, path xt.Path) {
	overPath(t, path, remote.DefaultConfig(), func(t *testing.T, r *route) {
		for range 63 {
			r.busyChannel(r.from, r.to)
		}
		arrived, barriers := make(chan struct{}, 1), make(chan uint64, 1)
		quiet, quietGate := r.channel(r.from, r.to)
		r.drain(quietGate, func() { arrived <- struct{}{} })
		busy, busyGate := r.channel(r.from, r.to)
		busyGate.Handle(exchange.Handlers{Barrier: func(exchange.Barrier, *exchange.Snapshot) error { arrived <- struct{}{}; return nil }})
		r.drain(busyGate, nil)
		r.tasks.Go(func() {
			for err := error(nil); err == nil; {
				select {
				case id := <-barriers:
					_, err = busy.Barrier(exchange.Barrier{ID: id, Mode: exchange.Unaligned})
				case <-busy.Available():
					err = busy.Write(r.ctx, 0, make([]byte, bulkRecord))
				case <-r.ctx.Done():
					return
				}
			}
		})
		settling := 300*time.Millisecond + 20*path.RoundTrip
		time.Sleep(settling)
		for _, twoWay := range []bool{false, true} {
			if twoWay && path != narrowPath {
				break // on a long path, bulk in both directions can add a little more than 50 ms
			} else if twoWay {
				reverse := r.busyChannel(r.to, r.from)
				time.Sleep(settling)
				before := r.from.Stats().BytesSent
				share := shareOf(path, reverse, time.Second)
				forward := float64(r.from.Stats().BytesSent-before) / float64(path.Rate)
				t.Logf("of the rate: %.2f against the bulk, which keeps %.2f", share, forward)
				assert.Greater(t, min(share, forward), 0.8)
			}
			for name, send := range map[string]func(){
				"record":  func() { require.NoError(t, quiet.Write(r.ctx, 0, []byte("lone"))) },
				"barrier": func() { barriers <- uint64(time.Now().UnixNano()) },
			} {
				var longest time.Duration
				for range 10 {
					start := time.Now()
					send()
					<-arrived
					longest = max(longest, time.Since(start)-path.RoundTrip/2)
					time.Sleep(17 * time.Millisecond)
				}
				t.Logf("a %s waited up to %v (bulk in both directions: %v)", name, longest, twoWay)
				assert.LessOrEqual(t, longest, 50*time.Millisecond)
			}
		}
	})
}

func TestSlowLinkThatKeepsMovingStaysUp(t *testing.T) {
	for _, c := range []struct {
		rate, buffer int
		timeout      time.Duration
	}{
		{2000, 0, 15 * time.Second}, {2000, socketBuffer, time.Second}, {32_000, 64 << 10, 15 * time.Second},
		{32_000, socketBuffer, 200 * time.Millisecond}, {1_000_000, socketBuffer, 100 * time.Millisecond},
	} {
		for _, twoWay := range []bool{false, true} {
			t.Run(fmt.Sprint(c, twoWay), func(t *testing.T) {
				path := xt.Path{Rate: c.rate, RoundTrip: 40 * time.Millisecond, Buffer: c.buffer}
				overPath(t, path, timeout(c.timeout), func(t *testing.T, r *route) {
					gates := []*exchange.Gate{r.busyChannel(r.from, r.to), r.busyChannel(r.from, r.to)}
					if twoWay {
						gates = append(gates, r.busyChannel(r.to, r.from))
					}
					time.Sleep(1_500_000 * time.Second / time.Duration(c.rate))
					require.NoError(t, r.from.Err())
					require.NoError(t, r.to.Err())
					t.Logf("of the rate: %.2f", float64(gates[0].Stats().Bytes+gates[1].Stats().Bytes)/1_500_000)
					for _, g := range gates {
						assert.Greater(t, g.Stats().Bytes, int64(200_000))
					}
				})
			})
		}
	}
}

func TestFinishedWritersBacklogDoesNotHoldUpAnUnalignedCheckpoint(t *testing.T) {
	for _, perChannel := range []int{0, 2} {
		for _, finishesFirst := range []bool{true, false} {
			t.Run(fmt.Sprint(perChannel, finishesFirst), func(t *testing.T) {
				overPath(t, longPath, remote.DefaultConfig(), func(t *testing.T, r *route) {
					r.config.Buffers.PerChannel = perChannel
					w, g := r.channel(r.from, r.to)
					records := xt.Stream{Size: bulkRecord}
					for range 5 {
						records.Fill(t, w, 0)
						time.Sleep(longPath.RoundTrip)
					}
					require.Positive(t, w.Stats().QueuedBuffers)
					var unread *exchange.Snapshot
					g.Handle(exchange.Handlers{Barrier: func(_ exchange.Barrier, s *exchange.Snapshot) error { unread = s; return nil }})
					await := func(d time.Duration) {
						ctx, cancel := context.WithTimeout(r.ctx, d)
						defer cancel()
						require.ErrorIs(t, g.Await(ctx, nil), context.DeadlineExceeded)
					}
					if finishesFirst {
						require.NoError(t, w.Finish())
						await(time.Second)
					}
					require.NoError(t, g.Trigger(exchange.Barrier{ID: 1, Mode: exchange.Unaligned}))
					if await(time.Millisecond); !finishesFirst {
						await(time.Second)
						require.NoError(t, w.Finish())
					}
					await(3 * longPath.RoundTrip)
					require.True(t, xt.Ready(unread.Done()))

					var saved bytes.Buffer
					require.NoError(t, unread.Save(r.ctx, &saved))
					next, restored := r.channel(r.from, r.to)
					require.NoError(t, restored.Restore(&saved))
					require.NoError(t, next.Finish())
					for _, g := range []*exchange.Gate{restored, g} {
						assert.Equal(t, map[int]int{0: records.Written}, xt.Drain(r.ctx, t, g))
					}
				})
			})
		}
	}
}

func TestTimeToConsumeIsRightWhenTheNetworkIsTheLimit(t *testing.T) {
	for _, rate := range []int{50_000, 100_000, 250_000, 1_000_000} {
		t.Run(fmt.Sprint(rate), func(t *testing.T) {
			path := xt.Path{Rate: rate, RoundTrip: 10 * time.Millisecond, Buffer: socketBuffer}
			overPath(t, path, remote.DefaultConfig(), func(t *testing.T, r *route) {
				r.config.Debloat.Enabled = true
				w, g := r.channel(r.from, r.to)
				r.flood(w, 500)
				r.drain(g, nil)
				time.Sleep(10 * time.Second)
				var queues, estimates []float64
				for range 8 {
					time.Sleep(730 * time.Millisecond)
					queues = append(queues, float64(w.Stats().QueuedBytes)/float64(rate))
					estimates = append(estimates, g.Stats().TimeToConsume.Seconds())
				}
				t.Logf("seconds queued: %.2f; estimated: %.2f", queues, estimates)
				for i, queued := range queues {
					assert.Less(t, queued, 1.5*r.config.Debloat.Target.Seconds())
					assert.InEpsilon(t, queued, estimates[i], 0.5)
				}
			})
		})
	}
}
