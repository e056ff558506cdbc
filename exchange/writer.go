package exchange

import (
	"context"
	"io"
	"math"
	"sync"
	"time"

	"go.uber.org/atomic"

	"github.com/headrace/headrace/buffer"
	"github.com/headrace/headrace/debloat"
	"github.com/headrace/headrace/internal/channel"
	"github.com/headrace/headrace/internal/signal"
	"github.com/headrace/headrace/internal/stopwatch"
	"github.com/headrace/headrace/pool"
)

// All as a target sends a record to every channel. It is stored once. Changing
// between All and single targets hands over the segments being filled.
const All = math.MinInt32 // far from anything that a faulty hash would give

// A Channel is one ordered stream of records, to be given to one gate or offered
// to one connection.
type Channel channel.Queue

// A Writer sends records to a fixed number of targets, numbered from 0.
type Writer struct {
	// The owner's goroutine writes a record that fits without any lock. All else,
	// from any goroutine, holds mu, which is never held across a wait.

	cursors   []cursor // one for each target
	all       cursor
	maxRecord int

	// These belong to the owner's goroutine.
	available   bool // IsAvailable said so, and nothing has been taken since
	mayOverdraw bool // the task is finishing the record at hand
	lastBarrier uint64
	scratch     scratch
	reserved    []buffer.Buffer // kept for its capacity

	config      Config
	segmentSize int
	share       pool.Share
	pool        *pool.Local
	queues      []*channel.Queue
	producer    channel.Producer

	wake, ready chan struct{} // for a blocked write, and for Available
	awaited     atomic.Bool   // somebody waits on ready
	shut        atomic.Bool   // err is set
	refusedAt   atomic.Int32  // buffers in use when TryWrite found too few, or 0
	soft, hard  stopwatch.Stopwatch

	mu              sync.Mutex
	err             error // why nothing more can be written
	begun, finished bool
	held            []buffer.Buffer
	unflushed       []*cursor
	flushTimer      *time.Timer
	segments        []int // that each target's window can use
	totalSegments   int64
	records, bytes  int64 // in sealed segments
}

// NewWriter returns a writer whose channels have no readers yet. For an edge in
// one process, use [Connect].
func NewWriter(budget *pool.Global, targets int, config Config) (*Writer, error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	share, err := config.Buffers.Output(targets)
	if err != nil {
		return nil, err
	}
	limit := channel.Unlimited(budget.SegmentSize())
	if config.Debloat.Enabled {
		sizer, err := debloat.New(config.Debloat, debloat.Input{SegmentSize: budget.SegmentSize(), Channels: 1})
		if err != nil {
			return nil, err
		}
		limit = channelLimit(sizer.Limit(), 1, budget.SegmentSize())
	}
	w := &Writer{
		maxRecord: config.MaxRecordSize, config: config, segmentSize: budget.SegmentSize(), share: share,
		wake: make(chan struct{}, 1), ready: make(chan struct{}, 1),
	}
	w.producer.Changed = w.changed
	// Besides the targets' accounts there is one for All, and one that stays empty.
	w.pool, err = budget.NewLocal(pool.LocalConfig{
		Share: share, Overdraft: config.Overdraft, Notify: w.changed,
		Subpartitions: targets + 2, MaxPerSubpartition: max(2, config.MaxBuffersPerChannel),
	})
	if err != nil {
		return nil, err
	}
	w.cursors, w.queues, w.segments = make([]cursor, targets), make([]*channel.Queue, targets), make([]int, targets)
	for i := range targets {
		w.queues[i] = channel.NewQueue(&w.producer, w.segmentSize, limit, config.FlushTimeout == 0)
		w.cursors[i].account, w.cursors[i].queues = i, w.queues[i:i+1]
		w.segments[i] = share.Max
	}
	w.all.account, w.all.queues = targets, w.queues
	w.totalSegments = int64(targets) * int64(share.Max)
	return w, nil
}

// Targets returns the number of channels.
func (w *Writer) Targets() int { return len(w.queues) }

// Channel returns the channel to a target, for [NewGate] or a remote connection.
func (w *Writer) Channel(target int) *Channel { return (*Channel)(w.queues[target]) }

// Finish ends every channel's stream after the records written, and does not
// wait for them to be read. It returns an error if some will not be, because a
// reader has gone away or the writer has failed.
func (w *Writer) Finish() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.err == nil {
		w.sealAll()
		for _, q := range w.queues {
			q.End()
		}
		w.finished = true
		w.shutDown(ErrClosed)
	}
	if !w.finished {
		return w.err
	}
	return w.failure()
}

// Wait blocks, after Finish, until every reader has seen the end of its stream,
// or one has failed. A process should wait before it closes a connection.
func (w *Writer) Wait(ctx context.Context) error {
	for int(w.producer.Terminated.Load()) < len(w.queues) && w.producer.Failed.Load() == 0 {
		if err := signal.Wait(ctx, w.wake); err != nil {
			return err
		}
	}
	return w.failure()
}

// failure returns the error of the first channel that failed, if any did.
func (w *Writer) failure() error {
	for _, q := range w.queues {
		if err := q.Err(); err != nil && err != io.EOF { //nolint:errorlint // a failure may wrap anything
			return err
		}
	}
	return nil
}

// Close is Fail with [ErrClosed], unless the writer has finished: then its
// records stay queued for their readers. It returns nil.
func (w *Writer) Close() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.finished {
		w.fail(ErrClosed)
	}
	return nil
}

// Fail drops what has not been read, wakes a blocked write, and makes the
// readers fail with a [*PeerError] that wraps cause. Only the first call counts.
func (w *Writer) Fail(cause error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.fail(failureCause(cause))
}

func (w *Writer) fail(cause error) {
	// The owner may be in the middle of a record, with no lock to keep it out. The
	// queues orphan the segments that it is filling, and the alert tells it afterwards.
	for c := range w.openCursors {
		c.tail.Alert()
	}
	err := &PeerError{"writer", cause}
	for _, q := range w.queues {
		q.Terminate(err)
	}
	if w.err == nil {
		w.shutDown(cause)
	}
}

func (w *Writer) shutDown(cause error) {
	w.err = cause
	w.shut.Store(true)
	if w.flushTimer != nil {
		w.flushTimer.Stop()
	}
	w.releaseHeld()
	w.pool.Close()
}

// WriterStats is a snapshot of a writer.
type WriterStats struct {
	// Records and Bytes count what was written, a broadcast once. Bytes includes
	// events and 4 bytes of framing per record.
	Records, Bytes int64
	// QueuedBuffers are held at this end. QueuedBytes are written and not yet
	// known to be read, wherever they are.
	QueuedBuffers int
	QueuedBytes   int64
	Pool          pool.LocalStats
	// SoftBackPressure is time spent waiting on Available, and HardBackPressure
	// time spent blocked in a write.
	SoftBackPressure, HardBackPressure time.Duration
}

// Stats returns a snapshot.
func (w *Writer) Stats() WriterStats {
	stats := WriterStats{Pool: w.pool.Stats(), SoftBackPressure: w.soft.Elapsed(), HardBackPressure: w.hard.Elapsed()}
	for _, q := range w.queues {
		depth := q.Depth()
		stats.QueuedBuffers += depth.Buffers
		stats.QueuedBytes += depth.Bytes
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	stats.Records, stats.Bytes = w.records, w.bytes
	for c := range w.openCursors {
		stats.Records += int64(c.tail.Records())
		stats.Bytes += int64(c.tail.Len())
	}
	return stats
}
