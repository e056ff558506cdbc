package exchange

import (
	"errors"
	"time"

	"github.com/headrace/headrace/debloat"
	"github.com/headrace/headrace/internal/channel"
	"github.com/headrace/headrace/internal/invalid"
	"github.com/headrace/headrace/pool"
)

// NeverFlush as a Config.FlushTimeout hands a segment over only when it is full,
// or on Flush, a barrier or Finish.
const NeverFlush time.Duration = -1

// Config sets up writers and gates. Start from [DefaultConfig].
type Config struct {
	// Buffers sizes each writer's pool, and each gate's for its remote channels.
	Buffers pool.Sizing
	// GrowBuffers lets a remote channel borrow more buffers than these settings
	// give it, as many as it takes to fill its link. Each end decides for itself.
	GrowBuffers bool
	// MaxBuffersPerChannel is the backlog of one channel at which its writer
	// waits. The buffer being filled counts, so 1 acts as 2.
	MaxBuffersPerChannel int
	// Overdraft is the number of buffers that a writer may borrow to finish the
	// record at hand.
	Overdraft int
	// FlushTimeout is the longest that a record waits for its segment to fill.
	// With 0 every record is handed over at once. See also [NeverFlush].
	FlushTimeout time.Duration
	// MaxRecordSize is the size of the largest record, in bytes, under 512 MiB.
	MaxRecordSize int
	// MaxSnapshotSize bounds the bytes that a gate copies for one unaligned
	// checkpoint. Past it the checkpoint is aborted.
	MaxSnapshotSize int64
	// Debloat limits the data in flight to a time. The gate's settings count; a
	// writer uses its own only until it hears from the gate.
	Debloat debloat.Config
}

// DefaultConfig returns the settings for streaming: 2 buffers per channel and 8
// floating, at most 10 for one channel unless its link needs more, an overdraft of 5,
// a flush timeout of 1 ms, records of up to 64 MiB, snapshots of up to 1 GiB, and no debloating.
func DefaultConfig() Config {
	local := pool.DefaultLocalConfig(pool.Share{})
	return Config{
		Buffers:              pool.DefaultSizing(),
		GrowBuffers:          true,
		MaxBuffersPerChannel: local.MaxPerSubpartition,
		Overdraft:            local.Overdraft,
		FlushTimeout:         time.Millisecond,
		MaxRecordSize:        64 << 20,
		MaxSnapshotSize:      1 << 30,
		Debloat:              debloat.DefaultConfig(),
	}
}

// Validate reports every setting that is out of range. A config is valid or not
// wherever its channels lie.
func (c Config) Validate() error {
	var debloating error
	if c.Debloat.Enabled {
		debloating = c.Debloat.Validate()
	}
	return errors.Join(
		c.Buffers.Validate(),
		invalid.Unless(c.MaxBuffersPerChannel >= 1, "exchange.Config.MaxBuffersPerChannel", c.MaxBuffersPerChannel, "1 or more"),
		invalid.Unless(c.Overdraft >= 0, "exchange.Config.Overdraft", c.Overdraft, "0 or more"),
		invalid.Unless(c.FlushTimeout >= 0 || c.FlushTimeout == NeverFlush,
			"exchange.Config.FlushTimeout", c.FlushTimeout, "0 or more, or NeverFlush"),
		invalid.Unless(c.MaxRecordSize >= 1 && c.MaxRecordSize <= channel.MaxPayload,
			"exchange.Config.MaxRecordSize", c.MaxRecordSize, "at least 1 and under 512 MiB"),
		invalid.Unless(c.MaxSnapshotSize >= 0, "exchange.Config.MaxSnapshotSize", c.MaxSnapshotSize, "0 or more"),
		debloating,
	)
}

// gateShare is what a gate needs for its remote channels. It requires one
// floating buffer whatever Buffers.Floating says, as a writer requires one in transit.
func (c Config) gateShare(channels int) (pool.GateShare, error) {
	c.Buffers.Floating = max(c.Buffers.Floating, 1)
	return c.Buffers.Gate(channels)
}
