package spill

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"sync"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/pool"
)

var errRemoved = errors.New("the partition has been removed")

// A Partition is the file that holds all that one writer wrote. It is complete
// once that writer's Wait has returned nil. It is safe for concurrent use.
type Partition struct {
	store                *Store
	id                   failover.Partition
	path                 string
	salt                 salt
	targets, segmentSize int
	written              chan struct{} // closed when the drain has ended
	removal              func() error

	mu    sync.Mutex
	drain *drain // nil once it has ended
	index *index // nil unless it is complete
	bytes int64
	gone  error // why it cannot be read any more
	feeds map[*feed]struct{}
	file  *os.File // which the feeds share
}

// NewWriter is [exchange.NewWriter] for a blocking edge. All of the writer's channels
// go to the partition. It needs as much memory as any writer. It never flushes or
// debloats by itself, and its barriers are dropped.
//
// Call Finish and then Wait, which returns nil when the partition is complete, or
// else what went wrong with the disk. A writer that fails or closes without Finish
// leaves no file. The id is only for the [*failover.LostError] that readers may get.
func (s *Store) NewWriter(budget *pool.Global, id failover.Partition, targets int, config exchange.Config) (*exchange.Writer, *Partition, error) {
	if err := config.Validate(); err != nil {
		return nil, nil, err
	}
	config.FlushTimeout, config.Debloat.Enabled = exchange.NeverFlush, false
	w, err := exchange.NewWriter(budget, targets, config)
	if err != nil {
		return nil, nil, err
	}
	file, err := s.create()
	if err != nil {
		_ = w.Close()
		return nil, nil, fmt.Errorf("making a spill file: %w", err)
	}
	p := &Partition{
		store: s, id: id, path: file.Name(), salt: salt(rand.Uint32()), targets: targets, segmentSize: budget.SegmentSize(),
		written: make(chan struct{}), feeds: map[*feed]struct{}{},
	}
	d := newDrain(p, w, file)
	p.drain, p.removal = d, sync.OnceValue(p.remove)
	if err := s.whileOpen(func() { s.partitions[p] = struct{}{} }); err != nil {
		_, _, _ = w.Close(), file.Close(), os.Remove(p.path)
		return nil, nil, err
	}
	s.openFiles.Inc()
	go d.run()
	return w, p, nil
}

// Remove deletes the partition's file. A writer that is still at work fails, and so do
// present and later readers, with a [*failover.LostError]. It can be called twice.
func (p *Partition) Remove() error {
	p.mu.Lock()
	d := p.drain
	p.mu.Unlock()
	if d != nil {
		d.terminate(errRemoved)
	}
	<-p.written
	return p.removal()
}

// remove runs once nothing more is written.
func (p *Partition) remove() error {
	p.end(errRemoved)
	_ = p.spread()
	err := removeFile(p.path)
	p.mu.Lock()
	p.store.bytes.Sub(p.bytes)
	p.index = nil
	p.mu.Unlock()
	p.store.mu.Lock()
	defer p.store.mu.Unlock()
	delete(p.store.partitions, p)
	return err
}

// Check returns a [*failover.LostError] if the partition has been removed, a reader has
// found it lost, or its file is missing. It reads no data. After one loss, use it to
// find the others, so that one restart can make them all again.
func (p *Partition) Check() error {
	_ = p.look()
	return p.spread()
}

// look notes a missing file, and returns why the partition cannot be read, if it cannot.
func (p *Partition) look() error {
	if _, err := os.Lstat(p.path); errors.Is(err, fs.ErrNotExist) {
		p.lose(err)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.gone
}

// lose is end for a fault of the file's.
func (p *Partition) lose(cause error) {
	if p.end(cause) {
		p.store.lost.Inc()
	}
}

// end keeps later readers out, and reports whether this was the first cause.
func (p *Partition) end(cause error) (first bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if first = p.gone == nil; first {
		p.gone = &failover.LostError{Partition: p.id, Err: cause}
	}
	return first
}

// spread fails the present readers if the partition has ended, and returns why it has.
func (p *Partition) spread() error {
	var feeds []*feed
	p.mu.Lock()
	gone := p.gone
	if gone != nil {
		feeds = slices.Collect(maps.Keys(p.feeds))
	}
	p.mu.Unlock()
	for _, f := range feeds {
		f.queue.Terminate(gone)
	}
	return gone
}

// join gives a feed its extents. The feed must leave in the end.
func (p *Partition) join(f *feed, target int) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.gone != nil:
		return p.gone
	case p.index == nil:
		return errors.New("the partition is not complete: its writer's Finish and Wait come first")
	}
	f.start(p.index.of(target))
	p.feeds[f] = struct{}{}
	return nil
}

// open returns the file to a feed that has joined. It stays open until the last has left.
func (p *Partition) open() (*os.File, error) {
	p.mu.Lock()
	file := p.file
	p.mu.Unlock()
	if file != nil {
		return file, nil
	}
	file, err := os.Open(p.path) // with no lock held, as Reader.Channel must not wait for a disk
	if err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.file == nil {
		p.file = file
		p.store.openFiles.Inc()
	} else {
		_ = file.Close()
	}
	return p.file, nil
}

func (p *Partition) leave(f *feed) {
	var file *os.File
	p.mu.Lock()
	if delete(p.feeds, f); len(p.feeds) == 0 {
		file, p.file = p.file, nil
	}
	removed := p.index == nil
	p.mu.Unlock()
	if file == nil {
		return
	}
	_ = file.Close() // it was only read
	p.store.openFiles.Dec()
	if removed {
		_ = removeFile(p.path) // Windows refuses while it is open
	}
}
