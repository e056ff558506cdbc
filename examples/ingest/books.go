package main

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/headrace/headrace/queue"
)

const (
	// perByte makes a worker as slow as a database that takes 25 MB a second.
	perByte      = 40 * time.Nanosecond
	failOneIn    = 100
	largeBodyMin = 1_000_000
)

// books compare what the clients were told with what the workers did.
type books struct {
	mu             sync.Mutex
	accepted, shed tally
	// open is +1 for a body that was accepted, and -1 for each time that it was processed intact.
	open map[body]int
}

type tally struct {
	bodies, large int
	bytes         int64
}

func newBooks() *books { return &books{open: map[body]int{}} }

func (k *books) sent(b body, accepted bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	t := &k.shed
	if accepted {
		t = &k.accepted
		k.enter(b, +1)
	}
	t.bodies, t.bytes = t.bodies+1, t.bytes+int64(b.size)
	if b.size >= largeBodyMin {
		t.large++
	}
}

func (k *books) enter(b body, change int) {
	if k.open[b] += change; k.open[b] == 0 {
		delete(k.open, b)
	}
}

// process stands for a service's real work, which is slow and sometimes fails.
func (k *books) process(record queue.Record) error {
	var id [idSize]byte
	if _, err := io.ReadFull(record.Reader(), id[:]); err != nil {
		return err
	}
	b := body{binary.BigEndian.Uint64(id[:]), record.Len()}
	if b.id%failOneIn == 0 && record.Deliveries() == 1 {
		return errors.New("the database is away")
	}
	time.Sleep(time.Duration(b.size) * perByte)
	if isIntact(record, b) {
		k.mu.Lock()
		defer k.mu.Unlock()
		k.enter(b, -1)
	}
	return nil
}

func isIntact(record queue.Record, b body) bool {
	want, skip := b.rest(), idSize
	for chunk := range record.Chunks {
		n := min(skip, len(chunk))
		rest, ok := bytes.CutPrefix(want, chunk[n:])
		if want, skip = rest, skip-n; !ok {
			return false
		}
	}
	return true
}

func (k *books) print(out io.Writer) {
	const format = "%-8s %6d bodies, %5d MB, %4d of them over 1 MB\n"
	fmt.Fprintf(out, format, "accepted", k.accepted.bodies, k.accepted.bytes/1e6, k.accepted.large)
	fmt.Fprintf(out, format, "shed", k.shed.bodies, k.shed.bytes/1e6, k.shed.large)
}

func (k *books) check() error {
	if len(k.open) > 0 {
		return fmt.Errorf("%d bodies were lost, damaged or processed twice", len(k.open))
	}
	return nil
}
