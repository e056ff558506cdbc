package remote_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"net"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/exchange/remote"
	"github.com/headrace/headrace/internal/exchangetest"
	"github.com/headrace/headrace/pool"
)

// This file speaks docs/wire-format.md, and shares no code with the package.

var le = binary.LittleEndian

const (
	kindRequest = iota + 1
	kindCredit
	kindClose
	kindData
	kindBacklog
	kindYield
	kindMarker
	kindEnd
	kindFail
	kindGoodbye

	last      = 1
	helloSize = 20
)

type frame struct {
	Kind, Flags    uint8
	Backlog        uint16
	Channel, Value uint32
	Payload        string
}

func words(numbers ...uint32) (b []byte) {
	for _, n := range numbers {
		b = le.AppendUint32(b, n)
	}
	return b
}

func hello(version, segmentSize, maxChannels uint32, timeout time.Duration) []byte {
	return append([]byte("HDRC"), words(version, segmentSize, maxChannels, uint32(timeout.Milliseconds()))...)
}

func (f frame) descriptor(length uint32) []byte {
	return append(le.AppendUint16([]byte{f.Kind, f.Flags}, f.Backlog), words(f.Channel, length, f.Value)...)
}

func batch(frames ...frame) []byte {
	b := words(uint32(len(frames)))
	for _, f := range frames {
		b = append(b, f.descriptor(uint32(len(f.Payload)))...)
	}
	for _, f := range frames {
		b = append(b, f.Payload...)
	}
	return b
}

func readBatch(r io.Reader) ([]frame, error) {
	var count uint32
	if err := binary.Read(r, le, &count); err != nil {
		return nil, err
	}
	if count > 64 {
		return nil, fmt.Errorf("a batch of %d frames", count)
	}
	descriptors := make([]struct {
		Kind, Flags            uint8
		Backlog                uint16
		Channel, Length, Value uint32
	}, count)
	if err := binary.Read(r, le, descriptors); err != nil {
		return nil, err
	}
	frames := make([]frame, count)
	for i, d := range descriptors {
		payload := make([]byte, d.Length)
		if _, err := io.ReadFull(r, payload); err != nil {
			return nil, err
		}
		frames[i] = frame{d.Kind, d.Flags, d.Backlog, d.Channel, d.Value, string(payload)}
	}
	return frames, nil
}

func request(id uint32, name remote.Name, exclusive uint32) frame {
	numbers := words(uint32(name.Producer), uint32(name.Consumer), uint32(name.Attempt))
	return frame{Kind: kindRequest, Channel: id, Value: exclusive, Payload: string(numbers) + name.Edge}
}

func progress(id, credits uint32, consumed, window int64, bufferSize uint32) frame {
	b := le.AppendUint64(le.AppendUint64(nil, uint64(consumed)), uint64(window))
	return frame{Kind: kindCredit, Channel: id, Value: credits, Payload: string(le.AppendUint32(b, bufferSize))}
}

func credit(id, credits uint32) frame { return progress(id, credits, 0, math.MaxInt64, segmentSize) }

// fragment frames a payload as a segment holds it.
func fragment(payload string, flags uint32) string {
	return string(words(uint32(len(payload))<<3|flags)) + payload
}

// data is a segment, or the start or the rest of one, with one record in it.
func data(id uint32, flags uint8, record string) frame {
	return frame{Kind: kindData, Flags: flags, Channel: id, Payload: fragment(record, 0)}
}

func (f frame) withBacklog(buffers uint16) frame {
	f.Backlog, f.Value = buffers, uint32(buffers)*segmentSize
	return f
}

func backlog(id uint32, buffers uint16) frame {
	return frame{Kind: kindBacklog, Channel: id}.withBacklog(buffers)
}

func marker(id uint32, mode uint8, checkpoint uint64, left time.Duration) frame {
	payload := le.AppendUint64(le.AppendUint64(nil, checkpoint), uint64(left))
	return frame{Kind: kindMarker, Flags: mode, Channel: id, Payload: string(payload)}
}

// A peer is a scripted end of a connection whose other end is real. It needs a bubble.
type peer struct {
	*end
	wire net.Conn

	mu     sync.Mutex
	frames []frame
	gone   bool
}

// newDeafPeer shakes hands, and reads nothing after that.
func newDeafPeer(t *testing.T, config remote.Config, greeting []byte) *peer {
	ours, theirs := exchangetest.PipePair(t)
	go func() {
		_, _ = theirs.Write(greeting) // Open reports a failure
		_, _ = io.ReadFull(theirs, make([]byte, helloSize))
	}()
	budget := exchangetest.Budget(t, budgetSegments, segmentSize)
	conn, err := remote.Open(t.Context(), ours, budget, config)
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	return &peer{end: &end{conn, t, budget}, wire: theirs}
}

func usualHello() []byte { return hello(1, segmentSize, 1<<16, 15*time.Second) }

func newPeer(t *testing.T) *peer {
	return newDeafPeer(t, remote.DefaultConfig(), usualHello()).listen()
}

func (p *peer) listen() *peer {
	go func() {
		for gone := false; !gone; {
			frames, err := readBatch(p.wire)
			gone = err != nil
			p.mu.Lock()
			p.frames, p.gone = append(p.frames, frames...), gone
			p.mu.Unlock()
		}
	}()
	return p
}

// write lets the real end settle before and after it.
func (p *peer) write(b []byte) {
	synctest.Wait()
	_, _ = p.wire.Write(b) // the real end may hang up at any byte
	synctest.Wait()
}

func (p *peer) send(frames ...frame) { p.write(batch(frames...)) }

// heard returns the frames that have come since the last call.
func (p *peer) heard() (frames []frame) {
	synctest.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	frames, p.frames = p.frames, nil
	return frames
}

// granted adds up the credit among the frames that have come since the last call.
func (p *peer) granted() map[uint32]int {
	credits := map[uint32]int{}
	for _, f := range p.heard() {
		if f.Kind == kindCredit && f.Value > 0 {
			credits[f.Channel] += int(f.Value)
		}
	}
	return credits
}

func only(kind uint8, frames []frame) (matching []frame) {
	for _, f := range frames {
		if f.Kind == kind {
			matching = append(matching, f)
		}
	}
	return matching
}

// requireComplaint checks that the real end has said what was wrong and hung up.
func (p *peer) requireComplaint(text string) {
	p.t.Helper()
	goodbyes := only(kindGoodbye, p.heard())
	require.ErrorIs(p.t, p.Err(), remote.ErrProtocol)
	require.ErrorContains(p.t, p.Err(), text)
	require.Len(p.t, goodbyes, 1)
	require.Contains(p.t, goodbyes[0].Payload, text)
	require.True(p.t, isClosed(p.Done()), "the goroutines have ended")
	require.True(p.t, p.gone, "the net.Conn is closed")
}

const (
	segmentSize    = 64
	budgetSegments = 64
)

// fullRecord fills a segment exactly.
var fullRecord = string(bytes.Repeat([]byte{'x'}, segmentSize-4))

// An end is a real connection with its budget.
type end struct {
	*remote.Conn
	t      *testing.T
	budget *pool.Global
}

func openEnds(t *testing.T, tr exchangetest.Transport, config remote.Config) (a, b *end) {
	a = &end{t: t, budget: exchangetest.Budget(t, budgetSegments, segmentSize)}
	b = &end{t: t, budget: exchangetest.Budget(t, budgetSegments, segmentSize)}
	wireA, wireB := tr.Pair(t)
	a.Conn, b.Conn = exchangetest.OpenPair(t, wireA, wireB, a.budget, b.budget, config)
	return a, b
}

func pipeEnds(t *testing.T) (a, b *end) {
	return openEnds(t, exchangetest.Pipe, remote.DefaultConfig())
}

func (e *end) writer() *exchange.Writer {
	return exchangetest.NewWriter(e.t, e.budget, 1, exchange.DefaultConfig())
}

// offer returns a writer that is on offer and has been given the records.
func (e *end) offer(name remote.Name, records ...string) *exchange.Writer {
	e.t.Helper()
	w := e.writer()
	require.NoError(e.t, e.Offer(name, w.Channel(0)))
	write(e.t, w, records...)
	return w
}

func (e *end) gate(names ...remote.Name) *exchange.Gate {
	return e.sizedGate(pool.DefaultSizing(), names...)
}

func (e *end) sizedGate(sizing pool.Sizing, names ...remote.Name) *exchange.Gate {
	config := exchange.DefaultConfig()
	config.Buffers = sizing
	return e.configuredGate(config, names...)
}

func (e *end) configuredGate(config exchange.Config, names ...remote.Name) *exchange.Gate {
	var channels []*exchange.Channel
	for _, name := range names {
		channel, err := e.Request(name)
		require.NoError(e.t, err)
		channels = append(channels, channel)
	}
	return exchangetest.NewGate(e.t, e.budget, config, channels...)
}

func stream(producer int) remote.Name { return remote.Name{Edge: "edge", Producer: producer} }

func streams(n int) (names []remote.Name) {
	for i := range n {
		names = append(names, stream(i))
	}
	return names
}

func attempt(n int) remote.Name { return remote.Name{Edge: "edge", Attempt: n} }

func write(t *testing.T, w *exchange.Writer, records ...string) {
	t.Helper()
	for _, record := range records {
		require.NoError(t, w.TryWrite(0, []byte(record)))
	}
	w.Flush()
}

// readAll reads to the end of the stream, or to an error.
func readAll(t *testing.T, g *exchange.Gate) (records []string, _ error) {
	for record, err := range g.Records(exchangetest.Context(t)) {
		if err != nil {
			return records, err
		}
		records = append(records, string(record))
	}
	return records, nil
}

func requireStream(t *testing.T, g *exchange.Gate, want ...string) {
	t.Helper()
	records, err := readAll(t, g)
	require.NoError(t, err)
	require.Equal(t, want, records)
}

func readError(t *testing.T, g *exchange.Gate) error {
	_, err := readAll(t, g)
	return err
}

// drain returns the records that have arrived.
func drain(t *testing.T, g *exchange.Gate) (records []string) {
	t.Helper()
	synctest.Wait()
	for {
		record, err := g.TryRead()
		if err != nil {
			require.ErrorIs(t, err, exchange.ErrWouldBlock)
			return records
		}
		records = append(records, string(record))
	}
}

func wait(t *testing.T, w *exchange.Writer) error { return w.Wait(exchangetest.Context(t)) }

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// bubble runs a subtest on the fake clock.
func bubble(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}
