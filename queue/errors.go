package queue

import (
	"errors"
	"fmt"
)

var (
	// ErrClosed reports the use of a queue that has been closed, or a new record for
	// one that has been finished.
	ErrClosed = errors.New("queue is closed")
	// ErrWouldBlock is what the Try methods return where the others would wait.
	ErrWouldBlock = errors.New("queue would block")
	// ErrRecordTooLarge reports a record over Config.MaxRecordSize, or over the size
	// that was reserved for it. Waiting cannot help.
	ErrRecordTooLarge = errors.New("record is too large")
)

const (
	stalePanic   = "headrace: record used after its Ack or Nack"
	foreignPanic = "headrace: record acknowledged to another queue"
)

func tooLarge(size int64, limit int) error {
	return fmt.Errorf("%w: %d bytes, and queue.Config.MaxRecordSize allows %d", ErrRecordTooLarge, size, limit)
}
