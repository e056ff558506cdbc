package exchange_test

import (
	"fmt"
	"io"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/exchange"
	xt "github.com/headrace/headrace/internal/exchangetest"
)

func TestBurstIsFlushedInTimeHoweverItEnds(t *testing.T) {
	for name, end := range map[string]func() error{
		"return": func() error { return nil }, "error": func() error { return errCalledOff }, "panic": func() error { panic(errCalledOff) },
	} {
		t.Run(name, func(t *testing.T) {
			xt.EachSynctest(t, func(t *testing.T, tr xt.Transport) {
				ctx, e, streams := xt.Context(t), tr.Connect(t, xt.NewSetup(1, 2)), []xt.Stream{{Size: 12}, {Source: 1, Size: 12}}
				w, start := e.Writers[0], time.Now()
				func() {
					defer func() { assert.Equal(t, name == "panic", recover() != nil) }()
					assert.Equal(t, end(), w.Burst(func() error {
						require.NoError(t, streams[0].Write(ctx, w, 0, 5))
						require.NoError(t, w.Burst(func() error { return streams[1].Write(ctx, w, 1, 5) }))
						return end()
					}))
				}()
				for i, g := range e.Gates {
					streams[i].Expect(ctx, t, g, streams[i].Written)
				}
				require.LessOrEqual(t, time.Since(start), time.Millisecond)
				require.NoError(t, streams[0].Write(ctx, w, 0, 3))
				streams[0].Expect(ctx, t, e.Gates[0], 3)
			})
		})
	}
}

func TestBurstPublishesBeforeABarrierAFlushOrAWait(t *testing.T) {
	eachBarrierRig(t, xt.NewSetup(1, 2), func(t *testing.T, r *barrierRig) {
		w, other := r.Writers[0], xt.Stream{Size: 100}
		require.NoError(t, w.Burst(func() error {
			r.write(0, "a", "b", "c")
			r.barrier(exchange.Aligned, 1, 0)
			r.send(0, "d", "e")
			r.expect("a", "b", "c", "aligned 1", "d", "e")

			r.write(0, "i", "j")
			blocked := xt.Go(func() error { return other.Write(r.ctx, w, 1, 100) })
			time.Sleep(time.Millisecond)
			require.True(t, blocked.Blocked())
			r.expect("i", "j")
			other.Expect(r.ctx, t, r.Gates[1], 90)
			return blocked.Wait()
		}))
	})
}

func TestRecordsOfALongBurstDoNotWaitForASecondTimeout(t *testing.T) {
	for _, writesAgain := range []bool{false, true} {
		eachBarrierRig(t, xt.NewSetup(1, 1), func(t *testing.T, r *barrierRig) {
			require.NoError(t, r.Writers[0].Burst(func() error {
				r.write(0, "a", "b")
				time.Sleep(time.Millisecond)
				r.expect("a")
				if writesAgain {
					r.write(0, "c")
					r.expect("b", "c")
				}
				return nil
			}))
			if !writesAgain {
				r.expect("b")
			}
		})
	}
}

func TestBurstLearnsThatItsReaderLeft(t *testing.T) {
	eachBarrierRig(t, xt.NewSetup(1, 1), func(t *testing.T, r *barrierRig) {
		require.ErrorIs(t, r.Writers[0].Burst(func() error {
			r.write(0, "a", "b", "c")
			r.gate.Close()
			synctest.Wait()
			return r.Writers[0].Write(r.ctx, 0, nil)
		}), exchange.ErrClosed)
	})
}

func TestRunIsOfOneChannelAndStopsAtAnythingElse(t *testing.T) {
	eachBarrierRig(t, xt.NewSetup(2, 1), func(t *testing.T, r *barrierRig) {
		expectRun := func(during func(label string) bool, want ...string) {
			t.Helper()
			run, err := r.gate.ReadRun(r.ctx)
			require.NoError(t, err)
			var lent [][]byte
			for record := range run.All() {
				if lent = append(lent, record); during != nil && !during(string(record)) {
					break
				}
			}
			for _, record := range lent {
				r.log = append(r.log, r.labelOf(record))
			}
			require.Equal(t, want, r.takeLog())
		}
		r.write(0, "a", "", "b", "c", "d")
		r.event("e")
		r.send(0, "f", "g*700")
		expectRun(func(label string) bool { return label != "b" }, "a", "", "b")
		expectRun(nil, "c", "d")
		expectRun(nil, "event e", "f")
		expectRun(nil, "g*700")

		r.send(1, "h", "i", "j")
		expectRun(func(string) bool { r.barrier(exchange.Unaligned, 1, 0, 1); return true }, "h")
		expectRun(nil, "unaligned 1", "i", "j")
		require.Equal(t, 1, r.gate.Source())
		r.expectInFlight(1, nil, []string{"i", "j"})

		r.finish(0, 1)
		run, err := r.gate.ReadRun(r.ctx)
		require.ErrorIs(t, err, io.EOF)
		require.Empty(t, slices.Collect(run.All()))
	})
}

func TestSmallBroadcastsAmongKeyedRecordsCutNoSegmentShort(t *testing.T) {
	xt.EachSynctest(t, func(t *testing.T, tr xt.Transport) {
		const gates, records = 4, 400
		ctx, setup := xt.Context(t), xt.NewSetup(1, gates)
		setup.SegmentSize, setup.FlushTimeout = 1024, exchange.NeverFlush
		e := tr.Connect(t, setup)
		w := e.Writers[0]
		var want [gates][]string
		for n := range records {
			record, target := fmt.Sprintf("record %5d", n), n%gates
			if n%7 == 6 {
				target = exchange.All
			}
			require.NoError(t, w.TryWrite(target, []byte(record)))
			for i := range want {
				if target == i || target == exchange.All {
					want[i] = append(want[i], record)
				}
			}
		}
		stats := w.Stats()
		assert.EqualValues(t, records, stats.Records)
		assert.EqualValues(t, records*16, stats.Bytes)
		assert.LessOrEqual(t, stats.QueuedBuffers, 3*gates)
		require.NoError(t, w.Finish())
		for i, g := range e.Gates {
			var got []string
			require.NoError(t, collect(ctx, g, &got))
			assert.Equal(t, want[i], got)
		}
	})
}

func TestRefusedBroadcastAmongKeyedRecordsReachesNobody(t *testing.T) {
	xt.EachSynctest(t, func(t *testing.T, tr xt.Transport) {
		ctx, e := xt.Context(t), tr.Connect(t, xt.NewSetup(1, 2))
		w, streams := e.Writers[0], []xt.Stream{{Size: 12}, {Size: 12}}
		require.NoError(t, streams[0].Write(ctx, w, 0, 1))
		streams[1].Fill(t, w, 1)
		require.ErrorIs(t, w.TryWrite(exchange.All, []byte("for all")), exchange.ErrWouldBlock)
		require.NoError(t, w.Finish())
		for i, g := range e.Gates {
			assert.Equal(t, map[int]int{0: streams[i].Written}, xt.Drain(ctx, t, g))
		}
	})
}
