package channel

import (
	"errors"
	"slices"
	"time"
)

// maxMarkers bounds the markers in one queue. Past it a new one and the last
// compete for one place, and a gate sees the lower ID as a skipped checkpoint.
const maxMarkers = 1024

// ErrSkipped reports a barrier that gave way to a newer one.
var ErrSkipped = errors.New("checkpoint was aborted")

// Kind says what a marker asks of a gate.
type Kind uint8

// The first three are the modes of a barrier.
const (
	Aligned Kind = iota
	Counted
	Unaligned
	Cancel
)

// A Marker is a barrier or its cancellation. It has a place in the stream, but
// takes no buffer and no credit. It is immutable.
type Marker struct {
	ID   uint64
	Kind Kind
	// Deadline, if set, is when an aligned barrier begins to overtake.
	Deadline time.Time
}

// Settle learns a barrier's fate at the writing end: which bytes the writer has
// to save with it, or why it will not arrive. It must not block.
type Settle func(overtaken []byte, err error)

type queuedMarker struct {
	marker *Marker
	offset int64
	urgent bool
	settle Settle // may be nil
	timer  *time.Timer
}

// Overtaking is what a barrier passed. The bytes also stay queued.
type Overtaking struct {
	Bytes  []byte
	settle Settle
}

// SaveAtWriter leaves the bytes to the writer's snapshot.
func (o *Overtaking) SaveAtWriter() { o.settle.call(o.Bytes, nil) }

// SaveAtReader tells the writer that its snapshot needs none of the bytes.
func (o *Overtaking) SaveAtReader() { o.settle.call(nil, nil) }

func (s Settle) call(overtaken []byte, err error) {
	if s != nil {
		s(overtaken, err)
	}
}

// Mark queues a marker behind all that has been published, which it flushes.
func (q *Queue) Mark(marker *Marker, settle Settle) {
	q.mu.Lock()
	if err := q.makeRoomFor(marker); err != nil {
		settle.call(nil, err)
		q.mu.Unlock()
		return
	}
	queued := queuedMarker{marker: marker, offset: q.written(), settle: settle}
	switch {
	case marker.Kind == Unaligned:
		queued.urgent = true
		q.urgent++
	case marker.Kind == Aligned && !marker.Deadline.IsZero():
		queued.timer = time.AfterFunc(time.Until(marker.Deadline), func() { q.promote(marker) })
	}
	q.markers = append(q.markers, queued)
	q.unlockAndTell(queued.urgent)
}

func (q *Queue) makeRoomFor(marker *Marker) error {
	const last = maxMarkers - 1
	switch {
	case q.err != nil || len(q.markers) < maxMarkers:
		return q.err
	case marker.ID < q.markers[last].marker.ID:
		return ErrSkipped // or a gate could wait for the later one for ever
	}
	q.unqueue(&q.markers[last]).call(nil, ErrSkipped)
	q.markers = q.markers[:last]
	return nil
}

func (q *Queue) promote(marker *Marker) {
	q.mu.Lock()
	i := slices.IndexFunc(q.markers, func(m queuedMarker) bool { return m.marker == marker })
	if i < 0 {
		q.mu.Unlock()
		return
	}
	q.markers[i].urgent = true
	q.urgent++
	q.unlockAndTell(true)
}

// unqueue ends the books on a marker that is about to leave the list.
func (q *Queue) unqueue(m *queuedMarker) Settle {
	if m.timer != nil {
		m.timer.Stop()
	}
	if m.urgent {
		q.urgent--
	}
	return m.settle
}

func (q *Queue) dropMarkers(n int, cause error) {
	for i := range q.markers[:n] {
		q.unqueue(&q.markers[i]).call(nil, cause)
	}
	q.markers = slices.Delete(q.markers, 0, n)
}

func (q *Queue) popMarker() (*Marker, Settle) {
	marker, settle := q.markers[0].marker, q.unqueue(&q.markers[0])
	q.markers = slices.Delete(q.markers, 0, 1)
	q.pausing = true
	return marker, settle
}

func (q *Queue) takeMarker() Item {
	marker, settle := q.popMarker()
	settle.call(nil, nil)
	return Item{Marker: marker}
}

// TakeUrgent returns an error or a barrier that may overtake, or else nothing.
func (q *Queue) TakeUrgent() Item {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.takeUrgent()
}

func (q *Queue) takeUrgent() Item {
	if q.err != nil || q.urgent == 0 {
		return Item{Err: q.err}
	}
	q.dropMarkers(slices.IndexFunc(q.markers, func(m queuedMarker) bool { return m.urgent }), ErrSkipped)
	overtaken := q.copyUpTo(q.markers[0].offset)
	q.flushed = q.flushed || q.markers[0].offset > q.sealed // the marker stood for a flush
	marker, settle := q.popMarker()
	return Item{Marker: marker, Overtaking: &Overtaking{overtaken, settle}}
}

// RestBefore returns a copy of all that is queued, if the stream has ended and
// holds no marker for checkpoint id or a later one.
func (q *Queue) RestBefore(id uint64) (rest []byte, ok bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.ended || q.err != nil || slices.ContainsFunc(q.markers, func(m queuedMarker) bool { return m.marker.ID >= id }) {
		return nil, false
	}
	return q.copyUpTo(q.sealed), true
}

func (q *Queue) copyUpTo(end int64) []byte {
	bytes := make([]byte, 0, end-q.taken)
	for i, offset := 0, q.start; offset < end; i++ {
		data := q.segments.At(i).data
		bytes = append(bytes, data[max(0, q.taken-offset):min(int64(len(data)), end-offset)]...)
		offset += int64(len(data))
	}
	return bytes
}

// Resume tells that the consumer reads on after the marker it took last.
func (q *Queue) Resume() {
	q.mu.Lock()
	q.pausing, q.told = false, false
	q.unlockAndTell(false)
	if q.Inlet != nil {
		q.Inlet.resume()
	}
}

// mayPause reports whether bytes that arrive now may have to wait for an alignment.
func (q *Queue) mayPause() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.pausing || len(q.markers) > 0
}
