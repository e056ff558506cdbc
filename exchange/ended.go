package exchange

import "io"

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
	return w.err
}

// Ended says how the gate's streams have ended: nil if they have not, io.EOF
// once a read has found their end, a [*PeerError] once it has found that a writer
// went away, and otherwise what was given to Fail, or [ErrClosed].
func (g *Gate) Ended() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.err
}
