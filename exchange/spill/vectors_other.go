//go:build !linux

package spill

import (
	"os"

	"github.com/headrace/headrace/internal/signal"
)

func writeVectors(file *os.File, vectors [][]byte, offset int64) error {
	return transfer(file.WriteAt, vectors, offset)
}

func readVectors(file *os.File, vectors [][]byte, offset int64) error {
	return transfer(file.ReadAt, vectors, offset)
}

func transfer(call func([]byte, int64) (int, error), vectors [][]byte, offset int64) error {
	for _, vector := range vectors {
		if _, err := call(vector, offset); err != nil {
			return signal.NotEOF(err)
		}
		offset += int64(len(vector))
	}
	return nil
}
