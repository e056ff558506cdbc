package debloat

import "math"

// Classic is Flink's rule, exactly. It leaves the number of buffers
// [Unlimited], and moves the buffer size towards
//
//	Throughput × Target / BuffersInUse
//
// by an exponential average over Config.Samples, in which no sample counts for
// more than twice the average. The answer changes when the average is
// Config.ThresholdPercent away from it, or reaches the smallest or largest size.
//
// With default settings it needs 30 to 65 periods to follow a large step, and
// settles anywhere from 0.8 to 1.33 times the target. Choose it to reproduce a
// Flink job's behaviour; otherwise prefer [Adaptive].
type Classic struct{}

// Start implements [Policy].
func (Classic) Start(config Config, input Input) Sizer {
	return &classicSizer{
		config:      config,
		segmentSize: input.SegmentSize,
		average:     float64(config.StartingBufferSize),
		size:        config.StartingBufferSize,
	}
}

type classicSizer struct {
	config      Config
	segmentSize int
	average     float64 // not rounded, or a small size could never grow
	size        int
}

func (c *classicSizer) Limit() Limit {
	return Limit{Buffers: Unlimited, BufferSize: c.size}
}

func (c *classicSizer) Update(sample Sample) Limit {
	total := multiply(max(sample.Throughput, 0), c.config.Target.Milliseconds()) / 1000
	wanted := min(float64(total)/float64(max(sample.BuffersInUse, 1)), 2*c.average)
	weight := 2 / (float64(c.config.Samples) + 1)
	// The conversion forbids a fused multiply-add, which rounds differently.
	c.average += float64(weight * (wanted - c.average))
	c.average = min(max(c.average, float64(c.config.MinBufferSize)), float64(c.segmentSize))

	size := int(math.Round(c.average))
	threshold := math.Trunc(float64(c.size) * (float64(c.config.ThresholdPercent) / 100))
	if size == c.config.MinBufferSize || size == c.segmentSize || math.Abs(float64(size-c.size)) >= threshold {
		c.size = size
	}
	return c.Limit()
}
