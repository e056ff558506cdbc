package interop

import (
	"context"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/headrace/headrace/restart"
)

// brokenBroker hangs up on every connection. It returns its address, and the
// times at which clients connected.
func brokenBroker(t *testing.T) (string, func() []time.Time) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	var (
		server sync.WaitGroup
		times  []time.Time
	)
	server.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			times = append(times, time.Now())
			conn.Close()
		}
	})
	stop := func() []time.Time {
		listener.Close()
		server.Wait()
		return times
	}
	t.Cleanup(func() { stop() })
	return listener.Addr().String(), stop
}

func TestFranzGoWaitsAsTheStrategySays(t *testing.T) {
	address, stop := brokenBroker(t)
	delay, err := restart.DelayFunc(doubling(5*time.Millisecond, restart.Unlimited))
	require.NoError(t, err)

	var (
		mutex  sync.Mutex
		delays []time.Duration
	)
	client, err := kgo.NewClient(kgo.SeedBrokers(address), kgo.RequestRetries(3), kgo.AlwaysRetryEOF(),
		kgo.RetryBackoffFn(func(n int) time.Duration {
			mutex.Lock()
			defer mutex.Unlock()
			delays = append(delays, delay(n))
			return delays[len(delays)-1]
		}))
	require.NoError(t, err)

	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	_, err = client.Request(ctx, kmsg.NewPtrMetadataRequest())
	client.Close()
	require.Error(t, err)
	require.NoError(t, ctx.Err())

	// franz-go also asks for a delay after the last failure, and does not use it.
	const ms = time.Millisecond
	require.Equal(t, []time.Duration{5 * ms, 10 * ms, 20 * ms, 40 * ms}, delays)
	times := stop()
	require.GreaterOrEqual(t, times[len(times)-1].Sub(times[0]), 35*ms)
}
