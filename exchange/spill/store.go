package spill

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"

	"go.uber.org/atomic"
)

// ErrClosed reports the use of a store or a reader that has been closed.
var ErrClosed = errors.New("spill store or reader is closed")

// A Store owns the files of blocking edges, and removes them when it is closed.
// Any number of stores and processes can share a folder. Its methods are safe for
// concurrent use.
type Store struct {
	bytes, written, read, lost, openFiles, turn atomic.Int64 // first, for 32-bit alignment

	readBuffers int
	folders     []*folder
	close       func() error

	mu         sync.Mutex
	closed     bool
	partitions map[*Partition]struct{}
	readers    map[*Reader]struct{}
}

// Open returns a store, after it has removed the files that crashed processes left in its folders.
func Open(config Config) (*Store, error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	s := &Store{readBuffers: config.ReadBuffers, partitions: map[*Partition]struct{}{}, readers: map[*Reader]struct{}{}}
	s.close = sync.OnceValue(s.shutDown)
	if len(config.Folders) == 0 {
		config.Folders = []string{os.TempDir()}
	}
	for _, path := range config.Folders {
		f, err := openFolder(path)
		if err != nil {
			return nil, errors.Join(fmt.Errorf("opening a spill folder: %w", err), s.Close())
		}
		s.folders = append(s.folders, f)
	}
	return s, nil
}

// create makes a file in the next folder that can take one.
func (s *Store) create() (*os.File, error) {
	var failures error
	for range s.folders {
		file, err := s.folders[(s.turn.Inc()-1)%int64(len(s.folders))].create()
		if err == nil {
			return file, nil
		}
		failures = errors.Join(failures, err)
	}
	return nil, failures
}

// Close closes every reader and removes every partition. It reports files that it could not remove.
func (s *Store) Close() error { return s.close() }

func (s *Store) shutDown() (err error) {
	s.mu.Lock()
	s.closed = true
	readers, partitions := slices.Collect(maps.Keys(s.readers)), slices.Collect(maps.Keys(s.partitions))
	s.mu.Unlock()
	for _, r := range readers {
		_ = r.Close()
	}
	for _, p := range partitions {
		_ = p.Remove() // its folder tries again, and reports it
	}
	for _, f := range s.folders {
		err = errors.Join(err, f.close())
	}
	return err
}

// whileOpen runs f under the lock, unless the store has closed.
func (s *Store) whileOpen(f func()) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return ErrClosed
	}
	f()
	return nil
}

// Stats is a snapshot of a store.
type Stats struct {
	// Partitions counts those that are being written or are complete, and Bytes is their data.
	Partitions int
	Bytes      int64
	// OpenFiles counts the partitions that are being written or read.
	OpenFiles int
	// BytesWritten and BytesRead count all that has gone to and come from files.
	BytesWritten, BytesRead int64
	// Lost counts the partitions whose file a reader found missing, cut or damaged.
	Lost int64
}

// Stats returns a snapshot.
func (s *Store) Stats() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	return Stats{
		Partitions: len(s.partitions), Bytes: s.bytes.Load(), OpenFiles: int(s.openFiles.Load()),
		BytesWritten: s.written.Load(), BytesRead: s.read.Load(), Lost: s.lost.Load(),
	}
}
