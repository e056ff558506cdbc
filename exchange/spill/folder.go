package spill

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"github.com/gofrs/flock"

	"github.com/headrace/headrace/internal/localpath"
)

// A store keeps its files in a subfolder of its own, and holds a lock on a file
// beside that. The system drops the lock when the process dies, which is how a
// crashed run is told from a live one. The lock file comes first and goes last.
const (
	claimPrefix = "headrace-spill-"
	lockSuffix  = ".lock"
)

var lockName = regexp.MustCompile(`^` + claimPrefix + `[A-Z2-7]{26,}\` + lockSuffix + `$`)

// A folder is one of Config.Folders. It is safe for concurrent use.
type folder struct {
	path string

	mu     sync.Mutex
	claims []claim // the last is in use; the others were deleted under the store
	files  int
}

type claim struct{ lock *flock.Flock }

func (c claim) subfolder() string { return strings.TrimSuffix(c.lock.Path(), lockSuffix) }

func openFolder(path string) (_ *folder, err error) {
	if err := localpath.Check("spill.Config.Folders", path); err != nil {
		return nil, err
	}
	f := new(folder)
	if f.path, err = filepath.Abs(path); err != nil {
		return nil, err
	}
	f.sweep() // first, as the leftovers may have filled the disk
	return f, f.claim()
}

// sweep removes what crashed runs have left, as far as this user may.
func (f *folder) sweep() {
	entries, _ := os.ReadDir(f.path)
	for _, entry := range entries {
		if entry.Type().IsRegular() && lockName.MatchString(entry.Name()) {
			c := claim{flock.New(filepath.Join(f.path, entry.Name()), flock.SetFlag(os.O_RDWR))}
			if locked, _ := c.lock.TryLock(); locked {
				_ = c.release()
			}
		}
	}
}

func (f *folder) claim() error {
	if err := os.MkdirAll(f.path, 0o777); err != nil {
		return err
	}
	for {
		c := claim{flock.New(filepath.Join(f.path, claimPrefix+rand.Text()+lockSuffix), flock.SetFlag(os.O_RDWR|os.O_CREATE))}
		locked, err := c.lock.TryLock()
		if err != nil {
			_ = os.Remove(c.lock.Path()) // if it was made
			return err
		}
		if !locked || isMissing(c.lock.Path()) { // a sweep came between the file and its lock
			_ = c.lock.Close()
			continue
		}
		if err := os.Mkdir(c.subfolder(), 0o700); err != nil {
			return errors.Join(err, c.release())
		}
		f.claims = append(f.claims, c)
		return nil
	}
}

func isMissing(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}

// create makes a new file, even if the folder has been wiped meanwhile.
func (f *folder) create() (*os.File, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.claims) == 0 {
		return nil, ErrClosed
	}
	if c := f.claims[len(f.claims)-1]; isMissing(c.lock.Path()) || isMissing(c.subfolder()) {
		if err := f.claim(); err != nil {
			return nil, err
		}
		_ = c.lock.Close()
	}
	f.files++
	path := filepath.Join(f.claims[len(f.claims)-1].subfolder(), strconv.Itoa(f.files))
	return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
}

func (f *folder) close() (err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, c := range f.claims {
		err = errors.Join(err, c.release())
	}
	f.claims = nil
	return err
}

// release keeps the lock file if the subfolder stays, so that a later sweep finds it.
func (c claim) release() error {
	if err := os.RemoveAll(c.subfolder()); err != nil {
		return errors.Join(err, c.lock.Close())
	}
	_ = os.Remove(c.lock.Path()) // under the lock, so that claim notices; Windows allows it only after
	return errors.Join(c.lock.Close(), removeFile(c.lock.Path()))
}

func removeFile(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
