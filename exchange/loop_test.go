package exchange_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/exchange"
	xt "github.com/headrace/headrace/internal/exchangetest"
)

func after(d time.Duration) <-chan struct{} {
	ready := make(chan struct{})
	time.AfterFunc(d, func() { close(ready) })
	return ready
}

// loop runs a task's loop to its end, on a goroutine of its own.
func loop(ctx context.Context, g *exchange.Gate, body func([]byte) error, outputs ...*exchange.Writer) *xt.Call {
	return xt.Go(func() error {
		for record, err := range g.Records(ctx, outputs...) {
			if err == nil {
				err = body(record)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// Each record, event or end makes the task write more than a segment, to the second of two outputs.
func TestLoopWaitsForRoomBeforeEachItemAndLetsBarriersPass(t *testing.T) {
	const items = 40
	for name, send := range map[string]func(*barrierRig, int){
		"records": func(r *barrierRig, _ int) { r.write(0, "a") },
		"events":  func(r *barrierRig, _ int) { r.event("a") },
		"ends":    func(r *barrierRig, i int) { r.finish(1 + i) },
	} {
		t.Run(name, func(t *testing.T) {
			eachBarrierRig(t, xt.NewSetup(1+items, 1), func(t *testing.T, r *barrierRig) {
				idle, _ := xt.Local.One(t, xt.NewSetup(1, 1))
				out, sink := xt.Local.One(t, xt.NewSetup(1, 1))
				results, barriers := xt.Stream{Size: 200}, make(chan struct{}, 1)
				fire := func([]byte) error { return results.Write(r.ctx, out, 0, 2) }
				r.gate.Handle(exchange.Handlers{
					Event:   fire,
					End:     func(int) error { return fire(nil) },
					Barrier: func(exchange.Barrier, *exchange.Snapshot) error { barriers <- struct{}{}; return nil },
				})
				for i := range items {
					send(r, i)
				}
				task := loop(r.ctx, r.gate, fire, idle, out)
				time.Sleep(time.Second)
				require.Less(t, out.Stats().Records, int64(items))
				r.barrier(exchange.Unaligned, 1, 0)
				require.True(t, xt.Ready(barriers))
				for range 2 * items {
					results.Expect(r.ctx, t, sink, 1)
				}
				assert.Zero(t, out.Stats().HardBackPressure)
				r.gate.Close()
				require.ErrorIs(t, task.Wait(), exchange.ErrClosed)
			})
		})
	}
}

func TestLoopThatWaitsForRoomEndsWithAnyOfItsParts(t *testing.T) {
	for _, ending := range []string{"context", "gate", "input", "output", "sink"} {
		xt.EachSynctest(t, func(t *testing.T, tr xt.Transport) {
			ctx, cancel := context.WithCancelCause(xt.Context(t))
			defer cancel(nil)
			in, g := tr.One(t, xt.NewSetup(1, 1))
			out, sink := tr.One(t, xt.NewSetup(1, 1))
			source := (&xt.Stream{Size: 100}).Produce(ctx, in, 0, 10_000)
			task := loop(ctx, g, func(record []byte) error { return out.Write(ctx, 0, record) }, out)
			require.True(t, task.Blocked())
			map[string]func(error){"context": cancel, "gate": g.Fail, "input": in.Fail, "output": out.Fail, "sink": sink.Fail}[ending](errCalledOff)
			require.False(t, task.Blocked(), ending)
			require.ErrorContains(t, task.Wait(), errCalledOff.Error())
			cancel(nil)
			require.Error(t, source.Wait())
		})
	}
}

// A source's pace changes, so that a relay begins and ends bursts. A hop may take the flush timeout, and no more.
func TestDefaultDelayIsAMillisecondForEachHop(t *testing.T) {
	xt.EachSynctest(t, func(t *testing.T, tr xt.Transport) {
		ctx, setup := xt.Context(t), xt.NewSetup(1, 1)
		setup.SegmentSize, setup.Segments, setup.Config = 32<<10, 64, exchange.DefaultConfig()
		in, g := tr.One(t, setup)
		out, sink := tr.One(t, setup)
		var written, relayed, read []time.Time
		relay := loop(ctx, g, func(record []byte) error {
			relayed = append(relayed, time.Now())
			return out.Write(ctx, 0, record)
		}, out)
		reader := loop(ctx, sink, func([]byte) error { read = append(read, time.Now()); return nil })
		for _, gap := range []time.Duration{time.Millisecond, 0, 10 * time.Microsecond, 300 * time.Microsecond, 0, 20 * time.Millisecond} {
			for range 200 {
				written = append(written, time.Now())
				require.NoError(t, in.Write(ctx, 0, []byte("record")))
				time.Sleep(gap)
			}
			time.Sleep(time.Second)
		}
		require.NoError(t, in.Finish())
		relay.Succeeds(t)
		require.NoError(t, out.Finish())
		reader.Succeeds(t)
		for i := range written {
			require.LessOrEqual(t, max(relayed[i].Sub(written[i]), read[i].Sub(relayed[i])), time.Millisecond, "record %d", i)
		}
	})
}

// briskRelay returns a gate with many records at hand, and an output with room for all.
func briskRelay(t *testing.T) (g *exchange.Gate, out *exchange.Writer, sink *exchange.Gate) {
	setup := xt.NewSetup(1, 1)
	setup.SegmentSize = 4096
	in, g := xt.Local.One(t, setup)
	(&xt.Stream{Size: 12}).Produce(t.Context(), in, 0, 1000).Succeeds(t)
	out, sink = xt.Local.One(t, setup)
	return g, out, sink
}

func TestLoopThatSlowsDownPublishesBetweenRecords(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, n := xt.Context(t), int64(0)
		g, out, sink := briskRelay(t)
		reader := loop(ctx, sink, func([]byte) error { return nil })
		loop(ctx, g, func(record []byte) error {
			if n > 600 {
				time.Sleep(5 * time.Millisecond)
			}
			if n > 601 {
				assert.Equal(t, n, sink.Stats().Records)
			}
			n++
			return out.Write(ctx, 0, record)
		}, out).Succeeds(t)
		require.NoError(t, out.Finish())
		reader.Succeeds(t)
	})
}

func TestWriterIsOrdinaryAgainAfterItsLoop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, stream := xt.Context(t), xt.Stream{Size: 12}
		g, out, sink := briskRelay(t)
		for _, err := range g.Records(ctx, out) {
			require.NoError(t, err)
			if require.NoError(t, stream.Write(ctx, out, 0, 1)); stream.Written == 600 {
				break
			}
		}
		stream.Expect(ctx, t, sink, 600)
		require.NoError(t, stream.Write(ctx, out, 0, 3))
		stream.Expect(ctx, t, sink, 3)
	})
}

func TestAwaitInALoopPublishesWhatHandlersWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, stream := xt.Context(t), xt.Stream{Size: 12}
		g, out, sink := briskRelay(t)
		g.Handle(exchange.Handlers{Interrupt: func() error { return stream.Write(ctx, out, 0, 3) }})
		read, thaw := 0, make(chan struct{})
		task := loop(ctx, g, func([]byte) error {
			if read++; read == 600 {
				return g.Await(ctx, thaw)
			}
			return nil
		}, out)
		synctest.Wait()
		g.Interrupt()
		stream.Expect(ctx, t, sink, 3)
		close(thaw)
		task.Succeeds(t)
	})
}

func (r *barrierRig) logEnds() {
	handlers := r.handlers
	handlers.End = func(channel int) error {
		r.log = append(r.log, fmt.Sprint("end ", channel))
		return nil
	}
	r.gate.Handle(handlers)
}

func TestEndOfAChannelFollowsItsLastItemOnce(t *testing.T) {
	eachBarrierRig(t, xt.NewSetup(3, 1), func(_ *testing.T, r *barrierRig) {
		r.logEnds()
		r.finish(2)
		r.expect("end 2")
		r.write(0, "a*700")
		r.event("e")
		r.barrier(exchange.Aligned, 1, 0)
		r.write(0, "b")
		r.finish(0)
		r.expect("a*700", "event e")
		r.barrier(exchange.Aligned, 1, 1)
		r.expect("aligned 1", "b", "end 0")
		r.finish(1)
		r.expect("end 1", "EOF")
		r.expect("EOF")
	})
}

func TestEndHandlersErrorEndsOneReadAndAFailureIsNoEnd(t *testing.T) {
	eachBarrierRig(t, xt.NewSetup(2, 1), func(t *testing.T, r *barrierRig) {
		var ended []int
		r.gate.Handle(exchange.Handlers{End: func(channel int) error { ended = append(ended, channel); return errCalledOff }})
		r.finish(1)
		_, err := r.gate.Read(r.ctx)
		require.ErrorIs(t, err, errCalledOff)
		r.send(0, "a")
		r.expect("a")
		r.Writers[0].Close()
		_, err = r.gate.Read(r.ctx)
		require.ErrorIs(t, err, exchange.ErrClosed)
		require.Equal(t, []int{1}, ended)
	})
}

func TestTriggerStartsABarrierWhereNoWriterCan(t *testing.T) {
	eachBarrierRig(t, xt.NewSetup(2, 1), func(t *testing.T, r *barrierRig) {
		trigger := func(id uint64, mode exchange.Mode, deadline time.Time) {
			require.NoError(t, r.gate.Trigger(exchange.Barrier{ID: id, Mode: mode, Deadline: deadline}))
		}
		backlog := r.fill(0)
		r.finish(0, 1)
		require.Equal(t, backlog[:1], r.read(1))

		trigger(1, exchange.Unaligned, time.Time{})
		trigger(1, exchange.Unaligned, time.Time{})
		r.expectWhileBlocked(time.Second, "unaligned 1")
		r.expectInFlight(1, backlog[1:], nil)

		trigger(2, exchange.Aligned, time.Now().Add(time.Second))
		r.expectWhileBlocked(time.Second - 1)
		r.expectWhileBlocked(time.Second, "unaligned 2")
		r.expectInFlight(2, backlog[1:], nil)

		trigger(3, exchange.Aligned, time.Time{})
		r.expectWhileBlocked(time.Second)
		r.expect(append(slices.Clone(backlog[1:]), "aligned 3", "EOF")...)

		trigger(4, exchange.Unaligned, time.Time{})
		r.expect("unaligned 4", "EOF")
		r.expectInFlight(4, nil, nil)
		time.AfterFunc(time.Millisecond, func() { trigger(5, exchange.Aligned, time.Time{}) })
		r.expectWhileBlocked(time.Second, "aligned 5")

		require.ErrorContains(t, r.gate.Trigger(exchange.Barrier{}), "Barrier.ID")
		r.gate.Fail(errCalledOff)
		require.ErrorIs(t, r.gate.Trigger(exchange.Barrier{ID: 6}), errCalledOff)
	})
}
