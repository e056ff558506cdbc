package bench

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"io"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/hashicorp/yamux"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/exchange"
)

// One op is one record, over TLS 1.3 on the loopback interface.
func BenchmarkTLS(b *testing.B) {
	benchmarkRecords(b, []recordImpl{
		{"headrace", headrace{link: tlsPair}.open},
		{"yamux-tuned", yamuxOver(tlsPair, 1<<20, largeWrite)},
		{"raw-records", rawRecordsOver(tlsPair)},
	}, 1, "256B", "4KiB")
}

// One op is one record, on one of 1,000 streams that share a TCP connection.
func BenchmarkThousandChannels(b *testing.B) {
	benchmarkRecords(b, []recordImpl{
		{"headrace", headrace{link: tcpLink}.open},
		{"yamux", yamuxOver(tcpLink, 256<<10, segmentSize)},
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

// yamuxOver gives each stream a window, of which 256 KiB is the default, and reads and writes of ioSize.
func yamuxOver(connect link, window uint32, ioSize int) func(*testing.B, recordMaker, int) []recordStream {
	return func(b *testing.B, records recordMaker, n int) (streams []recordStream) {
		config := yamux.DefaultConfig()
		config.LogOutput, config.MaxStreamWindowSize = io.Discard, window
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
			streams = append(streams, newByteStream(records, writer, reader, ioSize))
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
		{"yamux", yamuxOver(tcpLink, 256<<10, segmentSize)},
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
