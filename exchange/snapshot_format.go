package exchange

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"

	"github.com/headrace/headrace/internal/channel"
)

// The format is described in docs/snapshot-format.md. Saved snapshots must keep opening.
const snapshotVersion = 1

var snapshotMagic = [4]byte{'H', 'R', 'S', 'N'}

type side uint16

const (
	writerSide side = iota + 1
	gateSide
)

func (s side) String() string {
	if s == writerSide {
		return "writer"
	}
	return "gate"
}

type snapshotHeader struct {
	Magic    [4]byte
	Version  uint16
	Side     side
	ID       uint64
	Channels uint32
}

func (s *Snapshot) encode(w io.Writer) error {
	sum := crc32.New(crc32.MakeTable(crc32.Castagnoli))
	buffered := bufio.NewWriter(w) // keeps the first error for Flush
	out := io.MultiWriter(sum, buffered)
	_ = binary.Write(out, binary.LittleEndian, snapshotHeader{snapshotMagic, snapshotVersion, s.side, s.id, uint32(s.count)})
	for i := range s.count {
		var fragments []byte
		if s.channels != nil {
			fragments = s.channels[i]
		}
		_ = binary.Write(out, binary.LittleEndian, uint64(len(fragments)))
		_, _ = out.Write(fragments)
	}
	_ = binary.Write(buffered, binary.LittleEndian, sum.Sum32())
	return buffered.Flush()
}

// decodeSnapshot reads no further than the snapshot's end, and allocates only for bytes that are there.
func decodeSnapshot(r io.Reader, side side, count int) (id uint64, channels [][]byte, _ error) {
	sum := crc32.New(crc32.MakeTable(crc32.Castagnoli))
	in := io.TeeReader(r, sum)
	var header snapshotHeader
	switch err := binary.Read(in, binary.LittleEndian, &header); {
	case err != nil:
		return 0, nil, snapshotReadError(err)
	case header.Magic != snapshotMagic:
		return 0, nil, badSnapshot("it does not start with %q", snapshotMagic[:])
	case header.Version != snapshotVersion:
		return 0, nil, badSnapshot("it has version %d, and this build reads %d", header.Version, snapshotVersion)
	case header.Side != side:
		return 0, nil, badSnapshot("it was not saved by a %v", side)
	}

	channels = make([][]byte, count)
	for i := range header.Channels {
		var length uint64
		if err := binary.Read(in, binary.LittleEndian, &length); err != nil {
			return 0, nil, snapshotReadError(err)
		}
		if length == 0 {
			continue
		}
		if int64(header.Channels) != int64(count) { // without data, it fits any number
			return 0, nil, badSnapshot("it has data for %d channels, and this %v has %d", header.Channels, side, count)
		}
		var fragments bytes.Buffer
		if _, err := io.CopyN(&fragments, in, int64(min(length, math.MaxInt64))); err != nil {
			return 0, nil, snapshotReadError(err)
		}
		channels[i] = bytes.Clone(fragments.Bytes()) // without the room that it grew by
	}
	var stored uint32
	if err := binary.Read(r, binary.LittleEndian, &stored); err != nil {
		return 0, nil, snapshotReadError(err)
	}
	if stored != sum.Sum32() {
		return 0, nil, badSnapshot("its checksum is wrong")
	}
	for i, fragments := range channels {
		for len(fragments) > 0 {
			payload, _, err := channel.CutFragment(fragments)
			if err != nil {
				return 0, nil, badSnapshot("channel %d: %v", i, err)
			}
			fragments = fragments[channel.HeaderSize+len(payload):]
		}
	}
	return header.ID, channels, nil
}

func snapshotReadError(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return badSnapshot("it is cut short")
	}
	return fmt.Errorf("reading a snapshot: %w", err)
}
