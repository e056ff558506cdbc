package otelmetrics

import (
	"slices"

	"go.opentelemetry.io/otel/metric"

	"github.com/headrace/headrace/metrics"
)

// A ledger keeps the series of one instrument within the SDK's limit.
//
// The SDK would choose afresh at each collection which series to add into its
// overflow series. A counter that changes sides then seems to have counted all of
// its past at once, and the overflow series seems to have been reset.
//
// Invariants:
//   - At most room series are reported under their own attributes.
//   - A series is its own, or part of the overflow, for as long as it lives.
//   - Series are reported oldest first, and the overflow last.
//   - A counter never falls, not even the overflow when one of its parts goes.
type ledger struct {
	kind metrics.Kind
	room int

	byLabels map[labelValues]*series
	series   []*series // oldest first
	own      int       // how many are not part of the overflow
	overflow point     // has no attributes until it has had a part
}

// labelValues has room for the labels of any definition.
type labelValues [2]string

// A point is what the SDK is told of one series.
type point struct {
	attributes []metric.ObserveOption
	value      float64
}

type series struct {
	point
	labels   labelValues
	target   *point // its own or the overflow; nil until its first collection ends
	seen     bool   // in this collection
	reading  float64
	previous float64
}

// record takes a series' value for this collection. It calls attributes only for a new series.
func (l *ledger) record(sample metrics.Sample, attributes func() []metric.ObserveOption) {
	var labels labelValues
	copy(labels[:], sample.Labels)
	s := l.byLabels[labels]
	if s == nil {
		s = &series{attributes: attributes(), labels: labels}
		l.byLabels[labels], l.series = s, append(l.series, s)
	}
	s.reading, s.seen = sample.Value, true
}

// report ends a collection. A series that was not recorded in it has been forgotten.
func (l *ledger) report(observe func(point)) {
	l.series = slices.DeleteFunc(l.series, func(s *series) bool {
		if !s.seen {
			delete(l.byLabels, s.labels)
			if s.target == &s.point {
				l.own--
			}
		}
		return !s.seen
	})
	if l.kind != metrics.Counter {
		l.overflow.value = 0
	}
	for _, s := range l.series {
		if s.target == nil {
			l.place(s)
		}
		l.add(s)
		if s.seen = false; s.target == &s.point {
			observe(s.point)
		}
	}
	if l.overflow.attributes != nil {
		observe(l.overflow)
	}
}

func (l *ledger) place(s *series) {
	if l.own < l.room {
		s.target = &s.point
		l.own++
	} else {
		s.target, s.attributes, l.overflow.attributes = &l.overflow, nil, overflowAttributes
	}
}

// add brings a series' reading into its target.
func (l *ledger) add(s *series) {
	switch {
	case l.kind == metrics.Counter:
		if s.reading < s.previous { // Its name was forgotten, and came back before anyone collected.
			s.previous = 0
		}
		s.target.value += s.reading - s.previous
		s.previous = s.reading
	case s.target == &s.point:
		s.value = s.reading
	case l.kind == metrics.Level:
		s.target.value += s.reading
	default:
		s.target.value = max(s.target.value, s.reading)
	}
}
