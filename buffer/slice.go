package buffer

import (
	"bytes"
	"io"
	"unsafe"
)

// A Slice is a read-only view of part of a buffer. It owns one reference, so the
// segment stays out of its pool until the slice is released too. The buffer's
// owner may go on appending meanwhile.
type Slice struct {
	buffer Buffer
	// A []byte would make this five words, which the compiler keeps in memory and
	// not in registers: twice the cost.
	first  *byte
	length int
}

// Bytes lends the viewed bytes until Release. They must not be changed.
func (s Slice) Bytes() []byte {
	s.buffer.slot()
	return unsafe.Slice(s.first, s.length)
}

// Len returns the number of bytes viewed.
func (s Slice) Len() int { return len(s.Bytes()) }

// Slice returns a narrower view, which owns a new reference.
func (s Slice) Slice(from, to int) Slice { return s.buffer.view(s.Bytes()[from:to:to]) }

// ReadAt implements [io.ReaderAt].
func (s Slice) ReadAt(p []byte, offset int64) (int, error) {
	return bytes.NewReader(s.Bytes()).ReadAt(p, offset)
}

// WriteTo implements [io.WriterTo]. It consumes nothing.
func (s Slice) WriteTo(w io.Writer) (int64, error) {
	return bytes.NewReader(s.Bytes()).WriteTo(w)
}

// Release drops the slice's reference.
func (s Slice) Release() { s.buffer.Release() }
