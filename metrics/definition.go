package metrics

import "slices"

// Kind says how a metric moves, and how the series of several tasks combine.
type Kind uint8

const (
	// Counter only grows, also across restarts. Its series add up.
	Counter Kind = iota
	// Level goes up and down. Its series add up.
	Level
	// Gauge goes up and down. Its series do not add up: the largest stands for all.
	Gauge
)

// A Definition describes one metric.
type Definition struct {
	// Name is in OpenTelemetry's form: parted by dots, with no unit.
	Name string
	// Unit is in UCUM: "By", "s", "By/s", or a counted thing such as "{record}".
	Unit string
	Kind Kind
	Help string
	// Labels are the names of the labels: one or two.
	Labels []string
}

// Definitions returns every metric that a registry can report.
func Definitions() []Definition {
	var all []Definition
	for _, f := range families {
		for _, d := range f.definitions {
			d.Labels = slices.Clone(d.Labels)
			all = append(all, d)
		}
	}
	return all
}

// A family is the metrics that come from one snapshot and share their labels.
// The first label is the user's name. The second, if any, is for an index.
type family struct {
	labels      []string
	definitions []Definition
	// indexNames, if set, stand for the indexes, which then have no limit.
	indexNames []string
}

// A column is a metric, and how to read it from a snapshot.
type column[S any] struct {
	name, unit string
	kind       Kind
	help       string
	value      func(S) float64
}

// A table is a family with the type of its snapshot.
type table[S any] struct {
	*family
	columns []column[S]
}

func newTable[S any](prefix string, f family, columns ...[]column[S]) table[S] {
	t := table[S]{&f, slices.Concat(columns...)}
	for _, c := range t.columns {
		f.definitions = append(f.definitions, Definition{"headrace." + prefix + "." + c.name, c.unit, c.kind, c.help, f.labels})
	}
	return t
}

// rows returns a row of values for each snapshot, end to end.
func (t table[S]) rows(snapshots ...S) []float64 {
	values := make([]float64, 0, len(snapshots)*len(t.columns))
	for _, s := range snapshots {
		for _, c := range t.columns {
			values = append(values, c.value(s))
		}
	}
	return values
}
