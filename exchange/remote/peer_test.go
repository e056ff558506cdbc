package remote_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"net"
	"slices"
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
	kindPing
	kindPong

	last, final = 1, 2
	idle        = 1
	helloSize   = 32
)

type frame struct {
	Kind, Flags    uint8
	Backlog        uint16
	Channel, Value uint32
	Extra          uint32
	Payload        string
}

func words(numbers ...uint32) (b []byte) {
	for _, n := range numbers {
		b = le.AppendUint32(b, n)
	}
	return b
}

func longs(numbers ...int64) (b []byte) {
	for _, n := range numbers {
		b = le.AppendUint64(b, uint64(n))
	}
	return b
}

func hello(version, segmentSize, maxChannels uint32, timeout time.Duration) []byte {
	return append([]byte("HDRC"), words(version, segmentSize, maxChannels, uint32(timeout.Milliseconds()), version, 0, 0)...)
}

func (f frame) descriptor(length uint32) []byte {
	return append(le.AppendUint16([]byte{f.Kind, f.Flags}, f.Backlog), words(f.Channel, length, f.Value, f.Extra)...)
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
		Kind, Flags                   uint8
		Backlog                       uint16
		Channel, Length, Value, Extra uint32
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
		frames[i] = frame{d.Kind, d.Flags, d.Backlog, d.Channel, d.Value, d.Extra, string(payload)}
	}
	return frames, nil
}

func request(id uint32, name remote.Name) frame {
	numbers := words(uint32(name.Producer), uint32(name.Consumer), uint32(name.Attempt), uint32(name.ConsumerAttempt))
	return frame{Kind: kindRequest, Channel: id, Payload: string(numbers) + name.Edge}
}

// A grant is the payload of a credit frame.
type grant struct {
	Consumed, Window, Restored, Checkpoint int64
	BufferSize, Exclusive, Keep, InFlight  uint32
}

func (g grant) frame(id, credits uint32) frame {
	payload, _ := binary.Append(nil, le, g)
	return frame{Kind: kindCredit, Channel: id, Value: credits, Payload: string(payload)}
}

func grantIn(f frame) (g grant) {
	_, _ = binary.Decode([]byte(f.Payload), le, &g)
	return g
}

// terms are those of a gate with so many exclusive buffers, which lets a sender keep any credit.
func terms(exclusive uint32) grant {
	return grant{Window: math.MaxInt64, BufferSize: segmentSize, Exclusive: exclusive, Keep: min(exclusive, 1) * 1000}
}

// credit and progress are for channel 0.
func credit(credits uint32) frame { return terms(2).frame(0, credits) }

func progress(credits uint32, consumed, window int64, bufferSize uint32) frame {
	g := terms(2)
	g.Consumed, g.Window, g.BufferSize = consumed, window, bufferSize
	return g.frame(0, credits)
}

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
	return frame{Kind: kindMarker, Flags: mode, Channel: id, Payload: string(longs(int64(checkpoint), int64(left)))}
}

// A peer is a scripted end of a connection whose other end is real. It needs a bubble.
type peer struct {
	*end
	wire net.Conn

	mu     sync.Mutex
	frames []frame
	gone   bool
}

// newDeafPeer shakes hands, and reads nothing after the first ping.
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
	_, err = readBatch(theirs)
	require.NoError(t, err)
	return &peer{end: &end{conn, t, budget}, wire: theirs}
}

func usualHello() []byte { return hello(2, segmentSize, 1<<16, 15*time.Second) }

func newPeer(t *testing.T) *peer {
	return newDeafPeer(t, remote.DefaultConfig(), usualHello()).listen()
}

func (p *peer) listen() *peer {
	go func() {
		for gone := false; !gone; {
			frames, err := readBatch(p.wire)
			gone = err != nil
			p.mu.Lock()
			p.frames, p.gone = append(p.frames, slices.DeleteFunc(frames, isAboutTheLink)...), gone
			p.mu.Unlock()
		}
	}()
	return p
}

func isAboutTheLink(f frame) bool { return f.Kind == kindPing || f.Kind == kindPong }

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
	return exchangetest.NewWriter(e.t, e.budget, 1, exchangetest.NewSetup(1, 1).Config)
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
	config := exchangetest.NewSetup(1, 1).Config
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
