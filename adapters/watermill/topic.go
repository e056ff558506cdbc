package watermill

import (
	"container/list"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/headrace/headrace/queue"
)

// A topic fans a queue out. The subscriber that is furthest ahead takes each
// message from the queue into a list, along which the others follow.
type topic struct {
	name     string
	queue    *queue.Typed[*envelope]
	users    int          // subscriptions and calls of Publish, under the PubSub's lock
	messages atomic.Int64 // in the queue or the list

	mu          sync.Mutex
	taken       list.List // of *envelope, oldest first
	subscribers []*subscription
}

func envelopeAt(at *list.Element) *envelope { return at.Value.(*envelope) }

func (t *topic) publish(m *message.Message) (err error) {
	// A received message's context ends with its Ack, and it may still be passed on.
	if ctx := m.Context(); ctx.Err() == nil {
		err = t.queue.Put(ctx, seal(m))
	} else if err = t.queue.TryPut(seal(m)); errors.Is(err, queue.ErrWouldBlock) {
		err = context.Cause(ctx)
	}
	if err == nil {
		t.messages.Add(1)
	}
	return err
}

func (t *topic) subscribe() *subscription {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := &subscription{topic: t, out: make(chan *message.Message), next: t.taken.Front()}
	for at := s.next; at != nil; at = at.Next() {
		envelopeAt(at).owed++
	}
	t.subscribers = append(t.subscribers, s)
	return s
}

func (t *topic) unsubscribe(s *subscription) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.subscribers = slices.DeleteFunc(t.subscribers, func(other *subscription) bool { return other == s })
	for s.next != nil {
		t.settle(s.advance(), false)
	}
}

// claim returns the next message of a subscription, or else a channel to wait on.
func (t *topic) claim(s *subscription) (*list.Element, <-chan struct{}) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if s.next == nil {
		item, err := t.queue.TryTake()
		if err != nil { // the queue is open as long as it has subscribers
			return nil, t.queue.Ready()
		}
		e := item.Value()
		e.item, e.owed = item, len(t.subscribers)
		at := t.taken.PushBack(e)
		for _, other := range t.subscribers {
			if other.next == nil {
				other.next = at
			}
		}
	}
	return s.advance(), nil
}

// answer ends one subscriber's claim.
func (t *topic) answer(at *list.Element, acked bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.settle(at, acked)
}

// settle runs under mu. A message that nobody has acknowledged stays for the next subscriber.
func (t *topic) settle(at *list.Element, acked bool) {
	e := envelopeAt(at)
	e.owed, e.acked = e.owed-1, e.acked || acked
	if e.owed == 0 && e.acked {
		t.taken.Remove(at)
		e.item.Ack()
		t.messages.Add(-1)
	}
}

// close returns the number of messages that were left. The topic has no subscribers.
func (t *topic) close() (left int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	left = t.queue.Close()
	for t.taken.Len() > 0 {
		t.taken.Remove(t.taken.Front()).(*envelope).item.Nack()
	}
	return left
}
