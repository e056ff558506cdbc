package debloat

import "math"

// buffersPerChannel lets a writer fill one buffer while another is being read.
const buffersPerChannel = 2

// shape divides bytes into buffers of minSize to maxSize. It gives up buffers
// before it makes them smaller, until each channel is down to its last two.
func shape(bytes float64, channels, minSize, maxSize int) Limit {
	buffers := max(math.Ceil(bytes/float64(maxSize)), buffersPerChannel*float64(channels))
	buffers = max(min(buffers, math.Floor(bytes/float64(minSize))), 1)
	size := min(max(math.Round(bytes/buffers), float64(minSize)), float64(maxSize))
	return Limit{Buffers: int(min(truncate(buffers), Unlimited-1)), BufferSize: int(size)}
}
