package bench

import (
	"net"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// One op is one record of 4 KiB, over a link that delays but has no limit of its
// own, after a second of warming up. Both candidates have default settings.
func BenchmarkLink(b *testing.B) {
	records := newRecordMaker(4 << 10)
	for _, roundTrip := range []time.Duration{time.Millisecond, 10 * time.Millisecond, 50 * time.Millisecond} {
		// The delay is all on the way to the reader, as an idle process cannot sleep under 1 ms.
		for _, impl := range []recordImpl{
			{"headrace", headrace{link: func(b *testing.B) (net.Conn, net.Conn) {
				sender, receiver := loopbackPair(b)
				return delay(sender, roundTrip), receiver
			}}.open},
			{"grpc-batch", func(b *testing.B, records recordMaker, n int) []recordStream {
				return grpcBatchStreams(records, openGRPC(b, delayingListener{listenLoopback(b), roundTrip}, n, nil, nil))
			}},
		} {
			b.Run(roundTrip.String()+"/impl="+impl.name, func(b *testing.B) { timeFlow(b, impl.open(b, records, 1)[0], records) })
		}
	}
}

// timeFlow times a stream that never runs dry, since each start and end would cost a round trip.
func timeFlow(b *testing.B, stream recordStream, records recordMaker) {
	const step = 7 * distinctRecords * 4 // whole messages of gRPC's, and whole cycles of the records
	go func() {
		for stream.send(step) == nil { //nolint:revive // until the clean-up closes it; the reader sees any other failure
		}
	}()
	want := records.tally(step)
	receiveFor := func(d time.Duration) (n int, took time.Duration) {
		for start := time.Now(); took < d; took = time.Since(start) {
			tally, err := stream.receive(step)
			require.NoError(b, err)
			require.Equal(b, want, tally)
			n += step
		}
		return n, took
	}
	receiveFor(time.Second)
	n, took := receiveFor(500 * time.Millisecond)
	b.ReportMetric(float64(took)/float64(n), "ns/op")
	b.ReportMetric(float64(n)*float64(records.size)/took.Seconds()/1e6, "MB/s")
}

type delayingListener struct {
	net.Listener
	by time.Duration
}

func (l delayingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return delay(conn, l.by), nil
}

// A delayedConn passes each write on after a delay, and never makes it wait.
type delayedConn struct {
	net.Conn
	inFlight chan delayedWrite
	spare    chan []byte
	closed   chan struct{}
	close    func()
}

type delayedWrite struct {
	data []byte
	at   time.Time
}

func delay(conn net.Conn, by time.Duration) *delayedConn {
	const room = 1 << 14 // writes; far more than any window here
	c := &delayedConn{Conn: conn, inFlight: make(chan delayedWrite, room), spare: make(chan []byte, room), closed: make(chan struct{})}
	c.close = sync.OnceFunc(func() { close(c.closed) })
	go func() {
		for {
			select {
			case <-c.closed:
				return
			case write := <-c.inFlight:
				time.Sleep(by - time.Since(write.at))
				if _, err := conn.Write(write.data); err != nil {
					conn.Close()
				}
				c.spare <- write.data
			}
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
	select {
	case c.inFlight <- delayedWrite{append(spare[:0], data...), time.Now()}:
		return len(data), nil
	case <-c.closed:
		return 0, net.ErrClosed
	}
}

func (c *delayedConn) Close() error {
	c.close()
	return c.Conn.Close()
}
