package watermill_test

import (
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"

	"github.com/headrace/headrace/adapters/watermill"
	"github.com/headrace/headrace/pool"
)

// BenchmarkPubSub times a message of 100 bytes from its Publish to its Ack. GoChannel
// keeps the order, and a bound on memory, only if its publisher waits for each Ack.
func BenchmarkPubSub(b *testing.B) {
	b.Run("impl=headrace", func(b *testing.B) {
		p := newPubSub(b, pool.DefaultConfig().Memory, watermill.DefaultConfig())
		pass(b, p, p)
	})
	for name, config := range map[string]gochannel.Config{
		"gochannel":         {OutputChannelBuffer: 1024},
		"gochannel-ordered": {BlockPublishUntilSubscriberAck: true},
	} {
		b.Run("impl="+name, func(b *testing.B) {
			p := gochannel.NewGoChannel(config, nil)
			defer p.Close()
			pass(b, p, p)
		})
	}
}

func pass(b *testing.B, publisher message.Publisher, subscriber message.Subscriber) {
	b.ReportAllocs()
	messages, m := subscribe(b.Context(), b, subscriber, "t"), numbered(0, 100)
	go func() {
		for range b.N {
			if err := publisher.Publish("t", m); err != nil {
				panic(err)
			}
		}
	}()
	for range b.N {
		(<-messages).Ack()
	}
}
