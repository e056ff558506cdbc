package checkpoint

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"io/fs"
)

// MaxInline is the size up to which a [Blob] holds its bytes itself.
const MaxInline = blockSize

// A stored file is a series of blocks. Each ends with the checksum of the file's
// name and of all its data so far, so that no byte is handed out unchecked.
const (
	blockSize = 64<<10 - sumSize // so that writes are aligned to pages
	sumSize   = 4
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func firstSum(name string) uint32 { return crc32.Checksum([]byte(name), castagnoli) }

// seal appends a block's checksum, and returns it as the start of the next one's.
func seal(block []byte, before uint32) (sealed []byte, sum uint32) {
	sum = crc32.Update(before, castagnoli, block)
	return binary.LittleEndian.AppendUint32(block, sum), sum
}

func unseal(sealed []byte, before uint32) (block []byte, sum uint32, ok bool) {
	if len(sealed) < sumSize {
		return nil, 0, false
	}
	block = sealed[:len(sealed)-sumSize]
	sum = crc32.Update(before, castagnoli, block)
	return block, sum, sum == binary.LittleEndian.Uint32(sealed[len(block):])
}

// A Blob is some saved bytes. A few are held in Data, so that they travel with a
// report and cost no file. More are in a File of the store. The zero Blob is empty.
type Blob struct {
	Data []byte `json:"data,omitempty"`
	File string `json:"file,omitempty"`
	// FileSize counts the bytes that were saved to File, without their checksums.
	FileSize int64 `json:"fileSize,omitempty"`
}

// Size returns the number of bytes that were saved.
func (b Blob) Size() int64 { return int64(len(b.Data)) + b.FileSize }

// Open streams the blob's bytes. It, or a read, fails with [ErrDamaged] rather than
// give any byte that was not saved, or end too soon.
func (b Blob) Open(ctx context.Context, store Store) (io.ReadCloser, error) {
	if b.File == "" {
		return io.NopCloser(bytes.NewReader(b.Data)), nil
	}
	file, err := store.Open(ctx, b.File)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, damaged(b.File, "is missing")
	} else if err != nil {
		return nil, err
	}
	return &blobReader{ctx: ctx, file: file, blob: b, sum: firstSum(b.File)}, nil
}

type blobReader struct {
	ctx    context.Context
	file   io.ReadCloser
	blob   Blob
	buffer []byte
	unread []byte // of the last block
	read   int64  // in all blocks so far
	sum    uint32
	err    error
}

func (r *blobReader) Close() error { return r.file.Close() }

func (r *blobReader) Read(p []byte) (int, error) {
	if len(r.unread) == 0 && r.err == nil {
		r.err = r.nextBlock()
	}
	if r.err != nil {
		return 0, r.err
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

func (r *blobReader) nextBlock() error {
	size := min(r.blob.FileSize-r.read, blockSize)
	if size <= 0 {
		return io.EOF
	}
	if err := context.Cause(r.ctx); err != nil {
		return err
	}
	if r.buffer == nil {
		r.buffer = make([]byte, size+sumSize)
	}
	// Not io.ReadFull, whose error for a short file is also that of a broken connection.
	sealed := r.buffer[:size+sumSize]
	for filled := 0; filled < len(sealed); {
		n, err := r.file.Read(sealed[filled:])
		if filled += n; filled < len(sealed) && err == io.EOF {
			return damaged(r.blob.File, "is cut short")
		} else if filled < len(sealed) && err != nil {
			return err
		}
	}
	var ok bool
	if r.unread, r.sum, ok = unseal(sealed, r.sum); !ok {
		return damaged(r.blob.File, "has a wrong checksum in block %d", r.read/blockSize)
	}
	r.read += size
	return nil
}

// writeBlob saves what write writes. Unless that can be inline, it goes to a file
// with the name that newName makes.
func writeBlob(ctx context.Context, store Store, newName func() string, inline bool, write func(io.Writer) error) (Blob, error) {
	w := &blobWriter{ctx: ctx, store: store, newName: newName}
	defer w.discard()
	if err := write(w); err != nil {
		return Blob{}, err
	}
	if inline && w.file == nil && w.err == nil {
		return Blob{Data: w.block}, nil
	}
	if err := w.flush(); err != nil {
		return Blob{}, err
	}
	file := w.file
	w.file = nil
	if err := file.Close(); err != nil {
		return Blob{}, err
	}
	return w.blob, nil
}

type blobWriter struct {
	ctx     context.Context
	store   Store
	newName func() string

	block   []byte
	blob    Blob
	file    io.WriteCloser // nil until a block overflows, and once it is closed
	abandon context.CancelFunc
	sum     uint32
	err     error // sticks, in case the caller drops it
}

func (w *blobWriter) Write(p []byte) (n int, _ error) {
	for n < len(p) && w.err == nil {
		if len(w.block) == blockSize {
			w.err = w.flush()
			continue
		}
		part := p[n : n+min(len(p)-n, blockSize-len(w.block))]
		w.block = append(w.block, part...)
		n += len(part)
	}
	return n, w.err
}

func (w *blobWriter) flush() error {
	if err := cmp.Or(w.err, context.Cause(w.ctx)); err != nil {
		return err
	}
	if w.file == nil {
		w.blob.File = w.newName()
		w.ctx, w.abandon = context.WithCancel(w.ctx)
		file, err := w.store.Create(w.ctx, w.blob.File)
		if err != nil {
			return err
		}
		w.file, w.sum = file, firstSum(w.blob.File)
	}
	w.blob.FileSize += int64(len(w.block))
	w.block, w.sum = seal(w.block, w.sum)
	_, err := w.file.Write(w.block)
	w.block = w.block[:0]
	return err
}

// discard leaves what there is of an unfinished file to the next sweep.
func (w *blobWriter) discard() {
	if w.abandon != nil {
		w.abandon()
	}
	if w.file != nil {
		_ = w.file.Close()
	}
}
