package exchangetest

import (
	"bytes"
	"encoding/binary"
	"fmt"
)

// MinRecord is the size of the smallest record that [Parse] can check.
const MinRecord = 12

// Record returns size bytes that all depend on source, seq and size.
func Record(source, seq, size int) []byte {
	record := make([]byte, 0, size+MinRecord)
	state := uint32(1)
	for _, field := range []int{seq, source, size} {
		record = binary.LittleEndian.AppendUint32(record, uint32(field))
		state = state*2654435761 + uint32(field)
	}
	for len(record) < size {
		state = state*1664525 + 1013904223
		record = binary.LittleEndian.AppendUint32(record, state)
	}
	return record[:size:size]
}

// Parse returns what [Record] was given, or an error if any byte is not as it made it.
func Parse(record []byte) (source, seq int, err error) {
	if len(record) < MinRecord {
		return 0, 0, fmt.Errorf("a record of %d bytes is too short to check", len(record))
	}
	seq, source = int(binary.LittleEndian.Uint32(record)), int(binary.LittleEndian.Uint32(record[4:]))
	if !bytes.Equal(record, Record(source, seq, len(record))) {
		return 0, 0, fmt.Errorf("a record of %d bytes is damaged; it starts % x", len(record), record[:MinRecord])
	}
	return source, seq, nil
}
