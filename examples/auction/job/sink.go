package job

import (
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
	var lines []byte
	var written int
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
	if runtime.GOOS == "windows" {
		return nil
	}
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}
