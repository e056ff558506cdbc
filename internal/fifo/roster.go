package fifo

import (
	"sync"

	"go.uber.org/atomic"
)

// A Turn is one member's place in a Roster.
type Turn[T any] struct {
	Member     T
	prev, next *Turn[T]
	listed     bool
}

// A Roster serves members in the order they asked, each listed at most once. It
// is safe for concurrent use, calls nobody, and never allocates.
type Roster[T any] struct {
	mu          sync.Mutex
	first, last *Turn[T]
	occupied    atomic.Bool
}

// Push lists a turn unless it is listed, and reports whether the roster was empty.
func (r *Roster[T]) Push(t *Turn[T]) (wasEmpty bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if t.listed {
		return false
	}
	t.listed, t.prev = true, r.last
	if r.last == nil {
		r.first = t
		r.occupied.Store(true)
	} else {
		r.last.next = t
	}
	r.last = t
	return t.prev == nil
}

// Pop unlists the oldest turn and returns its member.
func (r *Roster[T]) Pop() (member T, ok bool) {
	if r.Empty() {
		return member, false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	t := r.first
	if t == nil {
		return member, false
	}
	r.unlink(t)
	return t.Member, true
}

// Remove unlists a turn if it is listed.
func (r *Roster[T]) Remove(t *Turn[T]) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if t.listed {
		r.unlink(t)
	}
}

// Empty reports whether no turn is listed.
func (r *Roster[T]) Empty() bool { return !r.occupied.Load() }

func (r *Roster[T]) unlink(t *Turn[T]) {
	if t.prev == nil {
		r.first = t.next
	} else {
		t.prev.next = t.next
	}
	if t.next == nil {
		r.last = t.prev
	} else {
		t.next.prev = t.prev
	}
	t.prev, t.next, t.listed = nil, nil, false
	if r.first == nil {
		r.occupied.Store(false)
	}
}
