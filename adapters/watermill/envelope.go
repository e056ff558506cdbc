package watermill

import (
	"bytes"
	"container/list"
	"context"
	"slices"
	"unsafe"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/headrace/headrace/queue"
)

// An envelope is a message while it is kept, once for all subscribers. A
// message.Message, with its map and two channels, would take several times as much.
type envelope struct {
	uuid     string
	payload  []byte
	metadata []pair

	// These change under the topic's lock, once the envelope has been taken.
	item  queue.Item[*envelope]
	owed  int  // the subscribers that have yet to acknowledge it
	acked bool // by any
}

type pair struct{ key, value string }

func seal(m *message.Message) *envelope {
	e := &envelope{uuid: m.UUID, payload: m.Payload, metadata: make([]pair, 0, len(m.Metadata))}
	if spare := cap(e.payload) - len(e.payload); spare > len(e.payload)/8+16 {
		e.payload = bytes.Clone(e.payload) // or it would keep memory alive that is not counted
	}
	for key, value := range m.Metadata {
		e.metadata = append(e.metadata, pair{key, value})
	}
	return e
}

func (e *envelope) size() int {
	size := int(unsafe.Sizeof(*e)+unsafe.Sizeof(list.Element{})) + len(e.uuid) + len(e.payload)
	for _, p := range e.metadata {
		size += int(unsafe.Sizeof(p)) + len(p.key) + len(p.value)
	}
	return size
}

// open returns a message for one delivery.
func (e *envelope) open(ctx context.Context) *message.Message {
	m := message.NewMessageWithContext(ctx, e.uuid, slices.Clip(e.payload))
	for _, p := range e.metadata {
		m.Metadata[p.key] = p.value
	}
	return m
}
