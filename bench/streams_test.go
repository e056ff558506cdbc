package bench

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// A recordStream is one channel with its two timed loops, which run on a
// goroutine each. The same stream serves the warm-up and the measurement.
type recordStream interface {
	// send writes records 0 to n-1 of the maker it was opened with, and flushes.
	send(n int) error
	// receive reads until it has n records.
	receive(n int) (recordTally, error)
}

type recordImpl struct {
	name string
	// open connects that many streams, and closes them in b's cleanup.
	open func(b *testing.B, records recordMaker, streams int) []recordStream
}

var localImpls = []recordImpl{
	{"headrace", headrace{}.open},
	{"headrace-batch", headrace{form: asBatches}.open},
	{"headrace-burst", headrace{form: asBursts}.open},
	{"chan-record", openChanRecord},
	{"chunks", openChunks},
}

var tcpImpls = []recordImpl{
	{"headrace", headrace{link: tcpLink}.open},
	{"grpc-record", openGRPCRecord},
	{"grpc-batch", openGRPCBatch},
	{"yamux-tuned", yamuxOver(tcpLink, 1<<20, largeWrite)},
	{"raw", openRaw},
	{"raw-records", openRawRecords},
}

var tcp64Impls = []recordImpl{
	{"headrace", headrace{link: tcpLink}.open},
	{"grpc-tuned", openGRPCTuned},
}

var recordSizes = map[string]int{"16B": 16, "256B": 256, "4KiB": 4 << 10, "64KiB": 64 << 10, "1MiB": 1 << 20, "10MiB": 10 << 20}

// One op is one record, from a producer to a consumer in the same process.
func BenchmarkLocal(b *testing.B) { benchmarkRecords(b, localImpls, 1, "16B", "256B", "4KiB") }

// One op is one record, over a TCP connection on the loopback interface.
func BenchmarkTCP(b *testing.B) { benchmarkRecords(b, tcpImpls, 1, "16B", "256B", "4KiB") }

// One op is one record, on one of 64 streams that share a TCP connection.
func BenchmarkTCP64(b *testing.B) { benchmarkRecords(b, tcp64Impls, 64, "256B", "4KiB") }

func benchmarkRecords(b *testing.B, impls []recordImpl, streamCount int, sizes ...string) {
	for _, size := range sizes {
		for _, impl := range impls {
			b.Run(size+"/impl="+impl.name, func(b *testing.B) {
				records := newRecordMaker(recordSizes[size])
				streams := impl.open(b, records, streamCount)
				require.Len(b, streams, streamCount)
				b.SetBytes(int64(records.size))
				var tallies []recordTally
				timeOps(b, func(n int) { tallies = transferRecords(b, streams, n) }, func(n int) {
					for i, tally := range tallies {
						require.Equal(b, records.tally(share(n, streamCount, i)), tally, "stream %d", i)
					}
				})
			})
		}
	}
}

// transferRecords splits n records among the streams, and returns what each delivered.
func transferRecords(b *testing.B, streams []recordStream, n int) []recordTally {
	tallies := make([]recordTally, len(streams))
	results := make(chan error, 2*len(streams))
	for i, stream := range streams {
		count := share(n, len(streams), i)
		go func() { results <- stream.send(count) }()
		go func() {
			var err error
			tallies[i], err = stream.receive(count)
			results <- err
		}()
	}
	for range cap(results) {
		require.NoError(b, <-results) // Waiting for the other end of a failed stream could hang.
	}
	return tallies
}
