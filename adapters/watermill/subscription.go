package watermill

import (
	"container/list"
	"context"
	"sync"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/headrace/headrace/internal/signal"
)

// A subscription sends a topic's messages to one subscriber.
type subscription struct {
	topic *topic
	out   chan *message.Message
	// next is the first message that it has not claimed, or nil if that is still in
	// the queue. It changes under the topic's lock.
	next *list.Element
}

func (s *subscription) advance() (at *list.Element) {
	at, s.next = s.next, s.next.Next()
	return at
}

// run returns once ctx has ended.
func (s *subscription) run(ctx context.Context, inFlight int) {
	var senders sync.WaitGroup
	for range inFlight {
		senders.Go(func() {
			for ctx.Err() == nil {
				if at, ready := s.topic.claim(s); at != nil {
					s.topic.answer(at, s.deliver(ctx, envelopeAt(at)))
				} else {
					_ = signal.Wait(ctx, ready)
				}
			}
		})
	}
	senders.Wait()
	s.topic.unsubscribe(s)
}

// deliver sends a message until it is acknowledged, and reports false if ctx ends first.
func (s *subscription) deliver(ctx context.Context, e *envelope) (acked bool) {
	for !acked && ctx.Err() == nil {
		acked = s.send(ctx, e)
	}
	return acked
}

func (s *subscription) send(ctx context.Context, e *envelope) (acked bool) {
	delivery, end := context.WithCancel(ctx)
	defer end()
	m := e.open(delivery)
	select {
	case s.out <- m:
	case <-ctx.Done():
		return false
	}
	select {
	case <-m.Acked():
	case <-m.Nacked():
	case <-ctx.Done():
	}
	return signal.Poll(m.Acked()) // an Ack counts even if ctx has ended too
}
