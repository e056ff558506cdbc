package exchange_test

import (
	"errors"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/exchange"
	xt "github.com/headrace/headrace/internal/exchangetest"
	"github.com/headrace/headrace/pool"
)

// As many small records fit a writer that is refused again and again as one that never is.
func TestRefusedWriteChangesNothing(t *testing.T) {
	fits := func(t *testing.T, between func(*exchange.Writer)) int {
		w, g := xt.Local.One(t, xt.NewSetup(1, 1))
		stream := xt.Stream{Size: 12}
		require.NoError(t, stream.Write(t.Context(), w, 0, 100))
		for between(w); stream.TryWrite(w, 0) == nil; {
			between(w)
		}
		require.NoError(t, w.Finish())
		require.Equal(t, map[int]int{0: stream.Written}, xt.Drain(t.Context(), t, g))
		return stream.Written
	}
	synctest.Test(t, func(t *testing.T) {
		want := fits(t, func(*exchange.Writer) {})
		for _, target := range []int{0, exchange.All} {
			for size, refusal := range map[int]error{12 * 256: exchange.ErrWouldBlock, 100 * 256: exchange.ErrRecordTooLarge} {
				assert.Equal(t, want, fits(t, func(w *exchange.Writer) {
					require.ErrorIs(t, w.TryWrite(target, make([]byte, size)), refusal)
				}), "%d bytes to %d", size, target)
			}
		}
	})
}

func TestTooLargeDependsOnTheSizeAlone(t *testing.T) {
	xt.EachSynctest(t, func(t *testing.T, tr xt.Transport) {
		setup := xt.NewSetup(1, 1)
		largest := (setup.Buffers.PerChannel + setup.Buffers.Floating + setup.Overdraft) * 256
		for backlog := range 25 {
			w, g := tr.One(t, setup)
			for range backlog {
				_ = w.TryWrite(0, make([]byte, segmentFiller)) // the last few are refused
				synctest.Wait()
			}
			require.ErrorIs(t, w.TryWrite(0, make([]byte, largest+1)), exchange.ErrRecordTooLarge)
			reader := loop(t.Context(), g, func([]byte) error { return nil })
			err := w.TryWrite(0, make([]byte, largest))
			for tries := 0; errors.Is(err, exchange.ErrWouldBlock) && tries < 3; tries++ {
				require.True(t, xt.Ready(w.Available()))
				err = w.TryWrite(0, make([]byte, largest))
			}
			require.NoError(t, err, "behind %d segments", backlog)
			require.NoError(t, w.Finish())
			reader.Succeeds(t)
		}
	})
}

func TestAvailableThatWasNotReceivedFromGivesNoOverdraft(t *testing.T) {
	for _, fired := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			ctx, stream := xt.Context(t), xt.Stream{Size: segmentFiller}
			w, g := xt.Local.One(t, xt.NewSetup(1, 1))
			stream.Fill(t, w, 0)
			if w.Available(); fired {
				stream.Expect(ctx, t, g, 2)
			}
			writing := stream.Produce(ctx, w, 0, 4)
			require.True(t, writing.Blocked())
			require.Zero(t, w.Stats().Pool.PeakOverdraft)
			g.Close()
			require.Error(t, writing.Wait())
		})
	}
}

// A neighbour leaves the gate fewer buffers than it has channels, one of which is silent.
func TestStarvedGateServesEveryChannel(t *testing.T) {
	const channels, records = 4, 30
	for left := 1; left <= 2*channels; left++ {
		for _, size := range []int{100, 700} {
			synctest.Test(t, func(t *testing.T) {
				ctx, sending, receiving := xt.Context(t), xt.Budget(t, 100, 256), xt.Budget(t, 20, 256)
				hoardBudget(t, receiving, 20-left)
				config, link := exchange.DefaultConfig(), xt.Pipe.Link(t, sending, receiving)
				var carried []*exchange.Channel
				var writing []*xt.Call
				for i := range channels {
					w := xt.NewWriter(t, sending, 1, config)
					if carried = append(carried, link.Carry(w.Channel(0))); i > 0 {
						writing = append(writing, xt.Go(func() error {
							for stream := (xt.Stream{Source: i, Size: size}); ; {
								if err := stream.Write(ctx, w, 0, 1); err != nil {
									return err
								}
							}
						}))
					}
				}
				g := xt.NewGate(t, receiving, config, carried...)
				var counts [channels]int
				for range records * channels {
					synctest.Wait()
					_, err := g.Read(ctx)
					require.NoError(t, err, "with %d buffers", left)
					counts[g.Source()]++
				}
				assert.GreaterOrEqual(t, min(counts[1], counts[2], counts[3]), records, "with %d buffers: %v", left, counts)
				g.Close()
				for _, call := range writing {
					require.ErrorIs(t, call.Wait(), exchange.ErrClosed)
				}
			})
		}
	}
}

func TestPausedEdgeLeavesHeadroomForANewcomer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, config := xt.Context(t), pool.DefaultConfig()
		config.SegmentSize, config.Memory = 256, 64*256
		budget, err := pool.NewGlobal(config)
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, budget.Close()) })
		var neighbours [8]*exchange.Writer
		for i := range neighbours {
			neighbours[i] = xt.NewWriter(t, budget, 1, exchange.DefaultConfig())
		}
		for _, paused := range neighbours {
			stuff(paused, 700)
		}
		w := xt.NewWriter(t, budget, 1, exchange.DefaultConfig())
		writing := (&xt.Stream{Size: 100}).Produce(ctx, w, 0, 100)
		assert.Equal(t, map[int]int{0: 100}, xt.Drain(ctx, t, xt.NewGate(t, budget, exchange.DefaultConfig(), w.Channel(0))))
		writing.Succeeds(t)
	})
}
