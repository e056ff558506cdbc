package buffer

import (
	"errors"
	"io"
	"slices"
	"unsafe"

	"github.com/headrace/headrace/internal/segment"
)

// ErrFull reports that a buffer had no room for all that was written to it.
var ErrFull = errors.New("buffer is full")

// A Buffer is a reference to a segment. It starts empty and is filled by
// appending. The zero Buffer refers to nothing, and its methods panic.
type Buffer segment.Handle

func (b Buffer) slot() *segment.Slot { return segment.Handle(b).Slot() }

// Bytes lends what has been written, until the last release. The slice has the
// segment's capacity, so callers can fill the rest and then call SetLen.
func (b Buffer) Bytes() []byte { return b.slot().Data }

// Len returns the number of bytes written.
func (b Buffer) Len() int { return len(b.Bytes()) }

// Cap returns the segment's size.
func (b Buffer) Cap() int { return cap(b.Bytes()) }

// SetLen sets the length, and panics if n is outside 0 to Cap. Growing exposes
// whatever the segment held before: segments are not cleared between owners.
func (b Buffer) SetLen(n int) {
	s := b.slot()
	s.Data = s.Data[:n]
}

// Write appends as much of p as fits, and returns ErrFull if that is not all.
func (b Buffer) Write(p []byte) (int, error) { return write(b, p) }

// WriteString is Write for a string.
func (b Buffer) WriteString(s string) (int, error) { return write(b, s) }

func write[T string | []byte](b Buffer, p T) (int, error) {
	s := b.slot()
	n := copy(s.Data[len(s.Data):cap(s.Data)], p)
	s.Data = s.Data[:len(s.Data)+n]
	if n < len(p) {
		return n, ErrFull
	}
	return n, nil
}

// ReadFrom appends from r until io.EOF. It returns ErrFull if the buffer fills
// first, having read nothing that it did not keep.
func (b Buffer) ReadFrom(r io.Reader) (int64, error) {
	data := b.Bytes()
	var total int64
	for len(data) < cap(data) {
		n, err := r.Read(data[len(data):cap(data)])
		data = data[:len(data)+n]
		total += int64(n)
		b.SetLen(len(data))
		if err == io.EOF {
			return total, nil
		}
		if err != nil {
			return total, err
		}
	}
	return total, ErrFull
}

// Slice returns a read-only view of bytes from to to, which owns a new reference.
// It panics if they are outside what has been written.
func (b Buffer) Slice(from, to int) Slice { return b.view(slices.Clip(b.Bytes())[from:to:to]) }

func (b Buffer) view(data []byte) Slice {
	b.Retain()
	return Slice{b, unsafe.SliceData(data), len(data)}
}

// Retain adds a reference, which needs a Release of its own.
func (b Buffer) Retain() { segment.Handle(b).Retain() }

// Release drops one reference. The last returns the segment to its pool.
func (b Buffer) Release() { segment.Handle(b).Release() }
