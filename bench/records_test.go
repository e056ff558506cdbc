package bench

import (
	"encoding/binary"
	"math/bits"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

const (
	distinctRecords = 16
	lengthSize      = 4
	readStride      = 64
)

// recordMaker makes records of one size. They are overlapping windows on random
// bytes, so neighbours differ and the producer has nothing to compute.
type recordMaker struct {
	pattern []byte
	size    int
}

func newRecordMaker(size int) recordMaker {
	pattern := make([]byte, distinctRecords*cacheLine+size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(pattern) // It never fails.
	return recordMaker{pattern: pattern, size: size}
}

// at lends record i. It must not be changed.
func (m recordMaker) at(i int) []byte {
	return m.pattern[uint(i)%distinctRecords*cacheLine:][:m.size]
}

// pack appends records from next up to n, each after its length, while they fit
// in chunk's capacity. It returns the chunk and the first record left out.
func (m recordMaker) pack(chunk []byte, next, n int) ([]byte, int) {
	free := chunk[len(chunk):cap(chunk)]
	for ; next < n && len(free) >= lengthSize+m.size; next++ {
		binary.LittleEndian.PutUint32(free, uint32(m.size))
		copy(free[lengthSize:], m.at(next))
		free = free[lengthSize+m.size:]
	}
	return chunk[:cap(chunk)-len(free)], next
}

// tally returns what a consumer must find in the first n records.
func (m recordMaker) tally(n int) (tally recordTally) {
	for i := range n {
		tally.add(m.at(i))
	}
	return tally
}

// recordTally is the consumer's work: it counts records, and keeps a checksum of
// their lengths, their order and one byte in every readStride.
type recordTally struct {
	count    int
	checksum uint64
}

func (t *recordTally) add(record []byte) {
	sum := uint64(len(record))
	for i := uint(0); i < uint(len(record)); i += readStride {
		sum += uint64(record[i])
	}
	t.checksum = bits.RotateLeft64(t.checksum, 7) + sum
	t.count++
}

// addPacked adds the whole records that data starts with, and returns the rest.
func (t *recordTally) addPacked(data []byte) []byte {
	tally := *t // A local copy stays in registers.
	for len(data) >= lengthSize {
		end := lengthSize + int(binary.LittleEndian.Uint32(data))
		if end > len(data) {
			break
		}
		tally.add(data[lengthSize:end])
		data = data[end:]
	}
	*t = tally
	return data
}

// recordScanner tallies packed records that arrive in pieces cut anywhere. It
// copies only the records that span pieces.
type recordScanner struct {
	tally   recordTally
	partial []byte
}

func (s *recordScanner) scan(piece []byte) {
	for len(s.partial) > 0 && len(piece) > 0 {
		end := lengthSize
		if len(s.partial) >= lengthSize {
			end += int(binary.LittleEndian.Uint32(s.partial))
		}
		n := min(end-len(s.partial), len(piece))
		s.partial, piece = append(s.partial, piece[:n]...), piece[n:]
		if len(s.tally.addPacked(s.partial)) == 0 {
			s.partial = s.partial[:0]
		}
	}
	s.partial = append(s.partial, s.tally.addPacked(piece)...)
}

func TestRecordScannerTakesAnyPieces(t *testing.T) {
	const n = 40
	records := newRecordMaker(70)
	packed, _ := records.pack(make([]byte, 0, segmentSize), 0, n)
	for size := 1; size < 200; size++ {
		var scanner recordScanner
		for piece := range slices.Chunk(packed, size) {
			scanner.scan(piece)
		}
		require.Equal(t, records.tally(n), scanner.tally, "pieces of %d bytes", size)
	}
}

func TestRecordTallyNoticesWrongDeliveries(t *testing.T) {
	for _, size := range recordSizes {
		records := newRecordMaker(size)
		for _, order := range [][]int{{0, 1}, {0, 1, 1}, {0, 2, 1}, {1, 2, 3}} {
			var tally recordTally
			for _, i := range order {
				tally.add(records.at(i))
			}
			require.NotEqual(t, records.tally(3), tally, "%d bytes, order %v", size, order)
		}
	}
}
