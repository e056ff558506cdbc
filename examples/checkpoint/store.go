package main

import (
	"encoding/gob"
	"errors"
	"fmt"
	"io/fs"
	"os"
)

// A checkpoint is all that a job needs to resume.
type checkpoint struct {
	ID    uint64
	Parts map[string]part // by task
}

// A part is one task's state, and the saved snapshots of its gate and writer.
type part struct{ State, Gate, Writer []byte }

func (c checkpoint) size() (bytes int) {
	for _, p := range c.Parts {
		bytes += len(p.State) + len(p.Gate) + len(p.Writer)
	}
	return bytes
}

// A store keeps the latest checkpoint in a file.
type store struct{ path string }

// save replaces the file in one step, so a crash leaves the old checkpoint or the new.
func (s store) save(c checkpoint) error {
	f, err := os.Create(s.path + ".new")
	if err != nil {
		return err
	}
	if err := errors.Join(gob.NewEncoder(f).Encode(c), f.Sync(), f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), s.path)
}

// load returns the latest checkpoint, or the zero one if there is none.
func (s store) load() (c checkpoint, err error) {
	f, err := os.Open(s.path)
	if errors.Is(err, fs.ErrNotExist) {
		return c, nil
	} else if err != nil {
		return c, err
	}
	defer f.Close()
	if err := gob.NewDecoder(f).Decode(&c); err != nil {
		return c, fmt.Errorf("reading %s: %w", s.path, err)
	}
	return c, nil
}
