package spill

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// writeVectors is WriteAt for several slices. It may change vectors.
func writeVectors(file *os.File, vectors [][]byte, offset int64) error {
	return transfer("write", unix.Pwritev, file, vectors, offset)
}

// readVectors is ReadAt for several slices. It may change vectors.
func readVectors(file *os.File, vectors [][]byte, offset int64) error {
	return transfer("read", unix.Preadv, file, vectors, offset)
}

func transfer(op string, call func(int, [][]byte, int64) (int, error), file *os.File, vectors [][]byte, offset int64) error {
	for len(vectors) > 0 {
		n, err := call(int(file.Fd()), vectors, offset)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if err == nil && n == 0 {
			err = io.ErrUnexpectedEOF
		}
		if err != nil {
			return &os.PathError{Op: op, Path: file.Name(), Err: err}
		}
		for offset += int64(n); len(vectors) > 0 && n >= len(vectors[0]); vectors = vectors[1:] {
			n -= len(vectors[0])
		}
		if n > 0 {
			vectors[0] = vectors[0][n:]
		}
	}
	return nil
}
