package remote_test

import (
	"context"
	"errors"
	"io"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/exchange/remote"
	"github.com/headrace/headrace/internal/exchangetest"
)

// refusedOpen returns why Open failed against a peer that sends greeting and then listens.
func refusedOpen(ctx context.Context, t *testing.T, config remote.Config, greeting []byte) error {
	ours, theirs := exchangetest.PipePair(t)
	go theirs.Write(greeting)      //nolint:errcheck // Open may hang up first
	go io.Copy(io.Discard, theirs) //nolint:errcheck // ends with the pipe
	conn, err := remote.Open(ctx, ours, exchangetest.Budget(t, 1, segmentSize), config)
	require.Nil(t, conn)
	_, writeErr := ours.Write([]byte{0})
	require.ErrorIs(t, writeErr, io.ErrClosedPipe)
	return err
}

func TestHandshakeSaysWhatDiffers(t *testing.T) {
	for want, greeting := range map[string][]byte{
		"speaks protocol version 1, and this end needs at least 2": hello(1, segmentSize, 1, time.Second)[:20],
		"needs at least protocol version 3, and this end speaks 2": hello(3, 0, 0, 0),
		"segment size is 64 here and 32768 at the peer":            hello(2, 32<<10, 1, time.Second),
		`not Headrace: it began with "SSH-"`:                       []byte("SSH-2.0\r\n"),
		`not Headrace: it began with "\x16\x03\x01\x02"`:           append([]byte("\x16\x03\x01\x02"), make([]byte, 512)...),
		"the peer's remote.Config.Timeout is 99ms":                 hello(2, segmentSize, 1, 99*time.Millisecond),
		"the peer's remote.Config.Timeout is 25h":                  hello(2, segmentSize, 1, 25*time.Hour),
		"the peer's remote.Config.MaxChannels is 1677721":          hello(2, segmentSize, 1<<24+1, time.Second),
		"the peer's remote.Config.MaxChannels is":                  hello(2, segmentSize, math.MaxUint32, time.Second),
	} {
		bubble(t, want, func(t *testing.T) {
			start := time.Now()
			err := refusedOpen(t.Context(), t, remote.DefaultConfig(), greeting)
			require.ErrorIs(t, err, remote.ErrHandshake)
			require.ErrorContains(t, err, want)
			require.Zero(t, time.Since(start))
		})
	}
}

func TestLaterPeerThatStillSpeaksThisVersionIsTaken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		greeting := append([]byte("HDRC"), words(7, segmentSize, 1, 1000, 2, math.MaxUint32, math.MaxUint32)...)
		p := newDeafPeer(t, remote.DefaultConfig(), greeting).listen()
		g := p.gate(stream(0))
		p.send(data(0, last, "a"), frame{Kind: kindEnd})
		requireStream(t, g, "a")
	})
}

func TestDeadlineFromBeforeOpenEndsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := exchangetest.PipePair(t)
		require.NoError(t, near.SetDeadline(time.Now().Add(time.Second)))
		a, _ := exchangetest.OpenPair(t, near, far, exchangetest.Budget(t, 1, 64), exchangetest.Budget(t, 1, 64), remote.DefaultConfig())
		time.Sleep(time.Hour)
		require.NoError(t, a.Err())
	})
}

func TestBothEndsLearnOfAMismatch(t *testing.T) {
	exchangetest.EachRemote(t, func(t *testing.T, tr exchangetest.Transport) {
		a, b := tr.Pair(t)
		small, large := exchangetest.Budget(t, 1, 64), exchangetest.Budget(t, 1, 128)
		other := make(chan error, 1)
		go func() {
			_, err := remote.Open(t.Context(), b, large, remote.DefaultConfig())
			other <- err
		}()
		_, err := remote.Open(t.Context(), a, small, remote.DefaultConfig())
		require.ErrorContains(t, err, "64 here and 128 at the peer")
		require.ErrorContains(t, <-other, "128 here and 64 at the peer")
	})
}

func TestHandshakeTimesOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		err := refusedOpen(t.Context(), t, remote.DefaultConfig(), usualHello()[:helloSize-1])
		require.ErrorIs(t, err, remote.ErrHandshake)
		require.ErrorIs(t, err, remote.ErrTimeout)
		require.Equal(t, 15*time.Second, time.Since(start))

		ours, theirs := exchangetest.PipePair(t)
		go theirs.Write(usualHello()) //nolint:errcheck // and never reads ours
		_, err = remote.Open(t.Context(), ours, exchangetest.Budget(t, 1, segmentSize), remote.DefaultConfig())
		require.ErrorIs(t, err, remote.ErrTimeout)
	})
}

func TestContextBoundsOnlyTheHandshake(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cause := errors.New("shutting down")
		ctx, cancel := context.WithTimeoutCause(t.Context(), time.Second, cause)
		defer cancel()
		ours, theirs := exchangetest.PipePair(t)
		go theirs.Write(usualHello())  //nolint:errcheck // Open reports it
		go io.Copy(io.Discard, theirs) //nolint:errcheck // ends with the pipe
		conn, err := remote.Open(ctx, ours, exchangetest.Budget(t, 1, segmentSize), remote.DefaultConfig())
		require.NoError(t, err)
		defer conn.Close()

		require.ErrorIs(t, refusedOpen(ctx, t, remote.DefaultConfig(), nil), cause)
		synctest.Wait()
		require.NoError(t, conn.Err())
	})
}

func TestBadConfigIsNamed(t *testing.T) {
	for want, config := range map[string]remote.Config{
		"remote.Config.Timeout is 0s":            {},
		"remote.Config.Timeout is 25h":           {Timeout: 25 * time.Hour},
		"remote.Config.MaxChannels is -1":        {Timeout: time.Second, MaxChannels: -1},
		"remote.Config.MaxChannels is 16777217,": {Timeout: time.Second, MaxChannels: 1<<24 + 1},
	} {
		require.ErrorContains(t, refusedOpen(t.Context(), t, config, usualHello()), want)
	}
}
