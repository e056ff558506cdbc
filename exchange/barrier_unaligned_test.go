package exchange_test

import (
	"bytes"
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

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/internal/exchangetest"
)

func TestUnalignedBarrierOvertakesWithoutCredit(t *testing.T) {
	for _, sizing := range [][2]int{{0, 1}, {2, 8}} {
		setup := exchangetest.NewSetup(2, 1)
		setup.Buffers.PerChannel, setup.Buffers.Floating = sizing[0], sizing[1]
		t.Run(fmt.Sprint(sizing), func(t *testing.T) {
			eachBarrierRig(t, setup, func(t *testing.T, r *barrierRig) {
				queued := [][]string{r.fill(0), r.fill(1)}
				r.barrier(exchange.Unaligned, 1, 0)
				r.expectWhileBlocked(0, "unaligned 1")
				assert.False(t, snapshotIsDone(r.snapshots[1]))
				r.barrier(exchange.Unaligned, 1, 1)
				r.expectWhileBlocked(0)
				r.expectInFlight(1, queued...)
				assert.ElementsMatch(t, slices.Concat(queued...), r.drain(), "what was overtaken is still delivered")
			})
		})
	}
}

func TestUnalignedBarrierComesBeforeTheNextRecordAndFlushes(t *testing.T) {
	setup := exchangetest.NewSetup(1, 1)
	setup.FlushTimeout = exchange.NeverFlush
	eachBarrierRig(t, setup, func(t *testing.T, r *barrierRig) {
		r.send(0, "a", "b", "c")
		require.Equal(t, []string{"a"}, r.read(1))
		r.event("w")
		r.write(0, "", "d")
		r.barrier(exchange.Unaligned, 1, 0)
		r.expect("unaligned 1", "b", "c", "event w", "", "d")
		r.expectInFlight(1, []string{"b", "c", "event w", "", "d"})
	})
}

func TestUnalignedSnapshotEndsAtEachChannelsBarrier(t *testing.T) {
	eachBarrierRig(t, exchangetest.NewSetup(2, 1), func(_ *testing.T, r *barrierRig) {
		r.write(0, "a")
		r.barrier(exchange.Unaligned, 1, 0)
		r.send(0, "after")
		r.expect("unaligned 1", "a", "after")
		r.send(1, "read meanwhile*600")
		r.expect("read meanwhile*600")
		r.write(1, "overtaken")
		r.barrier(exchange.Unaligned, 1, 1)
		r.send(1, "after")
		r.expect("overtaken", "after")
		r.expectInFlight(1, []string{"a"}, []string{"read meanwhile*600", "overtaken"})
	})
}

func TestUnalignedSnapshotKeepsHalfReadRecords(t *testing.T) {
	for _, kind := range []string{"", "event "} {
		eachBarrierRig(t, exchangetest.NewSetup(2, 1), func(t *testing.T, r *barrierRig) {
			switch {
			case kind == "":
				require.NoError(t, r.Writers[0].WriteFrom(r.ctx, 0, bytes.NewReader(labelledRecord("large*1500")), 1500))
			case r.Sender == nil:
				t.Skip("a gate gets a local event in one piece")
			default:
				r.event("large*1500")
			}
			synctest.Wait()
			r.send(1, "a*250", "b*250", "c*250")
			require.Equal(t, []string{"a*250", "b*250"}, r.read(2))
			r.barrier(exchange.Unaligned, 1, 0, 1)
			r.expectWhileBlocked(0, "unaligned 1")
			require.Greater(t, r.gate.Stats().Bytes, int64(2*254), "part of the large record has been read")
			r.expectInFlight(1, []string{kind + "large*1500"}, []string{"c*250"})
			const firstFrame, eventFlag = 28, 4 // see docs/snapshot-format.md
			assert.Equal(t, kind != "", r.saveNow(r.snapshots[1])[firstFrame]&eventFlag != 0)
			assert.ElementsMatch(t, []string{kind + "large*1500", "c*250"}, r.drain())
		})
	}
}

func TestUnalignedSnapshotsShareABroadcast(t *testing.T) {
	exchangetest.EachSynctest(t, func(t *testing.T, tr exchangetest.Transport) {
		setup := exchangetest.NewSetup(1, 2)
		setup.Buffers.PerChannel, setup.Buffers.Floating = 1, 8
		edge := tr.Connect(t, setup)
		quick, slow := rigForBarriers(t, edge, 0), rigForBarriers(t, edge, 1)
		labels := []string{"a", "b*700", "c", "d"}
		for _, label := range labels {
			require.NoError(t, edge.Writers[0].Write(quick.ctx, exchange.All, labelledRecord(label)))
		}
		quick.send(0)
		require.Equal(t, labels[:3], quick.read(3))
		require.NoError(t, edge.Writers[0].Write(quick.ctx, exchange.All, []byte("unflushed")))
		quick.barrier(exchange.Unaligned, 1, 0)
		require.NoError(t, edge.Writers[0].Write(quick.ctx, exchange.All, []byte("after")))
		quick.expectWhileBlocked(0, "unaligned 1")
		slow.expectWhileBlocked(0, "unaligned 1")

		next := tr.Connect(t, setup)
		require.NoError(t, next.Writers[0].Restore(quick.readerOf(quick.overtaken[0])))
		require.NoError(t, next.Gates[0].Restore(quick.readerOf(quick.snapshots[1])))
		require.NoError(t, next.Gates[1].Restore(slow.readerOf(slow.snapshots[1])))
		require.NoError(t, next.Writers[0].Finish())
		rigForBarriers(t, next, 0).expect("d", "unflushed", "EOF")
		rigForBarriers(t, next, 1).expect(append(labels, "unflushed", "EOF")...)
	})
}

func TestUnalignedSnapshotDropsAnAbandonedRecord(t *testing.T) {
	for _, readFirst := range []bool{false, true} {
		eachBarrierRig(t, exchangetest.NewSetup(1, 1), func(t *testing.T, r *barrierRig) {
			r.send(0, "a")
			ctx, cancel := context.WithTimeout(r.ctx, time.Second)
			defer cancel()
			require.ErrorIs(t, r.Writers[0].Write(ctx, 0, labelledRecord("huge*50000")), context.DeadlineExceeded)
			inFlight := []string{"a"}
			if readFirst {
				r.expect("a")
				inFlight = nil
			}
			r.barrier(exchange.Unaligned, 1, 0)
			r.expect(append([]string{"unaligned 1"}, inFlight...)...)
			r.expectInFlight(1, inFlight)
			r.send(0, "b*700")
			r.expect("b*700")
		})
	}
}

func TestCheckpointRightAfterARestore(t *testing.T) {
	for _, tr := range []exchangetest.Transport{exchangetest.Local, exchangetest.Pipe} {
		t.Run("restored "+tr.Name, func(t *testing.T) {
			eachBarrierRig(t, exchangetest.NewSetup(1, 1), func(t *testing.T, r *barrierRig) {
				r.write(0, "large*1000")
				queued := append([]string{"large*1000"}, r.fill(0)...)
				r.barrier(exchange.Unaligned, 1, 0)
				r.expectWhileBlocked(0, "unaligned 1")

				for _, read := range []int{0, 2, len(queued) - 1} {
					next := r.restored(1, tr, 64)
					require.True(t, slices.Equal(queued[:read], next.read(read)))
					next.barrier(exchange.Unaligned, 2, 0)
					next.expectWhileBlocked(0, "unaligned 2")
					next.expectInFlight(2, queued[read:])
				}
				next := r.restored(1, tr, 64)
				next.barrier(exchange.Aligned, 2, 0)
				next.expect(append(queued, "aligned 2")...)
			})
		})
	}
}

func TestUnalignedCopiesAFinishedWriterAtOnce(t *testing.T) {
	eachBarrierRig(t, exchangetest.NewSetup(3, 1), func(t *testing.T, r *barrierRig) {
		r.write(1, "a", "b", "c*300")
		r.barrier(exchange.Aligned, 1, 1)
		r.write(1, "d")
		r.finish(1)
		require.Equal(t, []string{"a"}, r.read(1))
		delete(r.overtaken, 1)
		r.barrier(exchange.Unaligned, 2, 0)
		r.expect("unaligned 2", "b", "c*300", "d")
		assert.False(t, snapshotIsDone(r.snapshots[2]), "the finished channel was counted twice")
		r.barrier(exchange.Unaligned, 2, 2)
		r.expect()
		r.expectInFlight(2, nil, []string{"b", "c*300", "d"}, nil)
	})
	eachBarrierRig(t, exchangetest.NewSetup(2, 1), func(_ *testing.T, r *barrierRig) {
		r.write(1, "a", "b*300")
		r.finish(1)
		r.barrier(exchange.Unaligned, 1, 0)
		r.expectWhileBlocked(0, "unaligned 1")
		r.expectInFlight(1, nil, []string{"a", "b*300"})
	})
}

func TestUnalignedCopiesAWriterThatFinishesLater(t *testing.T) {
	eachBarrierRig(t, exchangetest.NewSetup(2, 1), func(_ *testing.T, r *barrierRig) {
		r.barrier(exchange.Unaligned, 1, 0)
		r.expectWhileBlocked(0, "unaligned 1")
		r.write(1, "a", "b*300")
		r.finish(1)
		r.expectWhileBlocked(0)
		r.expectInFlight(1, nil, []string{"a", "b*300"})
	})
}

func TestUnalignedStopsAtTheBarrierOfAFinishedWriter(t *testing.T) {
	eachBarrierRig(t, exchangetest.NewSetup(2, 1), func(_ *testing.T, r *barrierRig) {
		r.barrier(exchange.Unaligned, 1, 0)
		r.write(1, "before")
		r.barrier(exchange.Unaligned, 1, 1)
		r.write(1, "after")
		r.finish(1)
		r.expectWhileBlocked(0, "unaligned 1")
		r.expectInFlight(1, nil, []string{"before"})
	})
}

// A writer's unsent data can reach a snapshot only through the gate's buffers.
func TestUnalignedReadsOutAFinishedWriterThatLacksCredit(t *testing.T) {
	exchangetest.Pipe.Run(t, func(t *testing.T, tr exchangetest.Transport) {
		r := newBarrierRig(t, tr, exchangetest.NewSetup(2, 1))
		queued := r.fill(1)
		r.finish(1)
		r.barrier(exchange.Unaligned, 1, 0)
		r.expect(append([]string{"unaligned 1"}, queued...)...)
		r.expectInFlight(1, nil, queued)
	})
}

func TestUnalignedCheckpointIsAborted(t *testing.T) {
	for name, abort := range map[string]func(*barrierRig){
		"by a cancel":        func(r *barrierRig) { r.cancel(1, 1) },
		"by a newer barrier": func(r *barrierRig) { r.barrier(exchange.Aligned, 2, 0) },
	} {
		t.Run(name, func(t *testing.T) {
			eachBarrierRig(t, exchangetest.NewSetup(2, 1), func(t *testing.T, r *barrierRig) {
				r.barrier(exchange.Unaligned, 1, 0)
				r.expect("unaligned 1")
				abort(r)
				r.expect("aborted 1")
				require.ErrorIs(t, r.snapshots[1].Save(r.ctx, io.Discard), exchange.ErrAborted)
				r.send(1, "a")
				r.expect("a")
			})
		})
	}
}

func TestOvertakenBarrierIsSkipped(t *testing.T) {
	eachBarrierRig(t, exchangetest.NewSetup(1, 1), func(t *testing.T, r *barrierRig) {
		queued := r.fill(0)
		r.sendBarrier(exchange.Barrier{ID: 1, Deadline: time.Now().Add(time.Second)}, 0)
		first := r.overtaken[0]
		r.barrier(exchange.Unaligned, 2, 0)
		r.expectWhileBlocked(2*time.Second, "unaligned 2")
		require.ErrorIs(t, first.Save(r.ctx, io.Discard), exchange.ErrAborted)
		r.expect(queued...)
	})
}

func TestWriterSnapshotFailsWithAnyOneChannel(t *testing.T) {
	exchangetest.EachSynctest(t, func(t *testing.T, tr exchangetest.Transport) {
		edge := tr.Connect(t, exchangetest.NewSetup(1, 2))
		r := rigForBarriers(t, edge, 0)
		for edge.Writers[0].TryWrite(exchange.All, labelledRecord("a*200")) == nil {
			synctest.Wait()
		}
		r.sendBarrier(exchange.Barrier{ID: 1, Deadline: time.Now().Add(time.Hour)}, 0)
		require.False(t, snapshotIsDone(r.overtaken[0]))
		edge.Gates[1].Close()
		require.True(t, snapshotIsDone(r.overtaken[0]))
		assert.Contains(t, r.drain(), "aligned 1")
		require.ErrorIs(t, r.overtaken[0].Save(r.ctx, io.Discard), exchange.ErrClosed)
	})
}

func TestUnalignedBarrierTakesOverACountedCheckpoint(t *testing.T) {
	eachBarrierRig(t, exchangetest.NewSetup(2, 1), func(_ *testing.T, r *barrierRig) {
		r.barrier(exchange.Counted, 1, 0)
		r.barrier(exchange.Counted, 2, 0)
		r.expect()
		r.write(1, "a")
		r.barrier(exchange.Unaligned, 1, 1)
		r.expect("aborted 2", "unaligned 1", "a")
	})
}

func TestSnapshotFailsWithItsChannel(t *testing.T) {
	eachBarrierRig(t, exchangetest.NewSetup(2, 1), func(t *testing.T, r *barrierRig) {
		r.fill(1)
		r.barrier(exchange.Unaligned, 1, 0)
		r.sendBarrier(exchange.Barrier{ID: 1, Deadline: time.Now().Add(time.Hour)}, 1)
		r.expectWhileBlocked(0, "unaligned 1")
		ctx, cancel := context.WithTimeout(r.ctx, time.Second)
		defer cancel()
		require.ErrorIs(t, r.snapshots[1].Save(ctx, io.Discard), context.DeadlineExceeded)

		r.gate.Fail(errors.New("disk on fire"))
		require.ErrorContains(t, r.snapshots[1].Save(r.ctx, io.Discard), "disk on fire")
		require.ErrorContains(t, r.overtaken[1].Save(r.ctx, io.Discard), "disk on fire")
		_, err := r.Writers[1].Barrier(exchange.Barrier{ID: 2})
		require.ErrorContains(t, err, "disk on fire")
	})
}

func TestSnapshotFailsWithTheWriterThatItAwaits(t *testing.T) {
	eachBarrierRig(t, exchangetest.NewSetup(2, 1), func(t *testing.T, r *barrierRig) {
		r.barrier(exchange.Unaligned, 1, 0)
		r.expect("unaligned 1")
		r.Writers[1].Fail(errors.New("disk on fire"))
		require.ErrorContains(t, r.gate.Await(r.ctx, nil), "disk on fire")
		require.ErrorContains(t, r.snapshots[1].Save(r.ctx, io.Discard), "disk on fire")
	})
}

func TestMaxSnapshotSizeAbortsTheCheckpointAndNothingElse(t *testing.T) {
	setup := exchangetest.NewSetup(2, 1)
	setup.MaxSnapshotSize = 2 * (100 + 4)
	eachBarrierRig(t, setup, func(t *testing.T, r *barrierRig) {
		tooLarge := func(id uint64) {
			err := r.snapshots[id].Save(r.ctx, io.Discard)
			require.ErrorIs(t, err, exchange.ErrAborted)
			require.ErrorContains(t, err, "MaxSnapshotSize")
		}
		r.send(0, "a*100", "b*101")
		r.barrier(exchange.Unaligned, 1, 0, 1)
		r.expect("unaligned 1", "aborted 1", "a*100", "b*101")
		tooLarge(1)

		r.barrier(exchange.Unaligned, 2, 0)
		r.send(1, "c*100", "d*100")
		r.expect("unaligned 2", "c*100", "d*100")
		r.send(1, "e")
		r.expect("aborted 2", "e")
		tooLarge(2)

		r.send(1, "f", "g*100", "h*101")
		require.Equal(t, []string{"f"}, r.read(1))
		r.barrier(exchange.Unaligned, 3, 0)
		r.expect("unaligned 3", "aborted 3", "g*100", "h*101")
		tooLarge(3)

		r.send(0, "i*100", "j*100")
		r.barrier(exchange.Unaligned, 4, 0, 1)
		r.expect("unaligned 4", "i*100", "j*100")
		r.expectInFlight(4, []string{"i*100", "j*100"}, nil)

		r.write(1, "k*100", "l*101")
		r.finish(1)
		r.barrier(exchange.Unaligned, 5, 0)
		r.expect("unaligned 5", "aborted 5", "k*100", "l*101")
		tooLarge(5)
	})
}

func TestDeadlineTurnsABarrierUnalignedWhereverItIs(t *testing.T) {
	const timeout = time.Second
	for name, before := range map[string]func(*barrierRig, exchange.Barrier) [][]string{
		"behind a writer's backlog": func(r *barrierRig, b exchange.Barrier) [][]string {
			queued := [][]string{r.fill(0), r.fill(1)}
			r.sendBarrier(b, 0, 1)
			return queued
		},
		"queued at the gate": func(r *barrierRig, b exchange.Barrier) [][]string {
			r.write(0, "a")
			r.sendBarrier(b, 0, 1)
			r.send(0, "after")
			return [][]string{{"a"}, nil}
		},
		"one held and one queued": func(r *barrierRig, b exchange.Barrier) [][]string {
			r.sendBarrier(b, 0)
			r.send(0, "after")
			r.expect()
			queued := r.fill(1)
			r.sendBarrier(b, 1)
			return [][]string{nil, queued}
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachBarrierRig(t, exchangetest.NewSetup(2, 1), func(_ *testing.T, r *barrierRig) {
				deadline := time.Now().Add(timeout)
				inFlight := before(r, exchange.Barrier{ID: 1, Deadline: deadline})
				r.expectWhileBlocked(time.Until(deadline) - 1)
				r.expectWhileBlocked(2, "unaligned 1")
				r.expectInFlight(1, inFlight...)
			})
		})
	}
	t.Run("one held and one not yet sent", func(t *testing.T) {
		eachBarrierRig(t, exchangetest.NewSetup(2, 1), func(_ *testing.T, r *barrierRig) {
			b := exchange.Barrier{ID: 1, Deadline: time.Now().Add(timeout)}
			r.sendBarrier(b, 0)
			r.send(0, "held")
			r.expect()
			time.Sleep(timeout)
			r.expect("unaligned 1", "held")
			queued := r.fill(1)
			r.sendBarrier(b, 1)
			r.expectWhileBlocked(0)
			r.expectInFlight(1, nil, queued)
		})
	})
}

func TestDeadlineThatIsMetLeavesTheBarrierAligned(t *testing.T) {
	eachBarrierRig(t, exchangetest.NewSetup(2, 1), func(t *testing.T, r *barrierRig) {
		queued := r.fill(0)
		r.sendBarrier(exchange.Barrier{ID: 1, Deadline: time.Now().Add(time.Second)}, 0, 1)
		r.expect(append(queued, "aligned 1")...)
		r.expectInFlight(1, nil, nil)

		time.Sleep(500 * time.Millisecond) // until an idle sender has said so
		r.barrier(exchange.Aligned, 2, 0)
		r.expect()
		available := r.gate.Available()
		time.Sleep(2 * time.Second)
		select {
		case <-available:
			t.Error("the deadline's timer outlived its checkpoint")
		default:
		}
		r.expect()
		r.barrier(exchange.Aligned, 2, 1)
		r.expect("aligned 2")
	})
}

func TestDeadlineTravelsWithTheBarrier(t *testing.T) {
	eachBarrierRig(t, exchangetest.NewSetup(1, 1), func(t *testing.T, r *barrierRig) {
		var got exchange.Barrier
		r.gate.Handle(exchange.Handlers{Barrier: func(b exchange.Barrier, _ *exchange.Snapshot) error {
			got = b
			return nil
		}})
		deadline := time.Now().Add(time.Second)
		r.sendBarrier(exchange.Barrier{ID: 1, Deadline: deadline}, 0)
		r.expect()
		assert.WithinDuration(t, deadline, got.Deadline, 0)
	})
}
