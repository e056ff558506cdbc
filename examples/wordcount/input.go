package main

import (
	"bufio"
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

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/headrace/headrace/restart"
)

//go:embed sample.txt
var sample string

// An input is a text that each attempt reads from its start.
type input struct {
	name     string
	isStream bool // such as standard input or a pipe, which cannot be read again
	reader   func() (io.ReadCloser, error)
}

// open returns the text or, to fail, at most its first MiB and then an error.
func (in input) open(attempt int, fail bool) (io.ReadCloser, error) {
	if in.isStream && attempt > 1 {
		return nil, restart.Permanent(fmt.Errorf("%s cannot be read again", in.name))
	}
	r, err := in.reader()
	if err != nil {
		return nil, restart.Permanent(err) // a restart would not bring a file back
	}
	// A byte-order mark says how to decode the text. Without one, the bytes stay as they are.
	var text io.Reader = transform.NewReader(bufio.NewReaderSize(r, readSize), unicode.BOMOverride(transform.Nop))
	if fail {
		text = io.MultiReader(io.LimitReader(text, 1<<20), iotest.ErrReader(errors.New("simulated failure")))
	}
	return struct {
		io.Reader
		io.Closer
	}{text, r}, nil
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
			inputs = append(inputs, standardInput(stdin))
			continue
		}
		info, err := os.Stat(path)
		if err != nil {
			return nil, err
		}
		if !info.IsDir() {
			inputs = append(inputs, file(path, info.Mode()))
			continue
		}
		// The separator makes the walk enter a path that is itself a link.
		err = filepath.WalkDir(path+string(filepath.Separator), func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type().IsRegular() {
				inputs = append(inputs, file(path, entry.Type()))
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return inputs, nil
}

func file(path string, mode fs.FileMode) input {
	return input{path, !mode.IsRegular(), func() (io.ReadCloser, error) { return os.Open(path) }}
}

// standardInput goes through a pipe, because closing it would not end a blocked read.
func standardInput(stdin io.Reader) input {
	return input{"standard input", true, func() (io.ReadCloser, error) {
		r, w := io.Pipe()
		go func() {
			_, err := io.Copy(w, stdin)
			w.CloseWithError(err)
		}()
		return r, nil
	}}
}

func stored(name string, text io.ReaderAt, size int64) input {
	reader := func() (io.ReadCloser, error) { return io.NopCloser(io.NewSectionReader(text, 0, size)), nil }
	return input{name: name, reader: reader}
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
