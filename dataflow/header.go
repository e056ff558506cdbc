package dataflow

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"

	"github.com/headrace/headrace/checkpoint"
)

// A header comes before the operator's own bytes in a task's state. Its format is in
// docs/checkpoint-format.md.
type header struct {
	hasState bool
	marks    []byte
	staged   []string
}

const (
	magic                   = "HDF1"
	withoutState, withState = 0, 1
)

func (h header) encode() []byte {
	encoded := append(make([]byte, 0, 16+len(h.marks)), magic+string(rune(withoutState))...)
	if h.hasState {
		encoded[len(magic)] = withState
	}
	encoded = append(binary.AppendUvarint(encoded, uint64(len(h.marks))), h.marks...)
	encoded = binary.AppendUvarint(encoded, uint64(len(h.staged)))
	for _, staged := range h.staged {
		encoded = append(binary.AppendUvarint(encoded, uint64(len(staged))), staged...)
	}
	return encoded
}

var errForeignState = fmt.Errorf("%w: the state was not saved by this version of package dataflow", checkpoint.ErrMismatch)

// readHeader reads from a state of the given size.
func readHeader(r *bufio.Reader, size int64) (h header, err error) {
	number := func() (n uint64) {
		if err == nil {
			n, err = binary.ReadUvarint(r)
		}
		if err == nil && n > uint64(size) {
			err = errForeignState
		}
		return n
	}
	bytes := func(n uint64) (read []byte) {
		if err == nil {
			read = make([]byte, n)
			_, err = io.ReadFull(r, read)
		}
		return read
	}
	if string(bytes(uint64(len(magic)))) != magic && err == nil {
		err = errForeignState
	}
	h.hasState = number() == withState
	h.marks = bytes(number())
	for n := number(); n > 0 && err == nil; n-- {
		h.staged = append(h.staged, string(bytes(number())))
	}
	if err == io.EOF || err == io.ErrUnexpectedEOF { //nolint:errorlint // a store's error may wrap either
		err = errForeignState
	}
	return h, err
}
