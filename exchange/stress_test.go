package exchange_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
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
