package watermill_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/adapters/watermill"
	"github.com/headrace/headrace/pool"
	"github.com/headrace/headrace/queue"
)

const smallBudget = 1 << 20

// newPubSub returns one whose budget must be whole again when the test ends.
func newPubSub(t testing.TB, memory int64, config watermill.Config) *watermill.PubSub {
	budgetConfig := pool.DefaultConfig()
	budgetConfig.Memory = memory
	budget, err := pool.NewGlobal(budgetConfig)
	require.NoError(t, err)
	p, err := watermill.New(budget, config)
	require.NoError(t, err)
	t.Cleanup(func() {
		require.NoError(t, p.Close())
		require.Zero(t, budget.Stats().Held)
		require.NoError(t, budget.Close())
	})
	return p
}

func inBubble(t *testing.T, test func(t *testing.T, p *watermill.PubSub)) {
	synctest.Test(t, func(t *testing.T) { test(t, newPubSub(t, smallBudget, watermill.DefaultConfig())) })
}

func numbered(id, size int) *message.Message {
	return message.NewMessage(strconv.Itoa(id), make([]byte, size))
}

func subscribe(ctx context.Context, t testing.TB, p message.Subscriber, topic string) <-chan *message.Message {
	messages, err := p.Subscribe(ctx, topic)
	require.NoError(t, err)
	return messages
}

// fill publishes until there is no room, and returns how many messages got in.
func fill(t *testing.T, p *watermill.PubSub, build func(id int) *message.Message) (n int) {
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for ; ; n++ {
		m := build(n)
		m.SetContext(ended)
		if err := p.Publish("t", m); err != nil {
			require.ErrorIs(t, err, context.Canceled)
			return n
		}
	}
}

func kilobyte(id int) *message.Message { return numbered(id, 1000) }

func TestEverySubscriberGetsEveryMessageInOrder(t *testing.T) {
	inBubble(t, func(t *testing.T, p *watermill.PubSub) {
		const count = 3000 // several budgets
		var group sync.WaitGroup
		for seed := range uint64(4) {
			ctx, cancel := context.WithCancel(t.Context())
			messages, random := subscribe(ctx, t, p, "t"), rand.New(rand.NewPCG(seed, 0))
			group.Go(func() {
				defer cancel()
				for next := 0; next < count>>(seed/3); { // the slowest leaves half way
					m := <-messages
					assert.Equal(t, strconv.Itoa(next), m.UUID)
					assert.Equal(t, message.Metadata{"key": m.UUID}, m.Metadata)
					m.Metadata.Set("key", "changed by another")
					time.Sleep(time.Duration(seed) * time.Millisecond)
					if random.IntN(5) == 0 {
						m.Nack()
					} else {
						m.Ack()
						next++
					}
				}
			})
		}
		for id := range count {
			m := kilobyte(id)
			m.Metadata.Set("key", m.UUID)
			require.NoError(t, p.Publish("t", m))
		}
		group.Wait()
		synctest.Wait()
		assert.Empty(t, p.Stats(), "nothing is left")
	})
}

func TestTheNextSubscriberGetsWhatWasNotAcknowledged(t *testing.T) {
	inBubble(t, func(t *testing.T, p *watermill.PubSub) {
		for id := range 50 {
			require.NoError(t, p.Publish("t", kilobyte(id)))
		}
		for id := range 50 {
			ctx, cancel := context.WithCancel(t.Context())
			messages := subscribe(ctx, t, p, "t")
			m := <-messages
			require.Equal(t, strconv.Itoa(id), m.UUID)
			m.Ack()
			cancel()
			for range messages { // these get no answer
			}
		}
		assert.Empty(t, p.Stats())
	})
}

func TestPublishWaitsForTheSlowestSubscriber(t *testing.T) {
	inBubble(t, func(t *testing.T, p *watermill.PubSub) {
		ctx, leave := context.WithCancel(t.Context())
		subscribe(ctx, t, p, "t")
		n := fill(t, p, kilobyte)
		assert.Greater(t, n, 700)
		published := make(chan error, 1)
		go func() { published <- p.Publish("t", numbered(n, 1000)) }()
		fast := subscribe(t.Context(), t, p, "t")
		for range n {
			(<-fast).Ack()
		}
		synctest.Sleep(time.Minute)
		require.Empty(t, published)
		leave()
		require.NoError(t, <-published)
	})
}

func TestCloseFailsPublishersAndEndsSubscriptions(t *testing.T) {
	inBubble(t, func(t *testing.T, p *watermill.PubSub) {
		messages := subscribe(t.Context(), t, p, "t")
		n := fill(t, p, kilobyte)
		held := <-messages
		published := make(chan error)
		go func() { published <- p.Publish("t", kilobyte(n)) }()
		synctest.Wait()
		require.NoError(t, p.Close())
		require.ErrorIs(t, <-published, queue.ErrClosed)
		require.Nil(t, <-messages)
		require.Error(t, held.Context().Err())
		_, err := p.Subscribe(t.Context(), "t")
		require.ErrorIs(t, err, queue.ErrClosed)
	})
}

func TestRefusals(t *testing.T) {
	inBubble(t, func(t *testing.T, p *watermill.PubSub) {
		require.ErrorIs(t, p.Publish("t", numbered(0, smallBudget)), queue.ErrRecordTooLarge)
		assert.Empty(t, p.Stats())

		var err error
		for i := 0; err == nil; i++ {
			err = p.Publish(fmt.Sprint(i), kilobyte(i))
		}
		require.ErrorAs(t, err, new(*pool.ShortageError))

		_, err = watermill.New(nil, watermill.Config{Queue: queue.DefaultConfig()})
		require.ErrorContains(t, err, "InFlight")
	})
}

func TestInFlightLetsASubscriberHoldSeveral(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config := watermill.DefaultConfig()
		config.InFlight = 8
		p := newPubSub(t, smallBudget, config)
		messages := subscribe(t.Context(), t, p, "t")
		synctest.Wait()
		n, began := fill(t, p, kilobyte), time.Now()
		seen := map[string]bool{}
		for range n {
			m := <-messages
			seen[m.UUID] = true
			time.AfterFunc(time.Second, func() { m.Ack() })
		}
		assert.Len(t, seen, n)
		assert.Equal(t, time.Duration((n-1)/8)*time.Second, time.Since(began))
	})
}

// A router publishes what a handler returns before it acknowledges.
func TestHandlersInSeriesGoOnBehindAFullTopic(t *testing.T) {
	inBubble(t, func(t *testing.T, p *watermill.PubSub) {
		topics := []string{"t", "u", "v", "w"}
		out := subscribe(t.Context(), t, p, "w")
		var in []<-chan *message.Message
		for _, topic := range topics[:3] {
			in = append(in, subscribe(t.Context(), t, p, topic))
		}
		n := fill(t, p, kilobyte)
		for i, messages := range in {
			go func() {
				for m := range messages {
					assert.NoError(t, p.Publish(topics[i+1], message.NewMessage(m.UUID, make([]byte, smallBudget/17))))
					m.Ack()
				}
			}()
		}
		for id := range n {
			m := <-out
			require.Equal(t, strconv.Itoa(id), m.UUID)
			m.Ack()
		}
	})
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // for what sync.Pools hold
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestAFullTopicKeepsToTheBudget(t *testing.T) {
	const memory = 8 << 20
	for _, payload := range []struct{ size, capacity int }{{0, 0}, {100, 100}, {100, 4096}, {10_000, 10_000}} {
		p := newPubSub(t, memory, watermill.DefaultConfig())
		before := liveHeap()
		fill(t, p, func(id int) *message.Message {
			m := message.NewMessage(fmt.Sprintf("%036d", id), make([]byte, payload.size, payload.capacity))
			m.Metadata.Set("correlation_id", strconv.Itoa(id))
			return m
		})
		assert.InDelta(t, 0.8, float64(liveHeap()-before)/memory, 0.3, "%+v", payload)
	}
}
