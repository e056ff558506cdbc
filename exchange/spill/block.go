package spill

import (
	"encoding/binary"
	"hash/crc32"
)

// A block is the data of one segment in a file, after its header.
const headerSize = 12

// A header holds three little-endian numbers: the length of the block's data, the
// length of a record that begins in it and goes on, and a checksum.
type header [headerSize]byte

func (h *header) length() int64 { return int64(binary.LittleEndian.Uint32(h[0:])) }
func (h *header) spans() int    { return int(binary.LittleEndian.Uint32(h[4:])) }

// A salt goes into each checksum of one file, as does the block's offset. So a block
// that is whole, but from another file or another place, counts as damaged.
type salt uint32

func (s salt) sum(h *header, offset int64, prefix, data []byte) uint32 {
	sum := crc32.Update(uint32(s)^uint32(offset)^uint32(offset>>32), crc32.IEEETable, h[:8])
	if len(prefix) > 0 {
		sum = crc32.Update(sum, crc32.IEEETable, prefix)
	}
	return crc32.Update(sum, crc32.IEEETable, data)
}

// sign fills in the header at an offset, of a block that is prefix and then data.
func (s salt) sign(h *header, offset int64, prefix, data []byte, spans int) {
	binary.LittleEndian.PutUint32(h[0:], uint32(len(prefix)+len(data)))
	binary.LittleEndian.PutUint32(h[4:], uint32(spans))
	binary.LittleEndian.PutUint32(h[8:], s.sum(h, offset, prefix, data))
}

func (s salt) verify(h *header, offset int64, data []byte) bool {
	return binary.LittleEndian.Uint32(h[8:]) == s.sum(h, offset, nil, data)
}
