package remote_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/exchange"
	xt "github.com/headrace/headrace/internal/exchangetest"
)

func TestChannelsThatWaitDoNotSlowTheRecordThatTheyWaitFor(t *testing.T) {
	const roundTrip, size = 30 * time.Millisecond, 6 << 20
	xt.Path{RoundTrip: roundTrip, Buffer: 1 << 20}.Transport().Run(t, func(t *testing.T, tr xt.Transport) {
		ctx, setup := xt.Context(t), xt.Setup{Producers: 4, Consumers: 1, SegmentSize: 32 << 10, Segments: 2048, Config: exchange.DefaultConfig()}
		e := tr.Connect(t, setup)
		var producers []*xt.Call
		for i, w := range e.Writers {
			producers = append(producers, (&xt.Stream{Source: i, Size: size}).Produce(ctx, w, 0, 1))
		}
		start := time.Now()
		require.Len(t, xt.Drain(ctx, t, e.Gates[0]), len(producers))
		require.Less(t, time.Since(start), time.Duration(len(producers))*12*roundTrip, "credit doubles in each round trip")
		for _, p := range producers {
			p.Succeeds(t)
		}
	})
}
