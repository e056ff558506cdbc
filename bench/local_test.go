package bench

import (
	"sync"
	"testing"
)

const (
	// localWindow is the number of segments that an exchange lets one channel queue by default.
	localWindow = 10
	// chanRecordQueue is short because a channel of thousands of records is slower.
	chanRecordQueue = 64
)

// chanRecordStream sends a pooled copy of each record through a channel.
type chanRecordStream struct {
	records recordMaker
	queue   chan *[]byte
	copies  sync.Pool
}

func openChanRecord(_ *testing.B, records recordMaker, _ int) []recordStream {
	s := &chanRecordStream{records: records, queue: make(chan *[]byte, chanRecordQueue)}
	s.copies.New = func() any { return new(make([]byte, 0, records.size)) }
	return []recordStream{s}
}

func (s *chanRecordStream) send(n int) error {
	for i := range n {
		record := s.copies.Get().(*[]byte)
		*record = append((*record)[:0], s.records.at(i)...)
		s.queue <- record
	}
	return nil
}

func (s *chanRecordStream) receive(n int) (tally recordTally, _ error) {
	for range n {
		record := <-s.queue
		tally.add(*record)
		s.copies.Put(record)
	}
	return tally, nil
}

// chunkStream packs records into segments by hand, and passes those round
// through two channels. It has no flush timer: a record waits for a full chunk.
type chunkStream struct {
	records    recordMaker
	full, free chan []byte
}

func openChunks(_ *testing.B, records recordMaker, _ int) []recordStream {
	return []recordStream{newChunkStream(records, segmentSize)}
}

func newChunkStream(records recordMaker, chunkSize int) *chunkStream {
	s := &chunkStream{records: records, full: make(chan []byte, localWindow), free: make(chan []byte, localWindow)}
	for range localWindow {
		s.free <- make([]byte, 0, chunkSize)
	}
	return s
}

// clearForSmallRecords is the exchange's own trick: it takes all of a chunk's cache lines at once.
func clearForSmallRecords(chunk []byte, size int) {
	if size < 128 {
		clear(chunk[:cap(chunk)])
	}
}

func (s *chunkStream) send(n int) error {
	for next := 0; next < n; {
		chunk := <-s.free
		clearForSmallRecords(chunk, s.records.size)
		chunk, next = s.records.pack(chunk, next, n)
		s.full <- chunk
	}
	return nil
}

func (s *chunkStream) receive(n int) (tally recordTally, _ error) {
	for tally.count < n {
		chunk := <-s.full
		tally.addPacked(chunk)
		s.free <- chunk[:0]
	}
	return tally, nil
}
