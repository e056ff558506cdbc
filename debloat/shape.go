package debloat

import "math"

const (
	// buffersPerChannel lets a writer fill one buffer while another is being read.
	buffersPerChannel = 2
	// roundingError is how far a whole number of buffers may miss the bytes wanted.
	roundingError = 0.02
)

// shape divides bytes into buffers of minSize to maxSize. Small buffers cost
// throughput, so it makes them smaller only to leave each channel its two.
func shape(bytes float64, channels, minSize, maxSize int) Limit {
	fit := func(size float64) float64 { return min(max(size, float64(minSize)), float64(maxSize)) }
	size := fit(math.Floor(bytes / (buffersPerChannel * float64(channels))))
	buffers := max(math.Round(bytes/size), 1)
	if math.Abs(buffers*size-bytes) > roundingError*bytes {
		// Too few buffers to round their number: let the size give way instead.
		buffers = max(math.Floor(bytes/size), math.Ceil(bytes/float64(maxSize)), 1)
		size = fit(math.Round(bytes / buffers))
	}
	return Limit{Buffers: int(min(truncate(buffers), Unlimited-1)), BufferSize: int(size)}
}
