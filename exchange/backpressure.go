package exchange

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/headrace/headrace/internal/channel"
	"github.com/headrace/headrace/internal/signal"
	"github.com/headrace/headrace/internal/stopwatch"
	"github.com/headrace/headrace/pool"
)

// IsAvailable reports whether no target is back-pressured, or the writer has an
// error to report. It is cheap enough to call between any two records.
//
// After a true answer the task may finish the input record at hand: Write draws
// on overdraft, and waits only when that is used up.
func (w *Writer) IsAvailable() bool { return w.room.available || w.room.check() }

// Available returns a channel that is ready when IsAvailable is true. Receiving
// from it gives the same leave to overdraw. Call it again for each wait.
func (w *Writer) Available() <-chan struct{} {
	if w.IsAvailable() {
		return signal.Now
	}
	w.enter()
	defer w.leave()
	w.publishBursts()
	if w.shutErr() == nil && w.isStarved() {
		w.sealAll(nil)
	}
	return w.room.subscribe()
}

// backPressure knows whether a writer has room, and lets its owner wait for it.
type backPressure struct {
	// These belong to the owner's goroutine.
	available bool // IsAvailable said so, and nothing has been taken since
	leave     bool // the task is finishing the record at hand, and may overdraw
	invited   bool // it has leave once it has received from ready

	producer    *channel.Producer
	pool        *pool.Local
	err         *atomic.Pointer[error]
	wake, ready chan struct{} // for a blocked write, and for Available
	soft, hard  stopwatch.Stopwatch
	// refused is the segments of a large record that TryWrite could not place, and
	// open is how many were being filled then.
	refused, open atomic.Int32

	mu      sync.Mutex  // makes one step of clearing awaited and filling ready
	awaited atomic.Bool // somebody waits on ready
}

func (b *backPressure) init(producer *channel.Producer, err *atomic.Pointer[error]) {
	b.producer, b.err, b.wake, b.ready = producer, err, make(chan struct{}, 1), make(chan struct{}, 1)
}

func (b *backPressure) check() bool {
	b.available = b.isAvailable()
	b.leave, b.invited = b.available, false
	return b.available
}

// isAvailable takes no lock of the writer or its queues: any goroutine may call it.
func (b *backPressure) isAvailable() bool {
	if b.producer.Failed.Load() > 0 || b.err.Load() != nil || isClosed(b.pool) {
		return true
	}
	if b.producer.Throttled.Load() > 0 {
		return false
	}
	if refused := int(b.refused.Load()); refused > 0 {
		return b.pool.IsAvailable() && b.pool.IsAvailableN(refused) || b.isDrained(int(b.open.Load()))
	}
	return b.pool.IsAvailable()
}

func isClosed(p *pool.Local) bool { return p.Size() == 0 }

// isDrained reports whether readers have nothing to give back but the open segments.
func (b *backPressure) isDrained(open int) bool {
	return b.producer.Larges.Load() == 0 && b.pool.Stats().InUse <= open
}

func (b *backPressure) subscribe() <-chan struct{} {
	b.mu.Lock()
	signal.Poll(b.ready)
	b.soft.Start()
	b.invited = true
	b.awaited.Store(true)
	b.mu.Unlock()
	b.announce()
	return b.ready
}

// changed is called, on any goroutine, when a buffer or a window may have come free.
func (b *backPressure) changed() {
	signal.Nudge(b.wake)
	b.announce()
}

func (b *backPressure) announce() {
	if !b.awaited.Load() || !b.isAvailable() {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.awaited.Swap(false) {
		b.soft.Stop()
		signal.Nudge(b.ready)
	}
}

func (b *backPressure) hasLeave() bool {
	if b.invited {
		b.mu.Lock()
		b.leave, b.invited = !b.awaited.Load() && len(b.ready) == 0, false
		b.mu.Unlock()
	}
	return b.leave
}

// take begins a write that may use up the room.
func (b *backPressure) take() {
	b.available = false
	if b.refused.Load() != 0 {
		b.refused.Store(0)
	}
}

// wait blocks a write until something has changed.
func (b *backPressure) wait(ctx context.Context) error {
	b.leave, b.invited = false, false
	if signal.Poll(b.wake) {
		return nil
	}
	b.hard.Start()
	defer b.hard.Stop()
	return signal.Wait(ctx, b.wake)
}
