package exchange_test

import (
	"bytes"
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/exchange"
	xt "github.com/headrace/headrace/internal/exchangetest"
)

// Whatever happens while a task holds a record, the writers then reuse all the memory that they can get.
func TestRecordStaysLentUntilTheNextRead(t *testing.T) {
	for name, meanwhile := range map[string]func(*barrierRig){
		"nothing":              func(*barrierRig) {},
		"an unaligned barrier": func(r *barrierRig) { r.barrier(exchange.Unaligned, 1, 0, 1) },
		"a deadline": func(r *barrierRig) {
			r.sendBarrier(exchange.Barrier{ID: 1, Deadline: time.Now().Add(time.Millisecond)}, 0, 1)
		},
		"a trigger": func(r *barrierRig) {
			require.NoError(r.t, r.gate.Trigger(exchange.Barrier{ID: 1, Mode: exchange.Unaligned}))
		},
		"its own channel's end": func(r *barrierRig) { r.finish(0) },
		"its writer's failure":  func(r *barrierRig) { r.Writers[0].Close() },
		"its gate's failure":    func(r *barrierRig) { r.gate.Close() },
	} {
		for _, size := range []int{20, segmentFiller, 700, 20_000} {
			t.Run(fmt.Sprint(name, " ", size), func(t *testing.T) {
				setup := xt.NewSetup(2, 1)
				setup.Segments = 40
				eachBarrierRig(t, setup, func(t *testing.T, r *barrierRig) {
					want := xt.Record(0, 0, size)
					writing := xt.Go(func() error { return r.Writers[0].Write(r.ctx, 0, bytes.Clone(want)) })
					record, err := r.gate.Read(r.ctx)
					require.NoError(t, err)
					writing.Succeeds(t)
					meanwhile(r)
					for _, w := range append(r.Writers, xt.NewWriter(t, r.Receiving, 1, setup.Config)) {
						ctx, cancel := context.WithTimeout(r.ctx, time.Second)
						_ = r.gate.Await(ctx, nil) // runs the handlers until the timeout, or a failure
						cancel()
						_ = w.TryWrite(0, make([]byte, size)) // it may have ended
						stuff(w, segmentFiller)
					}
					require.True(t, bytes.Equal(want, record), "the record has changed")
				})
			})
		}
	}
}

func TestLentRoomIsGoodForAnyWriteThatFollows(t *testing.T) {
	writes := map[string]func(context.Context, *exchange.Writer, int, []byte) error{
		"record": func(ctx context.Context, w *exchange.Writer, to int, data []byte) error {
			return w.Write(ctx, to, data)
		},
		"event": func(ctx context.Context, w *exchange.Writer, to int, data []byte) error {
			return w.WriteEvent(ctx, to, data)
		},
		"batch": func(ctx context.Context, w *exchange.Writer, to int, data []byte) error {
			_, err := w.WriteBatch(ctx, to, [][]byte{[]byte("an earlier one"), data})
			return err
		},
	}
	for name, write := range writes {
		t.Run(name, func(t *testing.T) {
			xt.EachSynctest(t, func(t *testing.T, tr xt.Transport) {
				ctx, setup := xt.Context(t), xt.NewSetup(1, 2)
				setup.Segments, setup.Buffers.PerChannel = 3, 0 // so that a segment which is handed over comes straight back
				e := tr.Connect(t, setup)
				w, targets := e.Writers[0], []int{0, 1, exchange.All}
				var want, got [2][]string
				var readers []*xt.Call
				for i, g := range e.Gates {
					readers = append(readers, xt.Go(func() error { return collect(ctx, g, &got[i]) }))
				}
				seq := 0
				send := func(target int, record []byte, write func() error) {
					for i := range want {
						if target == i || target == exchange.All {
							want[i] = append(want[i], string(record))
						}
					}
					require.NoError(t, write())
					seq++
				}
				for _, size := range []int{12, 100, 230, 700} {
					for _, lender := range targets {
						for _, target := range targets {
							opener, record := xt.Record(0, seq, 12), xt.Record(1, seq, size)
							for range 4 { // after so many, the next segment is cleared
								send(lender, opener, func() error { return w.Write(ctx, lender, opener) })
							}
							room := append(w.AvailableBuffer(lender, size), record...)
							if name == "batch" {
								send(target, []byte("an earlier one"), func() error { return nil })
							}
							send(target, record, func() error { return write(ctx, w, target, room) })
						}
					}
				}
				require.NoError(t, w.Finish())
				for _, reader := range readers {
					reader.Succeeds(t)
				}
				require.Equal(t, want, got)
			})
		})
	}
}

// stuff writes zeros until one write fails.
func stuff(w *exchange.Writer, size int) {
	for err := error(nil); err == nil; {
		err = w.TryWrite(0, make([]byte, size))
	}
}

// collect appends a gate's records and events, to the end.
func collect(ctx context.Context, g *exchange.Gate, all *[]string) error {
	g.Handle(exchange.Handlers{Event: func(event []byte) error {
		*all = append(*all, string(event))
		return nil
	}})
	for record, err := range g.Records(ctx) {
		if err != nil {
			return err
		}
		*all = append(*all, string(record))
	}
	return nil
}
