// Package otelmetrics exposes a [metrics.Registry] as OpenTelemetry instruments.
//
// A [metrics.Counter] is an observable counter, a [metrics.Level] an observable
// up-down counter, and a [metrics.Gauge] an observable gauge. Times are floats and
// the rest integers. The label edge is the attribute headrace.edge, and so on.
package otelmetrics

import (
	"context"
	"fmt"
	"math"
	"slices"
	"sync"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/headrace/headrace/metrics"
)

const scope = "github.com/headrace/headrace/metrics/otelmetrics"

// defaultLimit is that of OpenTelemetry's specification and SDK.
const defaultLimit = 2000

// overflowAttributes are those of the series that the specification gives to all beyond the limit.
var overflowAttributes = []metric.ObserveOption{metric.WithAttributes(attribute.Bool("otel.metric.overflow", true))}

// An Option changes what [Register] does.
type Option func(*settings)

type settings struct{ limit int }

// WithCardinalityLimit sets the most series that one instrument reports, the
// overflow series included. The default is the SDK's, 2000, and 0 or less means no
// limit. If you give the SDK another limit, give the same one here.
func WithCardinalityLimit(limit int) Option {
	return func(s *settings) {
		if s.limit = limit; limit <= 0 {
			s.limit = math.MaxInt
		}
	}
}

// Register makes the instruments, which read the registry at each collection
// until the registration's Unregister is called.
func Register(provider metric.MeterProvider, registry *metrics.Registry, options ...Option) (metric.Registration, error) {
	s := settings{limit: defaultLimit}
	for _, option := range options {
		option(&s)
	}
	meter, c := provider.Meter(scope), &collector{registry: registry, definitions: metrics.Definitions()}
	for _, d := range c.definitions {
		instrument, err := newInstrument(meter, d)
		if err != nil {
			return nil, fmt.Errorf("making the instrument %s: %w", d.Name, err)
		}
		c.instruments = append(c.instruments, instrument)
		c.ledgers = append(c.ledgers, &ledger{kind: d.Kind, room: s.limit - 1, byLabels: map[labelValues]*series{}})
	}
	return meter.RegisterCallback(c.collect, c.instruments...)
}

// A collector has an instrument and a ledger for each definition.
type collector struct {
	registry    *metrics.Registry
	definitions []metrics.Definition
	instruments []metric.Observable

	mu      sync.Mutex // Several readers may collect at once.
	ledgers []*ledger
}

func (c *collector) collect(_ context.Context, observer metric.Observer) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	var names, values []string
	var shared []metric.ObserveOption
	for sample := range c.registry.Samples() {
		c.ledgers[sample.Metric].record(sample, func() []metric.ObserveOption {
			// An object's samples come together, and a set of attributes is dear.
			if labels := c.definitions[sample.Metric].Labels; !slices.Equal(names, labels) || !slices.Equal(values, sample.Labels) {
				names, values = labels, sample.Labels
				shared = []metric.ObserveOption{attributes(names, values)}
			}
			return shared
		})
	}
	for i, instrument := range c.instruments {
		float := isFloat(c.definitions[i])
		c.ledgers[i].report(func(p point) {
			if float {
				observer.ObserveFloat64(instrument.(metric.Float64Observable), p.value, p.attributes...)
			} else {
				observer.ObserveInt64(instrument.(metric.Int64Observable), int64(p.value), p.attributes...)
			}
		})
	}
	return nil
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
