package channel

import (
	"errors"
	"slices"
	"time"

	"github.com/headrace/headrace/internal/align"
)

// maxMarkers bounds the markers in one queue. Past it a new one and the last
// compete for one place, and a gate sees the lower ID as a skipped checkpoint.
const maxMarkers = 1024

// ErrSkipped reports a barrier that gave way to a newer one.
var ErrSkipped = errors.New("checkpoint was aborted")

// Settle learns a barrier's fate at the writing end: which bytes the writer has
// to save with it, or why it will not arrive. It takes the bytes, and must not block.
type Settle func(overtaken []byte, err error)

func (s Settle) call(overtaken []byte, err error) {
	if s != nil {
		s(overtaken, err)
	}
}

type settles []Settle

func (s settles) fail(cause error) {
	for _, settle := range s {
		settle.call(nil, cause)
	}
}

type markers struct {
	queued  []queuedMarker
	urgent  int  // those that may overtake
	pausing bool // one has been taken, and Resume has not been called since
}

type queuedMarker struct {
	marker *align.Marker // never changes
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

// Mark queues a marker behind all that has been published, which it flushes.
func (q *Queue) Mark(marker *align.Marker, settle Settle) {
	const last = maxMarkers - 1
	var displaced Settle
	q.mu.Lock()
	err := q.err
	switch {
	case err != nil || len(q.queued) < maxMarkers:
	case marker.ID < q.queued[last].marker.ID:
		err = ErrSkipped // or a gate could wait for the later one for ever
	default:
		displaced, q.queued = q.unqueue(last), q.queued[:last]
	}
	if err != nil {
		q.mu.Unlock()
		settle.call(nil, err)
		return
	}
	queued := queuedMarker{marker: marker, offset: q.written(), settle: settle}
	switch {
	case marker.Kind == align.Unaligned:
		queued.urgent = true
		q.urgent++
	case marker.Kind == align.Aligned && !marker.Deadline.IsZero():
		queued.timer = time.AfterFunc(time.Until(marker.Deadline), func() { q.promote(marker) })
	}
	q.queued = append(q.queued, queued)
	q.unlockAndTell(queued.urgent)
	displaced.call(nil, ErrSkipped)
}

func (q *Queue) promote(marker *align.Marker) {
	q.mu.Lock()
	i := slices.IndexFunc(q.queued, func(m queuedMarker) bool { return m.marker == marker })
	if i < 0 {
		q.mu.Unlock()
		return
	}
	q.queued[i].urgent = true
	q.urgent++
	q.unlockAndTell(true)
}

// unqueue ends the books on a marker that is about to leave the list.
func (m *markers) unqueue(i int) Settle {
	if timer := m.queued[i].timer; timer != nil {
		timer.Stop()
	}
	if m.queued[i].urgent {
		m.urgent--
	}
	return m.queued[i].settle
}

func (m *markers) dropMarkers(n int) (dropped settles) {
	for i := range n {
		dropped = append(dropped, m.unqueue(i))
	}
	m.queued = slices.Delete(m.queued, 0, n)
	return dropped
}

func (m *markers) popMarker() (*align.Marker, Settle) {
	marker, settle := m.queued[0].marker, m.unqueue(0)
	m.queued, m.pausing = slices.Delete(m.queued, 0, 1), true
	return marker, settle
}

func (q *Queue) unlockAndTakeMarker(item *Item) {
	marker, settle := q.popMarker()
	q.mu.Unlock()
	item.Marker = marker
	settle.call(nil, nil)
}

// TakeUrgent fills in an error or a barrier that may overtake, or else nothing.
func (q *Queue) TakeUrgent(item *Item) {
	*item = Item{}
	q.mu.Lock()
	q.unlockAndTakeUrgent(item)
}

func (q *Queue) unlockAndTakeUrgent(item *Item) {
	if item.Err = q.err; q.err != nil || q.urgent == 0 {
		q.mu.Unlock()
		return
	}
	skipped := q.dropMarkers(slices.IndexFunc(q.queued, func(m queuedMarker) bool { return m.urgent }))
	overtaken := q.copyUpTo(q.queued[0].offset)
	q.open.flushed = q.open.flushed || q.queued[0].offset > q.sealed // the marker stood for a flush
	marker, settle := q.popMarker()
	q.mu.Unlock()
	item.Marker, item.Overtaking = marker, &Overtaking{overtaken, settle}
	skipped.fail(ErrSkipped)
}

// RestBefore returns a copy of all that is queued, if the stream has ended and
// holds no marker for checkpoint id or a later one.
func (q *Queue) RestBefore(id uint64) (rest []byte, ok bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.ended || q.err != nil || slices.ContainsFunc(q.queued, func(m queuedMarker) bool { return m.marker.ID >= id }) {
		return nil, false
	}
	return q.copyUpTo(q.sealed), true
}

// Resume tells that the consumer reads on after the marker it took last.
func (q *Queue) Resume() {
	q.mu.Lock()
	q.pausing, q.told = false, false
	if q.next == q.entries.Len() && len(q.queued) == 0 && !q.ended && q.err == nil {
		q.mu.Unlock() // a turn would find nothing
	} else {
		q.unlockAndTell(false)
	}
	q.upstream.Resumed()
}

// mayPause reports whether bytes that arrive now may have to wait for an alignment.
func (q *Queue) mayPause() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.pausing || len(q.queued) > 0
}
