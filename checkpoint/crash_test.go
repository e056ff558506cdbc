package checkpoint

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// A run is stopped at each of its file operations in turn. Whatever then becomes of
// the data that was not synced, the next finds all that was committed.
func TestCrashAtEachFileOperation(t *testing.T) {
	operations := 0
	whole := newCrashRig(t, 0)
	whole.disk.failWith(func(string) error { operations++; return nil })
	require.NoError(t, whole.run(4))
	require.Greater(t, operations, 80)

	for stop := range operations {
		for seed := range uint64(8) {
			r := newCrashRig(t, uint64(stop)<<8|seed)
			r.crashAfter(stop, seed%4 == 3)
			if err := r.run(4); !errors.Is(err, errCrashed) {
				require.NoError(t, err, r.name)
			}
			if seed%2 == 1 { // only the process died, and the power goes during the next run
				r.crashAfter(r.random.IntN(25), false)
				require.ErrorIs(t, r.run(2), errCrashed, r.name)
			}
			r.disk.losePower(r.random, []float64{0, 0.5, 0.5, 1}[seed/2])
			r.disk.failWith(nil)
			require.NoError(t, r.run(0), r.name)
			r.checkNothingIsLeft()
		}
	}
}

// crashRig runs a job with one small state and one large, and remembers what it was promised.
type crashRig struct {
	t         *testing.T
	name      string
	random    *rand.Rand
	disk      *memDisk
	archive   *Archive
	committed uint64
	attempt   int
	stubborn  bool // errors do not end the run
}

func newCrashRig(t *testing.T, seed uint64) *crashRig {
	return &crashRig{t: t, name: fmt.Sprintf("seed %#x", seed), random: rand.New(rand.NewPCG(seed, 0)), disk: newMemDisk()}
}

// crashAfter lets so many operations succeed. If once is true, only the next one fails.
func (r *crashRig) crashAfter(operations int, once bool) {
	r.stubborn = once
	r.disk.failWith(func(string) error {
		if operations--; operations == -1 || operations < 0 && !once {
			return errCrashed
		}
		return nil
	})
}

var crashNoise = noise(MaxInline + 100)

func crashState(s TaskState) []byte {
	return append(fmt.Append(nil, s.Attempt, s.Barrier), crashNoise[:len(crashNoise)*s.Index]...)
}

func (r *crashRig) run(checkpoints int) error {
	ctx, graph, store := r.t.Context(), chain(r.t, "a2 * b1"), &Folder{disk: r.disk}
	config := DefaultConfig()
	config.Keep = 2
	archive, latest, err := OpenArchive(ctx, store, graph, config)
	if err != nil {
		return err
	}
	r.archive = archive
	require.GreaterOrEqual(r.t, archive.Attempts(), r.attempt, r.name)
	if err := r.checkResumes(store, latest); err != nil {
		return err
	}
	attempt := archive.Attempts() + 1
	if err := archive.Reserve(ctx, attempt); err != nil {
		return err
	}
	r.attempt = attempt
	tracker, err := NewTracker(graph, config, latest)
	require.NoError(r.t, err)
	_, err = tracker.Begin(0, attempt)
	require.NoError(r.t, err)

	now := epoch
	for range checkpoints {
		now = now.Add(retryDelay)
		id := tracker.Request()
		var failures []error
		for turn := range 3 {
			d := tracker.Decide(now)
			if d.Sweep != nil {
				failures = append(failures, archive.Sweep(ctx, d.Sweep))
			}
			if d.Save != nil {
				outcome := archive.Save(ctx, d.Save)
				failures = append(failures, outcome, tracker.Saved(now, outcome))
			}
			if i := slices.IndexFunc(d.Orders, func(o Order) bool { return o.Kind == Commit }); i >= 0 {
				r.committed = d.Orders[i].ID
			}
			if turn == 0 {
				failures = append(failures, r.report(store, tracker, id))
			}
		}
		if err := errors.Join(failures...); err != nil && !r.stubborn {
			return err
		}
	}
	return nil
}

func (r *crashRig) report(store Store, tracker *Tracker, id uint64) error {
	for _, s := range []TaskState{{Operator: "a"}, {Operator: "a", Index: 1}, {Operator: "b"}} {
		s.Attempt, s.Barrier = r.attempt, id
		if err := s.Save(r.t.Context(), store, copyOf(crashState(s))); err != nil {
			return errors.Join(err, tracker.Tell(epoch, Report{s, err.Error()}))
		}
		require.NoError(r.t, tracker.Tell(epoch, Report{TaskState: s}))
	}
	return nil
}

// checkResumes counts what it finds as committed, as a run repeats those commits.
func (r *crashRig) checkResumes(store Store, latest *Checkpoint) error {
	if latest == nil {
		require.Zero(r.t, r.committed, "%s: a fresh start", r.name)
		return nil
	}
	require.GreaterOrEqual(r.t, latest.Tasks[0].Barrier, r.committed, "%s: a step back", r.name)
	r.committed = latest.Tasks[0].Barrier
	for _, s := range latest.Tasks {
		state, err := load(r.t, store, s.State)
		if err != nil {
			return err
		}
		require.True(r.t, bytes.Equal(crashState(s), state), r.name)
	}
	return nil
}

func (r *crashRig) checkNothingIsLeft() {
	kept := len(r.archive.head.Checkpoints)
	require.LessOrEqual(r.t, kept, 2, r.name)
	needed := map[string]bool{headName: true}
	for _, files := range r.archive.needs {
		for _, name := range files {
			needed[name] = true
		}
	}
	require.Len(r.t, r.disk.names, len(needed), r.name)
	require.LessOrEqual(r.t, len(needed), 1+2*kept, r.name)
}

func TestSyncsDoNotDependOnTheTasks(t *testing.T) {
	for _, text := range []string{"a1", "a9 * b9 * c9", "a9 = b9"} {
		disk, graph := newMemDisk(), chain(t, text)
		store := &Folder{disk: disk}
		archive, _, err := OpenArchive(t.Context(), store, graph, DefaultConfig())
		require.NoError(t, err)
		counts := map[string]int{}
		disk.failWith(func(operation string) error { counts[operation]++; return nil })
		require.NoError(t, archive.Save(t.Context(), checkpointOf(t, store, graph, 1, MaxInline)))
		require.Equal(t, []int{2, 2}, []int{counts["sync file"], counts["sync folder"]})
	}
}
