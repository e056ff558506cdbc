package remote_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/headrace/headrace/buffer"
	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/exchange/remote"
	"github.com/headrace/headrace/internal/exchangetest"
	"github.com/headrace/headrace/pool"
)

func sizing(perChannel, floating int) pool.Sizing {
	return pool.Sizing{PerChannel: perChannel, Floating: floating, RequiredMax: pool.Unlimited}
}

func debloatingConfig() exchange.Config {
	config := exchange.DefaultConfig()
	config.Debloat.Enabled, config.Debloat.MinBufferSize, config.Debloat.StartingBufferSize = true, 16, 32
	return config
}

func fullRecords(n int) []string { return slices.Repeat([]string{fullRecord}, n) }

func TestFirstCreditIsTheExclusiveShare(t *testing.T) {
	for _, test := range []struct {
		sizing                    pool.Sizing
		exclusive, keep, required int
	}{
		{pool.DefaultSizing(), 2, 10, 7},
		{sizing(5, 1), 5, 6, 16},
		{sizing(0, 8), 0, 0, 1},
		{pool.Sizing{PerChannel: 2, Floating: 8, RequiredMax: 6}, 1, 12, 6},
		{pool.Sizing{PerChannel: 2, Floating: 8, RequiredMax: 3}, 0, 0, 3},
	} {
		bubble(t, fmt.Sprint(test.sizing), func(t *testing.T) {
			p := newPeer(t)
			p.sizedGate(test.sizing, streams(3)...)
			var want []frame
			for id, name := range streams(3) {
				first := terms(uint32(test.exclusive))
				first.Keep = uint32(test.keep)
				want = append(want, request(uint32(id), name), first.frame(uint32(id), first.Exclusive))
			}
			require.Equal(t, want, p.heard())
			require.Equal(t, test.required, p.budget.Stats().Required)
			require.Equal(t, 3*test.exclusive, p.budget.Stats().InUse)

			p.send(backlog(0, 1000))
			all := 3*test.sizing.PerChannel + test.sizing.Floating
			require.Equal(t, all, p.budget.Stats().InUse, "optional buffers come when they are wanted")
		})
	}
}

func TestOptionalBuffersNeedARoomyBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPeer(t)
		const left = 4
		other, err := p.budget.NewLocal(pool.LocalConfig{Required: budgetSegments - left, Max: budgetSegments})
		require.NoError(t, err)
		defer other.Close()

		channel, err := p.Request(stream(0))
		require.NoError(t, err)
		config := exchange.DefaultConfig()
		config.Buffers.PerChannel = left
		_, err = exchange.NewGate(p.budget, []*exchange.Channel{channel}, config)
		require.ErrorAs(t, err, new(*pool.ShortageError))
		require.Empty(t, p.heard())

		config.Buffers.RequiredMax = left
		exchangetest.NewGate(t, p.budget, config, channel)
		p.send(backlog(0, 1000))
		require.Equal(t, left, p.budget.Stats().InUse)
	})
}

func TestFloatingCreditFollowsTheBacklog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPeer(t)
		g := p.sizedGate(sizing(0, 8), streams(3)...)
		p.send(backlog(0, 3))
		require.Equal(t, map[uint32]int{0: 3}, p.granted())
		p.send(backlog(1, 7))
		require.Equal(t, map[uint32]int{1: 5}, p.granted(), "all that is left")
		p.send(backlog(2, 1))
		require.Empty(t, p.granted())

		p.send(data(0, last, "a").withBacklog(2), data(0, last, "b").withBacklog(1))
		require.Empty(t, p.granted(), "credit is a buffer that has been read")
		require.Equal(t, []string{"a", "b"}, drain(t, g))
		require.Equal(t, 1, p.granted()[2], "those who wait take turns")
		require.Equal(t, 8, p.budget.Stats().PeakHeld)
	})
}

func TestCreditReturnsByHalvesOrWhenTheReaderRunsDry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPeer(t)
		g := p.gate(stream(0))
		p.send(backlog(0, 10))
		require.Equal(t, map[uint32]int{0: 10}, p.granted())
		p.send(slices.Repeat([]frame{data(0, last, "a").withBacklog(10)}, 7)...)
		var grants []int
		for range 8 { // each frees the segment before
			_, _ = g.TryRead()
			grants = append(grants, p.granted()[0])
		}
		require.Equal(t, []int{0, 0, 0, 0, 0, 5, 0, 2}, grants)
	})
}

func TestNothingIsSentWithoutCredit(t *testing.T) {
	for _, exclusive := range []uint32{0, 2} {
		bubble(t, fmt.Sprint(exclusive), func(t *testing.T) {
			p := newPeer(t)
			w := p.offer(stream(0), fullRecords(5)...)
			p.send(request(0, stream(0)), terms(exclusive).frame(0, 0))
			time.Sleep(time.Second)
			require.Equal(t, []frame{backlog(0, 5)}, p.heard())

			require.NoError(t, w.Finish())
			require.Equal(t, uint8(final), only(kindBacklog, p.heard())[0].Flags)
			p.send(terms(exclusive).frame(0, 2))
			time.Sleep(time.Second)
			require.Equal(t, []frame{data(0, last|final, fullRecord).withBacklog(4), data(0, last|final, fullRecord).withBacklog(3)}, p.heard())

			p.send(terms(exclusive).frame(0, 3))
			frames := p.heard()
			require.Len(t, only(kindData, frames), 3)
			require.Len(t, only(kindEnd, frames), 1, "the end needs no credit")
		})
	}
}

func TestDebloatingReaderHearsOfQueuedBytes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPeer(t)
		w := p.offer(stream(0))
		p.send(request(0, stream(0)), progress(0, 0, 16*8, segmentSize))
		var told []uint32
		for range 5 {
			write(t, w, "a")
			for _, f := range only(kindBacklog, p.heard()) {
				told = append(told, f.Value)
			}
		}
		require.Equal(t, []uint32{5, 15, 25}, told, "each time they have grown by over 8")
	})
}

func TestFlushesOfOneSegmentCostOneCredit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPeer(t)
		w := p.offer(stream(0))
		p.send(request(0, stream(0)), terms(1).frame(0, 1))
		for _, record := range []string{"a", "b", "c"} {
			write(t, w, record)
			require.Equal(t, []frame{data(0, 0, record)}, p.heard())
		}
		write(t, w, fullRecord)
		frames := p.heard()
		require.Len(t, only(kindData, frames), 1)
		require.Equal(t, uint8(last), frames[0].Flags)
		require.Empty(t, frames[0].Payload)
	})
}

func TestSegmentThatWasSentInFullComesBackAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPeer(t)
		w := p.offer(stream(0))
		write(t, w, "a")
		p.send(request(0, stream(0)), terms(0).frame(0, 1))
		require.Equal(t, []frame{data(0, last, "a")}, only(kindData, p.heard()))
		require.NoError(t, w.TryWrite(0, []byte(fullRecord))) // seals the first, and there is nothing to say
		require.Empty(t, p.heard())
		require.Equal(t, 1, p.budget.Stats().InUse)
	})
}

func TestIdleSenderYieldsFloatingCredit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPeer(t)
		w := p.offer(stream(0), "a")
		p.send(request(0, stream(0)), credit(10))
		p.heard()
		time.Sleep(99 * time.Millisecond)
		require.Empty(t, p.heard())
		time.Sleep(time.Second)
		require.Equal(t, []frame{{Kind: kindData, Flags: last}, {Kind: kindYield, Flags: idle, Value: 7}}, p.heard())

		write(t, w, fullRecords(5)...)
		require.Len(t, only(kindData, p.heard()), 2, "the exclusive credit is left")
	})
}

func TestBusySenderKeepsItsCredit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPeer(t)
		w := p.offer(stream(0))
		p.send(request(0, stream(0)), credit(100))
		for range 20 {
			write(t, w, fullRecord)
			time.Sleep(30 * time.Millisecond)
		}
		require.Empty(t, only(kindYield, p.heard()))
	})
}

func TestWindowThatCameBeforeTheOfferBinds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPeer(t)
		p.send(request(0, stream(0)), progress(100, 0, 3*segmentSize, segmentSize))
		require.Equal(t, 3, fill(p.offer(stream(0))))
	})
}

func TestWaitingNeighbourGetsAllFloatingBuffers(t *testing.T) {
	for name, frames := range map[string][]frame{
		"after an end":           {{Kind: kindEnd}},
		"beside an open segment": {data(0, 0, "a"), {Kind: kindYield, Flags: idle, Value: 8}},
	} {
		bubble(t, name, func(t *testing.T) {
			p := newPeer(t)
			g := p.gate(streams(2)...)
			p.send(backlog(0, 10), backlog(1, 10))
			require.Equal(t, map[uint32]int{0: 10, 1: 2}, p.granted())
			p.send(frames...)
			drain(t, g)
			require.Equal(t, 8, p.granted()[1])
		})
	}
}

func TestWithoutExclusiveBuffersNoCreditIsLeftOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPeer(t)
		g := p.sizedGate(sizing(0, 8), streams(2)...)
		p.send(backlog(0, 2))
		p.send(data(0, last, "a").withBacklog(1), data(0, last, "b"))
		require.Len(t, drain(t, g), 2)
		require.Equal(t, map[uint32]int{0: 2}, p.granted())

		p.send(marker(0, 0, 1, -1), backlog(0, 8))
		drain(t, g)
		require.Empty(t, p.granted(), "the alignment holds this channel back")
		p.send(marker(1, 0, 1, -1))
		drain(t, g)
		require.Equal(t, map[uint32]int{0: 8}, p.granted())
	})
}

func TestCreditStopsAtWhatTheWindowCanUse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPeer(t)
		config := debloatingConfig()
		config.Buffers = sizing(0, 32)
		p.configuredGate(config, streams(8)...)
		window := grantIn(only(kindCredit, p.heard())[0]).Window
		p.send(backlog(0, 1000))
		require.EqualValues(t, (window+segmentSize-1)/segmentSize+1, p.granted()[0])
	})
}

// fill writes until both ends are full, and returns the number of records.
func fill(w *exchange.Writer) (n int) {
	for ; w.TryWrite(0, []byte(fullRecord)) == nil; n++ {
		synctest.Wait()
	}
	return n
}

// burst makes a channel take all the floating buffers of its gate.
func burst(t *testing.T, w *exchange.Writer, g *exchange.Gate) {
	for range fill(w) {
		_, err := g.Read(exchangetest.Context(t))
		require.NoError(t, err)
	}
	require.Empty(t, drain(t, g))
	synctest.Wait()
}

func TestIdleChannelGivesFloatingBuffersBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := pipeEnds(t)
		w, g := a.offer(stream(0)), b.gate(streams(2)...)
		for range 2 {
			burst(t, w, g)
			require.Equal(t, 12, g.Stats().Pool.InUse)
			time.Sleep(250 * time.Millisecond)
			require.Empty(t, drain(t, g))
			require.Equal(t, 4, g.Stats().Pool.InUse)
		}
	})
}

// trickle begins a segment every 20 ms for a second, so its sender is never idle.
func trickle(t *testing.T, w *exchange.Writer, g *exchange.Gate) {
	for range 50 {
		write(t, w, fullRecord)
		require.Len(t, drain(t, g), 1)
		time.Sleep(20 * time.Millisecond)
	}
}

func TestTrickleDoesNotKeepFloatingBuffersFromANeighbour(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPeer(t)
		g := p.gate(streams(2)...)
		p.send(backlog(0, 10))
		require.Equal(t, map[uint32]int{0: 10, 1: 2}, p.granted())
		p.send(backlog(1, 10))
		for range 20 {
			p.send(data(0, 0, "a"), frame{Kind: kindData, Flags: last})
			require.Len(t, drain(t, g), 1)
		}
		p.send(slices.Repeat([]frame{data(1, last, "b").withBacklog(10)}, 8)...)
		require.NoError(t, p.Err(), "the neighbour had the credit")
	})
}

func TestTrickleDoesNotKeepAnotherPoolsRequiredBuffers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := pipeEnds(t)
		w, g := a.offer(stream(0)), b.gate(stream(0))
		burst(t, w, g)
		const rest = budgetSegments - 3
		other, err := b.budget.NewLocal(pool.LocalConfig{Required: rest, Max: rest})
		require.NoError(t, err)
		defer other.Close()
		trickle(t, w, g)
		for range rest {
			taken, err := other.TryGet()
			require.NoError(t, err)
			defer taken.Release()
		}
	})
}

// hog takes a whole budget as optional buffers, until release is called.
func hog(t *testing.T, budget *pool.Global) (release func()) {
	local, err := budget.NewLocal(pool.LocalConfig{Required: 1, Max: budgetSegments})
	require.NoError(t, err)
	t.Cleanup(local.Close)
	held := make([]buffer.Buffer, budgetSegments)
	for i := range held {
		held[i], err = local.TryGet()
		require.NoError(t, err)
	}
	return func() {
		for _, b := range held {
			b.Release()
		}
	}
}

func TestGateFailsIfItsRequiredBuffersNeverCome(t *testing.T) {
	for _, perChannel := range []int{0, 2} {
		bubble(t, fmt.Sprint(perChannel), func(t *testing.T) {
			a, b := pipeEnds(t)
			defer hog(t, b.budget)()
			w, g := a.offer(stream(0), "a"), b.sizedGate(sizing(perChannel, 1), stream(0))
			time.Sleep(exchangetest.RequestTimeout)
			require.ErrorIs(t, readError(t, g), pool.ErrRequestTimeout)
			require.ErrorAs(t, wait(t, w), new(*exchange.PeerError))
		})
	}
}

func TestCreditComesWhenTheBudgetFreesUp(t *testing.T) {
	for _, perChannel := range []int{0, 2} {
		bubble(t, fmt.Sprint(perChannel), func(t *testing.T) {
			a, b := pipeEnds(t)
			time.AfterFunc(time.Second, hog(t, b.budget))
			require.NoError(t, a.offer(stream(0), "a").Finish())
			start := time.Now()
			requireStream(t, b.sizedGate(sizing(perChannel, 1), stream(0)), "a")
			require.Equal(t, time.Second, time.Since(start))
			synctest.Wait()
		})
	}
}

func TestStalledChannelHoldsUpNoNeighbour(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := pipeEnds(t)
		stalled := a.offer(stream(0))
		b.gate(stream(0))
		require.LessOrEqual(t, fill(stalled), 20, "10 buffers at each end")
		w, g := a.offer(stream(1)), b.gate(stream(1))
		for range 10 {
			burst(t, w, g)
		}
		require.NoError(t, w.Finish())
		requireStream(t, g)
		require.NoError(t, wait(t, w))
	})
}

func TestAllArrivesWithinTheLeastBudget(t *testing.T) {
	const channels, records = 8, 60
	for _, buffers := range []pool.Sizing{sizing(0, 1), sizing(0, 3), sizing(1, 1), sizing(2, 8), {PerChannel: 2, Floating: 8, RequiredMax: 4}} {
		for _, flush := range []time.Duration{0, time.Millisecond, exchange.NeverFlush} {
			bubble(t, fmt.Sprint(buffers, flush), func(t *testing.T) {
				share, err := buffers.Gate(channels)
				require.NoError(t, err)
				a := &end{t: t, budget: exchangetest.Budget(t, 2*channels, segmentSize)}
				b := &end{t: t, budget: exchangetest.Budget(t, share.Required, segmentSize)}
				near, far := exchangetest.PipePair(t)
				a.Conn, b.Conn = exchangetest.OpenPair(t, near, far, a.budget, b.budget, remote.DefaultConfig())
				config := exchange.DefaultConfig()
				config.Buffers, config.FlushTimeout = buffers, flush

				ctx, start := exchangetest.Context(t), time.Now()
				var group errgroup.Group
				for i, name := range streams(channels) {
					w := exchangetest.NewWriter(t, a.budget, 1, config)
					require.NoError(t, a.Offer(name, w.Channel(0)))
					group.Go(func() (err error) {
						for seq := range records {
							err = errors.Join(err, w.Write(ctx, 0, exchangetest.Record(i, seq, 12+seq*seq%130)))
							if (seq+i)%7 == 0 {
								time.Sleep(time.Duration(i) * 40 * time.Millisecond)
							}
						}
						return errors.Join(err, w.Finish())
					})
				}
				g := b.configuredGate(config, streams(channels)...)
				var next [channels]int
				for record, err := range g.Records(ctx) {
					require.NoError(t, err)
					i := g.Source()
					require.Equal(t, exchangetest.Record(i, next[i], 12+next[i]*next[i]%130), record)
					next[i]++
				}
				require.NoError(t, group.Wait())
				require.Equal(t, slices.Repeat([]int{records}, channels), next[:])
				require.Less(t, time.Since(start), 3*time.Second, "nothing waited for a keep-alive")
				require.LessOrEqual(t, b.budget.Stats().Allocated, share.Required)
			})
		}
	}
}
