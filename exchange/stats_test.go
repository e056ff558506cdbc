package exchange_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/exchange"
	xt "github.com/headrace/headrace/internal/exchangetest"
	"github.com/headrace/headrace/pool"
)

func TestStatsCountRecordsAndBytes(t *testing.T) {
	xt.Each(t, func(t *testing.T, tr xt.Transport) {
		ctx, e := xt.Context(t), tr.Connect(t, xt.NewSetup(1, 2))
		w, stream := e.Writers[0], xt.Stream{Size: 46}
		require.NoError(t, stream.Write(ctx, w, exchange.All, 7))
		require.NoError(t, stream.Write(ctx, w, 0, 3))
		require.NoError(t, w.WriteEvent(ctx, 0, []byte("6 long")))
		assert.Equal(t, []int64{10, 510}, []int64{w.Stats().Records, w.Stats().Bytes}, "open segments count")
		require.NoError(t, w.Finish())

		for i, want := range [][]int64{{10, 510}, {7, 350}} {
			xt.Drain(ctx, t, e.Gates[i])
			stats := e.Gates[i].Stats()
			assert.Equal(t, want, []int64{stats.Records, stats.Bytes})
			assert.Zero(t, stats.QueuedBytes)
			assert.Equal(t, 256, stats.BufferSize)
		}
		require.NoError(t, w.Wait(ctx))
		stats := w.Stats()
		assert.Equal(t, []int64{10, 510, 0}, []int64{stats.Records, stats.Bytes, stats.QueuedBytes})
	})
}

func TestStatsShowWhatIsQueued(t *testing.T) {
	xt.EachSynctest(t, func(t *testing.T, tr xt.Transport) {
		ctx, stream := xt.Context(t), xt.Stream{Size: segmentFiller}
		w, g := tr.One(t, xt.NewSetup(1, 1))
		stream.Fill(t, w, 0)
		written, read := w.Stats(), g.Stats()
		assert.Equal(t, 10, written.QueuedBuffers)
		assert.EqualValues(t, 256*stream.Written, written.QueuedBytes)
		assert.Equal(t, pool.LocalStats{Size: 10, Held: 10, InUse: 10}, written.Pool)
		if tr.IsRemote() {
			// The gate knows the sender's backlog as of its last message.
			assert.GreaterOrEqual(t, read.QueuedBuffers, stream.Written-10)
			assert.LessOrEqual(t, read.QueuedBuffers, stream.Written)
			assert.Equal(t, written.Pool, read.Pool)
		} else {
			assert.Equal(t, 10, read.QueuedBuffers)
			assert.Equal(t, written.QueuedBytes, read.QueuedBytes)
			assert.Zero(t, read.Pool)
		}

		stream.Expect(ctx, t, g, stream.Written)
		xt.ExpectNothing(t, g)
		assert.Zero(t, w.Stats().QueuedBuffers)
		assert.Zero(t, g.Stats().QueuedBuffers)
		assert.Zero(t, g.Stats().QueuedBytes)
	})
}

func TestStatsTimeBackPressure(t *testing.T) {
	xt.EachSynctest(t, func(t *testing.T, tr xt.Transport) {
		ctx, setup, stream := xt.Context(t), xt.NewSetup(1, 1), xt.Stream{Size: segmentFiller}
		setup.Overdraft = 0
		w, g := tr.One(t, setup)
		times := func() []time.Duration { return []time.Duration{w.Stats().SoftBackPressure, w.Stats().HardBackPressure} }

		stream.Fill(t, w, 0)
		time.Sleep(time.Second) // nobody waits
		available := w.Available()
		time.Sleep(2 * time.Second)
		assert.Equal(t, []time.Duration{2 * time.Second, 0}, times(), "a wait counts while it lasts")
		stream.Expect(ctx, t, g, 7)
		<-available

		stream.Fill(t, w, 0)
		write := stream.Produce(ctx, w, 0, 1)
		time.Sleep(3 * time.Second)
		stream.Expect(ctx, t, g, 7)
		write.Succeeds(t)
		time.Sleep(time.Second)
		assert.Equal(t, []time.Duration{2 * time.Second, 3 * time.Second}, times())
	})
}

func TestStatsTimeIdleness(t *testing.T) {
	xt.EachSynctest(t, func(t *testing.T, tr xt.Transport) {
		ctx, setup, stream := xt.Context(t), xt.NewSetup(1, 1), xt.Stream{Size: 20}
		setup.FlushTimeout = 2 * time.Second
		w, g := tr.One(t, setup)
		require.NoError(t, stream.Write(ctx, w, 0, 1))
		stream.Expect(ctx, t, g, 1)
		time.Sleep(5 * time.Second) // busy with that record
		assert.Equal(t, 2*time.Second, g.Stats().Idle)

		xt.ExpectNothing(t, g)
		time.Sleep(time.Second)
		g.Close()
		time.Sleep(time.Second)
		assert.Equal(t, 3*time.Second, g.Stats().Idle)
	})
}

func TestStatsCountATurnThatIsCutShort(t *testing.T) {
	xt.Each(t, func(t *testing.T, tr xt.Transport) {
		ctx, stream := xt.Context(t), xt.Stream{Size: 16}
		w, g := tr.One(t, xt.NewSetup(1, 1))
		counts := func() []int64 { return []int64{g.Stats().Records, g.Stats().Bytes} }
		require.NoError(t, stream.Write(ctx, w, 0, 10))
		w.Flush()
		for _, err := range g.Records(ctx) {
			require.NoError(t, err)
			if stream.Read++; stream.Read == 3 {
				break
			}
		}
		assert.Equal(t, []int64{3, 60}, counts())

		stream.Expect(ctx, t, g, 2)
		require.NoError(t, g.Close())
		for range 2 {
			_, err := g.Read(ctx)
			require.ErrorIs(t, err, exchange.ErrClosed)
			assert.Equal(t, []int64{5, 100}, counts())
		}
	})
}

func TestStatsShowRestoredDataAsQueued(t *testing.T) {
	eachBarrierRig(t, xt.NewSetup(1, 1), func(t *testing.T, r *barrierRig) {
		r.send(0, "a", "b")
		queued := r.gate.Stats().QueuedBytes
		require.Positive(t, queued)
		r.barrier(exchange.Unaligned, 1, 0)
		r.drain()

		next := r.restored(1, xt.Local, 256)
		assert.Equal(t, queued, next.gate.Stats().QueuedBytes)
		next.drain()
		assert.Zero(t, next.gate.Stats().QueuedBytes)
	})
}
