package dataflow

import (
	"bytes"
	"context"
	"io"
	"io/fs"
	"maps"
	"slices"
	"sync"
)

// A memoryStore is a checkpoint.Store that lasts for one run.
type memoryStore struct {
	mu    sync.Mutex
	files map[string]*memoryFile
	head  []byte
}

// A memoryFile is read only after it has been closed.
type memoryFile struct{ bytes.Buffer }

func (*memoryFile) Close() error { return nil }

func newMemoryStore() *memoryStore { return &memoryStore{files: map[string]*memoryFile{}} }

func (s *memoryStore) Create(_ context.Context, name string) (io.WriteCloser, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.files[name] = new(memoryFile)
	return s.files[name], nil
}

func (s *memoryStore) Open(_ context.Context, name string) (io.ReadCloser, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.files[name] == nil {
		return nil, fs.ErrNotExist
	}
	return io.NopCloser(bytes.NewReader(s.files[name].Bytes())), nil
}

func (s *memoryStore) List(context.Context) ([]string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.files)), nil
}

func (s *memoryStore) Remove(_ context.Context, name string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.files, name)
	return nil
}

func (s *memoryStore) Head(context.Context) ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.head == nil {
		return nil, fs.ErrNotExist
	}
	return slices.Clone(s.head), nil
}

func (s *memoryStore) SetHead(_ context.Context, head []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.head = slices.Clone(head)
	return nil
}
