package spill

import (
	"os"

	"go.uber.org/atomic"

	"github.com/headrace/headrace/buffer"
	"github.com/headrace/headrace/internal/channel"
	"github.com/headrace/headrace/internal/credit"
	"github.com/headrace/headrace/internal/fifo"
	"github.com/headrace/headrace/internal/signal"
)

// A feed is the upstream of one spilled channel.
type feed struct {
	unread  atomic.Int64 // bytes still in the file
	allowed atomic.Int64 // segments that a connection has had credit for
	freed   atomic.Int64 // segments that have come back

	reader    *Reader
	partition *Partition
	queue     *channel.Queue
	turn      fifo.Turn[*feed]

	// These belong to the reader's goroutine.
	cursor cursor
	file   *os.File
	sent   int64
	joined bool
}

func (f *feed) start(extents []extent) {
	f.cursor.salt = f.partition.salt
	f.cursor.enter(extents)
	for _, e := range extents {
		f.unread.Add(e.size)
	}
}

func (f *feed) schedule() {
	if f.reader.ready.Push(&f.turn) {
		signal.Nudge(f.reader.wake)
	}
}

// isWanted reports whether another segment is sure to be taken.
func (f *feed) isWanted(local bool) bool {
	if local {
		return f.sent > 0 || f.queue.Progress().Started
	}
	return f.sent < f.allowed.Load() && !f.queue.MustHold()
}

func (f *feed) read(segment []byte) (_ run, err error) {
	if f.file == nil {
		if f.file, err = f.partition.open(); err != nil {
			return run{}, err
		}
	}
	return f.cursor.read(f.file, segment)
}

// leave lets go of the partition. It can be called twice.
func (f *feed) leave() {
	if f.joined {
		f.joined, f.file, f.cursor = false, nil, cursor{}
		f.partition.leave(f)
	}
}

// Advanced implements channel.Upstream. Without a buffer, the consumer may have begun to read.
func (f *feed) Advanced(freed buffer.Buffer, _ bool) {
	if freed == (buffer.Buffer{}) {
		f.schedule()
	} else {
		freed.Release()
		f.freed.Inc()
		signal.Nudge(f.reader.progress)
	}
}

// Allow implements channel.Stored.
func (f *feed) Allow(segments int64) {
	if f.allowed.Swap(segments) < segments {
		f.schedule()
	}
}

// Backlog implements channel.Upstream.
func (f *feed) Backlog() credit.Backlog { return credit.Backlog{Bytes: f.unread.Load()} }

// Closed implements channel.Upstream.
func (f *feed) Closed() {
	f.schedule()
	signal.Nudge(f.reader.progress)
}

// Resumed implements channel.Upstream. A file has no markers.
func (*feed) Resumed() {}

// Hurry implements channel.Upstream. A file is never drawn into a snapshot.
func (*feed) Hurry(int64) {}
