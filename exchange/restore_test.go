package exchange_test

import (
	"bytes"
	"errors"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/exchange"
	xt "github.com/headrace/headrace/internal/exchangetest"
	"github.com/headrace/headrace/restart"
)

func (r *barrierRig) takeUnaligned(id uint64) (inFlight int64) {
	for writer := range r.Writers {
		r.barrier(exchange.Unaligned, id, writer)
	}
	require.NoError(r.t, r.gate.Await(r.ctx, after(1)))
	r.takeLog()
	for _, s := range r.overtaken {
		inFlight += s.Size()
	}
	return inFlight + r.snapshots[id].Size()
}

func TestRestoringAgainAndAgainGrowsNoSnapshot(t *testing.T) {
	eachBarrierRig(t, xt.NewSetup(1, 1), func(t *testing.T, r *barrierRig) {
		tr := xt.Local
		if r.Sender != nil {
			tr = xt.Pipe
		}
		want := r.fill(0)
		first := r.takeUnaligned(1)
		require.EqualValues(t, 104*len(want), first)
		for id := uint64(1); id < 20; id++ {
			r = r.restored(id, tr, 256)
			require.Equal(t, want[:1], r.read(1))
			want = append(want[1:], r.fill(0)...)
			require.LessOrEqual(t, r.takeUnaligned(id+1), first*3/2, "after %d restores", id)
		}
		r.expectInFlight(20, want)
	})
}

func TestRestoredDataHoldsItsWriterBackAndTakesTurns(t *testing.T) {
	xt.EachSynctest(t, func(t *testing.T, tr xt.Transport) {
		setup := xt.NewSetup(2, 1)
		setup.MaxBuffersPerChannel, setup.Buffers.Floating = 50, 50
		old := newBarrierRig(t, xt.Local, setup)
		restored := old.fill(0)
		size := old.takeUnaligned(1)

		r := old.restored(1, tr, 256)
		synctest.Wait()
		assert.GreaterOrEqual(t, r.Receiving.Stats().Charged, size)
		assert.False(t, r.Writers[0].IsAvailable())
		assert.Empty(t, r.fill(0))
		r.send(1, "other")
		read := r.drain()
		assert.Less(t, slices.Index(read, "other"), 8)
		assert.Equal(t, restored, slices.DeleteFunc(read, func(label string) bool { return label == "other" }))
		assert.True(t, xt.Ready(r.Writers[0].Available()))
		assert.Zero(t, r.Receiving.Stats().Charged)
	})
}

func TestSnapshotIsChargedUntilItIsOfNoMoreUse(t *testing.T) {
	for name, end := range map[string]func(*barrierRig){
		"saved":    func(r *barrierRig) { r.saveNow(r.snapshots[1]); r.saveNow(r.overtaken[0]) },
		"replaced": func(r *barrierRig) { r.drain(); r.takeUnaligned(2) },
		"closed":   func(r *barrierRig) { r.gate.Close(); r.Writers[0].Close() },
	} {
		t.Run(name, func(t *testing.T) {
			eachBarrierRig(t, xt.NewSetup(1, 1), func(t *testing.T, r *barrierRig) {
				charged := func() int64 { return r.Sending.Stats().Charged + r.Receiving.Stats().Charged }
				r.fill(0)
				size := r.takeUnaligned(1)
				require.GreaterOrEqual(t, charged(), max(size, 1))
				end(r)
				require.Zero(t, charged())
			})
		})
	}
}

func TestEndsFromDifferentCheckpointsAreRefused(t *testing.T) {
	for _, gateFirst := range []bool{true, false} {
		xt.EachSynctest(t, func(t *testing.T, tr xt.Transport) {
			old := newBarrierRig(t, xt.Pipe, xt.NewSetup(1, 1))
			old.fill(0)
			old.takeUnaligned(1)
			early := old.saveNow(old.overtaken[0])
			old.takeUnaligned(2)

			r := newBarrierRig(t, tr, xt.NewSetup(1, 1))
			restores := []func() error{
				func() error { return r.gate.Restore(old.readerOf(old.snapshots[2])) },
				func() error { return r.Writers[0].Restore(bytes.NewReader(early)) },
			}
			if !gateFirst {
				slices.Reverse(restores)
			}
			require.NoError(t, restores[0]())
			synctest.Wait()
			err := restores[1]()
			if tr.IsRemote() && !gateFirst { // the writer's end finds out
				require.NoError(t, err)
				synctest.Wait()
				_, readErr := r.gate.Read(r.ctx)
				require.True(t, restart.IsPermanent(readErr), "%v", readErr)
				err = r.Writers[0].Finish()
			}
			require.ErrorIs(t, err, exchange.ErrBadSnapshot)
			require.ErrorContains(t, err, "checkpoint 1, and its gate from 2")
			require.True(t, restart.IsPermanent(err))
			if gateFirst {
				require.NoError(t, r.Writers[0].Restore(old.readerOf(old.overtaken[0])), "a refusal changes nothing")
			}
		})
	}
}

func TestOnlyAnEmptySnapshotFitsAnotherParallelism(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		old := newBarrierRig(t, xt.Pipe, xt.NewSetup(2, 1))
		restore := func(id uint64, writers, gates int) (gateErr, writerErr error) {
			e := xt.Local.Connect(t, xt.NewSetup(writers, gates))
			return e.Gates[0].Restore(old.readerOf(old.snapshots[id])), e.Writers[0].Restore(old.readerOf(old.overtaken[0]))
		}
		require.Zero(t, old.takeUnaligned(7))
		require.EqualValues(t, 7, old.snapshots[7].Checkpoint())
		require.NoError(t, errors.Join(restore(7, 1, 3)))
		require.NoError(t, errors.Join(restore(7, 5, 2)))

		old.fill(0)
		require.Positive(t, old.takeUnaligned(8))
		gateErr, writerErr := restore(8, 3, 2)
		require.ErrorIs(t, gateErr, exchange.ErrBadSnapshot)
		require.ErrorIs(t, writerErr, exchange.ErrBadSnapshot)
	})
}
