package queue

import (
	"context"
	"time"

	"github.com/headrace/headrace/buffer"
	"github.com/headrace/headrace/internal/fifo"
	"github.com/headrace/headrace/internal/signal"
	"github.com/headrace/headrace/pool"
)

// copyUnderLock is the largest record that Put copies while it holds the lock. For
// a larger one it is better to lock twice.
const copyUnderLock = 512

// A Queue holds records of bytes in the segments of a budget, and delivers them in
// the order of their commits.
type Queue struct {
	core

	// These change under the producers' lock.
	opening opening
	first   spot            // of the producers' list
	last    *header         // or nil, if that is empty
	buffers []buffer.Buffer // scratch
	ordered []buffer.Buffer
	_       [128]byte

	// These change under the consumers' lock.
	head   spot // of the consumers' list
	again  fifo.Ring[spot]
	copies copies
	blocks blockTable
	placed int64 // the cost of all that ever had room, when a segment was last added
}

// New returns an empty queue on the budget. It fails with a [*pool.ShortageError]
// if its required share cannot be guaranteed.
func New(budget *pool.Global, config Config) (*Queue, error) {
	q := new(Queue)
	err := q.init(budget, config, headerSize, q)
	if err == nil {
		q.copies.slack = min(max(q.ceiling/4, 2), 16)
		q.copies.lease, err = q.local.TryLease(0)
	}
	if err != nil {
		return nil, err
	}
	return q, nil
}

// Put copies a record into the queue, and waits for room if it must. It fails with
// [ErrRecordTooLarge], [ErrClosed] or, even if there is room, the cause of a
// context that has ended.
func (q *Queue) Put(ctx context.Context, record []byte) error {
	if ctx.Err() != nil {
		return signal.Cause(ctx)
	}
	return q.put(ctx, record)
}

// TryPut is Put that returns [ErrWouldBlock] where Put would wait.
func (q *Queue) TryPut(record []byte) error { return q.put(noWait, record) }

func (q *Queue) put(ctx context.Context, record []byte) error {
	size := len(record)
	if size > q.maxSize {
		return tooLarge(int64(size), q.maxSize)
	}
	q.in.Lock()
	if size > copyUnderLock || !q.opening.fits(size) || !q.allows(size) {
		return q.putInSteps(ctx, record)
	}
	s := q.opening.cut(size)
	copy(s.block.data[int(s.at)+headerSize:], record)
	q.commit(s, size)
	return nil
}

// putInSteps is called under the producers' lock, and unlocks.
func (q *Queue) putInSteps(ctx context.Context, record []byte) error {
	r, err := q.findRoom(ctx, len(record))
	if err != nil {
		q.in.Unlock()
		return err
	}
	s := r.spot()
	to := s.cursor()
	if len(record) <= copyUnderLock {
		to.write(record)
	} else {
		q.in.Unlock()
		to.write(record)
		q.in.Lock()
	}
	if q.closed {
		q.giveUp(&r)
		return ErrClosed
	}
	q.vacate(&r)
	q.commit(s, len(record))
	return nil
}

// findRoom is called under the producers' lock, and returns under it.
func (q *Queue) findRoom(ctx context.Context, size int) (room, error) {
	if size == UnknownSize || !q.opening.fits(size) || !q.allows(size) {
		return q.obtain(ctx, request{size: size})
	}
	r := q.opening.room(size)
	q.open(&r, size)
	return r, nil
}

// giveUp is called under the producers' lock, and unlocks.
func (q *Queue) giveUp(r *room) {
	q.out.Lock()
	defer q.unlock()
	q.vacate(r)
	q.abandon(r)
	q.poke()
}

// commit is called under the producers' lock, and unlocks.
func (q *Queue) commit(s spot, size int) {
	h := s.header()
	h.stamp, h.size, h.state = q.in.clock.stamp(), uint32(size), waiting
	if q.last == nil {
		q.first = s
	} else {
		q.last.nextBlock, q.last.nextAt = s.block.id, s.at
	}
	q.last = h
	q.publish(size)
}

// Take returns the next record, and waits for one if it must. The caller has to
// answer it with [Record.Ack] or [Record.Nack]. After Finish, Take returns
// [io.EOF] once every record is acknowledged. It fails with [ErrClosed] or, even
// if there is a record, the cause of a context that has ended.
func (q *Queue) Take(ctx context.Context) (Record, error) {
	if err := q.await(ctx, 1); err != nil {
		return Record{}, err
	}
	r := q.pop()
	q.leave()
	return r, nil
}

// TryTake is Take that returns [ErrWouldBlock] where Take would wait.
func (q *Queue) TryTake() (Record, error) { return q.Take(noWait) }

// TakeBatch is Take for up to len(batch) records. It waits only for the first, and
// returns how many it has put into batch.
func (q *Queue) TakeBatch(ctx context.Context, batch []Record) (int, error) {
	return takeBatch(ctx, &q.core, batch, q.pop)
}

// TryTakeBatch is TakeBatch that returns [ErrWouldBlock] where TakeBatch would wait.
func (q *Queue) TryTakeBatch(batch []Record) (int, error) { return q.TakeBatch(noWait, batch) }

// AckBatch acknowledges records of this queue, faster than one by one.
func (q *Queue) AckBatch(batch []Record) {
	q.out.Lock()
	defer q.leave()
	for _, r := range batch {
		if r.block.queue != q {
			panic(foreignPanic)
		}
		if !q.ack(r) {
			panic(stalePanic)
		}
	}
}

// pop delivers a record, under the consumers' lock.
func (q *Queue) pop() Record {
	if q.again.Len() > 0 {
		s := q.again.Pop()
		return q.deliver(s, s.header())
	}
	s := q.head
	h := s.header()
	if q.out.taken.records+1 < q.out.handed {
		if q.head.at = h.nextAt; h.nextBlock != s.block.id {
			q.head.block = q.blocks.byID[h.nextBlock]
		}
	}
	if s.block != q.copies.judged {
		q.copies.judged, q.copies.active = s.block, q.isWasteful()
	}
	if q.copies.active && !q.closed {
		s = q.unpinned(s, int(h.size))
		h = s.header()
	}
	h.nextAt, s.block.deliveries = s.block.deliveries, s.at
	return q.deliver(s, h)
}

func (q *Queue) deliver(s spot, h *header) Record {
	h.state = h.state.deliver()
	q.took(int(h.size))
	return Record{s.block, s.at, s.block.generation.Load(), h.state}
}

// ack reports false for a stale record, under the consumers' lock.
func (q *Queue) ack(r Record) bool {
	h := r.current()
	if h == nil {
		return false
	}
	h.state = h.state.in(acked)
	q.out.acked.add(int(h.size))
	q.release(r.spot(), int(h.size))
	return true
}

func (q *Queue) handOver() { q.head, q.last = q.first, nil }

func (q *Queue) oldest(now time.Duration) time.Duration {
	if q.out.handed-q.out.taken.records > int64(q.again.Len()) {
		now = min(now, q.head.header().stamp)
	}
	if q.last != nil {
		now = min(now, q.first.header().stamp)
	}
	for _, b := range q.blocks.byID {
		if b == nil {
			continue
		}
		for link := &b.deliveries; *link != nowhere; {
			if h := b.header(*link); h.state.phase() == acked {
				*link = h.nextAt
			} else {
				now, link = min(now, h.stamp), &h.nextAt
			}
		}
	}
	return now
}

func (q *Queue) drop() {
	r := q.pop()
	q.release(r.spot(), int(r.spot().header().size))
}
