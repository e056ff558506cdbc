// Package prommetrics exposes a [metrics.Registry] to Prometheus.
//
// Names follow Prometheus's conventions: headrace.writer.written, a counter of
// bytes, is headrace_writer_written_bytes_total. The label region is failover_region.
package prommetrics

import (
	"cmp"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/headrace/headrace/metrics"
)

// An Option changes what [NewCollector] does.
type Option func(*collector)

// WithLabelPrefix puts a prefix, such as "headrace_", before the name of every
// label. It is for a service that has a constant label of the same name as one of ours.
func WithLabelPrefix(prefix string) Option {
	return func(c *collector) { c.labelPrefix = prefix }
}

// NewCollector returns a collector that reads the registry at each scrape. For
// constant labels, register it through [prometheus.WrapRegistererWith].
func NewCollector(registry *metrics.Registry, options ...Option) prometheus.Collector {
	c := &collector{registry: registry}
	for _, option := range options {
		option(c)
	}
	for _, d := range metrics.Definitions() {
		name, valueType := strings.ReplaceAll(d.Name, ".", "_")+unitSuffixes[d.Unit], prometheus.GaugeValue
		if d.Kind == metrics.Counter {
			name, valueType = name+"_total", prometheus.CounterValue
		}
		for i, label := range d.Labels {
			d.Labels[i] = c.labelPrefix + cmp.Or(renamedLabels[label], label)
		}
		c.metrics = append(c.metrics, metric{prometheus.NewDesc(name, d.Help, d.Labels, nil), valueType})
	}
	return c
}

var unitSuffixes = map[string]string{"By": "_bytes", "s": "_seconds", "By/s": "_bytes_per_second"}

// Services commonly label all their metrics with the region of their cloud.
var renamedLabels = map[string]string{"region": "failover_region"}

type collector struct {
	labelPrefix string
	registry    *metrics.Registry
	metrics     []metric
}

type metric struct {
	desc      *prometheus.Desc
	valueType prometheus.ValueType
}

func (c *collector) Describe(out chan<- *prometheus.Desc) {
	for _, m := range c.metrics {
		out <- m.desc
	}
}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	for sample := range c.registry.Samples() {
		m := c.metrics[sample.Metric]
		out <- prometheus.MustNewConstMetric(m.desc, m.valueType, sample.Value, sample.Labels...)
	}
}
