package exchange_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"math"
	"os"
	"slices"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/internal/exchangetest"
)

// goldenSnapshots returns a gate's snapshot and a writer's, in version 1. Users
// have such files, so they are never made anew.
func goldenSnapshots(tb testing.TB) (gate, writer []byte) {
	gate, err := os.ReadFile("testdata/snapshot-v1-gate.bin")
	require.NoError(tb, err)
	writer, err = os.ReadFile("testdata/snapshot-v1-writer.bin")
	require.NoError(tb, err)
	return gate, writer
}

func goldenSnapshotSetup() exchangetest.Setup {
	setup := exchangetest.NewSetup(2, 1)
	setup.SegmentSize, setup.FlushTimeout = 64, exchange.NeverFlush
	setup.Buffers.PerChannel, setup.Buffers.Floating = 0, 1
	return setup
}

// goldenSnapshotRecord starts in the gate's snapshot and ends in the writer's.
const goldenSnapshotRecord = "a record that begins at the gate, in the only buffer it has, and ends at the writer"

func TestSnapshotVersion1IsStillRead(t *testing.T) {
	gate, writer := goldenSnapshots(t)
	eachBarrierRig(t, exchangetest.NewSetup(2, 1), func(t *testing.T, r *barrierRig) {
		require.NoError(t, r.gate.Restore(bytes.NewReader(gate)))
		require.NoError(t, r.Writers[1].Restore(bytes.NewReader(writer)))
		r.finish(0, 1)
		r.expect("one", "", "event mark", goldenSnapshotRecord, "two", "EOF")
	})
}

func TestSnapshotVersion1IsStillWritten(t *testing.T) {
	gate, writer := goldenSnapshots(t)
	exchangetest.Pipe.Run(t, func(t *testing.T, tr exchangetest.Transport) {
		r := newBarrierRig(t, tr, goldenSnapshotSetup())
		require.NoError(t, r.gate.Restore(bytes.NewReader(gate)))
		require.NoError(t, r.Writers[1].Restore(bytes.NewReader(writer)))
		r.barrier(exchange.Unaligned, 0x0102030405060708, 0, 1)
		r.expectWhileBlocked(0, "unaligned 72623859790382856")
		assert.Equal(t, gate, r.saveNow(r.snapshots[0x0102030405060708]))
		assert.Equal(t, writer, r.saveNow(r.overtaken[1]))
	})
}

func TestEveryDamagedOrCutSnapshotIsAnError(t *testing.T) {
	gate, writer := goldenSnapshots(t)
	exchangetest.Local.Run(t, func(t *testing.T, tr exchangetest.Transport) {
		r := newBarrierRig(t, tr, exchangetest.NewSetup(2, 1))
		for _, side := range []struct {
			good    []byte
			restore func(io.Reader) error
		}{{gate, r.gate.Restore}, {writer, r.Writers[1].Restore}} {
			refuse := func(bad []byte, how string, at int) {
				require.ErrorIs(t, side.restore(bytes.NewReader(bad)), exchange.ErrBadSnapshot, "%s at byte %d", how, at)
			}
			for at := range side.good {
				refuse(side.good[:at], "cut", at)
				refuse(slices.Delete(slices.Clone(side.good), at, at+1), "one byte missing", at)
				for bit := range 8 {
					flipped := slices.Clone(side.good)
					flipped[at] ^= 1 << bit
					refuse(flipped, "bit flipped", at)
				}
			}
			require.NoError(t, side.restore(iotest.OneByteReader(bytes.NewReader(side.good))), "a failed restore changes nothing")
		}
		r.expect("one", "", "event mark", goldenSnapshotRecord, "two")
	})
}

// resealSnapshot gives an edited snapshot the right checksum.
func resealSnapshot(snapshot []byte) []byte {
	body := slices.Clone(snapshot[:max(0, len(snapshot)-4)])
	return binary.LittleEndian.AppendUint32(body, crc32.Checksum(body, crc32.MakeTable(crc32.Castagnoli)))
}

func TestSnapshotForSomethingElseIsNamed(t *testing.T) {
	gate, writer := goldenSnapshots(t)
	edited := func(at int, replacement ...byte) []byte {
		snapshot := slices.Clone(gate)
		copy(snapshot[at:], replacement)
		return resealSnapshot(snapshot)
	}
	const secondLength, firstFrame = 28, 36
	for want, snapshot := range map[string][]byte{
		`does not start with "HRSN"`:          edited(0, 'X'),
		"version 2, and this build reads 1":   edited(4, 2),
		"not saved by a gate":                 writer,
		"3 channels, and this gate has 2":     edited(16, 3),
		"cut short":                           edited(secondLength, binary.LittleEndian.AppendUint64(nil, math.MaxUint64)...),
		"channel 1: malformed record framing": edited(firstFrame+1, 0xff),
	} {
		_, g := exchangetest.Local.One(t, exchangetest.NewSetup(2, 1))
		err := g.Restore(bytes.NewReader(snapshot))
		require.ErrorIs(t, err, exchange.ErrBadSnapshot)
		require.ErrorContains(t, err, want)
	}
}

func TestSnapshotsCanShareAFile(t *testing.T) {
	gate, writer := goldenSnapshots(t)
	edge := exchangetest.Local.Connect(t, exchangetest.NewSetup(2, 1))
	file := bytes.NewBuffer(slices.Concat(gate, writer, []byte("state")))
	require.NoError(t, edge.Gates[0].Restore(file))
	require.NoError(t, edge.Writers[1].Restore(file))
	assert.Equal(t, "state", file.String())
}

func TestSnapshotStorageErrorsAreNotDamage(t *testing.T) {
	gate, _ := goldenSnapshots(t)
	errDisk := errors.New("disk on fire")
	w, g := exchangetest.Local.One(t, exchangetest.NewSetup(2, 1))
	for at := range gate {
		err := g.Restore(io.MultiReader(bytes.NewReader(gate[:at]), iotest.ErrReader(errDisk)))
		require.ErrorIs(t, err, errDisk)
		require.NotErrorIs(t, err, exchange.ErrBadSnapshot)
	}
	snapshot, err := w.Barrier(exchange.Barrier{ID: 1})
	require.NoError(t, err)
	pipe, broken := io.Pipe()
	pipe.CloseWithError(errDisk)
	require.ErrorIs(t, snapshot.Save(t.Context(), broken), errDisk)
	require.NoError(t, snapshot.Save(t.Context(), io.Discard), "it can be saved again")
}

func TestRestoreComesFirstAndOnce(t *testing.T) {
	gate, writer := goldenSnapshots(t)
	for name, use := range map[string]func(*exchange.Writer, *exchange.Gate){
		"restored": func(w *exchange.Writer, g *exchange.Gate) {
			require.NoError(t, errors.Join(w.Restore(bytes.NewReader(writer)), g.Restore(bytes.NewReader(gate))))
		},
		"written and read": func(w *exchange.Writer, g *exchange.Gate) {
			require.NoError(t, w.TryWrite(0, nil))
			_, _ = g.TryRead()
		},
		"barrier sent and awaited": func(w *exchange.Writer, g *exchange.Gate) {
			snapshot, _ := w.Barrier(exchange.Barrier{ID: 1})
			require.NoError(t, g.Await(t.Context(), snapshot.Done()))
		},
		"closed": func(w *exchange.Writer, g *exchange.Gate) { w.Close(); g.Close() },
	} {
		w, g := exchangetest.Local.One(t, exchangetest.NewSetup(2, 1))
		use(w, g)
		require.Error(t, w.Restore(bytes.NewReader(writer)), name)
		require.Error(t, g.Restore(bytes.NewReader(gate)), name)
	}
}

func TestWriterSnapshotWithoutTheGatesIsAnError(t *testing.T) {
	_, writer := goldenSnapshots(t)
	w, g := exchangetest.Local.One(t, exchangetest.NewSetup(1, 1))
	require.NoError(t, w.Restore(bytes.NewReader(writer)))
	_, err := g.TryRead()
	require.ErrorContains(t, err, "malformed record framing", "half a record must not pass for a whole one")
}

// FuzzSnapshot mends the checksum, to reach the code behind it.
func FuzzSnapshot(f *testing.F) {
	gate, writer := goldenSnapshots(f)
	f.Add(gate, writer)
	f.Fuzz(func(t *testing.T, gate, writer []byte) {
		edge := exchangetest.Local.Connect(t, goldenSnapshotSetup())
		for _, err := range []error{
			edge.Gates[0].Restore(bytes.NewReader(resealSnapshot(gate))),
			edge.Writers[1].Restore(bytes.NewReader(resealSnapshot(writer))),
		} {
			require.True(t, err == nil || errors.Is(err, exchange.ErrBadSnapshot), err)
		}
		require.NoError(t, errors.Join(edge.Writers[0].Finish(), edge.Writers[1].Finish()))
		for _, err := range edge.Gates[0].Records(exchangetest.Context(t)) {
			if err != nil {
				require.ErrorContains(t, err, "malformed record framing")
			}
		}
	})
}
