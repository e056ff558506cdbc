package remote_test

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/exchange/remote"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/internal/exchangetest"
	"github.com/headrace/headrace/restart"
)

func TestReaderMayAskFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := pipeEnds(t)
		g := b.gate(stream(0))
		time.Sleep(time.Hour)
		require.Empty(t, drain(t, g))
		w := a.offer(stream(0), "a", "b")
		require.NoError(t, w.Finish())
		requireStream(t, g, "a", "b")
		require.NoError(t, wait(t, w))
	})
}

func TestEveryPartOfANameCounts(t *testing.T) {
	names := []remote.Name{
		{}, {Edge: "a"}, {Edge: "a\x00"}, {Edge: "\xff"}, {Producer: 1}, {Consumer: 1},
		{Edge: strings.Repeat("e", 255), Producer: math.MaxInt32, Consumer: math.MaxInt32, Attempt: math.MaxInt32},
	}
	synctest.Test(t, func(t *testing.T) {
		a, b := pipeEnds(t)
		for i, name := range names {
			require.NoError(t, a.offer(name, fmt.Sprint(i)).Finish())
		}
		for i, name := range names {
			requireStream(t, b.gate(name), fmt.Sprint(i))
		}
	})
}

func TestBadNamesAndOffersAreRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := pipeEnds(t)
		w := a.writer()
		for _, name := range []remote.Name{{Edge: strings.Repeat("e", 256)}, {Producer: -1}, {Consumer: -1}, {Attempt: -1}, {ConsumerAttempt: -1}} {
			require.ErrorContains(t, a.Offer(name, w.Channel(0)), "remote.Name")
			_, err := b.Request(name)
			require.ErrorContains(t, err, "remote.Name")
		}
		requested, err := a.Request(stream(9))
		require.NoError(t, err)
		require.ErrorContains(t, a.Offer(stream(0), requested), "only a writer's channel")
		require.ErrorContains(t, a.Offer(stream(0), nil), "only a writer's channel")
		other := exchangetest.NewWriter(t, exchangetest.Budget(t, 2, 128), 1, exchange.DefaultConfig())
		require.ErrorContains(t, a.Offer(stream(0), other.Channel(0)), "segments of 128 bytes")

		a.offer(stream(0))
		b.gate(stream(0))
		synctest.Wait()
		require.ErrorContains(t, a.Offer(stream(0), w.Channel(0)), "is being read from another writer")
		require.NoError(t, a.Offer(stream(1), w.Channel(0)), "the refusals took nothing")
		require.ErrorContains(t, a.Offer(stream(2), w.Channel(0)), "already has a reader")
	})
}

func TestSecondReaderIsRefusedAndTheFirstReadsOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := pipeEnds(t)
		w, first := a.offer(stream(0), "a"), b.gate(stream(0))
		require.ErrorContains(t, readError(t, b.gate(stream(0))), "already has a reader")
		synctest.Wait()
		require.NoError(t, w.Finish())
		requireStream(t, first, "a")
	})
}

func TestLaterAttemptFailsEarlierOnes(t *testing.T) {
	// Each order has the old and the new attempt's writer (w, W) and reader (r, R) arrive.
	for _, order := range []string{"wrWR", "wrRW", "rwWR", "wWrR", "wRrW", "rWwR", "rRwW", "WwrR", "RrwW", "WRwr", "RWrw", "wWRr", "rRWw"} {
		bubble(t, order, func(t *testing.T) {
			a, b := pipeEnds(t)
			oldWriter, newWriter := a.writer(), a.writer()
			write(t, oldWriter, "old")
			write(t, newWriter, "new")
			var oldGate, newGate *exchange.Gate
			for i, step := range order {
				switch step {
				case 'w':
					if err := a.Offer(attempt(1), oldWriter.Channel(0)); strings.ContainsAny(order[:i], "WR") {
						require.ErrorIs(t, err, remote.ErrSuperseded)
					} else {
						require.NoError(t, err)
					}
				case 'W':
					require.NoError(t, a.Offer(attempt(2), newWriter.Channel(0)))
				case 'r':
					oldGate = b.gate(attempt(1))
				case 'R':
					newGate = b.gate(attempt(2))
				}
				synctest.Wait()
			}
			records, err := readAll(t, oldGate)
			require.ErrorIs(t, err, remote.ErrSuperseded)
			require.Empty(t, records)
			require.ErrorIs(t, wait(t, oldWriter), remote.ErrSuperseded)
			synctest.Wait()
			require.NoError(t, newWriter.Finish())
			requireStream(t, newGate, "new")
			require.NoError(t, wait(t, newWriter))
		})
	}
}

func TestDataOnItsWayToAClosedChannelIsDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPeer(t)
		old := p.gate(attempt(0))
		p.send(data(0, 0, "old"))
		late := batch(data(0, last, "old"), data(0, last, "old"))
		p.write(late[:len(late)-10]) // the gate closes while the receiver is filling its buffers
		old.Close()
		g := p.gate(attempt(1))
		p.send() // would be a keep-alive; here its four bytes finish a payload
		p.write(late[len(late)-6:])
		p.send(data(0, last, "old"), data(1, last, "new"), marker(0, 0, 1, -1), frame{Kind: kindEnd}, frame{Kind: kindEnd, Channel: 1})
		requireStream(t, g, "new")
		require.NoError(t, p.Err())
		require.Zero(t, p.budget.Stats().InUse)
	})
}

func TestWriterLearnsOfAReaderThatLeftEarly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := pipeEnds(t)
		b.gate(stream(0)).Fail(errors.New("disk full"))
		synctest.Wait()
		w := a.writer()
		err := a.Offer(stream(0), w.Channel(0))
		require.ErrorAs(t, err, new(*exchange.PeerError))
		require.ErrorContains(t, err, "disk full")
		require.Equal(t, err, w.TryWrite(0, nil))
	})
}

func TestReaderThatComesBackUndoesItsLeaving(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config := remote.DefaultConfig()
		config.MaxChannels = 1
		a, b := openEnds(t, exchangetest.Pipe, config)
		for range 3 {
			b.gate(stream(0)).Close()
		}
		g := b.gate(stream(0))
		synctest.Wait()
		require.NoError(t, a.offer(stream(0), "a").Finish())
		requireStream(t, g, "a")
	})
}

type textError struct{ text string }

func (e *textError) Error() string { return e.text }

func TestReaderLearnsOfAWriterThatLeftEarly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := pipeEnds(t)
		a.offer(stream(0), "a").Fail(errors.New("disk full"))
		a.offer(stream(1), "a").Close()
		a.offer(stream(2)).Fail(errors.New("x" + strings.Repeat("é", 1000)))
		a.offer(stream(3)).Fail((*textError)(nil))
		require.EqualError(t, readError(t, b.gate(stream(0))), `the writer of channel "edge" 0->0 attempt 0 at pipe went away: "disk full"`)
		require.ErrorIs(t, readError(t, b.gate(stream(1))), exchange.ErrClosed)
		require.ErrorContains(t, readError(t, b.gate(stream(2))), `"x`+strings.Repeat("é", 511)+`"`)
		require.ErrorAs(t, readError(t, b.gate(stream(3))), new(*exchange.PeerError))
		require.NoError(t, a.Err())
	})
}

func TestRestartsReuseAConnectionWithoutGrowth(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config := remote.DefaultConfig()
		config.MaxChannels = 1
		a, b := openEnds(t, exchangetest.Pipe, config)
		ctx := t.Context()
		restart := func(n int) { // with no helper, as a cleanup would keep everything alive
			name := attempt(n)
			w, err := exchange.NewWriter(a.budget, 1, exchange.DefaultConfig())
			require.NoError(t, err)
			defer w.Close()
			channel, err := b.Request(name)
			require.NoError(t, err)
			g, err := exchange.NewGate(b.budget, []*exchange.Channel{channel}, exchange.DefaultConfig())
			require.NoError(t, err)
			defer g.Close()
			if n%4 == 0 {
				return
			}
			require.NoError(t, a.Offer(name, w.Channel(0)))
			write(t, w, name.String(), fullRecord, fullRecord, fullRecord)
			record, err := g.Read(ctx)
			require.NoError(t, err)
			require.Equal(t, name.String(), string(record))
			switch n % 4 {
			case 1:
				g.Close()
			case 2:
				require.NoError(t, w.Finish())
				for _, err := range g.Records(ctx) {
					require.NoError(t, err)
				}
			}
		}
		var before int64
		for n := range 2100 {
			// Otherwise the clock stands still, and timers pile up.
			if restart(n); n%20 == 0 {
				time.Sleep(time.Second)
			}
			if n == 100 {
				before = liveHeap()
			}
		}
		time.Sleep(time.Second)
		require.Less(t, liveHeap()-before, int64(64<<10), "32 bytes a restart")
		for _, e := range []*end{a, b} {
			require.NoError(t, e.Err())
			require.Zero(t, e.Stats().Sending+e.Stats().Receiving)
			require.Zero(t, e.budget.Stats().Held)
		}
	})
}

func TestNameThatIsUsedAgainNeverGivesTheOlderStream(t *testing.T) {
	bubble(t, "it had no reader", func(t *testing.T) {
		a, b := pipeEnds(t)
		older := a.offer(stream(0), "older")
		require.NoError(t, older.Finish())
		require.NoError(t, a.offer(stream(0), "newer").Finish())
		requireStream(t, b.gate(stream(0)), "newer")
		require.ErrorIs(t, wait(t, older), remote.ErrSuperseded)
	})
	bubble(t, "its reader is not through", func(t *testing.T) {
		a, b := pipeEnds(t)
		require.NoError(t, a.offer(stream(0), "older").Finish())
		first := b.gate(stream(0))
		synctest.Wait()
		require.NoError(t, a.offer(stream(0), "newer").Finish())
		requireStream(t, b.gate(stream(0)), "newer")
		requireStream(t, first, "older")
	})
}

func TestNamesWithOneEndAreRememberedCheaplyAndForATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := pipeEnds(t)
		before := liveHeap()
		for i := range 2000 { // with no helper, as a cleanup would keep everything alive
			w, err := exchange.NewWriter(a.budget, 1, exchange.DefaultConfig())
			require.NoError(t, err)
			require.NoError(t, a.Offer(stream(i), w.Channel(0)))
			w.Close()
		}
		require.Less(t, liveHeap()-before, int64(2000*400), "no writer is kept")
		time.Sleep(9 * time.Minute)
		require.ErrorIs(t, readError(t, b.gate(stream(0))), exchange.ErrClosed)
		time.Sleep(2 * time.Minute)
		require.Empty(t, drain(t, b.gate(stream(1))), "it waits for a new offer")
		require.NoError(t, a.Err())
	})
}

func TestErrorsKeepTheirKind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := pipeEnds(t)
		lost := &failover.LostError{Partition: failover.Partition{Edge: 3, Producer: 7}}
		a.offer(stream(0)).Fail(restart.Permanent(errors.New("bad input")))
		a.offer(stream(1)).Fail(fmt.Errorf("reading: %w", lost))
		a.offer(stream(2)).Fail(errors.New("plain"))
		require.True(t, restart.IsPermanent(readError(t, b.gate(stream(0)))))
		var got *failover.LostError
		require.ErrorAs(t, readError(t, b.gate(stream(1))), &got)
		require.Equal(t, lost.Partition, got.Partition)
		plain := readError(t, b.gate(stream(2)))
		require.False(t, restart.IsPermanent(plain) || errors.As(plain, &got))
	})
}

func TestFinishedNamesAreForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := pipeEnds(t)
		for _, record := range []string{"first", "second"} {
			w := a.offer(stream(0), record)
			require.NoError(t, w.Finish())
			requireStream(t, b.gate(stream(0)), record)
			require.NoError(t, wait(t, w))
		}
	})
}

func TestOwnRequestsStayWithinThePeersLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newDeafPeer(t, remote.DefaultConfig(), hello(2, segmentSize, 1, time.Minute))
		first := p.gate(stream(0))
		require.ErrorContains(t, readError(t, p.gate(stream(1))), "the peer allows 1 channels at once")
		synctest.Wait() // the sender is stuck in its write
		first.Close()
		require.Empty(t, drain(t, p.gate(stream(2))), "a closed channel's place is free at once")

		var kinds []uint8
		for _, f := range p.listen().heard() {
			kinds = append(kinds, f.Kind)
		}
		require.Equal(t, []uint8{kindRequest, kindCredit, kindClose, kindRequest, kindCredit}, kinds)
	})
}

func TestPeerReadsOnlyWhatItsConnectionWasOffered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := pipeEnds(t)
		stranger := &end{t: t, budget: exchangetest.Budget(t, budgetSegments, segmentSize)}
		near, far := exchangetest.PipePair(t)
		_, stranger.Conn = exchangetest.OpenPair(t, near, far, a.budget, stranger.budget, remote.DefaultConfig())

		require.NoError(t, a.offer(attempt(1), "secret").Finish())
		require.Empty(t, drain(t, stranger.gate(attempt(1))))
		require.Empty(t, drain(t, stranger.gate(attempt(2))), "nor can it supersede")
		require.Empty(t, drain(t, a.gate(attempt(1))), "nor does an end read its own offer")
		requireStream(t, b.gate(attempt(1)), "secret")
	})
}
