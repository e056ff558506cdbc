package remote

import (
	"cmp"
	"fmt"
	"math"

	"github.com/headrace/headrace/internal/invalid"
)

const maxEdgeName = 255

// A Name says which channel an offer or a request means. Both ends must give the same.
type Name struct {
	// Edge is any text of up to 255 bytes.
	Edge               string
	Producer, Consumer int
	// Attempt must grow with each restart. A request never gets another attempt's
	// data, and a later attempt, from either end, fails the earlier ones.
	Attempt int
	// ConsumerAttempt is for a consumer that restarts without its producer, and
	// reads the same attempt's data again. It orders the names of one Attempt.
	ConsumerAttempt int
}

func (n Name) String() string {
	text := fmt.Sprintf("%q %d->%d attempt %d", n.Edge, n.Producer, n.Consumer, n.Attempt)
	if n.ConsumerAttempt != 0 {
		text += fmt.Sprint(" for attempt ", n.ConsumerAttempt)
	}
	return text
}

func (n Name) validate() error {
	if len(n.Edge) > maxEdgeName {
		return invalid.Field("the length of remote.Name.Edge", len(n.Edge), "at most 255 bytes")
	}
	if min(n.Producer, n.Consumer, n.Attempt, n.ConsumerAttempt) < 0 || max(n.Producer, n.Consumer, n.Attempt, n.ConsumerAttempt) > math.MaxInt32 {
		return invalid.Field("remote.Name", n, "numbers from 0 to 2147483647")
	}
	return nil
}

// A stream is what all attempts of a name have in common.
type stream struct {
	edge               string
	producer, consumer int32
}

func (n Name) stream() stream { return stream{n.Edge, int32(n.Producer), int32(n.Consumer)} }

func (n Name) compareAttempts(other Name) int {
	return cmp.Or(cmp.Compare(n.Attempt, other.Attempt), cmp.Compare(n.ConsumerAttempt, other.ConsumerAttempt))
}
