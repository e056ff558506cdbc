package spill

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"syscall"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/internal/channel"
	"github.com/headrace/headrace/internal/fifo"
	"github.com/headrace/headrace/internal/invalid"
	"github.com/headrace/headrace/internal/signal"
	"github.com/headrace/headrace/pool"
)

// segmentsPerTurn is what a channel gets before the next one's turn.
const segmentsPerTurn = 8

// A Reader feeds channels from partitions, with one goroutine and a few buffers
// however many they are. Its methods are safe for concurrent use.
//
// Make one for each gate: it reads ahead, so a gate that pauses would hold up any
// other. For connections it reads only what the peer has room for, so one Reader
// can serve all the consumers in other processes.
type Reader struct {
	store       *Store
	pool        *pool.Local
	segmentSize int
	ready       fifo.Roster[*feed]
	wake        chan struct{}
	progress    chan struct{} // a feed has had a segment back, or has closed
	done        chan struct{}

	// These belong to the goroutine: the last feed to queue part of a large record for a
	// gate, and how many segments it had then sent.
	large     *feed
	largeUpTo int64

	mu     sync.Mutex
	closed bool
	feeds  map[*feed]struct{}
}

// NewReader returns a reader that requires one buffer of the budget. The caller closes it.
func (s *Store) NewReader(budget *pool.Global) (*Reader, error) {
	local, err := budget.NewLocal(pool.LocalConfig{Required: 1, Max: s.readBuffers})
	if err != nil {
		return nil, err
	}
	r := &Reader{
		store: s, pool: local, segmentSize: budget.SegmentSize(),
		wake: make(chan struct{}, 1), progress: make(chan struct{}, 1), done: make(chan struct{}), feeds: map[*feed]struct{}{},
	}
	if err := s.whileOpen(func() { s.readers[r] = struct{}{} }); err != nil {
		local.Close()
		return nil, err
	}
	go r.run()
	return r, nil
}

// Channel returns a new stream of all that was written to one target of a complete
// partition, for [exchange.NewGate] or a connection. It does not wait, and nothing
// is read until that gate is, or the peer has room.
//
// A partition that is known to be lost, or has been removed, is a
// [*failover.LostError]. If that turns out later, it is the gate's error.
func (r *Reader) Channel(p *Partition, target int) (*exchange.Channel, error) {
	switch {
	case p == nil:
		return nil, errors.New("the partition is nil")
	case target < 0 || target >= p.targets:
		return nil, invalid.Field("the target", target, fmt.Sprintf("0 to %d", p.targets-1))
	case p.segmentSize != r.segmentSize:
		return nil, fmt.Errorf("the partition has segments of %d bytes, and the reader's budget of %d", p.segmentSize, r.segmentSize)
	}
	f := &feed{reader: r, partition: p, joined: true}
	f.turn.Member, f.queue = f, channel.NewStoredQueue(f, r.segmentSize)
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return nil, ErrClosed
	}
	if err := p.join(f, target); err != nil {
		return nil, err
	}
	r.feeds[f] = struct{}{}
	return (*exchange.Channel)(f.queue), nil
}

// Close fails the channels that have not been read to their end, and gives the buffers back. It returns nil.
func (r *Reader) Close() error {
	r.mu.Lock()
	r.closed = true
	r.mu.Unlock()
	for _, f := range r.allFeeds() {
		f.queue.Terminate(&exchange.PeerError{Side: "writer", Cause: ErrClosed})
	}
	r.pool.Close()
	signal.Nudge(r.wake)
	<-r.done
	return nil
}

func (r *Reader) run() {
	defer close(r.done)
	for {
		if f, ok := r.ready.Pop(); ok {
			r.serve(f)
		} else if r.isFinished() {
			break
		} else {
			<-r.wake
		}
	}
	r.store.mu.Lock()
	defer r.store.mu.Unlock()
	delete(r.store.readers, r)
}

func (r *Reader) isFinished() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.closed && len(r.feeds) == 0
}

// serve gives a feed its turn. A gate puts one large record together at a time, and
// leaves other channels' segments waiting meanwhile. Those could take every buffer,
// so a turn for a gate does not end inside a record.
func (r *Reader) serve(f *feed) {
	local, midRecord := f.queue.IsLocal(), false
	for n := 0; ; n++ {
		switch {
		case f.queue.Err() != nil:
			f.leave()
			r.mu.Lock()
			delete(r.feeds, f)
			r.mu.Unlock()
			return
		case !f.joined:
			return
		case f.cursor.isAtEnd():
			f.leave()
			f.queue.End()
			return
		case !f.isWanted(local):
			return
		case n >= segmentsPerTurn && (!local || !midRecord):
			f.schedule()
			return
		}
		midRecord = r.queueSegment(f)
	}
}

// queueSegment adds a segment to the feed's queue, or terminates that.
func (r *Reader) queueSegment(f *feed) (midRecord bool) {
	b, err := r.pool.Get(context.Background()) // Close ends the wait
	if err != nil {
		f.queue.Terminate(err)
		return false
	}
	run, err := f.read(b.Bytes()[:b.Cap()])
	if err != nil {
		b.Release()
		if isShortage(err) {
			f.queue.Terminate(fmt.Errorf("reading a spill file: %w", err))
		} else {
			r.lose(f, err)
		}
		return false
	}
	if run.midRecord && f.queue.IsLocal() {
		r.awaitOtherLarge(f)
		r.large, r.largeUpTo = f, f.sent+1
	}
	r.store.read.Add(run.size)
	f.queue.Append(b, run.data, run.spans)
	f.sent++
	f.unread.Sub(run.size)
	return run.midRecord
}

// awaitOtherLarge keeps a large record from overtaking that of another feed. The gate would leave
// the other's segments waiting, and if the pool then shrank, no buffer would be left for this one.
func (r *Reader) awaitOtherLarge(f *feed) {
	for o := r.large; o != nil && o != f && o.freed.Load() < r.largeUpTo && o.queue.Err() == nil && f.queue.Err() == nil; {
		<-r.progress
	}
}

// lose fails a feed's partition. Files seldom go missing alone, so a gate also learns
// of its other partitions that have, and one restart can make them all again.
func (r *Reader) lose(f *feed, cause error) {
	f.partition.lose(cause)
	partitions, losses := map[*Partition]bool{f.partition: true}, []error{f.partition.look()}
	if f.queue.IsLocal() {
		for _, other := range r.allFeeds() {
			if p := other.partition; !partitions[p] {
				partitions[p], losses = true, append(losses, p.look())
			}
		}
	}
	f.queue.Terminate(errors.Join(losses...))
	_ = f.partition.spread()
}

func (r *Reader) allFeeds() []*feed {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Keys(r.feeds))
}

// isShortage reports whether an error is the process's, so that writing the file again would not help.
func isShortage(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) || errors.Is(err, syscall.ENOMEM)
}
