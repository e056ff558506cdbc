package main

import (
	_ "embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing/iotest"

	"github.com/headrace/headrace/restart"
)

//go:embed sample.txt
var sample string

// An input is a text that each attempt reads from its start.
type input struct {
	name     string
	size     int64 // if known
	isStream bool  // such as standard input or a pipe, which cannot be read again
	reader   func() (io.ReadCloser, error)
}

// open returns the text or, to fail, half of it and then an error.
func (in input) open(attempt int, fail bool) (io.ReadCloser, error) {
	if in.isStream && attempt > 1 {
		return nil, restart.Permanent(fmt.Errorf("%s cannot be read again", in.name))
	}
	r, err := in.reader()
	if err != nil || !fail {
		return r, restart.Permanent(err) // a restart would not bring a file back
	}
	return struct {
		io.Reader
		io.Closer
	}{io.MultiReader(io.LimitReader(r, in.size/2), iotest.ErrReader(errors.New("simulated failure"))), r}, nil
}

// findInputs lists what paths name. Inside a folder it takes the regular files, and follows no link.
func findInputs(paths []string, stdin io.Reader) (inputs []input, err error) {
	if len(paths) == 0 {
		return []input{stored("the built-in text", strings.NewReader(sample), int64(len(sample)))}, nil
	}
	for i, path := range paths {
		if path == "-" {
			if slices.Contains(paths[:i], path) {
				return nil, errors.New("standard input is named twice, and can be read only once")
			}
			reader := func() (io.ReadCloser, error) { return io.NopCloser(stdin), nil }
			inputs = append(inputs, input{name: "standard input", isStream: true, reader: reader})
			continue
		}
		info, err := os.Stat(path)
		if err != nil {
			return nil, err
		}
		if !info.IsDir() {
			inputs = append(inputs, file(path, info))
			continue
		}
		// The separator makes the walk enter a path that is itself a link.
		err = filepath.WalkDir(path+string(filepath.Separator), func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type().IsRegular() {
				if info, err = entry.Info(); err == nil {
					inputs = append(inputs, file(path, info))
				}
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return inputs, nil
}

func file(path string, info fs.FileInfo) input {
	return input{path, info.Size(), !info.Mode().IsRegular(), func() (io.ReadCloser, error) { return os.Open(path) }}
}

func stored(name string, text io.ReaderAt, size int64) input {
	reader := func() (io.ReadCloser, error) { return io.NopCloser(io.NewSectionReader(text, 0, size)), nil }
	return input{name: name, size: size, reader: reader}
}

// spool copies a stream to a temporary file, so that it can be read again.
func spool(stream input) (_ input, remove func(), err error) {
	r, err := stream.reader()
	if err != nil {
		return input{}, nil, err
	}
	defer r.Close()
	f, err := os.CreateTemp("", "wordcount")
	if err != nil {
		return input{}, nil, err
	}
	os.Remove(f.Name()) // where the system allows this, not even a kill leaves the file behind
	remove = func() { f.Close(); os.Remove(f.Name()) }
	size, err := io.Copy(f, r)
	if err != nil {
		remove()
		return input{}, nil, err
	}
	return stored(stream.name, f, size), remove, nil
}
