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

func validate(c Config, in Input) error {
	var errs []error
	check := func(ok bool, field string, value any, want string) {
		if !ok {
			errs = append(errs, invalid.Field(field, value, want))
		}
	}
	check(c.Policy != nil, "Config.Policy", c.Policy, "a policy, such as Adaptive{}")
	check(c.Target >= time.Millisecond, "Config.Target", c.Target, "1ms or more")
	check(c.Period > 0, "Config.Period", c.Period, "more than 0")
	check(c.Samples >= 1, "Config.Samples", c.Samples, "1 or more")
	check(c.MinBufferSize >= 1, "Config.MinBufferSize", c.MinBufferSize, "1 or more")
	check(c.MinBufferSize <= c.StartingBufferSize && c.StartingBufferSize <= in.SegmentSize,
		"Config.StartingBufferSize", c.StartingBufferSize,
		fmt.Sprintf("MinBufferSize (%d) to the segment size (%d)", c.MinBufferSize, in.SegmentSize))
	check(in.SegmentSize >= 1 && in.SegmentSize <= maxSegmentSize, "Input.SegmentSize", in.SegmentSize, "1 byte to 1 GiB")
	check(in.Channels >= 1, "Input.Channels", in.Channels, "1 or more")
	return errors.Join(errs...)
}
