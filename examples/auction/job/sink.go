package job

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/headrace/headrace/dataflow"
)

// A sink writes a file to its folder "staged" at each checkpoint, and moves it to "out"
// when that is durable. A name has the task and the attempt, and so is never used twice.
type sink string

const nameFormat = "%d-%d-%d.txt"

func (s sink) path(folder, name string) string { return filepath.Join(string(s), folder, name) }

func (s sink) write(ctx context.Context, t *dataflow.Task) error {
	if err := errors.Join(os.MkdirAll(s.path("staged", ""), 0o750), os.MkdirAll(s.path("out", ""), 0o750), sync(string(s))); err != nil {
		return err
	}
	files, _ := os.ReadDir(s.path("staged", "")) // what cannot be cleared now does no harm
	for _, f := range files {
		var index, attempt int
		_, err := fmt.Sscanf(f.Name(), nameFormat, &index, &attempt, new(int))
		if err == nil && index%t.Parallelism == t.Index && attempt < t.Attempt && !slices.Contains(t.Staged(), f.Name()) {
			os.Remove(s.path("staged", f.Name()))
		}
	}
	lines, written := []byte{}, 0
	t.Handle(dataflow.Handlers{Checkpoint: func() error {
		if len(lines) == 0 {
			return nil
		}
		name, text := fmt.Sprintf(nameFormat, t.Index, t.Attempt, written), lines
		lines, written = nil, written+1
		t.Stage(name)
		return errors.Join(os.WriteFile(s.path("staged", name), text, 0o600), sync(s.path("staged", name)), sync(s.path("staged", "")))
	}})
	for line, err := range t.Records(ctx) {
		if err != nil {
			return err
		}
		lines = append(lines, line...)
	}
	return nil
}

// publish is safe when it runs late, twice, or in two processes at once: only one rename finds the file.
func (s sink) publish(_ context.Context, _ *dataflow.Task, name string) error {
	err := os.Rename(s.path("staged", name), s.path("out", name))
	if errors.Is(err, fs.ErrNotExist) {
		_, err = os.Stat(s.path("out", name))
	}
	return errors.Join(err, sync(s.path("out", "")))
}

// sync makes a file or a folder durable, except on Windows, where it cannot be done this way.
func sync(path string) error {
	f, err := os.Open(path)
	if err == nil && runtime.GOOS != "windows" {
		err = f.Sync()
	}
	return cmp.Or(err, f.Close())
}

// Check compares the output in dir with that of a plain loop.
func Check(dir string, events int64) error {
	all := windows{}
	for n := range events {
		if e := eventAt(n); e.Price >= minPrice {
			e.Category = eventAt(e.Auction).Category
			all.add(e)
		}
	}
	var got [][]byte
	files, err := os.ReadDir(filepath.Join(dir, "out"))
	for i := 0; err == nil && i < len(files); i++ {
		var text []byte
		text, err = os.ReadFile(filepath.Join(dir, "out", files[i].Name()))
		got = slices.AppendSeq(got, bytes.Lines(text))
	}
	want := slices.SortedFunc(slices.Values(all.close(events+windowLength)), bytes.Compare)
	if slices.SortFunc(got, bytes.Compare); err == nil && !slices.EqualFunc(got, want, bytes.Equal) {
		err = fmt.Errorf("the %d lines of output are not the %d that %d events give", len(got), len(want), events)
	}
	return err
}
