package wiring

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestLinksFollowThePointwiseRule(t *testing.T) {
	for p := int64(1); p <= 16; p++ {
		for q := int64(1); q <= 16; q++ {
			links := min(p, q)
			for c := range q {
				link := Consuming.LinkOf(c, q, links)
				require.LessOrEqual(t, Consuming.Start(link, q, links), c)
				require.Greater(t, Consuming.Start(link+1, q, links), c)

				from, to := Producing.Start(link, p, links), Producing.Start(link+1, p, links)
				require.Equal(t, [2]int64{c * p / q, max(c*p/q+1, (c+1)*p/q)}, [2]int64{from, to}, "consumer %d of %d to %d", c, p, q)
				for producer := from; producer < to; producer++ {
					require.Equal(t, link, Producing.LinkOf(producer, p, links))
				}
			}
		}
	}
}
