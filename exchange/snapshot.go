package exchange

import (
	"context"
	"fmt"
	"io"
	"sync"

	"github.com/headrace/headrace/internal/channel"
	"github.com/headrace/headrace/internal/signal"
	"github.com/headrace/headrace/pool"
)

// A Snapshot is a copy of the data that was in flight at one writer or gate when
// a checkpoint passed. It needs no release: the budget is charged for it until it
// has been saved, or its writer or gate has taken another or ended. Its methods
// are safe for concurrent use.
//
// To recover, restore the snapshots of all writers and gates of one checkpoint
// into new ones with the same channels. Any of those may have become local or remote.
type Snapshot struct {
	side    side
	id      uint64
	done    chan struct{}
	account *channel.Account // nil if the snapshot stays empty

	mu       sync.Mutex
	channels [][]byte // fragments; made when the first arrive
	size     int64
	count    int
	settled  int
	err      error
	finished bool
}

func newSnapshot(side side, id uint64, channels int) *Snapshot {
	return &Snapshot{side: side, id: id, count: channels, done: make(chan struct{})}
}

// complete is not signal.Now, for which Gate.Await would run no handler.
var complete = func() chan struct{} {
	done := make(chan struct{})
	close(done)
	return done
}()

func emptySnapshot(side side, id uint64, channels int) *Snapshot {
	return &Snapshot{side: side, id: id, count: channels, done: complete, finished: true}
}

// chargeInPlaceOf gives a new snapshot its account, and returns it.
func (s *Snapshot) chargeInPlaceOf(earlier *channel.Account, budget *pool.Global) *channel.Account {
	earlier.Close()
	s.account = &channel.Account{Budget: budget}
	return s.account
}

// Checkpoint returns the ID of the snapshot's barrier.
func (s *Snapshot) Checkpoint() uint64 { return s.id }

// Size returns the bytes of data in flight that the snapshot holds, which is final
// once it is done. A snapshot of size 0 can be restored with any number of channels.
func (s *Snapshot) Size() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.size
}

// Done returns a channel that is closed when Save will not wait.
func (s *Snapshot) Done() <-chan struct{} { return s.done }

// Save waits until the snapshot is complete, and writes it to w. It fails with
// [ErrAborted], or a channel's error, if the snapshot never will be.
func (s *Snapshot) Save(ctx context.Context, w io.Writer) error {
	if !signal.Poll(s.done) {
		if err := signal.Wait(ctx, s.done); err != nil {
			return err
		}
	}
	if s.err != nil {
		return s.err
	}
	defer s.account.Close()
	return s.encode(w)
}

func (s *Snapshot) add(index int, fragments []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.finished || len(fragments) == 0 {
		return
	}
	if s.channels == nil {
		s.channels = make([][]byte, s.count)
	}
	before := cap(s.channels[index])
	s.channels[index] = append(s.channels[index], fragments...)
	if s.size += int64(len(fragments)); s.account != nil {
		s.account.Add(cap(s.channels[index]) - before)
	}
}

// settler returns the function by which one of a writer's channels completes its part.
func (s *Snapshot) settler(index int) channel.Settle {
	return func(overtaken []byte, err error) {
		s.add(index, overtaken)
		s.mu.Lock()
		s.settled++
		last := s.settled == s.count
		s.mu.Unlock()
		if last || err != nil {
			s.finish(err)
		}
	}
}

func (s *Snapshot) finish(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.finished {
		return
	}
	s.finished, s.err = true, err
	if err != nil {
		s.channels, s.size = nil, 0
		s.account.Close()
	}
	close(s.done)
}

func badSnapshot(format string, args ...any) error {
	return fmt.Errorf("%w: "+format, append([]any{ErrBadSnapshot}, args...)...)
}
