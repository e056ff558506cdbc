package spill

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/headrace/headrace/internal/channel"
)

// A cursor reads one target's blocks. The header of each comes with the read before it.
type cursor struct {
	salt    salt
	extents []extent // the first is being read
	offset  int64    // of the next block
	next    header
	trailer header
	vectors [2][]byte
}

// A run is one or more blocks, as the data of one segment.
type run struct {
	data  []byte
	spans int
	// size is what it took in the file.
	size int64
	// midRecord is true if it ends inside a record, and may be true if it does not.
	midRecord bool
}

func (c *cursor) enter(extents []extent) {
	if c.extents = extents; len(extents) > 0 {
		c.offset, c.next = extents[0].offset, extents[0].first
	}
}

func (c *cursor) isAtEnd() bool { return len(c.extents) == 0 }

// left returns the bytes of the extent that follow the next block's header.
func (c *cursor) left() int64 { return c.extents[0].offset + c.extents[0].size - c.offset - headerSize }

// read fills a segment with the next block, or with several if they are small.
func (c *cursor) read(file *os.File, segment []byte) (r run, err error) {
	length, left := c.next.length(), c.left()
	if length < channel.HeaderSize || length > min(left, int64(len(segment))) {
		return r, c.damage(file)
	}
	read, vectors := segment[:length], c.vectors[:1]
	if length <= int64(len(segment)/4) {
		read = segment[:min(left, int64(len(segment)))]
	} else if length < left {
		c.vectors[1], vectors = c.trailer[:], c.vectors[:2]
	}
	c.vectors[0] = read
	err = readVectors(file, vectors, c.offset+headerSize)
	if c.vectors = [2][]byte{}; errors.Is(err, io.ErrUnexpectedEOF) {
		return r, fmt.Errorf("%s has been cut short", file.Name())
	} else if err != nil {
		return r, err
	}

	r.data = segment[:0]
	for {
		data, rest := read[:length], read[length:]
		if !c.salt.verify(&c.next, c.offset, data) {
			return r, c.damage(file)
		}
		_, flags, _ := channel.CutFragment(data)
		r.spans, r.size = c.next.spans(), r.size+headerSize+length
		if r.midRecord = r.spans > 0 || flags&channel.More != 0; len(r.data) == 0 {
			r.data = segment[:length]
		} else {
			r.data = append(r.data, data...) // over the headers
		}
		if length == left {
			c.enter(c.extents[1:])
			return r, nil
		}
		if c.offset += headerSize + length; len(rest) < headerSize {
			c.next = c.trailer
			return r, nil
		}
		c.next, read = header(rest), rest[headerSize:]
		length, left = c.next.length(), c.left()
		if r.midRecord || min(length+headerSize, left) > int64(len(read)) || length > left {
			return r, nil // the next read takes that block
		}
	}
}

func (c *cursor) damage(file *os.File) error {
	return fmt.Errorf("%s is damaged in the block at byte %d", file.Name(), c.offset)
}
