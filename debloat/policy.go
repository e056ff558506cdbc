package debloat

import (
	"errors"
	"math"
)

// A Policy is a rule for sizing gates. One value may serve many gates at once.
type Policy interface {
	// Start returns the state for one gate. It expects valid arguments, so
	// call it through [New].
	Start(Config, Input) Sizer
}

// A Sizer applies a policy to one gate. It is not safe for concurrent use.
type Sizer interface {
	// Limit returns the current answer, also before any sample.
	Limit() Limit
	// Update takes in the next sample and returns the new answer.
	Update(Sample) Limit
}

// New validates its arguments, whatever config.Enabled says, and starts
// config.Policy for one gate.
func New(config Config, input Input) (Sizer, error) {
	if err := errors.Join(config.validateFor(input.SegmentSize), input.validate()); err != nil {
		return nil, err
	}
	return config.Policy.Start(config, input), nil
}

// Unlimited is the buffer count of a [Limit] that bounds only the buffer size.
const Unlimited = math.MaxInt

// A Limit bounds the data in flight towards a whole gate.
type Limit struct {
	// Buffers is the number of buffers over all channels, or [Unlimited].
	Buffers int
	// BufferSize is the number of bytes after which a writer hands a buffer over.
	BufferSize int
}

// Bytes returns Buffers times BufferSize, or math.MaxInt64 if Buffers is
// [Unlimited] or the product overflows.
func (l Limit) Bytes() int64 {
	if l.Buffers == Unlimited {
		return math.MaxInt64
	}
	return multiply(int64(l.Buffers), int64(l.BufferSize))
}
