package spill_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"testing"
	"testing/iotest"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/exchange/remote"
	"github.com/headrace/headrace/exchange/spill"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/internal/exchangetest"
)

func TestPartitionIsReadAgainAndBySeveralAtOnce(t *testing.T) {
	exchangetest.Each(t, func(t *testing.T, tr exchangetest.Transport) {
		r := newRig(t, 16)
		a, b := r.partition(0, 2, 300, 40), r.partition(1, 2, 20, 1000)
		rt := r.route(tr)
		for range 2 {
			var calls []*exchangetest.Call
			for consumer := range 4 {
				g := rt.gate(consumer%2, a, b)
				calls = append(calls, exchangetest.Go(func() error {
					assert.Equal(t, map[int]int{0: 300, 1: 20}, exchangetest.Drain(exchangetest.Context(t), t, g))
					return nil
				}))
			}
			for _, call := range calls {
				call.Succeeds(t)
			}
		}
		stats := r.Stats()
		assert.Equal(t, 4*stats.BytesWritten, stats.BytesRead)
		assert.Zero(t, stats.OpenFiles)
	})
}

// writeAtRandom uses every way to write, and returns what each target must get. An event begins with 'e'.
func writeAtRandom(t *testing.T, random *rand.Rand, w *exchange.Writer) [][]string {
	ctx, want := exchangetest.Context(t), make([][]string, w.Targets())
	tiny := random.IntN(4) == 0
	for step := range random.IntN(150) {
		data := exchangetest.Record(0, step, 2000)[:random.IntN([]int{4, 30, segmentSize + 8, 2000}[random.IntN(4)])]
		target, kind := random.IntN(w.Targets()), "r"
		if random.IntN(5) == 0 || tiny && step%2 == 0 {
			target = exchange.All
		}
		switch random.IntN(12) {
		case 0:
			w.Flush()
			continue
		case 1:
			snapshot, err := w.Barrier(exchange.Barrier{ID: uint64(step + 1), Mode: exchange.Mode(random.IntN(3))})
			require.NoError(t, err)
			require.NoError(t, snapshot.Save(ctx, io.Discard))
			require.Zero(t, snapshot.Size())
			continue
		case 2:
			broken := io.MultiReader(bytes.NewReader(data), iotest.ErrReader(io.ErrClosedPipe))
			require.ErrorIs(t, w.WriteFrom(ctx, target, broken, len(data)+1), io.ErrClosedPipe)
			continue
		case 3:
			require.NoError(t, w.WriteFrom(ctx, target, bytes.NewReader(data), len(data)))
		case 4:
			kind = "e"
			require.NoError(t, w.WriteEvent(ctx, target, data))
		default:
			require.NoError(t, w.Write(ctx, target, data))
		}
		for i := range want {
			if target == i || target == exchange.All {
				want[i] = append(want[i], kind+string(data))
			}
		}
	}
	return want
}

func readAll(ctx context.Context, g *exchange.Gate, channels int) ([][]string, error) {
	got := make([][]string, channels)
	g.Handle(exchange.Handlers{
		Event:   func(event []byte) error { got[g.Source()] = append(got[g.Source()], "e"+string(event)); return nil },
		Barrier: func(exchange.Barrier, *exchange.Snapshot) error { return errors.New("a barrier has crossed") },
	})
	for record, err := range g.Records(ctx) {
		if err != nil {
			return got, err
		}
		got[g.Source()] = append(got[g.Source()], "r"+string(record))
	}
	return got, nil
}

func TestAllThatIsWrittenComesBack(t *testing.T) {
	for seed := range uint64(60) {
		random := rand.New(rand.NewPCG(seed, 1))
		tr := []exchangetest.Transport{exchangetest.Local, exchangetest.Pipe}[seed%2]
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			tr.Run(t, func(t *testing.T, tr exchangetest.Transport) {
				producers, targets := 1+random.IntN(5), 1+random.IntN(4)
				r := newRig(t, targets+1+random.IntN(2)*40, func(c *spill.Config) { c.ReadBuffers = 1 + random.IntN(3) })
				partitions, want := make([]*spill.Partition, producers), make([][][]string, producers)
				for i := range partitions {
					var w *exchange.Writer
					w, partitions[i] = r.writer(i, targets)
					want[i] = writeAtRandom(t, random, w)
					r.complete(w)
				}
				rt := r.route(tr)
				rt.config.Buffers.PerChannel, rt.config.Buffers.Floating = random.IntN(3), random.IntN(3)
				rt.config.Debloat.Enabled, rt.config.Debloat.StartingBufferSize = random.IntN(4) == 0, segmentSize
				for target := range targets {
					got, err := readAll(exchangetest.Context(t), rt.gate(target, partitions...), producers)
					require.NoError(t, err)
					for i := range got {
						require.Equal(t, want[i][target], got[i])
					}
				}
			})
		})
	}
}

func TestWideGateReadsOnOneBuffer(t *testing.T) {
	exchangetest.EachSynctest(t, func(t *testing.T, tr exchangetest.Transport) {
		r := newRig(t, 4, oneReadBuffer)
		partitions, want := make([]*spill.Partition, 100), map[int]int{}
		for i := range partitions {
			partitions[i], want[i] = r.partition(i, 3, 3, 12+i*40), 3
		}
		rt := r.route(tr)
		gates := []*exchange.Gate{rt.gate(0, partitions...), rt.gate(1, partitions...), rt.gate(2, partitions...)}
		for _, g := range gates {
			assert.Equal(t, want, exchangetest.Drain(exchangetest.Context(t), t, g))
			assert.LessOrEqual(t, r.Stats().OpenFiles, len(partitions))
		}
		assert.Zero(t, r.Stats().OpenFiles)
	})
}

func TestGateMixesSpilledAndLiveChannels(t *testing.T) {
	exchangetest.EachSynctest(t, func(t *testing.T, tr exchangetest.Transport) {
		r := newRig(t, 8, oneReadBuffer)
		p, ctx := r.partition(0, 1, 50, 3000), exchangetest.Context(t)
		local, far := r.route(exchangetest.Local), r.route(tr)
		w := exchangetest.NewWriter(t, r.budget, 1, exchange.DefaultConfig())
		g := exchangetest.NewGate(t, far.receiving, far.config, local.channels(0, p)[0], far.link.Carry(w.Channel(0)))
		live := (&exchangetest.Stream{Source: 1, Size: 700}).Produce(ctx, w, 0, 60)
		assert.Equal(t, map[int]int{0: 50, 1: 60}, exchangetest.Drain(ctx, t, g))
		live.Succeeds(t)
	})
}

func TestChannelsTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 32)
		g := r.route(exchangetest.Local).gate(0, r.partition(0, 1, 500, 200), r.partition(1, 1, 500, 200))
		g.Available()
		synctest.Wait()
		var counts [2]int
		for range 200 {
			_, err := g.Read(exchangetest.Context(t))
			require.NoError(t, err)
			counts[g.Source()]++
		}
		assert.Greater(t, min(counts[0], counts[1]), 50)
	})
}

func TestStalledRemoteConsumersHoldNoBuffer(t *testing.T) {
	for _, exclusive := range []int{0, 2} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, 4, oneReadBuffer)
			p, rt := r.partition(0, 1, 500, 200), r.route(exchangetest.Pipe)
			rt.config.Buffers.PerChannel = exclusive
			for range 5 {
				_, err := rt.gate(0, p).Read(exchangetest.Context(t))
				require.NoError(t, err)
			}
			synctest.Wait()
			assert.Zero(t, r.budget.Stats().InUse)
			assert.Equal(t, map[int]int{0: 500}, exchangetest.Drain(exchangetest.Context(t), t, rt.gate(0, p)))
		})
	}
}

func TestConnectionServesAnyRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, ctx := newRig(t, 16), exchangetest.Context(t)
		p, rt := r.partition(0, 2, 100, 50), r.route(exchangetest.Pipe)
		request := func(name remote.Name) *exchange.Gate {
			c, err := rt.link.Receiver.Request(name)
			require.NoError(t, err)
			return exchangetest.NewGate(t, rt.receiving, rt.config, c)
		}
		early, live := request(remote.Name{Edge: "blocking", Consumer: 1}), request(remote.Name{Edge: "live"})
		synctest.Wait()
		rt.link.Sender.Serve(func(name remote.Name) (*exchange.Channel, error) {
			if name.Edge == "live" {
				return nil, nil
			}
			return rt.shared.Channel(p, name.Consumer)
		})
		assert.Equal(t, map[int]int{0: 100}, exchangetest.Drain(ctx, t, early))

		first := request(remote.Name{Edge: "blocking"})
		_, err := first.Read(ctx)
		require.NoError(t, err)
		assert.Equal(t, map[int]int{0: 100}, exchangetest.Drain(ctx, t, request(remote.Name{Edge: "blocking", ConsumerAttempt: 1})))
		_, err = first.Read(ctx)
		require.ErrorIs(t, err, remote.ErrSuperseded)

		_, err = request(remote.Name{Edge: "blocking", Consumer: 2}).Read(ctx)
		require.ErrorContains(t, err, "0 to 1")

		require.NoError(t, p.Remove())
		_, err = request(remote.Name{Edge: "blocking", ConsumerAttempt: 2}).Read(ctx)
		requireLost(t, err, 0)

		exchangetest.ExpectNothing(t, live)
		w := exchangetest.NewWriter(t, r.budget, 1, exchange.DefaultConfig())
		require.NoError(t, rt.link.Sender.Offer(remote.Name{Edge: "live"}, w.Channel(0)))
		require.NoError(t, w.Finish())
		exchangetest.ExpectEnd(ctx, t, live)
	})
}

func requireLost(t *testing.T, err error, producer int) {
	t.Helper()
	var lost *failover.LostError
	require.ErrorAs(t, err, &lost)
	require.Equal(t, idOf(producer), lost.Partition)
	require.NotErrorIs(t, err, io.EOF)
}
