package bench

import (
	"context"
	"net"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/exchange/remote"
	"github.com/headrace/headrace/pool"
)

// writeBatch is the number of records in one WriteBatch.
const writeBatch = 256

// headrace is one way to set the exchange up. The zero value has default
// settings, local channels, and one call for each record.
type headrace struct {
	link func(*testing.B) (client, server net.Conn)
	tune func(*exchange.Config)
	form func(*headraceStream) recordStream
}

var tcpLink = loopbackPair

func (h headrace) config() exchange.Config {
	config := exchange.DefaultConfig()
	if h.tune != nil {
		h.tune(&config)
	}
	return config
}

// connect returns so many writers, each with one channel to a gate of its own.
func (h headrace) connect(b *testing.B, streams int) (writers []*exchange.Writer, gates []*exchange.Gate) {
	segments := int(pool.DefaultConfig().Memory / segmentSize)
	segments = max(segments, 4*streams)
	sending, receiving := newBudget(b, segments), newBudget(b, segments)
	var client, server *remote.Conn
	if h.link != nil {
		client, server = openRemote(b, sending, h.link)
	}
	for i := range streams {
		w, err := exchange.NewWriter(sending, 1, h.config())
		require.NoError(b, err)
		b.Cleanup(func() { w.Close() })
		channel := w.Channel(0)
		if h.link != nil {
			name := remote.Name{Producer: i}
			require.NoError(b, client.Offer(name, channel))
			channel, err = server.Request(name)
			require.NoError(b, err)
		}
		g, err := exchange.NewGate(receiving, []*exchange.Channel{channel}, h.config())
		require.NoError(b, err)
		b.Cleanup(func() { g.Close() })
		writers, gates = append(writers, w), append(gates, g)
	}
	return writers, gates
}

func openRemote(b *testing.B, budget *pool.Global, link func(*testing.B) (net.Conn, net.Conn)) (client, server *remote.Conn) {
	clientEnd, serverEnd := link(b)
	var group errgroup.Group
	group.Go(func() (err error) {
		client, err = remote.Open(b.Context(), clientEnd, budget, remote.DefaultConfig())
		return err
	})
	server, err := remote.Open(b.Context(), serverEnd, budget, remote.DefaultConfig())
	require.NoError(b, err)
	require.NoError(b, group.Wait())
	b.Cleanup(func() {
		client.Close()
		server.Close()
	})
	return client, server
}

func (h headrace) open(b *testing.B, records recordMaker, n int) (streams []recordStream) {
	writers, gates := h.connect(b, n)
	for i := range n {
		stream := &headraceStream{ctx: b.Context(), records: records, writer: writers[i], gate: gates[i]}
		if h.form != nil {
			streams = append(streams, h.form(stream))
		} else {
			streams = append(streams, stream)
		}
	}
	return streams
}

type headraceStream struct {
	ctx     context.Context
	records recordMaker
	writer  *exchange.Writer
	gate    *exchange.Gate
}

func (s *headraceStream) send(n int) error {
	defer s.writer.Flush()
	return s.write(n)
}

func (s *headraceStream) write(n int) error {
	ctx, w, records := s.ctx, s.writer, s.records
	for i := range n {
		if err := w.Write(ctx, 0, records.at(i)); err != nil {
			return err
		}
	}
	return nil
}

func (s *headraceStream) receive(n int) (tally recordTally, _ error) {
	if n == 0 {
		return tally, nil
	}
	for record, err := range s.gate.Records(s.ctx) {
		if err != nil {
			return tally, err
		}
		if tally.add(record); tally.count == n {
			break
		}
	}
	return tally, nil
}

type burstStream struct{ *headraceStream }

func asBursts(s *headraceStream) recordStream { return burstStream{s} }

func (s burstStream) send(n int) error {
	defer s.writer.Flush()
	return s.writer.Burst(func() error { return s.write(n) })
}

func (s burstStream) receive(n int) (tally recordTally, _ error) {
	for tally.count < n {
		run, err := s.gate.ReadRun(s.ctx)
		if err != nil {
			return tally, err
		}
		for record := range run.All() {
			tally.add(record)
		}
	}
	return tally, nil
}

type batchStream struct{ *headraceStream }

func asBatches(s *headraceStream) recordStream { return batchStream{s} }

func (s batchStream) send(n int) error {
	var batch [writeBatch][]byte
	for next := 0; next < n; next += writeBatch {
		records := batch[:min(writeBatch, n-next)]
		for i := range records {
			records[i] = s.records.at(next + i)
		}
		if _, err := s.writer.WriteBatch(s.ctx, 0, records); err != nil {
			return err
		}
	}
	s.writer.Flush()
	return nil
}
