package remote_test

import (
	"bytes"
	"io"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/exchange/remote"
)

// The bits of a fuzzed setup.
const (
	exclusiveBits = 3
	debloating    = 1 << (iota + 1)
	lateReader
	slowPeer
	fixedBuffers
)

// FuzzReceiver gives any bytes, in steps of any size, to a connection that has a
// gate of two channels and two writers on offer.
func FuzzReceiver(f *testing.F) {
	end := func(id uint32) frame { return frame{Kind: kindEnd, Channel: id} }
	piece := func(payload string) frame { return frame{Kind: kindData, Flags: last, Payload: payload} }
	for _, v := range violations {
		f.Add(uint8(2), uint8(255), v.script)
	}
	for _, script := range [][]byte{
		slices.Concat(batch(data(0, 0, "a"), data(1, last, "b")), batch(), batch(data(0, last, "c"), end(0), end(1))),
		slices.Concat(batch(backlog(0, 3)), batch(piece(fragment("a", 1)), piece(fragment("b", 2)+fragment("e", 4))), batch(frame{Kind: kindYield, Value: 1})),
		slices.Concat(batch(marker(0, 0, 1, time.Millisecond), data(1, last, "a")), batch(marker(1, 2, 1, -1), marker(0, 1, 2, -1), marker(1, 3, 2, -1))),
		slices.Concat(batch(request(0, stream(0)), credit(9)), batch(progress(1, 5, 100, 16)), batch(frame{Kind: kindClose})),
		slices.Concat(batch(request(0, stream(1)), credit(9), request(1, attempt(1))), batch(frame{Kind: kindFail, Flags: 1, Payload: "why"}, frame{Kind: kindGoodbye})),
		slices.Concat(batch(frame{Kind: kindPing, Value: 1}, frame{Kind: 200, Payload: "later"}), batch(frame{Kind: kindPong, Value: 1, Payload: string(longs(24, 5, 0))})),
		slices.Concat(batch(frame{Kind: kindData, Flags: last, Extra: 150, Payload: fragment(fullRecord, 1)}, marker(1, 2, 1, -1)), batch(frame{Kind: kindBacklog, Flags: final, Backlog: 9})),
		slices.Concat(batch(request(0, stream(0)), grant{0, 100, 70, 4, 16, 1, 3, 64}.frame(0, 2)), batch(frame{Kind: kindFail, Flags: 13, Value: 1, Extra: 2})),
		slices.Concat(batch(marker(0, 0, 1, time.Millisecond), data(1, last, "a")), batch(marker(1, 2, 128, -1), marker(0, 1, 2, -1), marker(1, 3, 2, -1))),
	} {
		for _, setup := range []uint8{0, 2, 1 | debloating | slowPeer, 2 | lateReader, 2 | fixedBuffers} {
			f.Add(setup, uint8(3), script)
		}
	}
	f.Fuzz(func(t *testing.T, setup, step uint8, script []byte) {
		synctest.Test(t, func(t *testing.T) { receiveAnything(t, setup, int(step)+1, script) })
	})
}

func receiveAnything(t *testing.T, setup uint8, step int, script []byte) {
	p := newPeer(t)
	config := debloatingConfig()
	config.Buffers.PerChannel, config.Buffers.Floating = int(setup&exclusiveBits), 2
	config.Debloat.Enabled, config.MaxRecordSize, config.MaxSnapshotSize = setup&debloating != 0, 200, 300
	config.GrowBuffers = setup&fixedBuffers == 0
	g := p.configuredGate(config, streams(2)...)
	g.Handle(exchange.Handlers{Barrier: func(exchange.Barrier, *exchange.Snapshot) error { return nil }})
	finished, open := p.offer(stream(0), fullRecord, fullRecord, "a"), p.offer(stream(1), "b")
	require.NoError(t, finished.Finish())

	var records []string
	var readErr error
	begin, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		if setup&lateReader != 0 {
			<-begin
		}
		records, readErr = readAll(t, g)
	}()
	for chunk := range slices.Chunk(script, step) {
		if p.write(chunk); p.Err() != nil {
			break
		}
		_ = open.TryWrite(0, []byte("more")) // under whatever limit the peer has set
		if setup&slowPeer != 0 {
			time.Sleep(5 * time.Second / time.Duration(max(50, len(script))))
		}
	}
	close(begin)
	synctest.Wait()
	p.wire.Close()
	synctest.Wait()

	require.True(t, isClosed(p.Done()), "the connection has ended")
	require.True(t, isClosed(done), "the reader has been told")
	require.ErrorAs(t, p.Err(), new(*remote.ConnError))
	require.NotErrorIs(t, p.Err(), io.EOF)
	require.Error(t, wait(t, open))
	framed := 0
	for _, record := range records {
		framed += 4 + len(record)
	}
	require.LessOrEqual(t, framed, len(script), "records from nowhere")
	if readErr == nil {
		for id := range uint32(2) {
			require.True(t, hasEnd(script, id), "channel %d ended without an end frame", id)
		}
	}
	g.Close()
	require.Zero(t, p.budget.Stats().InUse)
}

func hasEnd(script []byte, id uint32) bool {
	for i := range len(script) - 19 {
		if script[i] == kindEnd && bytes.HasPrefix(script[i+4:], words(id, 0)) {
			return true
		}
	}
	return false
}
