package exchangetest

import (
	"context"
	"errors"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/exchange"
)

// A Call is a function that runs on a goroutine of its own.
type Call struct {
	done chan struct{}
	err  error
}

// Go starts a call.
func Go(f func() error) *Call {
	c := &Call{done: make(chan struct{})}
	go func() {
		defer close(c.done)
		c.err = f()
	}()
	return c
}

// Wait returns what the function returned.
func (c *Call) Wait() error {
	<-c.done
	return c.err
}

// Succeeds waits for the call, and fails the test on an error.
func (c *Call) Succeeds(tb testing.TB) {
	tb.Helper()
	require.NoError(tb, c.Wait())
}

// Blocked lets the bubble come to rest, and reports whether the call is still under way.
func (c *Call) Blocked() bool { return !Ready(c.done) }

// Ready lets the bubble come to rest, and reports whether it could receive from c.
func Ready(c <-chan struct{}) bool {
	synctest.Wait()
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// Until polls for a condition, which is the only way to wait for one over a socket.
func Until(tb testing.TB, what string, condition func() bool) {
	tb.Helper()
	for start := time.Now(); !condition(); time.Sleep(200 * time.Microsecond) {
		require.Less(tb, time.Since(start), 10*time.Second, "waiting until %s", what)
	}
}

// A Stream is one source's numbered records, all of one size. One goroutine may
// write it while another reads it.
type Stream struct {
	Source, Size  int
	Written, Read int
}

// Write writes the next n records.
func (s *Stream) Write(ctx context.Context, w *exchange.Writer, target, n int) error {
	for range n {
		if err := w.Write(ctx, target, Record(s.Source, s.Written, s.Size)); err != nil {
			return err
		}
		s.Written++
	}
	return nil
}

// TryWrite tries to write the next record.
func (s *Stream) TryWrite(w *exchange.Writer, target int) error {
	err := w.TryWrite(target, Record(s.Source, s.Written, s.Size))
	if err == nil {
		s.Written++
	}
	return err
}

// Produce writes the next n records on a new goroutine, and finishes the writer.
func (s *Stream) Produce(ctx context.Context, w *exchange.Writer, target, n int) *Call {
	return Go(func() error {
		if err := s.Write(ctx, w, target, n); err != nil {
			return err
		}
		return w.Finish()
	})
}

// Fill writes, inside a bubble, until the target is back-pressured for good.
func (s *Stream) Fill(tb testing.TB, w *exchange.Writer, target int) {
	tb.Helper()
	for refusals := 0; refusals < 2; synctest.Wait() {
		if err := s.TryWrite(w, target); errors.Is(err, exchange.ErrWouldBlock) {
			refusals++
		} else {
			require.NoError(tb, err)
			require.Less(tb, s.Written, 100_000, "no back-pressure")
			refusals = 0
		}
	}
}

// Expect reads n records, which must be the next of this stream.
func (s *Stream) Expect(ctx context.Context, tb testing.TB, g *exchange.Gate, n int) {
	tb.Helper()
	for range n {
		ExpectRecord(ctx, tb, g, Record(s.Source, s.Read, s.Size))
		s.Read++
	}
}

// ExpectRecord reads one record.
func ExpectRecord(ctx context.Context, tb testing.TB, g *exchange.Gate, want []byte) {
	tb.Helper()
	got, err := g.Read(ctx)
	require.NoError(tb, err)
	if string(got) != string(want) {
		tb.Fatalf("got %d bytes that start %.12q, want %d that start %.12q", len(got), got, len(want), want)
	}
}

// ExpectEnd reads the end of the gate's streams.
func ExpectEnd(ctx context.Context, tb testing.TB, g *exchange.Gate) {
	tb.Helper()
	record, err := g.Read(ctx)
	if err != io.EOF { //nolint:errorlint // it must not be wrapped
		tb.Fatalf("got a record of %d bytes and the error %v, want io.EOF", len(record), err)
	}
}

// ExpectNothing lets the bubble come to rest, and checks that nothing can be read.
func ExpectNothing(tb testing.TB, g *exchange.Gate) {
	tb.Helper()
	for range 2 { // the first read can send credit
		synctest.Wait()
		_, err := g.TryRead()
		require.ErrorIs(tb, err, exchange.ErrWouldBlock)
	}
}

// Drain reads to the end, checks that each channel's records are whole and
// numbered in order, and returns how many came from each source.
func Drain(ctx context.Context, tb testing.TB, g *exchange.Gate) map[int]int {
	tb.Helper()
	counts := map[int]int{}
	for record, err := range g.Records(ctx) {
		require.NoError(tb, err)
		source, seq, err := Parse(record)
		require.NoError(tb, err)
		require.Equal(tb, counts[source], seq, "the next record of source %d", source)
		counts[source]++
	}
	return counts
}
