package exchange_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/exchange/remote"
	xt "github.com/headrace/headrace/internal/exchangetest"
	"github.com/headrace/headrace/pool"
)

// Edges come and go in both directions of one connection, on real threads, and
// take each other's optional buffers from budgets that are barely large enough.
func TestEdgesComeAndGoInATightBudget(t *testing.T) {
	const lanes, restarts, records = 4, 8, 60
	for _, tr := range xt.All() {
		t.Run(tr.Name, func(t *testing.T) {
			ctx := xt.Context(t)
			budgets := []*pool.Global{xt.Budget(t, 3*lanes+2, 128), xt.Budget(t, 3*lanes+2, 128)}
			here := tr.Link(t, budgets[0], budgets[1])
			conns := []*remote.Conn{here.Sender, here.Receiver}

			attempt := func(r *rand.Rand, name remote.Name) error {
				from, to, config := name.Producer%2, 1-name.Producer%2, exchange.DefaultConfig()
				config.FlushTimeout = pickOne(r, 0, 20*time.Microsecond, exchange.NeverFlush)
				config.Buffers.PerChannel = r.IntN(3)
				w, err := exchange.NewWriter(budgets[from], 1, config)
				if err != nil {
					return err
				}
				defer w.Close()
				channel := w.Channel(0)
				if tr.IsRemote() {
					offerErr := conns[from].Offer(name, channel)
					if channel, err = conns[to].Request(name); err != nil || offerErr != nil {
						return errors.Join(offerErr, err)
					}
				}
				g, err := exchange.NewGate(budgets[to], []*exchange.Channel{channel}, config)
				if err != nil {
					return err
				}
				stream := xt.Stream{Source: name.Attempt, Size: pickOne(r, 12, 100, 300)}
				producer := stream.Produce(ctx, w, 0, records)
				defer func() { _ = producer.Wait() }() // fails if the gate leaves first
				defer g.Close()
				for seq := range pickOne(r, records, r.IntN(records)) {
					record, err := readSomehow(ctx, r, g)
					if err != nil {
						return err
					}
					if !bytes.Equal(record, xt.Record(name.Attempt, seq, stream.Size)) {
						return fmt.Errorf("record %d is damaged", seq)
					}
					if seq%16 == 0 {
						w.Stats()
						budgets[to].ReleaseIdle()
					}
				}
				return nil
			}

			var group errgroup.Group
			for lane := range lanes {
				group.Go(func() error {
					r := rand.New(rand.NewPCG(uint64(lane), 2))
					for i := range restarts {
						name := remote.Name{Producer: lane, Attempt: i}
						if err := attempt(r, name); err != nil {
							return fmt.Errorf("%v: %w", name, err)
						}
					}
					return nil
				})
			}
			require.NoError(t, group.Wait())
			requireNothingLeft(t, &xt.Edge{Sending: budgets[0], Receiving: budgets[1], Link: here})
		})
	}
}

// Each record is the last for a while, so any lost wake-up or flush is a hang.
func TestNoWakeUpIsLostBetweenThreads(t *testing.T) {
	for _, timeout := range []time.Duration{0, time.Nanosecond} {
		t.Run(timeout.String(), func(t *testing.T) {
			ctx, setup := xt.Context(t), xt.NewSetup(1, 1)
			setup.FlushTimeout, setup.Segments, setup.SegmentSize = timeout, 2, 64
			ping, pinged := xt.Local.One(t, setup)
			pong, ponged := xt.Local.One(t, setup)
			echo := xt.Go(func() error {
				defer pong.Close()
				for record, err := range pinged.Records(ctx) {
					if err = errors.Join(err, pong.Write(ctx, 0, record)); err != nil {
						return err
					}
				}
				return nil
			})
			stream := xt.Stream{Size: 20}
			for i := range 3000 {
				require.NoError(t, stream.Write(ctx, ping, 0, 1+i%3))
				stream.Expect(ctx, t, ponged, 1+i%3)
			}
			require.NoError(t, errors.Join(ping.Finish(), echo.Wait()))
		})
	}
}

// collide runs two functions at once, with a head start that depends on the round.
func collide(round int, first, second func()) {
	var arrived atomic.Int32
	start := func(delay int) {
		arrived.Add(1)
		for spins := 0; arrived.Load() < 2; spins++ {
			if spins > 10_000 || runtime.GOMAXPROCS(0) == 1 {
				runtime.Gosched()
			}
		}
		for range delay * max(delay, -delay) * 2 {
			arrived.Load()
		}
	}
	var other sync.WaitGroup
	other.Go(func() { start(round%100 - 50); second() })
	start(50 - round%100)
	first()
	other.Wait()
}

func TestBufferThatComesBackAsAWaitBeginsEndsIt(t *testing.T) {
	ctx, setup, stream := xt.Context(t), xt.NewSetup(1, 1), xt.Stream{Size: segmentFiller}
	setup.Segments = 2
	w, g := xt.Local.One(t, setup)
	require.NoError(t, stream.Write(ctx, w, 0, 2))
	stream.Expect(ctx, t, g, 1)
	for round := range 600 {
		require.ErrorIs(t, stream.TryWrite(w, 0), exchange.ErrWouldBlock)
		var available <-chan struct{}
		collide(round, func() { available = w.Available() }, func() { _, _ = g.TryRead() })
		select {
		case <-available:
		default:
			t.Fatalf("the wake-up of round %d was lost", round)
		}
		require.NoError(t, stream.TryWrite(w, 0))
	}
}

func TestReaderThatLeavesAsASegmentOpensIsNoticed(t *testing.T) {
	budget, config, record := xt.Budget(t, 100, 64), exchange.DefaultConfig(), make([]byte, 20)
	config.FlushTimeout = exchange.NeverFlush
	for round := range 600 {
		writers, gates, err := exchange.Connect(budget, exchange.AllToAll(1, 1), config)
		require.NoError(t, err)
		collide(round, func() { _ = writers[0].TryWrite(0, record) }, func() { gates[0].Close() })
		require.ErrorIs(t, writers[0].TryWrite(0, record), exchange.ErrClosed, "round %d", round)

		// The writer may still have been copying when the queue let go, so the segment must have no next owner.
		require.Zero(t, budget.Stats().Allocated, "round %d", round)
		writers[0].Close()
	}
}
