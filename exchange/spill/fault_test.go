package spill_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/exchange/spill"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/internal/exchangetest"
	"github.com/headrace/headrace/pool"
	"github.com/headrace/headrace/restart"
)

func TestDamageNeverGivesAWrongOrShortStream(t *testing.T) {
	damages := []func(random *rand.Rand, data []byte, at int) []byte{
		func(_ *rand.Rand, data []byte, at int) []byte { return data[:at] },
		func(r *rand.Rand, data []byte, at int) []byte { data[at] ^= 1 << r.IntN(8); return data },
		func(_ *rand.Rand, data []byte, at int) []byte { clear(data[at:min(at+512, len(data))]); return data },
		func(_ *rand.Rand, data []byte, at int) []byte { return slices.Insert(data, at, 0) },
		func(r *rand.Rand, data []byte, at int) []byte { copy(data[at:], data[r.IntN(len(data)):]); return data },
	}
	losses := make([]int, len(damages))
	for seed := range uint64(150) {
		random, kind := rand.New(rand.NewPCG(seed, 3)), int(seed)%len(damages)
		tr := []exchangetest.Transport{exchangetest.Local, exchangetest.Pipe}[seed%2]
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			tr.Run(t, func(t *testing.T, tr exchangetest.Transport) {
				r, targets := newRig(t, 32), 1+random.IntN(3)
				w, p := r.writer(7, targets)
				want := writeAtRandom(t, random, w)
				r.complete(w)
				path := dataFiles(t, r.folder)[0]
				data, err := os.ReadFile(path)
				if require.NoError(t, err); len(data) == 0 {
					return
				}
				require.NoError(t, os.WriteFile(path, damages[kind](random, data, random.IntN(len(data))), 0o600))
				rt := r.route(tr)
				for target := range targets {
					got, err := readAll(exchangetest.Context(t), rt.gate(target, p), 1)
					if err == nil {
						require.Equal(t, want[target], got[0])
						continue
					}
					requireLost(t, err, 7)
					require.True(t, slices.Equal(want[target][:len(got[0])], got[0]))
					requireLost(t, p.Check(), 7)
					require.EqualValues(t, 1, r.Stats().Lost)
					losses[kind]++
					return
				}
			})
		})
	}
	assert.Greater(t, slices.Min(losses), 5, "%v", losses) // some hit only holes
}

func TestEveryByteIsChecked(t *testing.T) {
	for _, size := range []int{12, 200} { // small blocks are read several at a time
		r := newRig(t, 32)
		for at := 12; ; at++ { // the first header is read from memory
			w, p := r.writer(0, 1)
			for seq := range 3 {
				require.NoError(t, w.Write(t.Context(), []int{0, exchange.All}[seq%2], exchangetest.Record(0, seq, size)))
			}
			r.complete(w)
			path := dataFiles(t, r.folder)[0]
			data, err := os.ReadFile(path)
			if require.NoError(t, err); at >= len(data) {
				break
			}
			data[at] ^= 0x10
			require.NoError(t, os.WriteFile(path, data, 0o600))
			reader := r.reader()
			c, err := reader.Channel(p, 0)
			require.NoError(t, err)
			_, err = readAll(t.Context(), exchangetest.NewGate(t, r.budget, exchange.DefaultConfig(), c), 1)
			requireLost(t, err, 0)
			require.NoError(t, errors.Join(reader.Close(), p.Remove()))
		}
	}
}

func TestFileOfAnotherPartitionIsDamage(t *testing.T) {
	r := newRig(t, 32)
	p, _ := r.partition(0, 1, 50, 100), r.partition(0, 1, 50, 100)
	files := dataFiles(t, r.folder)
	require.NoError(t, os.Rename(files[1], files[0]))
	_, err := readAll(t.Context(), r.route(exchangetest.Local).gate(0, p), 1)
	requireLost(t, err, 0)
}

func TestMissingFileIsLost(t *testing.T) {
	exchangetest.Each(t, func(t *testing.T, tr exchangetest.Transport) {
		r := newRig(t, 32)
		a, b := r.partition(0, 1, 50, 100), r.partition(1, 1, 50, 100)
		require.NoError(t, os.Remove(dataFiles(t, r.folder)[1]))
		rt := r.route(tr)
		_, err := readAll(exchangetest.Context(t), rt.gate(0, a, b), 2)
		requireLost(t, err, 1)
		assert.False(t, restart.IsPermanent(err))
		_, err = r.reader().Channel(b, 0)
		requireLost(t, err, 1)
		require.NoError(t, a.Check())
		assert.Equal(t, map[int]int{0: 50}, exchangetest.Drain(exchangetest.Context(t), t, rt.gate(0, a)))
	})
}

func TestGateLearnsOfAllItsMissingFilesAtOnce(t *testing.T) {
	r := newRig(t, 32)
	var partitions []*spill.Partition
	for producer := range 4 {
		partitions = append(partitions, r.partition(producer, 1, 50, 100))
	}
	for _, path := range dataFiles(t, r.folder)[1:] {
		require.NoError(t, os.Remove(path))
	}
	_, err := readAll(t.Context(), r.route(exchangetest.Local).gate(0, partitions...), 4)
	var joined interface{ Unwrap() []error }
	require.ErrorAs(t, err, &joined)
	var lost []failover.Partition
	for _, err := range joined.Unwrap() {
		if loss, ok := errors.AsType[*failover.LostError](err); ok {
			lost = append(lost, loss.Partition)
		}
	}
	assert.ElementsMatch(t, []failover.Partition{idOf(1), idOf(2), idOf(3)}, lost)
}

func TestFullDisk(t *testing.T) {
	for _, records := range []int{1, 1000} { // found by Wait, or by a write
		full, err := os.OpenFile("/dev/full", os.O_WRONLY, 0)
		if err != nil {
			t.Skip(err)
		}
		r, ctx := newRig(t, 8), exchangetest.Context(t)
		w, p := r.writer(0, 2)
		require.NoError(t, p.Redirect(full))
		if err = (&exchangetest.Stream{Size: 100}).Write(ctx, w, 0, records); records == 1 {
			require.NoError(t, err)
			_ = w.Finish() // it may know already
			err = w.Wait(ctx)
		}
		require.ErrorIs(t, err, syscall.ENOSPC)
		require.ErrorContains(t, err, "cannot write to the spill folder")
		assert.NotErrorAs(t, err, new(*exchange.PeerError))
		assert.NotErrorAs(t, err, new(*failover.LostError))
		assert.Empty(t, dataFiles(t, r.folder))
		_, err = r.reader().Channel(p, 0)
		requireLost(t, err, 0)
		require.ErrorIs(t, err, syscall.ENOSPC)
	}
}

func TestWriterThatDoesNotFinishLeavesNoFile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 8)
		w, p := r.writer(0, 2)
		require.NoError(t, (&exchangetest.Stream{Size: 100}).Write(t.Context(), w, 0, 100))
		_, err := r.reader().Channel(p, 0)
		require.ErrorContains(t, err, "not complete")
		require.NoError(t, w.Close())
		synctest.Wait()
		assert.Empty(t, dataFiles(t, r.folder))
		assert.Zero(t, r.Stats().Partitions)
		requireLost(t, p.Check(), 0)
		assert.Zero(t, r.Stats().Lost)
	})
}

func TestRemovalFailsReaders(t *testing.T) {
	exchangetest.EachSynctest(t, func(t *testing.T, tr exchangetest.Transport) {
		r := newRig(t, 8)
		p := r.partition(4, 1, 1000, 100)
		g := r.route(tr).gate(0, p)
		_, err := g.Read(t.Context())
		require.NoError(t, err)
		require.NoError(t, errors.Join(p.Remove(), p.Remove()))
		assert.Empty(t, dataFiles(t, r.folder))
		_, err = readAll(exchangetest.Context(t), g, 1)
		requireLost(t, err, 4)
		synctest.Wait()
		assert.Zero(t, r.Stats().OpenFiles)
	})
}

// The rig and the budgets check that nothing is left.
func TestCloseAtAnyMoment(t *testing.T) {
	for seed := range uint64(60) {
		random := rand.New(rand.NewPCG(seed, 4))
		tr := []exchangetest.Transport{exchangetest.Local, exchangetest.Pipe}[seed%2]
		tr.Run(t, func(t *testing.T, tr exchangetest.Transport) {
			r, ctx := newRig(t, 16), exchangetest.Context(t)
			p := r.partition(0, 1, 200, 50+random.IntN(500))
			rt := r.route(tr)
			gates := []*exchange.Gate{rt.gate(0, p, p), rt.gate(0, p)}
			w, _ := r.writer(1, 2)
			writing := (&exchangetest.Stream{Size: 50 + random.IntN(500)}).Produce(ctx, w, 0, 1<<30)
			reading := exchangetest.Go(func() error {
				got, err := readAll(ctx, gates[1], 1)
				if err == nil && len(got[0]) != 200 {
					return errors.New("a short stream")
				}
				return ctx.Err()
			})
			for range random.IntN(100) {
				_, err := gates[0].Read(ctx)
				require.NoError(t, err)
			}
			closing := exchangetest.Go([]func() error{p.Remove, gates[1].Close, w.Close, r.Close}[random.IntN(4)])
			require.NoError(t, r.Close())
			closing.Succeeds(t)
			reading.Succeeds(t)
			require.Error(t, writing.Wait())
			_, err := readAll(ctx, gates[0], 2)
			require.Error(t, err)
			require.NoError(t, ctx.Err())
		})
	}
}

func TestMisuse(t *testing.T) {
	r := newRig(t, 4)
	p, reader := r.partition(0, 2, 1, 20), r.reader()
	for _, target := range []int{-1, 2, exchange.All} {
		_, err := reader.Channel(p, target)
		require.ErrorContains(t, err, "want 0 to 1")
	}
	_, err := reader.Channel(nil, 0)
	require.ErrorContains(t, err, "nil")
	other, err := r.NewReader(exchangetest.Budget(t, 4, 2*segmentSize))
	require.NoError(t, err)
	_, err = other.Channel(p, 0)
	require.ErrorContains(t, err, "segments of 256 bytes")
	_, _, err = r.NewWriter(r.budget, idOf(0), 9, exchange.DefaultConfig())
	require.ErrorAs(t, err, new(*pool.ShortageError))
	assert.Len(t, dataFiles(t, r.folder), 1)

	require.NoError(t, r.Close())
	_, err = reader.Channel(p, 0)
	require.ErrorIs(t, err, spill.ErrClosed)
	_, err = r.NewReader(r.budget)
	require.ErrorIs(t, err, spill.ErrClosed)
	_, _, err = r.NewWriter(r.budget, idOf(0), 1, exchange.DefaultConfig())
	require.ErrorIs(t, err, spill.ErrClosed)
	assert.Zero(t, r.budget.Stats().Pools)

	_, err = spill.Open(spill.Config{Folders: []string{""}})
	require.ErrorContains(t, err, "spill.Config.Folders")
	require.ErrorContains(t, err, "spill.Config.ReadBuffers is 0")
}
