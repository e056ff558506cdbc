package exchange_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/internal/exchangetest"
	"github.com/headrace/headrace/pool"
)

func TestAlignedBarrierKeepsItsPlace(t *testing.T) {
	setup := exchangetest.NewSetup(1, 1)
	setup.FlushTimeout = exchange.NeverFlush
	eachBarrierRig(t, setup, func(_ *testing.T, r *barrierRig) {
		r.barrier(exchange.Aligned, 1, 0)
		r.write(0, "a", "b*700", "c")
		r.barrier(exchange.Aligned, 2, 0)
		r.write(0, "d")
		r.barrier(exchange.Aligned, 3, 0)
		r.barrier(exchange.Aligned, 7, 0)
		r.expectWhileBlocked(time.Second)
		r.expect("aligned 1", "a", "b*700", "c", "aligned 2", "d", "aligned 3", "aligned 7")
		r.expectInFlight(2, nil)
	})
}

func TestAlignmentHoldsBackChannelsAndReportsOnce(t *testing.T) {
	eachBarrierRig(t, exchangetest.NewSetup(3, 1), func(t *testing.T, r *barrierRig) {
		r.write(0, "a")
		r.barrier(exchange.Aligned, 1, 0)
		r.send(0, "held")
		r.expect("a")
		r.write(1, "b")
		r.barrier(exchange.Aligned, 1, 1)
		r.expect("b")
		time.Sleep(time.Second)
		r.send(2, "c")
		r.expect("c")
		r.barrier(exchange.Aligned, 1, 2)
		r.expect("aligned 1", "held")
		time.Sleep(time.Second)
		assert.Equal(t, time.Second, r.gate.Stats().Alignment.Round(time.Millisecond))
	})
}

func TestAlignmentNeverDeadlocks(t *testing.T) {
	const tasks, checkpoints, between = 3, 4, 30
	for _, sizing := range [][2]int{{0, 1}, {0, 2}, {1, 1}, {2, 8}} {
		for _, timeout := range []time.Duration{exchange.NeverFlush, 0, time.Millisecond} {
			setup := exchangetest.NewSetup(tasks, 2)
			setup.Buffers.PerChannel, setup.Buffers.Floating, setup.FlushTimeout = sizing[0], sizing[1], timeout
			setup.Overdraft, setup.MaxBuffersPerChannel = 0, 1
			t.Run(fmt.Sprint(sizing, timeout), func(t *testing.T) {
				exchangetest.EachSynctest(t, func(t *testing.T, tr exchangetest.Transport) {
					edge, start := tr.Connect(t, setup), time.Now()
					group, ctx := errgroup.WithContext(exchangetest.Context(t))
					for source, w := range edge.Writers {
						group.Go(func() error {
							for seq := range checkpoints * between {
								if seq%between == 1 { // the others run ahead, and flood the channels that are held
									time.Sleep(time.Duration((source+seq/between)%tasks) * 2 * time.Millisecond)
								}
								if err := w.Write(ctx, seq%2, exchangetest.Record(source, seq, 12+seq*37%600)); err != nil {
									return err
								}
								if (seq+1)%between == 0 {
									if _, err := w.Barrier(exchange.Barrier{ID: uint64(seq/between + 1)}); err != nil {
										return err
									}
								}
							}
							return w.Finish()
						})
					}
					for _, g := range edge.Gates {
						group.Go(func() error {
							read, cuts := 0, []int{}
							g.Handle(exchange.Handlers{Barrier: func(exchange.Barrier, *exchange.Snapshot) error {
								cuts = append(cuts, read)
								return nil
							}})
							for record, err := range g.Records(ctx) {
								if err != nil {
									return err
								}
								_, seq, err := exchangetest.Parse(record)
								assert.NoError(t, err)
								assert.Equal(t, seq/between, len(cuts), "record %d is on the wrong side of a barrier", seq)
								read++
							}
							assert.Equal(t, []int{45, 90, 135, 180}, cuts)
							return nil
						})
					}
					require.NoError(t, group.Wait())
					assert.Less(t, time.Since(start), 50*time.Millisecond, "it took a timer to get going again")
				})
			})
		}
	}
}

func TestHeldChannelLeavesTheOneFloatingBufferToOthers(t *testing.T) {
	setup := exchangetest.NewSetup(2, 1)
	setup.Buffers = pool.Sizing{PerChannel: 0, Floating: 1, RequiredMax: pool.Unlimited}
	eachBarrierRig(t, setup, func(_ *testing.T, r *barrierRig) {
		r.barrier(exchange.Aligned, 1, 0)
		r.send(0, "behind a barrier that is still queued")
		r.send(1, "a")
		r.expect("a")
		r.send(0, "behind one that was read")
		r.send(1, "b")
		r.barrier(exchange.Aligned, 1, 1)
		r.expect("b", "aligned 1", "behind a barrier that is still queued", "behind one that was read")
	})
}

func TestAlignmentIsAborted(t *testing.T) {
	for name, test := range map[string]func(*barrierRig){
		"by a newer barrier": func(r *barrierRig) {
			r.barrier(exchange.Aligned, 2, 1)
			r.send(1, "held for 2")
			r.expect("aborted 1", "held")
			r.barrier(exchange.Aligned, 1, 2)
			r.expect()
			r.barrier(exchange.Aligned, 2, 0, 2)
			r.expect("aligned 2", "held for 2")
		},
		"by a newer counted barrier": func(r *barrierRig) {
			r.barrier(exchange.Counted, 2, 1)
			r.expect("aborted 1", "held")
		},
		"by an unaligned barrier on the held channel": func(r *barrierRig) {
			r.barrier(exchange.Unaligned, 2, 0)
			r.expect("aborted 1", "unaligned 2", "held")
			r.barrier(exchange.Unaligned, 2, 1, 2)
			r.expect()
			r.expectInFlight(2, []string{"held"}, nil, nil)
		},
		"by a cancel, once": func(r *barrierRig) {
			r.write(1, "before")
			r.cancel(1, 1)
			r.expect("before", "aborted 1", "held")
			r.cancel(1, 0)
			r.barrier(exchange.Aligned, 1, 2)
			r.send(2, "not held")
			r.expect("not held")
			r.barrier(exchange.Aligned, 2, 0, 1, 2)
			r.expect("aligned 2")
		},
		"by the cancel of a newer checkpoint": func(r *barrierRig) {
			r.cancel(2, 1)
			r.expect("aborted 1", "aborted 2", "held")
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachBarrierRig(t, exchangetest.NewSetup(3, 1), func(_ *testing.T, r *barrierRig) {
				r.barrier(exchange.Aligned, 1, 0)
				r.send(0, "held")
				r.expect()
				test(r)
			})
		})
	}
}

func TestCancelAheadOfItsBarrierHoldsNothingBack(t *testing.T) {
	eachBarrierRig(t, exchangetest.NewSetup(2, 1), func(_ *testing.T, r *barrierRig) {
		r.cancel(1, 0)
		r.expect("aborted 1")
		r.barrier(exchange.Aligned, 1, 1)
		r.send(1, "a")
		r.expect("a")
	})
}

func TestCancelOfAnOlderCheckpointSparesTheAlignment(t *testing.T) {
	eachBarrierRig(t, exchangetest.NewSetup(2, 1), func(_ *testing.T, r *barrierRig) {
		r.barrier(exchange.Aligned, 1, 0, 1)
		r.barrier(exchange.Aligned, 2, 0)
		r.cancel(1, 1)
		r.expect("aligned 1")
		r.barrier(exchange.Aligned, 2, 1)
		r.expect("aligned 2")
	})
}

// A gate downstream may hold the second writer's other channel for checkpoint 1.
// Unless this task passes an abort on, that writer never gets to send barrier 2.
func TestCheckpointThatComesTooLateIsReportedAsAborted(t *testing.T) {
	for name, late := range map[string]func(*barrierRig){
		"barrier": func(r *barrierRig) { r.barrier(exchange.Aligned, 1, 1, 2) },
		"cancel":  func(r *barrierRig) { r.cancel(1, 1); r.cancel(1, 2) },
	} {
		t.Run(name, func(t *testing.T) {
			eachBarrierRig(t, exchangetest.NewSetup(3, 1), func(_ *testing.T, r *barrierRig) {
				r.barrier(exchange.Aligned, 2, 0)
				r.expect()
				late(r)
				r.expect("aborted 1")
				r.barrier(exchange.Aligned, 2, 1, 2)
				r.expect("aligned 2")
			})
		})
	}
}

func TestFinishedChannelCountsAsAligned(t *testing.T) {
	eachBarrierRig(t, exchangetest.NewSetup(3, 1), func(_ *testing.T, r *barrierRig) {
		r.finish(2)
		r.expect()
		r.barrier(exchange.Aligned, 1, 0)
		r.send(0, "held")
		r.write(1, "last")
		r.finish(1)
		r.expect("last", "aligned 1", "held")
		r.barrier(exchange.Aligned, 2, 0)
		r.finish(0)
		r.expect("aligned 2", "EOF")
	})
}

func TestChannelThatFinishesAfterItsBarrierCountsOnce(t *testing.T) {
	for _, mode := range []exchange.Mode{exchange.Aligned, exchange.Counted} {
		eachBarrierRig(t, exchangetest.NewSetup(2, 1), func(t *testing.T, r *barrierRig) {
			r.barrier(mode, 1, 0)
			r.finish(0)
			r.expect()
			r.barrier(mode, 1, 1)
			assert.Len(t, r.drain(), 1)
			assert.Contains(t, r.snapshots, uint64(1))
		})
	}
}

func TestFlushOnAHeldChannelIsNotForgotten(t *testing.T) {
	for _, timeout := range []time.Duration{exchange.NeverFlush, 0, time.Millisecond, 100 * time.Millisecond, time.Hour} {
		for _, exclusive := range []int{0, 2} {
			setup := exchangetest.NewSetup(2, 1)
			setup.FlushTimeout, setup.Buffers.PerChannel = timeout, exclusive
			t.Run(fmt.Sprint(timeout, exclusive), func(t *testing.T) {
				eachBarrierRig(t, setup, func(_ *testing.T, r *barrierRig) {
					writeAndWait := func(label string) {
						if r.write(0, label); timeout == exchange.NeverFlush || timeout == time.Hour {
							r.Writers[0].Flush()
						}
						time.Sleep(200 * time.Millisecond)
					}
					r.write(0, "before")
					r.barrier(exchange.Aligned, 1, 0)
					writeAndWait("while the barrier is queued")
					r.expect("before")
					r.barrier(exchange.Aligned, 1, 1)
					r.expect("aligned 1", "while the barrier is queued")

					r.barrier(exchange.Aligned, 2, 0)
					r.expect()
					writeAndWait("while held")
					r.expect()
					r.barrier(exchange.Aligned, 2, 1)
					r.expect("aligned 2", "while held")
					writeAndWait("afterwards")
					r.expect("afterwards")
				})
			})
		}
	}
}

func TestCountedBarriersHoldNothingBack(t *testing.T) {
	eachBarrierRig(t, exchangetest.NewSetup(2, 1), func(_ *testing.T, r *barrierRig) {
		for id := range uint64(4) {
			r.barrier(exchange.Counted, id+1, 0)
			r.send(0, "a")
		}
		r.expect("a", "a", "a", "a")
		r.write(1, "b")
		r.barrier(exchange.Counted, 1, 1)
		r.expect("b", "counted 1")
		r.expectInFlight(1, nil, nil)
		r.barrier(exchange.Counted, 3, 1)
		r.expect("aborted 2", "counted 3")
		r.barrier(exchange.Counted, 5, 0)
		r.cancel(5, 0)
		r.expect("aborted 5")
		r.finish(1)
		r.expect("counted 4")
	})
}

func TestEventsKeepTheirOrderWithBarriers(t *testing.T) {
	eachBarrierRig(t, exchangetest.NewSetup(2, 1), func(_ *testing.T, r *barrierRig) {
		r.write(0, "a")
		r.event("w1")
		r.event("w2*600")
		r.barrier(exchange.Aligned, 1, 0)
		r.event("w3")
		r.send(0, "b")
		r.expect("a", "event w1", "event w2*600")
		r.barrier(exchange.Aligned, 1, 1)
		r.expect("aligned 1", "event w3", "b")
	})
}

func TestGateWithoutHandlersPassesEveryBarrier(t *testing.T) {
	setup := exchangetest.NewSetup(2, 1)
	setup.MaxSnapshotSize = 0
	eachBarrierRig(t, setup, func(t *testing.T, r *barrierRig) {
		r.gate.Handle(exchange.Handlers{})
		for id, mode := range []exchange.Mode{exchange.Aligned, exchange.Counted, exchange.Unaligned} {
			r.write(0, "a")
			r.event("w")
			r.barrier(mode, uint64(id+1), 0, 1)
			r.expect("a")
			assert.True(t, snapshotIsDone(r.overtaken[0]))
		}
		r.cancel(9, 0)
		r.finish(0, 1)
		r.expect("EOF")
	})
}

func TestBarrierHandlerErrorEndsOneReadAndLosesNothing(t *testing.T) {
	eachBarrierRig(t, exchangetest.NewSetup(2, 1), func(t *testing.T, r *barrierRig) {
		errStore := errors.New("store is full")
		r.gate.Handle(exchange.Handlers{
			Aborted: func(uint64) error { return io.EOF },
			Barrier: func(exchange.Barrier, *exchange.Snapshot) error { return errStore },
		})
		r.barrier(exchange.Aligned, 1, 0)
		r.expect()
		r.write(1, "a")
		r.barrier(exchange.Unaligned, 2, 1)
		_, err := r.gate.Read(r.ctx)
		require.Error(t, err)
		require.NotErrorIs(t, err, io.EOF, "a handler must not pass for the end of the stream")
		_, err = r.gate.Read(r.ctx)
		require.ErrorIs(t, err, errStore)
		r.expect("a")
	})
}

func TestBarrierRefusesBadArguments(t *testing.T) {
	eachBarrierRig(t, exchangetest.NewSetup(1, 1), func(t *testing.T, r *barrierRig) {
		w := r.Writers[0]
		refusal := func(b exchange.Barrier) error {
			snapshot, err := w.Barrier(b)
			assert.Nil(t, snapshot)
			return err
		}
		require.ErrorContains(t, refusal(exchange.Barrier{}), "Barrier.ID")
		require.ErrorContains(t, refusal(exchange.Barrier{ID: 1, Mode: 3}), "Barrier.Mode")
		r.barrier(exchange.Aligned, 5, 0)
		require.ErrorContains(t, refusal(exchange.Barrier{ID: 5}), "more than 5")
		r.finish(0)
		require.ErrorIs(t, refusal(exchange.Barrier{ID: 6}), exchange.ErrClosed)
		require.ErrorIs(t, w.CancelBarrier(6), exchange.ErrClosed)
		r.expect("aligned 5", "EOF")
	})
}

func TestFailureEndsAnAlignment(t *testing.T) {
	for held, name := range []string{"of the held channel", "of the awaited channel"} {
		t.Run(name, func(t *testing.T) {
			eachBarrierRig(t, exchangetest.NewSetup(2, 1), func(t *testing.T, r *barrierRig) {
				r.sendBarrier(exchange.Barrier{ID: 1, Deadline: time.Now().Add(time.Hour)}, held)
				r.expect()
				r.Writers[0].Fail(errors.New("disk on fire"))
				_, err := r.gate.Read(r.ctx)
				require.ErrorContains(t, err, "disk on fire")
				assert.Empty(t, r.log)
			})
		})
	}
}

// The writer's pool has one buffer left for a record that needs five, and nobody reads.
func TestOverdraftLetsATaskReachItsBarrier(t *testing.T) {
	for overdraft, reaches := range map[int]bool{5: true, 0: false} {
		setup := exchangetest.NewSetup(1, 1)
		setup.Overdraft = overdraft
		t.Run(fmt.Sprint("overdraft ", overdraft), func(t *testing.T) {
			eachBarrierRig(t, setup, func(t *testing.T, r *barrierRig) {
				w := r.Writers[0]
				var written []string
				for w.Stats().Pool.InUse < w.Stats().Pool.Size-1 {
					written = append(written, "a*250")
					r.send(0, "a*250")
				}
				require.True(t, w.IsAvailable())
				ctx, cancel := context.WithCancel(r.ctx)
				var task errgroup.Group
				task.Go(func() (err error) {
					if err = w.Write(ctx, 0, labelledRecord("large*1200")); err == nil {
						r.overtaken[0], err = w.Barrier(exchange.Barrier{ID: 1, Mode: exchange.Unaligned})
					}
					return err
				})
				synctest.Wait()
				cancel()
				if err := task.Wait(); !reaches {
					require.ErrorIs(t, err, context.Canceled)
					r.expectWhileBlocked(time.Second)
					return
				}
				assert.Equal(t, 4, w.Stats().Pool.Overdraft)
				r.expectWhileBlocked(0, "unaligned 1")
				r.expectInFlight(1, slices.Concat(written, []string{"large*1200"}))
			})
		})
	}
}
