package checkpoint

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/restart"
)

// checkpointOf saves a state of the given size for each task.
func checkpointOf(t *testing.T, store Store, graph *failover.Graph, id uint64, size int) *Checkpoint {
	c := &Checkpoint{ID: id, Edges: edgesOf(graph)}
	for task := range failover.Task(graph.NumTasks()) {
		s := TaskState{Attempt: 1, Barrier: id}
		s.Operator, s.Index = graph.Locate(task)
		require.NoError(t, s.Save(t.Context(), store, copyOf(noise(size, id, task))))
		c.Tasks = append(c.Tasks, s)
	}
	return c
}

func openFolder(t *testing.T, path string) *Folder {
	folder, err := OpenFolder(path)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, folder.Close()) })
	return folder
}

// filled returns a store with checkpoints 1 and 2 of "a1 * b1", whose states are files.
func filled(t *testing.T) (*Folder, map[string]*memFile, *Checkpoint) {
	disk, graph := newMemDisk(), chain(t, "a1 * b1")
	store := &Folder{disk: disk}
	archive, c, err := OpenArchive(t.Context(), store, graph, DefaultConfig())
	require.NoError(t, err)
	require.Nil(t, c)
	for id := range uint64(2) {
		c = checkpointOf(t, store, graph, id+1, 2*blockSize+5)
		require.NoError(t, archive.Save(t.Context(), c))
	}
	return store, disk.names, c
}

// resume opens a store and reads every state, as a job does.
func resume(t *testing.T, store Store, graph string) (*Checkpoint, error) {
	_, latest, err := OpenArchive(t.Context(), store, chain(t, graph), DefaultConfig())
	for i := 0; err == nil && latest != nil && i < len(latest.Tasks); i++ {
		_, err = load(t, store, latest.Tasks[i].State)
	}
	return latest, err
}

func TestBlobsOfEverySizeComeBack(t *testing.T) {
	store := openFolder(t, t.TempDir())
	for _, size := range []int{0, 1, MaxInline - 1, MaxInline, MaxInline + 1, 2 * blockSize, 3*blockSize + 7} {
		for _, piece := range []int{1000, 1 << 20} {
			data, s := noise(size), TaskState{Operator: "../a b/ü"}
			require.NoError(t, s.Save(t.Context(), store, func(w io.Writer) error {
				for part := range slices.Chunk(data, piece) {
					_, _ = w.Write(part)
				}
				return nil
			}))
			assert.Equal(t, size > MaxInline, isOurs(s.State.File))
			assert.EqualValues(t, size, s.State.Size())
			r, err := sent(t, s).State.Open(t.Context(), store)
			require.NoError(t, err)
			require.NoError(t, errors.Join(iotest.TestReader(r, data), r.Close()))
		}
	}
}

func TestSaveFailsThoughTheTaskDropsTheError(t *testing.T) {
	disk := newMemDisk()
	writes := 0
	disk.failWith(func(operation string) error {
		if operation == "write" {
			writes++
		}
		return map[bool]error{true: errBoom}[operation == "write" && writes == 1]
	})
	var s TaskState
	assert.ErrorIs(t, s.Save(t.Context(), &Folder{disk: disk}, func(w io.Writer) error {
		_, _ = w.Write(noise(3 * blockSize))
		return nil
	}), errBoom)
}

func TestCancellationStopsAStream(t *testing.T) {
	store, _, c := filled(t)
	ctx, cancel := context.WithCancel(t.Context())
	r, err := c.Tasks[0].State.Open(ctx, store)
	require.NoError(t, err)
	cancel()
	_, err = io.ReadAll(r)
	assert.ErrorIs(t, err, context.Canceled)
	assert.ErrorIs(t, new(TaskState).Save(ctx, store, copyOf(noise(2*blockSize))), context.Canceled)
}

func TestAnyDamageToTheLatestCheckpointIsAnError(t *testing.T) {
	for name, damage := range map[string]func(files map[string]*memFile, name, other string){
		"removed":    func(files map[string]*memFile, name, _ string) { delete(files, name) },
		"emptied":    func(files map[string]*memFile, name, _ string) { files[name].data = nil },
		"cut":        func(files map[string]*memFile, name, _ string) { f := files[name]; f.data = f.data[:len(f.data)-1] },
		"first byte": func(files map[string]*memFile, name, _ string) { files[name].data[0]++ },
		"last byte":  func(files map[string]*memFile, name, _ string) { f := files[name]; f.data[len(f.data)-1]++ },
		"mixed up":   func(files map[string]*memFile, name, other string) { files[name] = files[other] },
	} {
		for victim := range 3 {
			store, files, c := filled(t)
			names := slices.Sorted(maps.Keys(files))
			manifest := names[slices.IndexFunc(names, func(name string) bool { return strings.HasPrefix(name, "2-") })]
			file := []string{headName, manifest, c.Tasks[1].State.File}[victim]
			damage(files, file, c.Tasks[0].State.File)
			before := len(files)

			_, err := resume(t, store, "a1 * b1")
			require.ErrorIs(t, err, ErrDamaged, "%s: %s", file, name)
			assert.ErrorContains(t, err, file)
			assert.True(t, restart.IsPermanent(err))
			assert.Len(t, files, before, "nothing is cleared")
		}
	}
}

func TestNoDamagedByteIsHandedOut(t *testing.T) {
	store, files, c := filled(t)
	blob := c.Tasks[0].State
	files[blob.File].data[blockSize+sumSize+9]++
	got, err := load(t, store, blob)
	assert.ErrorContains(t, err, "wrong checksum in block 1")
	assert.Len(t, got, blockSize)
}

type brokenReads struct{ Store }

func (brokenReads) Open(context.Context, string) (io.ReadCloser, error) {
	return io.NopCloser(iotest.ErrReader(io.ErrUnexpectedEOF)), nil
}

func TestBrokenConnectionIsNoDamage(t *testing.T) {
	store, _, _ := filled(t)
	_, err := resume(t, brokenReads{store}, "a1 * b1")
	assert.ErrorIs(t, err, io.ErrUnexpectedEOF)
	assert.False(t, restart.IsPermanent(err))
}

func TestSteppingBackTakesARevert(t *testing.T) {
	store, files, c := filled(t)
	delete(files, c.Tasks[0].State.File)
	_, err := resume(t, store, "a1 * b1")
	assert.ErrorContains(t, err, "checkpoint.Revert can go back to one of [1]")
	assert.ErrorIs(t, Revert(t.Context(), store, 2), ErrDamaged)
	assert.EqualError(t, Revert(t.Context(), store, 7), "checkpoint 7 is not kept, want one of [2 1]")

	require.NoError(t, Revert(t.Context(), store, 1))
	latest, err := resume(t, store, "a1 * b1")
	require.NoError(t, err)
	assert.Equal(t, []uint64{3, 1}, []uint64{latest.ID, latest.Tasks[0].Barrier})
	assert.Len(t, files, 4)
}

func TestDamageToAnOlderCheckpointDoesNotMatter(t *testing.T) {
	store, files, _ := filled(t)
	maps.DeleteFunc(files, func(name string, _ *memFile) bool { return strings.HasPrefix(name, "1-") })
	latest, err := resume(t, store, "a1 * b1")
	require.NoError(t, err)
	assert.EqualValues(t, 2, latest.ID)
}

func TestCheckpointOfAnotherGraphIsRefused(t *testing.T) {
	store, _, _ := filled(t)
	for graph, want := range map[string]string{
		"a1 * c1": `has no operator "c"`,
		"a1":      `also has the operators ["b"]`,
		"a1 = b1": `with the edges [{"a" "b" "all-to-all" "pipelined"}] and not [{"a" "b" "pointwise" "pipelined"}]`,
		"a1 | b1": "blocking",
		"b1 * a1": "with the edges",
	} {
		_, err := resume(t, store, graph)
		assert.ErrorIs(t, err, ErrMismatch)
		assert.ErrorContains(t, err, want)
	}
	_, err := resume(t, store, "a3 * b2")
	assert.NoError(t, err)
}

func TestLaterFormatIsRefused(t *testing.T) {
	store := memStore()
	sealed, _ := seal([]byte(`{"checkpoints":"other","format":2}`), firstSum(headName))
	require.NoError(t, store.SetHead(t.Context(), sealed))
	_, err := resume(t, store, "a1")
	assert.ErrorContains(t, err, "the store has format 2, and this version of Headrace reads up to 1")
}

func TestBadArgumentsAreNamed(t *testing.T) {
	var b failover.Builder
	b.Operator("\xff", 1)
	graph, err := b.Build()
	require.NoError(t, err)
	_, _, err = OpenArchive(t.Context(), memStore(), graph, Config{Interval: -1, Pause: -1, Tolerated: -1, Mode: 9, OvertakeAfter: 1})
	for want := range strings.FieldsSeq("UTF-8 Interval Pause Timeout Tolerated Mode OvertakeAfter Keep") {
		assert.ErrorContains(t, err, want)
	}
	_, err = NewTracker(nil, DefaultConfig(), nil)
	assert.ErrorContains(t, err, "no graph")
}

// fenced is a store as one of several leaders sees it. It can freeze before it lists.
type fenced struct {
	Store
	deposed    bool
	beforeList func()
}

func (f *fenced) SetHead(ctx context.Context, head []byte) error {
	if f.deposed {
		return errBoom
	}
	return f.Store.SetHead(ctx, head)
}

func (f *fenced) List(ctx context.Context) ([]string, error) {
	if f.beforeList != nil {
		f.beforeList()
	}
	return f.Store.List(ctx)
}

func TestLeaderThatWakesUpHarmsNothing(t *testing.T) {
	for _, freezesAt := range []string{"open", "sweep"} {
		ctx, graph := t.Context(), chain(t, "a1 * b1")
		shared, _, _ := filled(t)
		var successor *Archive
		var unsaved *Checkpoint
		old := &fenced{Store: shared}
		freeze := func() {
			old.deposed = true
			var err error
			successor, _, err = OpenArchive(ctx, shared, chain(t, "a2 * b2"), DefaultConfig())
			require.NoError(t, err)
			unsaved = &Checkpoint{ID: 3, Edges: edgesOf(graph)}
			for _, s := range []TaskState{{Operator: "a"}, {Operator: "a", Index: 1}, {Operator: "b"}, {Operator: "b", Index: 1}} {
				s.Attempt, s.Barrier = successor.Attempts()+1, 3
				require.NoError(t, s.Save(ctx, shared, copyOf(noise(MaxInline+1))))
				unsaved.Tasks = append(unsaved.Tasks, s)
			}
		}
		if freezesAt == "open" {
			old.beforeList = freeze
			_, _, err := OpenArchive(ctx, old, graph, DefaultConfig())
			require.ErrorIs(t, err, errBoom)
		} else {
			archive, latest, err := OpenArchive(ctx, old, graph, DefaultConfig())
			require.NoError(t, err)
			tracker, err := NewTracker(graph, DefaultConfig(), latest)
			require.NoError(t, err)
			_, err = tracker.Begin(0, 2)
			require.NoError(t, errors.Join(err, archive.Reserve(ctx, 2)))
			tracker.lastID = 50 // of checkpoints that failed
			old.beforeList = freeze
			require.NoError(t, archive.Sweep(ctx, tracker.horizon()))
			require.ErrorIs(t, archive.Save(ctx, checkpointOf(t, old, graph, 3, MaxInline+1)), errBoom)
		}
		require.NoError(t, successor.Save(ctx, unsaved))
		latest, err := resume(t, shared, "a2 * b2")
		require.NoError(t, err)
		assert.Equal(t, unsaved, latest)
	}
}

func TestFolderServesOneRunAndSparesOtherFiles(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new", "folder")
	first := openFolder(t, path)
	_, err := OpenFolder(path)
	assert.ErrorIs(t, err, ErrLocked)
	require.NoError(t, first.Close())
	assert.Error(t, first.SetHead(t.Context(), nil))

	require.NoError(t, errors.Join(os.Mkdir(filepath.Join(path, "out"), 0o700), os.WriteFile(filepath.Join(path, "my.state"), nil, 0o600)))
	second := openFolder(t, path)
	_, err = resume(t, second, "a1")
	require.NoError(t, err)
	names, err := second.List(t.Context())
	require.NoError(t, err)
	assert.ElementsMatch(t, []string{"head", "lock", "my.state", "out"}, names)
	assert.NoError(t, second.Remove(t.Context(), "absent"))

	_, err = OpenFolder(filepath.Join(path, "my.state"))
	assert.ErrorContains(t, err, "my.state")
}

var makeGolden = flag.String("golden", "", "make a golden folder at this path, for a new version of the format")

// goldenJob has a lane that has finished, and one with a large state and records in flight.
func goldenJob(t *testing.T, store Store) *Checkpoint {
	c := &Checkpoint{ID: 8, Edges: edgesOf(chain(t, "a2 = b2")), Tasks: []TaskState{
		{Operator: "a", Attempt: 1, Barrier: 5, Finished: true, State: Blob{Data: []byte("done")}},
		{Operator: "a", Index: 1, Attempt: 3, Barrier: 8},
		{Operator: "b", Attempt: 1, Barrier: 5, Finished: true},
		{Operator: "b", Index: 1, Attempt: 3, Barrier: 8, InFlight: map[string]Blob{"in": {Data: []byte("a snapshot")}}},
	}}
	require.NoError(t, c.Tasks[1].Save(t.Context(), store, copyOf(goldenState)))
	return c
}

var goldenState = bytes.Repeat([]byte("headrace"), 8200)

func TestGoldenFolder(t *testing.T) {
	ctx, graph := t.Context(), chain(t, "a2 = b2")
	if *makeGolden != "" {
		store := openFolder(t, *makeGolden)
		archive, _, err := OpenArchive(ctx, store, graph, DefaultConfig())
		require.NoError(t, err)
		require.NoError(t, errors.Join(archive.Reserve(ctx, 4), archive.Save(ctx, goldenJob(t, store))))
	}
	path := t.TempDir()
	require.NoError(t, os.CopyFS(path, os.DirFS("testdata/v1")))
	store := openFolder(t, path)
	archive, latest, err := OpenArchive(ctx, store, graph, DefaultConfig())
	require.NoError(t, err)
	assert.Equal(t, 4, archive.Attempts())
	stored := latest.Tasks[1].State
	state, err := load(t, store, stored)
	require.NoError(t, err)
	assert.True(t, bytes.Equal(goldenState, state))

	// But for the random part of their names, the same files are written today.
	again := memStore()
	want := goldenJob(t, again)
	assert.Equal(t, stored.File[:23], want.Tasks[1].State.File[:23])
	want.Tasks[1].State.File = stored.File
	assert.Equal(t, want, latest)
	manifest := archive.head.Checkpoints[0].Manifest.File
	for name, write := range map[string]func(io.Writer) error{stored.File: copyOf(goldenState), manifest: want.encode} {
		_, err := writeBlob(ctx, store, func() string { return name }, false, write)
		require.NoError(t, err)
	}
	for _, name := range []string{headName, manifest, stored.File} {
		golden, err := os.ReadFile(filepath.Join("testdata/v1", name))
		require.NoError(t, err)
		written, err := os.ReadFile(filepath.Join(path, name))
		require.NoError(t, err)
		assert.True(t, bytes.Equal(golden, written), name)
	}
}
