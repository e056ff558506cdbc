package metrics

import "sync"

// A source is an object that a tally reads, held weakly.
type source struct {
	object any // a weak.Pointer, to know the object again
	// read returns rows of values, or nil once the object has been collected.
	read func() []float64
}

// A tally keeps the values of one name and index across the objects that bear
// them. It has one row, or for a job one for each region or state.
type tally struct {
	family *family
	index  int // of the first row

	mu      sync.Mutex
	source  *source   // the latest
	stopped bool      // source is no longer read
	earlier []float64 // the counters of the objects before it
	latest  []float64 // its own values, as last read
}

// follow turns the tally to a source.
func (t *tally) follow(s *source) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.source != nil && t.source.object != s.object {
		t.finish()
		for i, value := range t.latest {
			t.earlier[i] += value
		}
		clear(t.latest)
	}
	t.source, t.stopped = s, false
	t.refresh() // so that the series exist, however short the object's life
}

// stop reads a source for the last time, unless another has taken its place.
func (t *tally) stop(s *source) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.source == s {
		t.finish()
	}
}

// appendValues reads the source, and appends the rows.
func (t *tally) appendValues(values []float64) []float64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.refresh()
	for i, value := range t.latest {
		values = append(values, t.earlier[i]+value)
	}
	return values
}

// The rest runs under mu.

func (t *tally) finish() {
	t.refresh()
	t.stopped = true
	t.update(nil)
}

func (t *tally) refresh() {
	if t.source != nil && !t.stopped {
		t.update(t.source.read())
	}
}

// update takes a reading. Where that has no value, a counter stands and the rest is 0.
func (t *tally) update(values []float64) {
	for len(t.latest) < len(values) {
		t.latest, t.earlier = append(t.latest, 0), append(t.earlier, 0)
	}
	definitions := t.family.definitions
	for i := range t.latest {
		var value float64
		if i < len(values) {
			value = values[i]
		}
		if definitions[i%len(definitions)].Kind == Counter {
			value = max(value, t.latest[i])
		}
		t.latest[i] = value
	}
}
