package main

import (
	"bytes"
	"context"
	"encoding/gob"
	"maps"
	"strings"
	"sync"

	"github.com/headrace/headrace/dataflow"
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

func decodeMessage(record []byte) message {
	subject, data, _ := bytes.Cut(record, []byte{' '})
	return message{string(subject), data}
}

// totals are by subject.
type totals map[string]total

type total struct{ Messages, Bytes int64 }

func (t totals) add(m message) {
	old := t[m.subject]
	t[m.subject] = total{old.Messages + 1, old.Bytes + int64(len(m.data))}
}

// count keeps the totals of its subjects, and stages a copy for the report at each checkpoint.
func (s *service) count(ctx context.Context, t *dataflow.Task, state *totals) error {
	t.Handle(dataflow.Handlers{Checkpoint: func() error {
		var staged strings.Builder
		if err := gob.NewEncoder(&staged).Encode(state); err != nil {
			return err
		}
		t.Stage(staged.String())
		return nil
	}})
	for record, err := range t.Records(ctx) {
		if err != nil {
			return err
		}
		m := decodeMessage(record)
		if err := s.process(m); err != nil {
			return err
		}
		state.add(m)
	}
	return nil
}

// takeShare lets the service resume with another parallelism.
func takeShare(t *dataflow.Task, state, saved *totals, _ bool) error {
	for subject, total := range *saved {
		if t.Owns(subject) {
			(*state)[subject] = total
		}
	}
	return nil
}

// A report is the service's output: the totals that are safe in a checkpoint.
type report struct {
	mu     sync.Mutex
	totals totals
}

// commit may be repeated, so it never goes back to an older total.
func (r *report) commit(_ context.Context, _ *dataflow.Task, staged string) error {
	var safe totals
	if err := gob.NewDecoder(strings.NewReader(staged)).Decode(&safe); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.totals == nil {
		r.totals = totals{}
	}
	for subject, total := range safe {
		if total.Messages > r.totals[subject].Messages {
			r.totals[subject] = total
		}
	}
	return nil
}

func (r *report) read() totals {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.totals)
}
