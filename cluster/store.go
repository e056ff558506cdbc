package cluster

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"

	"github.com/headrace/headrace/cluster/internal/registry"
)

// A Store holds the files of one job's checkpoints, where every worker can reach them.
// Its methods are those of a checkpoint.Store, except for the head, which is in etcd.
//
// A file must be durable once its writer's Close has returned nil, and every worker
// must then find it with Open and List. [SharedFolder] is a Store, and package
// blobstore has one for S3 and its like.
type Store interface {
	Create(ctx context.Context, name string) (io.WriteCloser, error)
	Open(ctx context.Context, name string) (io.ReadCloser, error)
	List(ctx context.Context) ([]string, error)
	Remove(ctx context.Context, name string) error
}

// fencedStore is a checkpoint.Store whose head only the leader can set.
type fencedStore struct {
	Store
	head *registry.Cell
}

func (s fencedStore) Head(ctx context.Context) ([]byte, error)       { return s.head.Get(ctx) }
func (s fencedStore) SetHead(ctx context.Context, head []byte) error { return s.head.Set(ctx, head) }

// filesOnly is the checkpoint.Store of tasks, which have no business with the head.
type filesOnly struct{ Store }

func (filesOnly) Head(context.Context) ([]byte, error)  { return nil, errors.ErrUnsupported }
func (filesOnly) SetHead(context.Context, []byte) error { return errors.ErrUnsupported }

// SharedFolder is the path of a folder that all the workers see, because they run on
// one machine or mount it. The folder must exist, so that a missing mount is an error.
type SharedFolder string

// Create implements [Store].
func (f SharedFolder) Create(ctx context.Context, name string) (io.WriteCloser, error) {
	file, err := os.OpenFile(filepath.Join(string(f), name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return nil, err
	}
	return sharedFile{file, ctx}, nil
}

// Open implements [Store].
func (f SharedFolder) Open(_ context.Context, name string) (io.ReadCloser, error) {
	return os.OpenInRoot(string(f), name)
}

// List implements [Store].
func (f SharedFolder) List(context.Context) ([]string, error) {
	folder, err := os.Open(string(f))
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	return folder.Readdirnames(0)
}

// Remove implements [Store].
func (f SharedFolder) Remove(_ context.Context, name string) error {
	if err := os.Remove(filepath.Join(string(f), name)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

type sharedFile struct {
	*os.File
	ctx context.Context
}

// Close syncs the file's name too, as the head is set elsewhere.
func (f sharedFile) Close() error {
	if err := context.Cause(f.ctx); err != nil {
		return errors.Join(err, f.File.Close())
	}
	if err := errors.Join(f.Sync(), f.File.Close()); err != nil || runtime.GOOS == "windows" {
		return err
	}
	folder, err := os.Open(filepath.Dir(f.Name()))
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}
