package checkpoint

import (
	"context"
	"io"
)

// A Store holds the checkpoints of one job: files that never change once they are
// written, and one small value, the head, which says which of them count. Only the
// head is ever replaced, so the files can lie in a blob store that has no rename.
// Checksums, retention and clearing up are done on top of it.
//
// Its methods must be safe for concurrent use. Names are short, and have only ASCII
// letters, digits, hyphens and a dot.
type Store interface {
	// Create starts a file, under a name that has never been used. If the writer's
	// Close succeeds, the file is whole, and a later SetHead can count on it. If ctx
	// ends first, any part of the file may be left.
	Create(ctx context.Context, name string) (io.WriteCloser, error)
	// Open reads a file. It fails with [io/fs.ErrNotExist] only if there is none.
	Open(ctx context.Context, name string) (io.ReadCloser, error)
	// List returns the names of all the files, and may return others too.
	List(ctx context.Context) ([]string, error)
	// Remove deletes a file. It is no error if there is none.
	Remove(ctx context.Context, name string) error

	// Head returns the head, or fails with [io/fs.ErrNotExist] if none was ever set.
	Head(ctx context.Context) ([]byte, error)
	// SetHead replaces the head, at once and durably, and borrows it. No crash may
	// leave the new head without the files that were closed before the call.
	//
	// This is what completes a checkpoint, so it must fail once another run has taken
	// the store over. A call that fails may still take effect, but never after a
	// later one has succeeded.
	SetHead(ctx context.Context, head []byte) error
}
