// Package otelmetrics exposes a [metrics.Registry] as OpenTelemetry instruments.
//
// A [metrics.Counter] is an observable counter, a [metrics.Level] an observable
// up-down counter, and a [metrics.Gauge] an observable gauge. Times are floats and
// the rest integers. The label edge is the attribute headrace.edge, and so on.
package otelmetrics

import (
	"context"
	"fmt"
	"slices"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/headrace/headrace/metrics"
)

const scope = "github.com/headrace/headrace/metrics/otelmetrics"

// Register makes the instruments, which read the registry at each collection
// until the registration's Unregister is called.
func Register(provider metric.MeterProvider, registry *metrics.Registry) (metric.Registration, error) {
	meter, definitions := provider.Meter(scope), metrics.Definitions()
	instruments := make([]metric.Observable, len(definitions))
	for i, d := range definitions {
		var err error
		if instruments[i], err = newInstrument(meter, d); err != nil {
			return nil, fmt.Errorf("making the instrument %s: %w", d.Name, err)
		}
	}
	return meter.RegisterCallback(func(_ context.Context, observer metric.Observer) error {
		var names, values []string
		var options []metric.ObserveOption
		for sample := range registry.Samples() {
			d := definitions[sample.Metric]
			// An object's samples come together, and a set of attributes is dear.
			if !slices.Equal(names, d.Labels) || !slices.Equal(values, sample.Labels) {
				names, values = d.Labels, sample.Labels
				options = []metric.ObserveOption{attributes(names, values)}
			}
			if instrument := instruments[sample.Metric]; isFloat(d) {
				observer.ObserveFloat64(instrument.(metric.Float64Observable), sample.Value, options...)
			} else {
				observer.ObserveInt64(instrument.(metric.Int64Observable), int64(sample.Value), options...)
			}
		}
		return nil
	}, instruments...)
}

func isFloat(d metrics.Definition) bool { return d.Unit == "s" }

func newInstrument(meter metric.Meter, d metrics.Definition) (metric.Observable, error) {
	unit, help := metric.WithUnit(d.Unit), metric.WithDescription(d.Help)
	switch {
	case d.Kind == metrics.Counter && isFloat(d):
		return meter.Float64ObservableCounter(d.Name, unit, help)
	case d.Kind == metrics.Counter:
		return meter.Int64ObservableCounter(d.Name, unit, help)
	case d.Kind == metrics.Level && isFloat(d):
		return meter.Float64ObservableUpDownCounter(d.Name, unit, help)
	case d.Kind == metrics.Level:
		return meter.Int64ObservableUpDownCounter(d.Name, unit, help)
	case isFloat(d):
		return meter.Float64ObservableGauge(d.Name, unit, help)
	}
	return meter.Int64ObservableGauge(d.Name, unit, help)
}

func attributes(names, values []string) metric.ObserveOption {
	pairs := make([]attribute.KeyValue, len(names))
	for i, name := range names {
		pairs[i] = attribute.String("headrace."+name, values[i])
	}
	return metric.WithAttributeSet(attribute.NewSet(pairs...))
}
