package remote

import (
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
}

func (n Name) String() string {
	return fmt.Sprintf("%q %d->%d attempt %d", n.Edge, n.Producer, n.Consumer, n.Attempt)
}

func (n Name) validate() error {
	if len(n.Edge) > maxEdgeName {
		return invalid.Field("the length of remote.Name.Edge", len(n.Edge), "at most 255 bytes")
	}
	if min(n.Producer, n.Consumer, n.Attempt) < 0 || max(n.Producer, n.Consumer, n.Attempt) > math.MaxInt32 {
		return invalid.Field("remote.Name", n, "numbers from 0 to 2147483647")
	}
	return nil
}

// stream returns what all attempts of a name have in common.
func (n Name) stream() Name {
	n.Attempt = 0
	return n
}
