package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"sync"

	"github.com/gofrs/flock"

	"github.com/headrace/headrace/internal/localpath"
)

const (
	headName     = "head"
	nextHeadName = "head.next"
	lockName     = "lock"
)

// A Folder is a [Store] in a folder of a local disk. It leaves other files there alone.
type Folder struct {
	disk disk

	mu sync.Mutex // one SetHead at a time, and none after the lock is given up
}

// disk is one folder, as far as a Folder uses it. A test's can crash.
type disk interface {
	io.Closer
	create(name string) (syncedFile, error) // or truncate
	open(name string) (io.ReadCloser, error)
	list() ([]string, error)
	remove(name string) error
	rename(from, to string) error
	sync() error // makes the folder's entries durable
}

type syncedFile interface {
	io.WriteCloser
	Sync() error
}

// OpenFolder makes the folder if need be, and locks it until it is closed or the
// process ends. It fails with [ErrLocked] if another run has.
func OpenFolder(path string) (*Folder, error) {
	if err := localpath.Check("the checkpoint folder", path); err != nil {
		return nil, err
	}
	d, err := openDisk(path)
	if err != nil {
		return nil, fmt.Errorf("checkpoint folder %q: %w", path, err)
	}
	return &Folder{disk: d}, nil
}

// Close unlocks the folder. Nothing can be stored in it afterwards.
func (f *Folder) Close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.disk.Close()
}

// Create implements [Store].
func (f *Folder) Create(ctx context.Context, name string) (io.WriteCloser, error) {
	file, err := f.disk.create(name)
	if err != nil {
		return nil, err
	}
	return &folderFile{file, ctx}, nil
}

type folderFile struct {
	syncedFile
	ctx context.Context
}

func (f *folderFile) Close() error {
	err := context.Cause(f.ctx)
	if err == nil {
		err = f.Sync()
	}
	return errors.Join(err, f.syncedFile.Close())
}

// Open implements [Store].
func (f *Folder) Open(_ context.Context, name string) (io.ReadCloser, error) {
	return f.disk.open(name)
}

// List implements [Store].
func (f *Folder) List(context.Context) ([]string, error) { return f.disk.list() }

// Remove implements [Store].
func (f *Folder) Remove(_ context.Context, name string) error {
	if err := f.disk.remove(name); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Head implements [Store].
func (f *Folder) Head(context.Context) ([]byte, error) {
	file, err := f.disk.open(headName)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, blockSize))
}

// SetHead implements [Store].
func (f *Folder) SetHead(ctx context.Context, head []byte) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	file, err := f.Create(ctx, nextHeadName)
	if err != nil {
		return err
	}
	_, err = file.Write(head)
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	// A folder's changes can reach the disk in any order. The names of the files
	// must be there before the head that speaks of them.
	if err := f.disk.sync(); err != nil {
		return err
	}
	if err := f.disk.rename(nextHeadName, headName); err != nil {
		return err
	}
	return f.disk.sync()
}

// osDisk reaches files through a root, which no stored name can lead out of.
type osDisk struct {
	root *os.Root
	lock *flock.Flock
}

func openDisk(path string) (*osDisk, error) {
	if err := os.MkdirAll(path, 0o777); err != nil {
		return nil, err
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	// A run that was killed may have made any of the parents. One that cannot be
	// opened or synced is not of our making.
	for dir := path; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		_ = syncFolder(os.Open(filepath.Dir(dir)))
	}
	d := &osDisk{lock: flock.New(filepath.Join(path, lockName))}
	if locked, err := d.lock.TryLock(); err != nil {
		return nil, err
	} else if !locked {
		return nil, ErrLocked
	}
	if d.root, err = os.OpenRoot(path); err != nil {
		return nil, errors.Join(err, d.lock.Close())
	}
	return d, nil
}

func syncFolder(folder *os.File, err error) error {
	if err != nil {
		return err
	}
	defer folder.Close()
	if runtime.GOOS == "windows" { // which cannot
		return nil
	}
	return folder.Sync()
}

func (d *osDisk) Close() error                            { return errors.Join(d.root.Close(), d.lock.Close()) }
func (d *osDisk) create(name string) (syncedFile, error)  { return d.root.Create(name) }
func (d *osDisk) open(name string) (io.ReadCloser, error) { return d.root.Open(name) }
func (d *osDisk) remove(name string) error                { return d.root.Remove(name) }
func (d *osDisk) rename(from, to string) error            { return d.root.Rename(from, to) }
func (d *osDisk) sync() error                             { return syncFolder(d.root.Open(".")) }

func (d *osDisk) list() ([]string, error) {
	folder, err := d.root.Open(".")
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	return folder.Readdirnames(0)
}
