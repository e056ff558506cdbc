package remote_test

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/exchange/remote"
	"github.com/headrace/headrace/internal/exchangetest"
)

// A tap keeps a copy of what is written.
type tap struct {
	net.Conn
	mu      sync.Mutex
	written bytes.Buffer
}

func (t *tap) Write(b []byte) (int, error) {
	t.mu.Lock()
	t.written.Write(b)
	t.mu.Unlock()
	return t.Conn.Write(b)
}

// printTo moves the frames to a transcript, one a line. Which of them share a batch
// is up to the scheduler, so of a batch it checks only that its bytes follow from its frames.
func (t *tap) printTo(tb testing.TB, out io.Writer, side string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if bytes.HasPrefix(t.written.Bytes(), []byte("HDRC")) {
		fmt.Fprintf(out, "%s hello    %x\n", side, t.written.Next(helloSize))
	}
	kinds := strings.Fields("- request credit close data backlog yield marker end fail goodbye ping pong")
	var lines, aboutTheLink []string
	for t.written.Len() > 0 {
		raw := t.written.Bytes()
		frames, err := readBatch(&t.written)
		require.NoError(tb, err)
		require.Equal(tb, batch(frames...), raw[:len(raw)-t.written.Len()])
		for _, f := range frames {
			if f.Kind == kindPong { // the bytes received depend on the batches
				f.Payload = string(longs(0)) + f.Payload[8:]
			}
			line := fmt.Sprintf("%s %-8s %x %x", side, kinds[f.Kind], f.descriptor(uint32(len(f.Payload))), f.Payload)
			if isAboutTheLink(f) {
				aboutTheLink = append(aboutTheLink, line)
			} else {
				lines = append(lines, line)
			}
		}
	}
	slices.SortStableFunc(aboutTheLink, func(a, b string) int { return strings.Compare(a[:6], b[:6]) })
	for _, line := range slices.Concat(lines, aboutTheLink) {
		fmt.Fprintln(out, strings.TrimSpace(line))
	}
}

// If this fails, peers that are already deployed may not understand the change.
func TestVersion2IsPinned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := exchangetest.PipePair(t)
		writerTap, readerTap := &tap{Conn: near}, &tap{Conn: far}
		a := &end{t: t, budget: exchangetest.Budget(t, budgetSegments, segmentSize)}
		b := &end{t: t, budget: exchangetest.Budget(t, budgetSegments, segmentSize)}
		var transcript strings.Builder
		step := func(title string, do func()) {
			do()
			synctest.Wait()
			fmt.Fprintf(&transcript, "# %s\n", title)
			writerTap.printTo(t, &transcript, "W")
			readerTap.printTo(t, &transcript, "R")
		}
		name := remote.Name{Edge: "words", Producer: 1, Consumer: 2, Attempt: 3}
		long := strings.Repeat("0123456789", 13)
		var w *exchange.Writer
		var g *exchange.Gate
		var seen []string
		read := func() {
			record, err := g.TryRead()
			seen = append(seen, fmt.Sprint(string(record), err))
			synctest.Wait()
		}

		step("Both ends have segments of 64 bytes and default settings.", func() {
			a.Conn, b.Conn = exchangetest.OpenPair(t, writerTap, readerTap, a.budget, b.budget, remote.DefaultConfig())
		})
		step(`R asks for "words" 1->2 attempt 3, with one exclusive and four floating buffers.`, func() {
			g = b.sizedGate(sizing(1, 4), name)
			g.Handle(exchange.Handlers{
				Event: func(event []byte) error { seen = append(seen, "event "+string(event)); return nil },
				Barrier: func(b exchange.Barrier, _ *exchange.Snapshot) error {
					seen = append(seen, fmt.Sprint("barrier ", b.ID, b.Mode))
					return nil
				},
				Aborted: func(id uint64) error { seen = append(seen, fmt.Sprint("aborted ", id)); return nil },
			})
		})
		step(`W offers the record "one" and one of 130 bytes, flushed.`, func() {
			w = a.writer()
			write(t, w, "one", long)
			require.NoError(t, a.Offer(name, w.Channel(0)))
		})
		step(`W flushes the event "e" and an empty record, into the same segment.`, func() {
			require.NoError(t, w.WriteEvent(t.Context(), 0, []byte("e")))
			write(t, w, "")
		})
		step("W sends aligned barrier 1, due in a minute, counted barrier 2, and cancels 3.", func() {
			_, err1 := w.Barrier(exchange.Barrier{ID: 1, Deadline: time.Now().Add(time.Minute)})
			_, err2 := w.Barrier(exchange.Barrier{ID: 2, Mode: exchange.Counted})
			require.NoError(t, errors.Join(err1, err2, w.CancelBarrier(3)))
		})
		step("W is idle for 250 ms.", func() { time.Sleep(250 * time.Millisecond) })
		step("R waits for data.", func() { g.Available() })
		step("R reads all there is.", func() {
			for range 4 {
				read()
			}
		})
		step("W sends unaligned barrier 4.", func() {
			_, err := w.Barrier(exchange.Barrier{ID: 4, Mode: exchange.Unaligned})
			require.NoError(t, err)
		})
		step("W finishes.", func() { require.NoError(t, w.Finish()) })
		step("R reads the end.", read)
		require.NoError(t, wait(t, w))

		step(`R asks for "edge" 0->0 attempt 0.`, func() { g = b.gate(attempt(0)) })
		step(`W offers attempt 1, with the record "two".`, func() { w = a.offer(attempt(1), "two") })
		step("R asks for attempt 1, with no exclusive buffer.", func() { g = b.sizedGate(sizing(0, 1), attempt(1)) })
		step(`W fails with "oops".`, func() { w.Fail(errors.New("oops")) })
		step("R asks for attempt 2.", func() { g = b.gate(attempt(2)) })
		step("R closes its gate.", func() { g.Close() })
		step("Both are idle.", func() { time.Sleep(12 * time.Second) })
		step("W closes the connection.", func() { a.Close() })

		golden, err := os.ReadFile("testdata/version2.txt")
		require.NoError(t, err)
		require.Equal(t, strings.ReplaceAll(string(golden), "\r", ""), transcript.String())
		require.Equal(t, []string{
			"one<nil>", long + "<nil>", "event e", "<nil>", "barrier 1 0", "barrier 2 1", "aborted 3", "would block", "barrier 4 2", "EOF",
		}, seen)
	})
}

func TestExampleInTheDocsIsRight(t *testing.T) {
	page, err := os.ReadFile("../../docs/wire-format.md")
	require.NoError(t, err)
	_, example, _ := strings.Cut(string(page), "## Example")
	listing := func(n int) []byte {
		var digits []string
		for line := range strings.Lines(strings.Split(example, "```")[2*n+1]) {
			numbers, _, _ := strings.Cut(line, "  ")
			digits = append(digits, strings.Fields(numbers)...)
		}
		b, err := hex.DecodeString(strings.Join(digits, ""))
		require.NoError(t, err)
		return b
	}
	synctest.Test(t, func(t *testing.T) {
		p := newPeer(t)
		g := p.sizedGate(sizing(1, 1), remote.Name{Edge: "words", Producer: 1, Consumer: 2, Attempt: 3})
		require.Equal(t, listing(0), batch(p.heard()...))
		p.write(listing(1))
		requireStream(t, g, "one")
		require.Equal(t, listing(2), batch(only(kindClose, p.heard())...))
	})
}
