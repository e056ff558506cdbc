package remote_test

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/exchange/remote"
	"github.com/headrace/headrace/internal/exchangetest"
	"github.com/headrace/headrace/internal/invariants"
)

func TestBothDirectionsAtOnce(t *testing.T) {
	const channels, records = 3, 300
	exchangetest.EachRemote(t, func(t *testing.T, tr exchangetest.Transport) {
		a, b := openEnds(t, tr, remote.DefaultConfig())
		ctx := exchangetest.Context(t)
		var group errgroup.Group
		for direction, ends := range [][2]*end{{a, b}, {b, a}} {
			for i, name := range streams(channels) { // the same names both ways
				w := ends[0].offer(name)
				group.Go(func() error {
					for seq := range records {
						if err := w.Write(ctx, 0, exchangetest.Record(direction*channels+i, seq, 12+seq%150)); err != nil {
							return err
						}
					}
					return errors.Join(w.Finish(), w.Wait(ctx))
				})
			}
			g := ends[1].gate(streams(channels)...)
			group.Go(func() error {
				var next [channels]int
				for record, err := range g.Records(ctx) {
					if err != nil {
						return err
					}
					i := g.Source()
					if source, seq, err := exchangetest.Parse(record); err != nil || source != direction*channels+i || seq != next[i] {
						return errors.Join(err, fmt.Errorf("channel %d has record %d of %d", i, seq, source))
					}
					next[i]++
				}
				if next != [channels]int{records, records, records} {
					return fmt.Errorf("read %v records", next)
				}
				return nil
			})
		}
		require.NoError(t, group.Wait())
	})
}

func TestStats(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newDeafPeer(t, remote.DefaultConfig(), usualHello())
		var sent atomic.Int64
		sent.Store(int64(len(batch(frame{Kind: kindPing}))))
		go func() {
			for frames, err := readBatch(p.wire); err == nil; frames, err = readBatch(p.wire) {
				sent.Add(int64(len(batch(frames...))))
			}
		}()
		p.gate(stream(0))
		script := batch(request(0, stream(0)), request(1, stream(1)))
		p.write(script)
		want := remote.Stats{BytesSent: sent.Load(), BytesReceived: int64(len(script)), Sending: 2, Receiving: 1}
		require.Equal(t, want, p.Stats())
		p.Close()
		require.Zero(t, p.Stats().Sending+p.Stats().Receiving)
	})
}

func TestBatchesHaveAtMost64Frames(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newDeafPeer(t, remote.DefaultConfig(), usualHello())
		p.gate(stream(100))
		synctest.Wait() // the sender is stuck in its write, and all that follows gathers
		for i, name := range streams(15) {
			w := p.offer(name)
			for id := range uint64(5) {
				require.NoError(t, w.CancelBarrier(id))
			}
			p.send(request(uint32(i), name))
		}
		p.send(request(15, stream(0))) // its refusal makes the count odd
		p.sizedGate(sizing(0, 1), streams(70)...)
		require.Len(t, p.listen().heard(), 2+15*5+1+70*2)
	})
}

func TestBatchesCloseAtHalfAMebibyte(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const segment = 128 << 10
		near, far := exchangetest.PipePair(t)
		tapped := &tap{Conn: near}
		a := &end{t: t, budget: exchangetest.Budget(t, 32, segment)}
		b := &end{t: t, budget: exchangetest.Budget(t, 32, segment)}
		a.Conn, b.Conn = exchangetest.OpenPair(t, tapped, far, a.budget, b.budget, remote.DefaultConfig())
		b.sizedGate(sizing(8, 1), stream(0))
		synctest.Wait()
		w := a.writer()
		write(t, w, slices.Repeat([]string{strings.Repeat("x", segment-4)}, 8)...)
		require.NoError(t, a.Offer(stream(0), w.Channel(0)))
		synctest.Wait()
		tapped.written.Next(helloSize)
		var sent int
		for tapped.written.Len() > 0 {
			frames, err := readBatch(&tapped.written)
			require.NoError(t, err)
			require.LessOrEqual(t, len(only(kindData, frames)), 4)
			sent += len(only(kindData, frames))
		}
		require.Equal(t, 8, sent)
	})
}

func timeout(d time.Duration) remote.Config {
	config := remote.DefaultConfig()
	config.Timeout = d
	return config
}

func TestKeepAlivesSuitThePeersTimeout(t *testing.T) {
	for _, theirs := range []time.Duration{100 * time.Millisecond, 7 * time.Second, 24 * time.Hour} {
		bubble(t, theirs.String(), func(t *testing.T) {
			p := newDeafPeer(t, remote.DefaultConfig(), hello(2, segmentSize, 1, theirs))
			for range 20 {
				since := time.Now()
				frames, err := readBatch(p.wire)
				require.NoError(t, err)
				require.True(t, len(frames) == 1 && isAboutTheLink(frames[0]))
				require.LessOrEqual(t, time.Since(since), theirs/2)
				require.GreaterOrEqual(t, time.Since(since), min(theirs, 15*time.Second)/8, "no chatter")
				p.send()
			}
		})
	}
}

func TestIdleAndStalledConnectionsLive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := pipeEnds(t)
		w, g := a.offer(stream(0)), b.gate(stream(0))
		written := fill(w)
		time.Sleep(time.Hour)
		require.NoError(t, w.Finish())
		records, err := readAll(t, g)
		require.NoError(t, err)
		require.Len(t, records, written)
	})
}

func TestSilentPeerIsFoundInTheStatedTime(t *testing.T) {
	for _, ours := range []time.Duration{15 * time.Second, time.Second + 1} {
		for _, theirs := range []time.Duration{time.Second, 14 * time.Second, time.Hour} {
			for _, lastHeard := range []time.Duration{0, time.Millisecond, ours / 3} {
				bubble(t, fmt.Sprint(ours, theirs, lastHeard), func(t *testing.T) {
					p := newDeafPeer(t, timeout(ours), hello(2, segmentSize, 1, theirs)).listen()
					g, w := p.gate(stream(0)), p.offer(stream(0), "a")
					time.Sleep(lastHeard)
					p.write(batch(data(0, last, "half a frame"))[:25])
					since := time.Now()
					<-p.Done()
					require.GreaterOrEqual(t, time.Since(since), ours)
					require.LessOrEqual(t, time.Since(since), ours*5/4+time.Microsecond)
					require.ErrorContains(t, p.Err(), "has sent nothing for")
					require.ErrorIs(t, readError(t, g), remote.ErrTimeout)
					require.ErrorIs(t, wait(t, w), remote.ErrTimeout)
					require.Zero(t, p.budget.Stats().InUse)
				})
			}
		}
	}
}

func TestPeerThatTalksButDoesNotReadIsFound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newDeafPeer(t, timeout(time.Second), usualHello())
		w := p.offer(stream(0), fullRecord, fullRecord)
		p.send(request(0, stream(0)), credit(1000))
		since := time.Now()
		for !isClosed(p.Done()) && time.Since(since) < time.Minute {
			_ = w.TryWrite(0, []byte(fullRecord)) // until the pool is full
			time.Sleep(10 * time.Millisecond)
			p.send(credit(1000))
		}
		require.ErrorContains(t, p.Err(), "has read nothing for 1s")
		require.InDelta(t, 1.125, time.Since(since).Seconds(), 0.125)
		require.ErrorIs(t, wait(t, w), remote.ErrTimeout)
		require.LessOrEqual(t, p.budget.Stats().PeakHeld, 10)
		require.Zero(t, p.budget.Stats().InUse)
	})
}

func TestCloseFailsWhatIsUnfinishedAtBothEnds(t *testing.T) {
	exchangetest.EachRemote(t, func(t *testing.T, tr exchangetest.Transport) {
		a, b := openEnds(t, tr, remote.DefaultConfig())
		writers := []*exchange.Writer{a.offer(stream(0), "a"), b.offer(stream(0), "b"), a.offer(stream(1), "unasked")}
		gates := []*exchange.Gate{a.gate(stream(0)), b.gate(stream(0)), a.gate(stream(2))}
		for _, g := range gates[:2] {
			_, err := g.Read(exchangetest.Context(t))
			require.NoError(t, err)
		}
		require.NoError(t, a.Close())
		require.True(t, isClosed(a.Done()))
		require.NoError(t, a.Close())
		<-b.Done()
		require.ErrorContains(t, b.Err(), "closed by the peer")

		late := a.writer()
		errs := []error{a.Err(), b.Err(), a.Offer(stream(3), late.Channel(0)), wait(t, late), readError(t, b.gate(stream(3)))}
		for i := range writers {
			errs = append(errs, wait(t, writers[i]), readError(t, gates[i]))
		}
		for i, err := range errs {
			require.ErrorIs(t, err, remote.ErrClosed, i)
			require.ErrorAs(t, err, new(*remote.ConnError), i)
		}
		require.Zero(t, a.budget.Stats().InUse+b.budget.Stats().InUse)
	})
}

func TestReaderMayCloseAsSoonAsItHasReadEverything(t *testing.T) {
	exchangetest.EachRemote(t, func(t *testing.T, tr exchangetest.Transport) {
		for range 10 {
			a, b := openEnds(t, tr, remote.DefaultConfig())
			w := a.offer(stream(0), "a", fullRecord)
			require.NoError(t, w.Finish())
			requireStream(t, b.gate(stream(0)), "a", fullRecord)
			b.Close()
			require.NoError(t, wait(t, w))
		}
	})
}

func TestStreamThatArrivedWholeOutlivesTheConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPeer(t)
		whole, cut := p.gate(stream(0)), p.gate(stream(1))
		p.send(data(0, last, "a"), data(1, last, "b"), frame{Kind: kindEnd})
		p.wire.Close()
		<-p.Done()
		requireStream(t, whole, "a")
		err := readError(t, cut)
		require.EqualError(t, err, `channel "edge" 1->0 attempt 0: connection to pipe lost: `+"the peer hung up without a goodbye: unexpected EOF")
		require.NotErrorIs(t, err, io.EOF)
	})
}

func TestCloseFirstSaysWhyChannelsFailed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newDeafPeer(t, remote.DefaultConfig(), usualHello())
		w, g := p.offer(stream(0)), p.gate(stream(0))
		p.offer(stream(1))
		p.send(request(5, stream(0)), request(6, stream(1))) // the sender is stuck in a write
		w.Fail(errors.New("writer's"))
		g.Fail(errors.New("reader's"))
		go p.Close()
		synctest.Wait()
		require.Equal(t, []frame{
			{Kind: kindFail, Flags: 1, Channel: 5, Payload: "writer's"},
			{Kind: kindClose, Flags: 1, Payload: "reader's"},
			{Kind: kindGoodbye},
		}, slices.DeleteFunc(p.listen().heard(), func(f frame) bool { return f.Kind < kindClose }))
	})
}

func TestCloseWaitsASecondAtMost(t *testing.T) {
	for name, test := range map[string]struct {
		connect func(*testing.T) *remote.Conn
		want    time.Duration
	}{
		"proper peer": {func(t *testing.T) *remote.Conn { a, _ := pipeEnds(t); return a.Conn }, 0},
		"peer stays":  {func(t *testing.T) *remote.Conn { return newPeer(t).Conn }, time.Second},
		"deaf peer":   {func(t *testing.T) *remote.Conn { return newDeafPeer(t, remote.DefaultConfig(), usualHello()).Conn }, time.Second},
		"both at once": {func(t *testing.T) *remote.Conn {
			a, b := pipeEnds(t)
			go b.Close()
			go a.Close()
			return a.Conn
		}, 0},
	} {
		bubble(t, name, func(t *testing.T) {
			conn, start := test.connect(t), time.Now()
			require.NoError(t, conn.Close())
			require.Equal(t, test.want, time.Since(start))
			require.ErrorIs(t, conn.Err(), remote.ErrClosed)
		})
	}
}

func TestNothingIsAllocatedPerBuffer(t *testing.T) {
	if invariants.Enabled {
		t.Skip("leak tracing allocates")
	}
	// crypto/tls allocates for each read of its own.
	for _, tr := range []exchangetest.Transport{exchangetest.Pipe, exchangetest.TCP, exchangetest.Unix} {
		t.Run(tr.Name, func(t *testing.T) {
			setup := exchangetest.NewSetup(1, 1)
			setup.SegmentSize = 4 << 10
			w, g := tr.One(t, setup)
			ctx, record := exchangetest.Context(t), make([]byte, 1500)
			var failure error
			round := func() {
				for range 15 { // seven segments, and one that is flushed open
					failure = errors.Join(failure, w.Write(ctx, 0, record))
				}
				w.Flush()
				for range 15 {
					_, err := g.Read(ctx)
					failure = errors.Join(failure, err)
				}
			}
			for range 50 {
				round()
			}
			require.Zero(t, testing.AllocsPerRun(200, round))
			require.NoError(t, failure)
		})
	}
}
