package bench

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/pool"
)

// One op hands over one segment, or one chunk, of 64 bytes that a single record fills.
func BenchmarkSegment(b *testing.B) {
	const size = 64
	records := newRecordMaker(size - lengthSize)
	for _, impl := range []recordImpl{
		{"headrace", func(b *testing.B, records recordMaker, _ int) []recordStream {
			config := pool.DefaultConfig()
			config.Memory, config.SegmentSize = 1024*size, size
			budget, err := pool.NewGlobal(config)
			require.NoError(b, err)
			writers, gates, err := exchange.Connect(budget, exchange.AllToAll(1, 1), exchange.DefaultConfig())
			require.NoError(b, err)
			return []recordStream{&headraceStream{b.Context(), records, writers[0], gates[0]}}
		}},
		{"chunks", func(_ *testing.B, records recordMaker, _ int) []recordStream {
			return []recordStream{newChunkStream(records, size)}
		}},
	} {
		b.Run("impl="+impl.name, func(b *testing.B) {
			streams := impl.open(b, records, 1)
			var got []recordTally
			timeOps(b, func(n int) { got = transferRecords(b, streams, n) }, func(n int) { require.Equal(b, records.tally(n), got[0]) })
		})
	}
}
