package channel

import (
	"encoding/binary"
	"errors"
	"math/bits"
)

// A channel's bytes are a sequence of frames, and a frame never crosses a
// segment. Each is a little-endian 32-bit header, length<<3 | flags, and its
// payload. Only a record that is larger than a segment takes several frames.
const (
	HeaderSize = 4
	// MaxPayload is the largest length that a header can hold.
	MaxPayload = 1<<(32-flagBits) - 1

	flagBits = 3
)

// Flags say what a frame's payload is. With none, it is a whole record.
type Flags uint32

const (
	// More means that the record goes on in the next frame. If that frame is not
	// Continued, the writer gave the record up, and the reader drops it.
	More Flags = 1 << iota
	// Continued means that the record began in an earlier frame.
	Continued
	// Event marks the frames of a user's event.
	Event
)

// ErrCorrupt reports bytes that are not a sequence of frames.
var ErrCorrupt = errors.New("malformed record framing")

// Header returns the header of a frame.
func Header(length int, flags Flags) uint32 { return uint32(length)<<flagBits | uint32(flags) }

// RecordLength returns the length of the frame at the start of data. Any flag
// makes it larger than every segment, so one comparison finds a whole record.
func RecordLength(data []byte) uint64 {
	return bits.RotateLeft64(uint64(binary.LittleEndian.Uint32(data)), -flagBits)
}

// AppendFrame appends one frame to data.
func AppendFrame(data, payload []byte, flags Flags) []byte {
	return append(binary.LittleEndian.AppendUint32(data, Header(len(payload), flags)), payload...)
}

// CutFrame returns the frame at the start of data.
func CutFrame(data []byte) (payload []byte, flags Flags, err error) {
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

// Fragment splits off as much of a payload as fits in room bytes with its
// header. It returns that part, the rest, and the flags of each.
func Fragment(payload []byte, flags Flags, room int) (part []byte, partFlags Flags, rest []byte, restFlags Flags) {
	if n := room - HeaderSize; n < len(payload) {
		return payload[:n], flags | More, payload[n:], flags | Continued
	}
	return payload, flags, nil, 0
}
