package checkpoint

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
)

// memDisk keeps no more than POSIX promises. When the power goes, each change to the
// folder since its last sync may or may not have happened, and a file has anything
// in place of what was not synced.
type memDisk struct {
	mu             sync.Mutex
	names, durable map[string]*memFile
	changes        []func(map[string]*memFile)
	// fail is asked before each operation, and may refuse it.
	fail func(operation string) error
}

type memFile struct {
	disk         *memDisk
	data, synced []byte
}

var errCrashed = errors.New("crashed")

func newMemDisk() *memDisk {
	return &memDisk{names: map[string]*memFile{}, durable: map[string]*memFile{}}
}

func memStore() *Folder { return &Folder{disk: newMemDisk()} }

func (d *memDisk) do(operation string, effect func() error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.fail != nil {
		if err := d.fail(operation); err != nil {
			return err
		}
	}
	return effect()
}

func (d *memDisk) failWith(fail func(operation string) error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.fail = fail
}

func (d *memDisk) change(change func(map[string]*memFile)) {
	change(d.names)
	d.changes = append(d.changes, change)
}

// losePower keeps each change that was not synced with the given chance.
func (d *memDisk) losePower(random *rand.Rand, chance float64) {
	for _, change := range d.changes {
		if random.Float64() < chance {
			change(d.durable)
		}
	}
	d.names, d.changes = maps.Clone(d.durable), nil
	for _, name := range slices.Sorted(maps.Keys(d.names)) {
		f := d.names[name]
		if !bytes.Equal(f.data, f.synced) && random.Float64() < chance {
			f.synced = slices.Clone(f.data[:random.IntN(len(f.data)+1)])
		}
		// An old name may still lead to a renamed file, but only until the folder is checked.
		d.names[name] = &memFile{d, slices.Clone(f.synced), f.synced}
		d.durable[name] = d.names[name]
	}
}

func (d *memDisk) Close() error { return nil }

func (d *memDisk) create(name string) (file syncedFile, err error) {
	err = d.do("create", func() error {
		f := d.names[name]
		if f == nil {
			f = &memFile{disk: d}
			d.change(func(names map[string]*memFile) { names[name] = f })
		}
		f.data, f.synced, file = nil, nil, f
		return nil
	})
	return file, err
}

func (d *memDisk) open(name string) (file io.ReadCloser, err error) {
	err = d.do("open", func() error {
		if d.names[name] == nil {
			return fs.ErrNotExist
		}
		file = io.NopCloser(bytes.NewReader(d.names[name].data))
		return nil
	})
	return file, err
}

func (d *memDisk) list() (names []string, err error) {
	err = d.do("list", func() error { names = slices.Sorted(maps.Keys(d.names)); return nil })
	return names, err
}

func (d *memDisk) remove(name string) error {
	return d.do("remove", func() error {
		d.change(func(names map[string]*memFile) { delete(names, name) })
		return nil
	})
}

func (d *memDisk) rename(from, to string) error {
	return d.do("rename", func() error {
		f := d.names[from]
		d.change(func(names map[string]*memFile) { names[to] = f; delete(names, from) })
		return nil
	})
}

func (d *memDisk) sync() error {
	return d.do("sync folder", func() error { d.durable, d.changes = maps.Clone(d.names), nil; return nil })
}

func (f *memFile) Write(p []byte) (int, error) {
	if err := f.disk.do("write", func() error { f.data = append(f.data, p...); return nil }); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (f *memFile) Sync() error {
	return f.disk.do("sync file", func() error { f.synced = slices.Clip(f.data); return nil })
}

func (f *memFile) Close() error { return f.disk.do("close", func() error { return nil }) }
