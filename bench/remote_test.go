package bench

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/yamux"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/pool"
)

// One op is one record, over TLS 1.3 on the loopback interface.
func BenchmarkTLS(b *testing.B) {
	benchmarkRecords(b, []recordImpl{
		{"headrace", headrace{link: tlsPair}.open},
		{"headrace-w32", headrace{link: tlsPair, tune: credits(32)}.open},
		{"yamux", yamuxOver(tlsPair)},
		{"raw-records", rawRecordsOver(tlsPair)},
	}, 1, "256B", "4KiB")
}

// One op is one record, on one of 1,000 streams that share a TCP connection.
func BenchmarkThousandChannels(b *testing.B) {
	benchmarkRecords(b, []recordImpl{
		{"headrace", headrace{link: tcpLink}.open},
		{"yamux", yamuxOver(tcpLink)},
	}, 1000, "256B", "4KiB")
}

type link = func(*testing.B) (client, server net.Conn)

func tlsPair(b *testing.B) (client, server net.Conn) {
	const host = "headrace.test"
	public, private, err := ed25519.GenerateKey(rand.Reader)
	require.NoError(b, err)
	template := &x509.Certificate{DNSNames: []string{host}, NotAfter: time.Now().Add(time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	require.NoError(b, err)
	certificate, err := x509.ParseCertificate(der)
	require.NoError(b, err)
	roots := x509.NewCertPool()
	roots.AddCert(certificate)

	client, server = loopbackPair(b)
	return tls.Client(client, &tls.Config{RootCAs: roots, ServerName: host}),
		tls.Server(server, &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}}})
}

// yamuxOver uses yamux's default settings, and buffers a segment at each end of each stream.
func yamuxOver(connect link) func(*testing.B, recordMaker, int) []recordStream {
	return func(b *testing.B, records recordMaker, n int) (streams []recordStream) {
		config := yamux.DefaultConfig()
		config.LogOutput = io.Discard
		clientConn, serverConn := connect(b)
		client, err := yamux.Client(clientConn, config)
		require.NoError(b, err)
		b.Cleanup(func() { client.Close() })
		server, err := yamux.Server(serverConn, config)
		require.NoError(b, err)
		b.Cleanup(func() { server.Close() })
		for range n {
			writer, err := client.OpenStream()
			require.NoError(b, err)
			reader, err := server.AcceptStream()
			require.NoError(b, err)
			streams = append(streams, newByteStream(records, writer, reader, segmentSize))
		}
		return streams
	}
}

func rawRecordsOver(connect link) func(*testing.B, recordMaker, int) []recordStream {
	return func(b *testing.B, records recordMaker, _ int) []recordStream {
		client, server := connect(b)
		return []recordStream{newByteStream(records, client, server, largeWrite)}
	}
}

// One op is one record of 256 B on an idle TCP connection, with a flush timeout of 0.
// The reported times run from just before its write until a waiting reader has it.
func BenchmarkLoneRecord(b *testing.B) {
	records := newRecordMaker(256)
	for _, impl := range []recordImpl{
		{"headrace", func(b *testing.B, records recordMaker, n int) []recordStream {
			eager := headrace{link: tcpLink, tune: func(c *exchange.Config) { c.FlushTimeout = 0 }}
			return []recordStream{unflushedStream{eager.open(b, records, n)[0].(*headraceStream)}}
		}},
		{"yamux", yamuxOver(tcpLink)},
		{"raw", func(b *testing.B, records recordMaker, _ int) []recordStream {
			client, server := loopbackPair(b)
			return []recordStream{newByteStream(records, client, server, lengthSize+records.size)}
		}},
	} {
		b.Run("impl="+impl.name, func(b *testing.B) {
			stream := impl.open(b, records, 1)[0]
			delays := loneDelays(b, stream, records.tally(1))
			slices.Sort(delays)
			b.ReportMetric(float64(delays[len(delays)/2]), "median-ns")
			b.ReportMetric(float64(delays[len(delays)*99/100]), "p99-ns")
		})
	}
}

// unflushedStream leaves the flush to the timeout.
type unflushedStream struct{ *headraceStream }

func (s unflushedStream) send(int) error { return s.writer.Write(s.ctx, 0, s.records.at(0)) }

func loneDelays(b *testing.B, stream recordStream, want recordTally) []time.Duration {
	arrivals := make(chan time.Time, 1)
	go func() {
		defer close(arrivals)
		for range b.N {
			if tally, err := stream.receive(1); err != nil || tally != want {
				return
			}
			arrivals <- time.Now()
		}
	}()
	delays := make([]time.Duration, b.N)
	b.ResetTimer()
	for i := range delays {
		start := time.Now()
		if err := stream.send(1); err != nil {
			b.Fatal(err)
		}
		arrival, ok := <-arrivals
		if !ok {
			b.Fatal("the record did not arrive intact")
		}
		delays[i] = arrival.Sub(start)
	}
	b.StopTimer()
	return delays
}

// One op is one record of 4 KiB, over a link that delays but has no limit of its
// own. The channel has the buffers that pool.BuffersFor gives for a rate, and
// of-formula is the share of that rate that it reached. The link's timers run
// late, so of-window goes by the round trip that was measured instead.
func BenchmarkRoundTrip(b *testing.B) {
	for _, roundTrip := range []time.Duration{time.Millisecond, 10 * time.Millisecond} {
		for _, rate := range []int64{100e6, 320e6, 1000e6} {
			buffers := pool.BuffersFor(rate, roundTrip, segmentSize)
			b.Run(fmt.Sprintf("%v/%dMBps/buffers=%d", roundTrip, rate/1e6, buffers), func(b *testing.B) {
				var slow *delayedConn
				connect := func(b *testing.B) (net.Conn, net.Conn) {
					client, server := loopbackPair(b)
					slow = delay(b, server, roundTrip) // all one way, as an idle process cannot sleep under 1 ms
					return client, slow
				}
				records := newRecordMaker(4<<10 - lengthSize) // eight fill a segment
				streams := headrace{link: connect, tune: credits(buffers)}.open(b, records, 1)
				transferRecords(b, streams, 8*8*buffers) // until the window has opened
				b.SetBytes(4 << 10)
				b.ResetTimer()
				tallies := transferRecords(b, streams, b.N)
				b.StopTimer()
				require.Equal(b, records.tally(b.N), tallies[0])

				reached, measured := float64(b.N)*(4<<10)/b.Elapsed().Seconds(), slow.meanDelay()
				b.ReportMetric(reached/float64(rate), "of-formula")
				b.ReportMetric(reached*measured.Seconds()/float64(buffers*segmentSize), "of-window")
				b.ReportMetric(float64(measured.Microseconds()), "rtt-µs")
			})
		}
	}
}

// A delayedConn passes each write on after a delay, and never makes it wait.
type delayedConn struct {
	net.Conn
	inFlight chan delayedWrite
	spare    chan []byte

	mu     sync.Mutex
	writes int
	waited time.Duration
}

type delayedWrite struct {
	data []byte
	at   time.Time
}

func delay(b *testing.B, conn net.Conn, by time.Duration) *delayedConn {
	const room = 1 << 14 // writes; far more than any window here
	c := &delayedConn{Conn: conn, inFlight: make(chan delayedWrite, room), spare: make(chan []byte, room)}
	b.Cleanup(func() { close(c.inFlight) })
	go func() {
		for write := range c.inFlight {
			time.Sleep(by - time.Since(write.at))
			c.mu.Lock()
			c.writes, c.waited = c.writes+1, c.waited+time.Since(write.at)
			c.mu.Unlock()
			if _, err := conn.Write(write.data); err != nil {
				conn.Close()
			}
			c.spare <- write.data
		}
	}()
	return c
}

func (c *delayedConn) Write(data []byte) (int, error) {
	var spare []byte
	select {
	case spare = <-c.spare:
	default:
	}
	c.inFlight <- delayedWrite{append(spare[:0], data...), time.Now()}
	return len(data), nil
}

func (c *delayedConn) meanDelay() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.waited / time.Duration(c.writes)
}
