package spill

import (
	"encoding/binary"
	"os"

	"github.com/headrace/headrace/internal/channel"
)

const (
	// maxBatchBlocks keeps a write within the 1024 vectors that systems take.
	maxBatchBlocks = 256
	// maxBatchBytes has data written while its checksum has left it in a cache.
	maxBatchBytes = 512 << 10
)

// A batch is blocks that are neighbours in a file, for one system call. Their data
// stays in the writer's segments until then.
type batch struct {
	store *Store
	file  *os.File
	total int64 // written so far

	offset, size int64
	vectors      [][]byte
	headers      [maxBatchBlocks][headerSize + channel.HeaderSize]byte
	releases     []release
}

type release struct {
	queue          *channel.Queue
	entries, bytes int
}

func (b *batch) isEmpty() bool { return len(b.vectors) == 0 && len(b.releases) == 0 }

// add returns the block's header. It first writes the batch, if the block cannot join it.
func (b *batch) add(offset int64, piece *channel.Piece, salt salt) (*header, error) {
	if offset != b.offset+b.size || b.size >= maxBatchBytes || len(b.vectors) == 2*maxBatchBlocks {
		if err := b.write(); err != nil {
			return nil, err
		}
		b.offset = offset
	}
	front := b.headers[len(b.vectors)/2][:headerSize]
	if piece.IsBare {
		front = binary.LittleEndian.AppendUint32(front, channel.Header(len(piece.Data), piece.Flags))
	}
	h := (*header)(front)
	salt.sign(h, offset, front[headerSize:], piece.Data, piece.Spans)
	b.vectors, b.size = append(b.vectors, front, piece.Data), b.size+blockSize(piece)
	return h, nil
}

func (b *batch) releaseAfterWrite(q *channel.Queue, piece *channel.Piece) {
	if n := len(b.releases); n == 0 || b.releases[n-1].queue != q {
		b.releases = append(b.releases, release{queue: q})
	}
	last := &b.releases[len(b.releases)-1]
	if last.bytes += piece.Size; piece.Last {
		last.entries++
	}
}

func (b *batch) write() error {
	if err := writeVectors(b.file, b.vectors, b.offset); err != nil {
		return writeError(err)
	}
	b.total += b.size
	b.store.bytes.Add(b.size)
	b.store.written.Add(b.size)
	for _, r := range b.releases {
		r.queue.Update(func(p *channel.Progress) { p.Consumed += int64(r.bytes) })
		r.queue.Release(r.entries)
	}
	clear(b.vectors)
	b.offset, b.size, b.vectors, b.releases = b.offset+b.size, 0, b.vectors[:0], b.releases[:0]
	return nil
}
