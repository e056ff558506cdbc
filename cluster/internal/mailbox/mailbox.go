// Package mailbox has a queue whose senders never wait.
package mailbox

import (
	"sync"

	"github.com/headrace/headrace/internal/signal"
)

// A Box has any number of senders, and one receiver.
type Box[T any] struct {
	ready chan struct{}

	mu    sync.Mutex
	items []T
}

// New returns an empty box.
func New[T any]() *Box[T] { return &Box[T]{ready: make(chan struct{}, 1)} }

// Put adds an item.
func (b *Box[T]) Put(item T) {
	b.mu.Lock()
	b.items = append(b.items, item)
	b.mu.Unlock()
	signal.Nudge(b.ready)
}

// Ready has a token when there may be something to take.
func (b *Box[T]) Ready() <-chan struct{} { return b.ready }

// Take removes all the items, and returns them in order.
func (b *Box[T]) Take() []T {
	b.mu.Lock()
	defer b.mu.Unlock()
	items := b.items
	b.items = nil
	return items
}
