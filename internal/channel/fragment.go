package channel

import (
	"encoding/binary"
	"errors"
	"math/bits"
)

// A channel's bytes are a sequence of fragments, and a fragment never crosses a
// segment. Each is a little-endian 32-bit header, length<<3 | flags, and its
// payload. Only a record that is larger than a segment takes several.
const (
	HeaderSize = 4
	// MaxPayload is the largest length that a header can hold.
	MaxPayload = 1<<(32-flagBits) - 1

	flagBits = 3
)

// Flags say what a fragment's payload is. With none, it is a whole record.
type Flags uint32

const (
	// More means that the record goes on in the next fragment. If that one is not
	// Continued, the writer gave the record up, and the reader drops it.
	More Flags = 1 << iota
	// Continued means that the record began in an earlier fragment.
	Continued
	// Event marks the fragments of a user's event.
	Event
)

// Abandon is an empty fragment with More, by which a writer gives a record up at once.
var Abandon = AppendFragment(nil, nil, More)[:HeaderSize:HeaderSize]

// ErrCorrupt reports bytes that are not a sequence of fragments.
var ErrCorrupt = errors.New("malformed record framing")

// Header returns the header of a fragment.
func Header(length int, flags Flags) uint32 { return uint32(length)<<flagBits | uint32(flags) }

// RecordLength returns the length of the fragment at the start of data. Any flag
// makes it larger than every segment, so one comparison finds a whole record.
func RecordLength(data []byte) uint64 {
	return bits.RotateLeft64(uint64(binary.LittleEndian.Uint32(data)), -flagBits)
}

// AppendFragment appends one fragment to data.
func AppendFragment(data, payload []byte, flags Flags) []byte {
	return append(binary.LittleEndian.AppendUint32(data, Header(len(payload), flags)), payload...)
}

// CutFragment returns the fragment at the start of data.
func CutFragment(data []byte) (payload []byte, flags Flags, err error) {
	if len(data) < HeaderSize {
		return nil, 0, ErrCorrupt
	}
	header := binary.LittleEndian.Uint32(data)
	length, flags := int(header>>flagBits), Flags(header&(1<<flagBits-1))
	if length > len(data)-HeaderSize {
		return nil, 0, ErrCorrupt
	}
	return data[HeaderSize : HeaderSize+length : HeaderSize+length], flags, nil
}

// Cut returns how much of a payload fits in room bytes with its header, from the
// given offset on, and the flags of that fragment. Those given are the whole payload's.
func Cut(length, offset, room int, flags Flags) (int, Flags) {
	if offset > 0 {
		flags |= Continued
	}
	if n := room - HeaderSize; n < length-offset {
		return n, flags | More
	}
	return length - offset, flags
}

// Span returns how many segments a payload fills if it starts one, and its size with their headers.
func Span(length, segmentSize int) (segments, size int) {
	segments = (length-1)/(segmentSize-HeaderSize) + 1
	return segments, length + segments*HeaderSize
}
