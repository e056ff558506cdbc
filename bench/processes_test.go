package bench

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/exchange/remote"
	"github.com/headrace/headrace/pool"
)

const otherProcess = "HEADRACE_BENCH_PEER"

// A duplex carries records both ways between two processes.
type duplex struct {
	recordStream
	ask    func(n uint64) error // sends 8 bytes at once
	answer func() (uint64, error)
}

func rawDuplex(_ context.Context, conn net.Conn, records recordMaker) (duplex, error) {
	var word [8]byte
	return duplex{
		newRawStream(records, conn, conn),
		func(n uint64) error {
			_, err := conn.Write(binary.LittleEndian.AppendUint64(word[:0], n))
			return err
		},
		func() (uint64, error) {
			_, err := io.ReadFull(conn, word[:])
			return binary.LittleEndian.Uint64(word[:]), err
		},
	}, nil
}

// relayedDuplex reads on a goroutine of its own, as anything must that shares a connection between streams.
func relayedDuplex(ctx context.Context, conn net.Conn, records recordMaker) (duplex, error) {
	reading, _ := rawDuplex(ctx, conn, records)
	answers := make(chan uint64, 1)
	go func() {
		defer close(answers)
		for n, err := reading.answer(); err == nil; n, err = reading.answer() {
			answers <- n
		}
	}()
	d, err := rawDuplex(ctx, conn, records)
	d.answer = func() (uint64, error) {
		if n, ok := <-answers; ok {
			return n, nil
		}
		return 0, io.EOF
	}
	return d, err
}

func headraceDuplex(ctx context.Context, wire net.Conn, records recordMaker) (duplex, error) {
	budget, err := pool.NewGlobal(pool.DefaultConfig())
	if err != nil {
		return duplex{}, err
	}
	conn, err := remote.Open(ctx, wire, budget, remote.DefaultConfig())
	if err != nil {
		return duplex{}, err
	}
	w, writerErr := exchange.NewWriter(budget, 1, exchange.DefaultConfig())
	channel, requestErr := conn.Request(remote.Name{})
	if err := errors.Join(writerErr, requestErr); err != nil {
		return duplex{}, err
	}
	g, err := exchange.NewGate(budget, []*exchange.Channel{channel}, exchange.DefaultConfig())
	var word [8]byte
	return duplex{
		&headraceStream{ctx, records, w, g},
		func(n uint64) error {
			defer w.Flush()
			return w.Write(ctx, 0, binary.LittleEndian.AppendUint64(word[:0], n))
		},
		func() (uint64, error) {
			record, err := g.Read(ctx)
			if err != nil {
				return 0, err
			}
			return binary.LittleEndian.Uint64(record), nil
		},
	}, errors.Join(err, conn.Offer(remote.Name{}, w.Channel(0)))
}

var duplexes = map[string]func(context.Context, net.Conn, recordMaker) (duplex, error){
	"headrace": headraceDuplex, "raw": rawDuplex, "raw-relayed": relayedDuplex,
}

// TestOtherProcess is the far end of BenchmarkProcesses. It answers 0 with 0, and any other number with so many records.
func TestOtherProcess(t *testing.T) {
	impl, address, ok := strings.Cut(os.Getenv(otherProcess), " ")
	if !ok {
		t.Skip("BenchmarkProcesses runs it")
	}
	conn, err := net.Dial("tcp", address)
	require.NoError(t, err)
	d, err := duplexes[impl](t.Context(), conn, newRecordMaker(4<<10))
	require.NoError(t, err)
	for n, err := d.answer(); err == nil; n, err = d.answer() {
		if n == 0 {
			err = d.ask(0)
		} else {
			err = d.send(int(n))
		}
		require.NoError(t, err)
	}
}

// One op is one record of 4 KiB from another process, or one round trip of 8 bytes, over TCP on the loopback interface.
func BenchmarkProcesses(b *testing.B) {
	records := newRecordMaker(4 << 10)
	for _, impl := range []string{"headrace", "raw"} {
		b.Run("4KiB/impl="+impl, func(b *testing.B) {
			d := startOtherProcess(b, impl, records)
			var tally recordTally
			b.SetBytes(int64(records.size))
			timeOps(b, func(n int) {
				err := d.ask(uint64(n))
				if err == nil {
					tally, err = d.receive(n)
				}
				require.NoError(b, err)
			}, func(n int) { require.Equal(b, records.tally(n), tally) })
		})
	}
	for _, impl := range []string{"headrace", "raw", "raw-relayed"} {
		b.Run("round-trip/impl="+impl, func(b *testing.B) {
			d := startOtherProcess(b, impl, records)
			timeOps(b, func(n int) {
				for range n {
					err := d.ask(0)
					if answer, answerErr := d.answer(); err != nil || answerErr != nil || answer != 0 {
						b.Fatal(answer, err, answerErr)
					}
				}
			}, func(int) {})
		})
	}
}

func startOtherProcess(b *testing.B, impl string, records recordMaker) duplex {
	listener := listenLoopback(b)
	other := exec.Command(os.Args[0], "-test.run=^TestOtherProcess$")
	other.Env = append(os.Environ(), otherProcess+"="+impl+" "+listener.Addr().String())
	require.NoError(b, other.Start())
	conn, err := listener.Accept()
	require.NoError(b, err)
	b.Cleanup(func() {
		conn.Close()
		require.NoError(b, other.Wait())
	})
	d, err := duplexes[impl](b.Context(), conn, records)
	require.NoError(b, err)
	return d
}
