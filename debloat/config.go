package debloat

import (
	"errors"
	"fmt"
	"time"

	"github.com/headrace/headrace/internal/invalid"
)

const maxSegmentSize = 1 << 30

// Config holds the debloating settings. Start from [DefaultConfig].
type Config struct {
	// Enabled tells whoever owns the gate whether to debloat. [New] ignores it.
	Enabled bool
	// Policy turns samples into limits.
	Policy Policy
	// Target is how long the reader should need for the data in flight.
	// It is at least a millisecond.
	Target time.Duration
	// Period is the time between samples.
	Period time.Duration
	// Samples is the length, in periods, of the moving average.
	Samples int
	// ThresholdPercent is how far the average must move for the limit to
	// follow; Adaptive follows sooner if the rate is steady enough to tell.
	// At 0 or below, the limit follows every move.
	ThresholdPercent int
	// MinBufferSize is the smallest buffer size to answer, in bytes.
	MinBufferSize int
	// StartingBufferSize is the buffer size before any sample, in bytes.
	StartingBufferSize int
}

// DefaultConfig returns Flink's defaults, with the [Adaptive] policy. As in
// Flink, debloating is off.
func DefaultConfig() Config {
	return Config{
		Policy:             Adaptive{},
		Target:             time.Second,
		Period:             200 * time.Millisecond,
		Samples:            20,
		ThresholdPercent:   25,
		MinBufferSize:      256,
		StartingBufferSize: 1024,
	}
}

// Input describes what is being sized: one gate.
type Input struct {
	// SegmentSize is the size of a full buffer, in bytes, up to 1 GiB.
	SegmentSize int
	// Channels is the number of channels that feed the gate.
	Channels int
}

// Validate reports every setting that is out of range, whatever Enabled says.
// [New] also checks that StartingBufferSize fits a segment.
func (c Config) Validate() error { return c.validateFor(maxSegmentSize) }

func (c Config) validateFor(segmentSize int) error {
	return errors.Join(
		invalid.Unless(c.Policy != nil, "debloat.Config.Policy", c.Policy, "a policy, such as Adaptive{}"),
		invalid.Unless(c.Target >= time.Millisecond, "debloat.Config.Target", c.Target, "1ms or more"),
		invalid.Unless(c.Period > 0, "debloat.Config.Period", c.Period, "more than 0"),
		invalid.Unless(c.Samples >= 1, "debloat.Config.Samples", c.Samples, "1 or more"),
		invalid.Unless(c.MinBufferSize >= 1, "debloat.Config.MinBufferSize", c.MinBufferSize, "1 or more"),
		invalid.Unless(c.MinBufferSize <= c.StartingBufferSize && c.StartingBufferSize <= segmentSize,
			"debloat.Config.StartingBufferSize", c.StartingBufferSize,
			fmt.Sprintf("MinBufferSize (%d) to the segment size (%d)", c.MinBufferSize, segmentSize)),
	)
}

func (in Input) validate() error {
	return errors.Join(
		invalid.Unless(in.SegmentSize >= 1 && in.SegmentSize <= maxSegmentSize, "debloat.Input.SegmentSize", in.SegmentSize, "1 byte to 1 GiB"),
		invalid.Unless(in.Channels >= 1, "debloat.Input.Channels", in.Channels, "1 or more"),
	)
}
