package watermill_test

import (
	"io"
	"log"
	"os"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/tests"

	"github.com/headrace/headrace/adapters/watermill"
	"github.com/headrace/headrace/pool"
)

func TestMain(m *testing.M) {
	log.SetOutput(io.Discard) // the suite logs each message
	os.Exit(m.Run())
}

// These are GoChannel's, and the order as well.
var features = tests.Features{ExactlyOnceDelivery: true, GuaranteedOrder: true, RequireSingleInstance: true}

func withDefaults(t *testing.T) (message.Publisher, message.Subscriber) {
	p := newPubSub(t, pool.DefaultConfig().Memory, watermill.DefaultConfig())
	return p, p
}

func TestWatermillsSuite(t *testing.T) { tests.TestPubSub(t, features, withDefaults, nil) }

func TestWatermillsStressSuite(t *testing.T) {
	tests.TestPubSubStressTest(t, features, withDefaults, nil)
}
