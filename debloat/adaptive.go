package debloat

import "math"

// Adaptive is the default policy.
type Adaptive struct{}

// Start implements [Policy].
func (Adaptive) Start(config Config, input Input) Sizer {
	limit := Limit{Buffers: input.Channels, BufferSize: config.StartingBufferSize}
	rate := float64(limit.Bytes()) / config.Target.Seconds()
	return &adaptiveSizer{config: config, input: input, limit: limit, rate: rate, announced: rate}
}

type adaptiveSizer struct {
	config          Config
	input           Input
	limit           Limit
	rate, announced float64
	count           int
}

func (a *adaptiveSizer) Limit() Limit { return a.limit }

func (a *adaptiveSizer) Update(s Sample) Limit {
	rate := max(a.rate, 1.25*float64(s.Bytes)/max(s.Elapsed, a.config.Period).Seconds())
	if s.Busy > 0 {
		rate = min(rate, float64(s.Bytes)/s.Busy.Seconds())
	}
	if s.Elapsed < a.config.Period && rate <= a.rate {
		return a.limit
	}
	if rate > 1.5*a.rate || rate < a.rate/1.5 {
		a.count = 0
		a.rate = rate
	} else {
		a.count = min(a.count+1, a.config.Samples)
		a.rate += (rate - a.rate) / float64(a.count)
	}
	if math.Abs(a.rate-a.announced) > 0.08*a.announced {
		a.announced = a.rate
		a.limit = shape(0.93*a.rate*a.config.Target.Seconds(), max(s.ActiveChannels, 1), a.config.MinBufferSize, a.input.SegmentSize)
	}
	return a.limit
}
