package metrics

import (
	"iter"
	"maps"
	"slices"
	"strconv"
)

// A Sample is the value of one series.
type Sample struct {
	// Metric is an index into [Definitions].
	Metric int
	// Labels are the values of the definition's labels. Samples share them, so
	// they must not be changed.
	Labels []string
	Value  float64
}

// Samples reads every watched object, and yields each series once. Samples of
// one object come together, and objects of one type come by name and then by index.
// It is what an exporter for another monitoring system would call.
func (r *Registry) Samples() iter.Seq[Sample] {
	return func(yield func(Sample) bool) {
		r.readings.Add(1)
		first := 0
		for _, f := range families {
			members := r.members(f)
			for _, name := range slices.Sorted(maps.Keys(members)) {
				rows := r.combine(f, members[name])
				for _, index := range slices.Sorted(maps.Keys(rows)) {
					labels := r.labels(f, name, index)
					for i, value := range rows[index] {
						if !yield(Sample{first + i, labels, value}) {
							return
						}
					}
				}
			}
			first += len(f.definitions)
		}
	}
}

// members returns a family's tallies by name. They are in order of index, so that
// sums round the same way each time and never fall.
func (r *Registry) members(f *family) map[string][]*tally {
	members := map[string][]*tally{}
	r.mu.Lock()
	for key, group := range r.groups {
		if key.family == f {
			members[key.name] = slices.Collect(maps.Values(group))
		}
	}
	r.mu.Unlock()
	for _, tallies := range members {
		slices.SortFunc(tallies, func(a, b *tally) int { return a.index - b.index })
	}
	return members
}

// combine reads the tallies of one name into rows by index. All indexes from
// the limit on share the limit's row.
func (r *Registry) combine(f *family, tallies []*tally) map[int][]float64 {
	rows, width := map[int][]float64{}, len(f.definitions)
	var values []float64
	for _, t := range tallies {
		values = t.appendValues(values[:0])
		for n := range len(values) / width {
			index := t.index + n
			if f.indexNames == nil {
				index = min(index, r.config.MaxIndexes)
			}
			row := rows[index]
			if row == nil {
				row = make([]float64, width)
				rows[index] = row
			}
			for i, value := range values[n*width:][:width] {
				if f.definitions[i].Kind == Gauge {
					row[i] = max(row[i], value)
				} else {
					row[i] += value
				}
			}
		}
	}
	return rows
}

func (r *Registry) labels(f *family, name string, index int) []string {
	switch {
	case len(f.labels) == 1:
		return []string{name}
	case f.indexNames != nil:
		return []string{name, f.indexNames[index]}
	case index == r.config.MaxIndexes:
		return []string{name, "other"}
	}
	return []string{name, strconv.Itoa(index)}
}
