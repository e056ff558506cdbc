package bench

import (
	"bytes"
	"math/bits"
	"testing"
)

// One op is one record that is larger than a segment, from a producer to a consumer in the same process.
func BenchmarkLarge(b *testing.B) {
	benchmarkRecords(b, []recordImpl{
		{"headrace", headrace{}.open},
		{"headrace-pieces", headrace{form: asPieces}.open},
		{"chunks", openLargeChunks},
	}, 1, "64KiB", "1MiB", "10MiB")
}

// A pieceTally comes to the same result as a recordTally of the whole records.
type pieceTally struct {
	recordTally
	length uint
	sum    uint64
}

func (t *pieceTally) addPiece(piece []byte, more bool) {
	sum := t.sum
	for i := -t.length % readStride; i < uint(len(piece)); i += readStride {
		sum += uint64(piece[i])
	}
	if t.sum, t.length = sum, t.length+uint(len(piece)); !more {
		*t = pieceTally{recordTally: recordTally{t.count + 1, bits.RotateLeft64(t.checksum, 7) + sum + uint64(t.length)}}
	}
}

type pieceStream struct{ *headraceStream }

func asPieces(s *headraceStream) recordStream { return pieceStream{s} }

func (s pieceStream) send(n int) error {
	defer s.writer.Flush()
	body := new(bytes.Reader)
	for i := range n {
		body.Reset(s.records.at(i))
		if err := s.writer.WriteFrom(s.ctx, 0, body, s.records.size); err != nil {
			return err
		}
	}
	return nil
}

func (s pieceStream) receive(n int) (recordTally, error) {
	var tally pieceTally
	for tally.count < n {
		piece, more, err := s.gate.ReadPiece(s.ctx)
		if err != nil {
			return tally.recordTally, err
		}
		tally.addPiece(piece, more)
	}
	return tally.recordTally, nil
}

// largeChunkStream cuts each record into chunks, which its consumer never puts together.
type largeChunkStream struct{ *chunkStream }

func openLargeChunks(_ *testing.B, records recordMaker, _ int) []recordStream {
	return []recordStream{largeChunkStream{newChunkStream(records, segmentSize)}}
}

func (s largeChunkStream) send(n int) error {
	for i := range n {
		for rest := s.records.at(i); len(rest) > 0; {
			size := min(len(rest), segmentSize)
			s.full <- append(<-s.free, rest[:size]...)
			rest = rest[size:]
		}
	}
	return nil
}

func (s largeChunkStream) receive(n int) (recordTally, error) {
	var tally pieceTally
	for tally.count < n {
		chunk := <-s.full
		tally.addPiece(chunk, int(tally.length)+len(chunk) < s.records.size)
		s.free <- chunk[:0]
	}
	return tally.recordTally, nil
}
