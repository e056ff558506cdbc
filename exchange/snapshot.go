package exchange

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/headrace/headrace/internal/channel"
	"github.com/headrace/headrace/internal/signal"
)

// A Snapshot is a copy of the data that was in flight at one writer or gate when
// a checkpoint passed. It lies outside the budget and needs no release. Its
// methods are safe for concurrent use.
//
// To recover, restore the snapshots of all writers and gates of one checkpoint
// into new ones with the same channels. Any of those may have become local or remote.
type Snapshot struct {
	side side
	id   uint64
	done chan struct{}

	mu       sync.Mutex
	channels [][]byte // frames; made when the first arrive
	count    int
	settled  int
	err      error
	finished bool
}

func newSnapshot(side side, id uint64, channels int) *Snapshot {
	return &Snapshot{side: side, id: id, count: channels, done: make(chan struct{})}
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
	return s.encode(w)
}

func (s *Snapshot) add(index int, frames []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.finished || len(frames) == 0 {
		return
	}
	if s.channels == nil {
		s.channels = make([][]byte, s.count)
	}
	s.channels[index] = append(s.channels[index], frames...)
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
		s.channels = nil
	}
	close(s.done)
}

// Restore reads one snapshot that a gate with as many channels saved. Its
// records are read first. Call it before the first read; if it fails, the gate is
// unchanged.
func (g *Gate) Restore(r io.Reader) error {
	channels, err := decodeSnapshot(r, gateSide, len(g.inputs))
	if err != nil {
		return err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.err != nil {
		return g.err
	}
	if g.begun {
		return errors.New("a gate can be restored only once, before it is read")
	}
	g.begun = true
	for i, frames := range channels {
		in := &g.inputs[i]
		in.piece, in.restored = channel.Piece{Data: frames}, true
		in.Ready()
	}
	return nil
}

// Restore reads one snapshot that a writer with as many targets saved, and
// queues its data without waiting. Call it before the first write; if it fails,
// the writer is unchanged.
func (w *Writer) Restore(r io.Reader) error {
	channels, err := decodeSnapshot(r, writerSide, len(w.queues))
	if err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.err != nil {
		return w.err
	}
	if w.begun {
		return errors.New("a writer can be restored only once, before it is written to")
	}
	w.begun = true
	for target, frames := range channels {
		repack(frames, w.segmentSize, w.queues[target].Append)
	}
	return nil
}

// repack cuts valid frames into segments, whose size may not be the one they were written with.
func repack(frames []byte, segmentSize int, emit func(segment []byte)) {
	var segment []byte
	for len(frames) > 0 {
		payload, flags, _ := channel.CutFrame(frames)
		frames = frames[channel.HeaderSize+len(payload):]
		for more := true; more; more = len(payload) > 0 {
			if len(segment) > 0 && len(segment)+channel.HeaderSize+len(payload) > segmentSize {
				emit(segment)
				segment = nil
			}
			var part []byte
			var partFlags channel.Flags
			part, partFlags, payload, flags = channel.Fragment(payload, flags, segmentSize)
			segment = channel.AppendFrame(segment, part, partFlags)
		}
	}
	if len(segment) > 0 {
		emit(segment)
	}
}

func badSnapshot(format string, args ...any) error {
	return fmt.Errorf("%w: "+format, append([]any{ErrBadSnapshot}, args...)...)
}
