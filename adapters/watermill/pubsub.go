// Package watermill is a Watermill Publisher and Subscriber within one process,
// whose messages count against a Headrace memory budget.
//
// Every subscriber of a topic gets every message, in order. A message is kept
// until all of them have acknowledged it, and at least one has. When the budget
// is used up, Publish waits.
package watermill

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/headrace/headrace/internal/invalid"
	"github.com/headrace/headrace/pool"
	"github.com/headrace/headrace/queue"
)

// Config sets up a [PubSub]. Start from [DefaultConfig].
type Config struct {
	// Queue sets up each topic's queue. Its MaxRecordSize limits a message with its metadata.
	Queue queue.Config
	// InFlight is the number of messages that a subscriber may hold unacknowledged.
	// With more than one, they can arrive out of order.
	InFlight int
}

// DefaultConfig lets any topic use nearly the whole budget, and keeps the order.
func DefaultConfig() Config { return Config{Queue: queue.DefaultConfig(), InFlight: 1} }

// Validate reports every setting that is out of range.
func (c Config) Validate() error {
	return errors.Join(c.Queue.Validate(), invalid.Unless(c.InFlight >= 1, "watermill.Config.InFlight", c.InFlight, "1 or more"))
}

// A PubSub is a [message.Publisher] and a [message.Subscriber]. Use one for both
// ends. Its methods are safe for concurrent use.
type PubSub struct {
	budget *pool.Global
	config Config

	ctx           context.Context // ends at Close
	cancel        context.CancelFunc
	subscriptions sync.WaitGroup

	mu     sync.Mutex
	topics map[string]*topic // those that have users or messages
}

// New returns a PubSub whose topics share the budget with its other users.
func New(budget *pool.Global, config Config) (*PubSub, error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	return &PubSub{budget: budget, config: config, ctx: ctx, cancel: cancel, topics: map[string]*topic{}}, nil
}

// Publish adds messages to a topic, and stops at the first that fails. If there is
// no room it waits, until that message's context ends. A payload must not be
// changed afterwards.
//
// It fails with [queue.ErrRecordTooLarge], [queue.ErrClosed], the context's cause,
// or a [*pool.ShortageError] if the budget has no share left for another topic.
func (p *PubSub) Publish(topic string, messages ...*message.Message) error {
	p.mu.Lock()
	t, err := p.enter(topic)
	p.mu.Unlock()
	if err != nil {
		return err
	}
	defer p.leave(t)
	for _, m := range messages {
		if err := t.publish(m); err != nil {
			return fmt.Errorf("publish message %q to topic %q: %w", m.UUID, topic, err)
		}
	}
	return nil
}

// Subscribe returns a channel of the topic's messages, from the oldest that is
// still kept. A message that gets a Nack is sent again. The channel is closed when
// ctx ends or the PubSub is closed.
func (p *PubSub) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	t, err := p.enter(topic)
	if err != nil {
		return nil, err
	}
	s := t.subscribe()
	p.subscriptions.Go(func() {
		defer close(s.out)
		defer p.leave(t)
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(p.ctx, cancel)()
		s.run(ctx, p.config.InFlight)
	})
	return s.out, nil
}

// Stats returns a snapshot of each topic that has subscribers or messages. A
// message counts as taken from when the first subscriber has it.
func (p *PubSub) Stats() map[string]queue.Stats {
	p.mu.Lock()
	defer p.mu.Unlock()
	stats := make(map[string]queue.Stats, len(p.topics))
	for name, t := range p.topics {
		stats[name] = t.queue.Stats()
	}
	return stats
}

// Close ends all subscriptions, fails the publishers that wait, and gives the
// memory back. It drops the messages that are left, and logs their number to
// [slog.Default]. It returns nil, and may be called again.
func (p *PubSub) Close() error {
	p.mu.Lock()
	p.cancel()
	p.mu.Unlock()
	p.subscriptions.Wait()

	p.mu.Lock()
	defer p.mu.Unlock()
	for name, t := range p.topics {
		if left := t.close(); left > 0 {
			slog.Warn("headrace: topic closed with messages that were not acknowledged", "topic", name, "messages", left)
		}
	}
	clear(p.topics)
	return nil
}

// enter counts a user of a topic, which it makes if need be. It runs under mu.
func (p *PubSub) enter(name string) (*topic, error) {
	if p.ctx.Err() != nil {
		return nil, fmt.Errorf("topic %q: %w", name, queue.ErrClosed)
	}
	t := p.topics[name]
	if t == nil {
		q, err := queue.NewTyped(p.budget, p.config.Queue, (*envelope).size)
		if err != nil {
			return nil, fmt.Errorf("topic %q: %w", name, err)
		}
		t = &topic{name: name, queue: q}
		p.topics[name] = t
	}
	t.users++
	return t, nil
}

// leave forgets a topic that has nothing left, so that short-lived names do not use up the budget.
func (p *PubSub) leave(t *topic) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if t.users--; t.users == 0 && t.messages.Load() == 0 {
		t.close()
		delete(p.topics, t.name)
	}
}
