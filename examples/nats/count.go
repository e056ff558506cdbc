package main

import (
	"bytes"
	"context"
	"hash/crc32"
	"maps"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/failover/supervisor"
)

// A message is a record of the pipeline.
type message struct {
	subject string
	data    []byte // lent until the next read
}

// appendMessage parts the fields with a space, which no subject contains.
func appendMessage(record []byte, m message) []byte {
	return append(append(append(record, m.subject...), ' '), m.data...)
}

func decodeMessage(record []byte) (message, error) {
	subject, data, _ := bytes.Cut(record, []byte{' '})
	return message{string(subject), data}, nil
}

// owner returns the task that counts a subject.
func owner(subject string) int { return int(crc32.ChecksumIEEE([]byte(subject)) % parallelism) }

// count keeps the totals of its subjects, and hands over a copy at each barrier.
func (s *service) count(ctx context.Context, a supervisor.Attempt, last checkpoint, in *exchange.Gate, states chan<- totals) error {
	state := totals{}
	for subject, total := range last.Totals {
		if owner(subject) == a.Index {
			state[subject] = total
		}
	}
	in.Handle(exchange.Handlers{
		// An aligned barrier overtakes nothing, so there is no snapshot to save.
		Barrier: func(exchange.Barrier, *exchange.Snapshot) error {
			states <- maps.Clone(state)
			return nil
		},
	})
	for m, err := range exchange.NewDecoder(in, decodeMessage).Values(ctx) {
		if err != nil {
			return err
		}
		if err := s.process(a, m); err != nil {
			return err
		}
		state.add(m)
	}
	return nil
}
