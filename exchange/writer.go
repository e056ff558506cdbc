package exchange

import (
	"context"
	"io"
	"math"
	"sync"
	"sync/atomic"

	"github.com/headrace/headrace/internal/admit"
	"github.com/headrace/headrace/internal/apportion"
	"github.com/headrace/headrace/internal/channel"
	"github.com/headrace/headrace/internal/signal"
	"github.com/headrace/headrace/pool"
)

// All as a target sends a record to every channel, in order with the records for single targets.
const All = math.MinInt32 // far from anything that a faulty hash would give

// A Channel is one ordered stream of records, to be given to one gate or offered
// to one connection.
type Channel channel.Queue

// A Writer sends records to a fixed number of targets, numbered from 0.
type Writer struct {
	// The owner's goroutine takes no lock of the writer's. Other goroutines reach it
	// through the queues, which alert a cursor's tail, and through the parts that say so.

	cursors   []cursor // one for each target
	all       cursor
	maxRecord int
	burst     burst
	busy      bool // a call is under way that is not done in a few instructions
	lender    lender
	copies    copies
	barriers  writerBarriers

	segmentSize int
	queues      []*channel.Queue
	producer    channel.Producer
	buffers     writerPool
	room        backPressure
	flusher     flusher

	mu       sync.Mutex            // orders the endings, and guards the counts
	err      atomic.Pointer[error] // why nothing more can be written
	finished bool
	counts   writerCounts
}

// NewWriter returns a writer whose channels have no readers yet. For an edge in
// one process, use [Connect].
func NewWriter(budget *pool.Global, targets int, config Config) (*Writer, error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	limit := admit.Unlimited(budget.SegmentSize())
	if config.Debloat.Enabled {
		splitter, err := apportion.New(config.Debloat, budget.SegmentSize(), 1)
		if err != nil {
			return nil, err
		}
		limit = splitter.Limit(0)
	}
	w := &Writer{maxRecord: config.MaxRecordSize, segmentSize: budget.SegmentSize()}
	w.producer.Account.Budget, w.producer.Changed = budget, w.room.changed
	w.lender.account.Budget = budget
	w.room.init(&w.producer, &w.err)
	w.flusher.timeout = config.FlushTimeout
	if err := w.buffers.init(budget, targets, config, w.producer.Changed); err != nil {
		return nil, err
	}
	if w.room.pool = w.buffers.Local; config.GrowBuffers {
		w.producer.Grown = w.buffers.grow
	}
	w.cursors, w.queues = make([]cursor, targets), make([]*channel.Queue, targets)
	for i := range targets {
		w.queues[i] = channel.NewQueue(&w.producer, w.segmentSize, max(2, config.MaxBuffersPerChannel), limit, config.FlushTimeout == 0)
		w.cursors[i].first, w.cursors[i].queues = i, w.queues[i:i+1]
	}
	w.all.queues = w.queues
	return w, nil
}

// Targets returns the number of channels.
func (w *Writer) Targets() int { return len(w.queues) }

// Channel returns the channel to a target, for [NewGate] or a remote connection.
func (w *Writer) Channel(target int) *Channel { return (*Channel)(w.queues[target]) }

const sharedWriter = "headrace: two goroutines are using one Writer"

// enter begins a call that is not done in a few instructions. The caller defers leave.
func (w *Writer) enter() {
	if w.busy {
		panic(sharedWriter)
	}
	w.busy = true
}

func (w *Writer) leave() { w.busy = false }

// shutErr returns why nothing more can be written, or nil.
func (w *Writer) shutErr() error {
	if err := w.err.Load(); err != nil {
		return *err
	}
	return nil
}

// lostErr is shutErr, or else the error of a channel that has failed.
func (w *Writer) lostErr() error {
	if err := w.shutErr(); err != nil || w.producer.Failed.Load() == 0 {
		return err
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

// Finish ends every channel's stream after the records written, and does not
// wait for them to be read. It returns an error if some will not be, because a
// reader has gone away or the writer has failed.
func (w *Writer) Finish() error {
	w.enter()
	defer w.leave()
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.shutErr() == nil {
		w.sealAll(nil)
		for _, q := range w.queues {
			q.End()
		}
		w.finished = true
		w.shutDown(ErrClosed)
	}
	if !w.finished {
		return w.shutErr()
	}
	return w.failure()
}

// Wait blocks, after Finish, until every reader has seen the end of its stream,
// or one has failed. A process should wait before it closes a connection.
func (w *Writer) Wait(ctx context.Context) error {
	for int(w.producer.Terminated.Load()) < len(w.queues) && w.producer.Failed.Load() == 0 {
		if err := signal.Wait(ctx, w.room.wake); err != nil {
			return err
		}
	}
	return w.failure()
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

// fail leaves the owner's fields alone. The owner may be in the middle of a
// record: the queues orphan the segments that it is filling, and alert it.
func (w *Writer) fail(cause error) {
	if w.shutErr() == nil {
		w.shutDown(cause)
	}
	err := &PeerError{Side: "writer", Cause: cause}
	for _, q := range w.queues {
		q.Terminate(err)
	}
}

func (w *Writer) shutDown(cause error) {
	w.err.Store(&cause)
	w.flusher.stop()
	w.buffers.Close()
	w.barriers.account.Close()
	w.lender.account.Close()
}

// Ended says how the writer's streams have ended: nil if they have not, a
// [*PeerError] if a reader went away first, io.EOF after Finish, and otherwise
// what was given to Fail, or [ErrClosed]. A supervisor learns from it that a task
// has left its work undone.
func (w *Writer) Ended() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, q := range w.queues {
		if gone, ok := q.Err().(*PeerError); ok && gone.Side == "reader" { //nolint:errorlint // never wrapped
			return gone
		}
	}
	if w.finished {
		return io.EOF
	}
	return w.shutErr()
}
