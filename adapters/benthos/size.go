package benthos

import (
	"encoding/json"
	"math/bits"

	"github.com/redpanda-data/benthos/v4/public/service"
	"go.opentelemetry.io/otel/trace"
)

// This file estimates the heap that a batch keeps alive, on a 64-bit machine. A test
// holds the estimates to what the runtime reports.

const (
	messageOverhead = 16 + 24 + 96 // the three structs of a message
	traceOverhead   = 128
	errorOverhead   = 64
	boxOverhead     = 24 // a string, a slice or a time in an interface
	mapOverhead     = 48
	mapSlot         = 36 // a string, an interface, and their share of the control bytes
	mapGroup        = 8  // slots
)

func batchSize(batch service.MessageBatch) int {
	size := allocation(8 * len(batch))
	for _, m := range batch {
		size += messageSize(m)
	}
	return size
}

func messageSize(m *service.Message) int {
	size := messageOverhead
	// Asking for a form that the message does not have would make it.
	if m.HasBytes() {
		body, _ := m.AsBytes()
		size += allocation(len(body))
	}
	if m.HasStructured() {
		value, _ := m.AsStructured()
		size += valueSize(value)
	}
	if err := m.GetError(); err != nil {
		size += errorOverhead + len(err.Error())
	}
	if trace.SpanContextFromContext(m.Context()).IsValid() {
		size += traceOverhead
	}
	entries := 0
	_ = m.MetaWalkMut(func(key string, value any) error {
		entries, size = entries+1, size+allocation(len(key))+valueSize(value)
		return nil
	})
	return size + mapSize(entries)
}

func valueSize(value any) int {
	size := boxOverhead
	switch value := value.(type) {
	case nil, bool:
		return 0
	case int, int64, uint64, float64:
		return 8
	case string:
		size += allocation(len(value))
	case json.Number:
		size += allocation(len(value))
	case []byte:
		size += allocation(cap(value))
	case []string:
		size += allocation(16 * len(value))
		for _, element := range value {
			size += allocation(len(element))
		}
	case []any:
		size += allocation(16 * len(value))
		for _, element := range value {
			size += valueSize(element)
		}
	case map[string]any:
		size = mapSize(len(value))
		for key, element := range value {
			size += allocation(len(key)) + valueSize(element)
		}
	}
	return size
}

// mapSize allows for a table that is a power of two, and at most seven eighths full.
func mapSize(entries int) int {
	switch {
	case entries == 0:
		return mapOverhead
	case entries <= mapGroup:
		return mapOverhead + mapGroup*mapSlot
	}
	return 2*mapOverhead + mapSlot<<bits.Len(uint(entries*8/7-1))
}

// allocation rounds up about as the allocator does: to a size class, or to pages.
func allocation(bytes int) int {
	const largestClass, page = 32 << 10, 8 << 10
	if bytes > largestClass {
		return (bytes + page - 1) &^ (page - 1)
	}
	return (bytes + bytes/16 + 7) &^ 7
}
