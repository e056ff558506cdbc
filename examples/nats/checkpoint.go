package main

import (
	"encoding/gob"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
)

// A checkpoint is the totals of all messages up to a position in the stream.
type checkpoint struct {
	ID       uint64
	Position position
	Totals   totals
}

// totals are by subject.
type totals map[string]total

type total struct{ Messages, Bytes int64 }

func (t totals) add(m message) {
	old := t[m.subject]
	t[m.subject] = total{old.Messages + 1, old.Bytes + int64(len(m.data))}
}

// A store is the file that holds the latest checkpoint.
type store string

// save replaces the file in one step, and returns once that is on the disk.
func (s store) save(c checkpoint) error {
	f, err := os.Create(string(s) + ".new")
	if err != nil {
		return err
	}
	if err := errors.Join(gob.NewEncoder(f).Encode(c), f.Sync(), f.Close()); err != nil {
		return err
	}
	if err := os.Rename(f.Name(), string(s)); err != nil {
		return err
	}
	if runtime.GOOS == "windows" { // which cannot sync a folder
		return nil
	}
	dir, err := os.Open(filepath.Dir(string(s)))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// load returns the latest checkpoint, or the zero one if there is none.
func (s store) load() (c checkpoint, err error) {
	f, err := os.Open(string(s))
	if errors.Is(err, fs.ErrNotExist) {
		return c, nil
	} else if err != nil {
		return c, err
	}
	defer f.Close()
	if err := gob.NewDecoder(f).Decode(&c); err != nil {
		return c, fmt.Errorf("reading %s: %w", s, err)
	}
	return c, nil
}
