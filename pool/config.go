package pool

import (
	"errors"
	"math"
	"math/bits"
	"time"

	"github.com/headrace/headrace/internal/invalid"
	"github.com/headrace/headrace/overdraft"
)

// Unlimited stands for "no limit" wherever a number of buffers is a limit.
const Unlimited = math.MaxInt32

// NoTimeout as a Config.RequestTimeout leaves it to the context to end a wait.
const NoTimeout time.Duration = -1

const (
	minSegmentSize = 64
	maxSegmentSize = 1 << 30
)

// Config sets up a [Global].
type Config struct {
	// Memory is the budget in bytes, rounded down to whole segments.
	Memory int64
	// SegmentSize is the size of every buffer: a power of two from 64 B to 1 GiB.
	SegmentSize int
	// Headroom is the fraction of the budget that optional, borrowed and overdraft
	// buffers leave free, so that a new pool can start at once.
	Headroom float64
	// RequestTimeout bounds the wait for required buffers that other pools still
	// hold. See also [NoTimeout].
	RequestTimeout time.Duration
}

// DefaultConfig returns a budget of 64 MiB in 32 KiB segments, with a sixteenth
// as headroom and no request timeout.
func DefaultConfig() Config {
	return Config{Memory: 64 << 20, SegmentSize: 32 << 10, Headroom: 1.0 / 16, RequestTimeout: NoTimeout}
}

// Validate reports every setting that is out of range.
func (c Config) Validate() error {
	sizeIsValid := c.SegmentSize >= minSegmentSize && c.SegmentSize <= maxSegmentSize && bits.OnesCount(uint(c.SegmentSize)) == 1
	segments := c.Memory / int64(max(c.SegmentSize, 1))
	return errors.Join(
		invalid.Unless(sizeIsValid, "pool.Config.SegmentSize", c.SegmentSize, "a power of two from 64 B to 1 GiB"),
		invalid.Unless(!sizeIsValid || segments >= 1 && segments <= Unlimited,
			"pool.Config.Memory", c.Memory, "the size of 1 to 2147483647 segments"),
		invalid.Unless(c.Headroom >= 0 && c.Headroom <= 1, "pool.Config.Headroom", c.Headroom, "0 to 1"),
		invalid.Unless(c.RequestTimeout >= 0 || c.RequestTimeout == NoTimeout,
			"pool.Config.RequestTimeout", c.RequestTimeout, "0 or more, or NoTimeout"),
	)
}

// A Share is a pool's claim on the budget, in buffers.
type Share struct {
	// Required buffers are guaranteed. At least 1.
	Required int
	// Max is the size that the pool reaches when the budget has enough to spare.
	Max int
}

func (s Share) validate() error {
	return errors.Join(
		invalid.Unless(s.Required >= 1 && s.Required <= Unlimited, "pool.Share.Required", s.Required, "1 to 2147483647"),
		invalid.Unless(s.Max >= s.Required, "pool.Share.Max", s.Max, "at least Required"),
	)
}

// LocalConfig sets up a [Local].
type LocalConfig struct {
	Share
	// Ceiling is the number of buffers that the pool may reach by borrowing memory
	// that other pools leave idle. At or below the pool's size it borrows nothing.
	Ceiling int
	// Overdraft is the number of buffers that may be taken past the pool's size, or
	// its ceiling, to finish the work at hand.
	Overdraft int
	// Subpartitions is the number of accounts that GetFor can charge.
	Subpartitions int
	// MaxPerSubpartition is the number of buffers at which one subpartition makes
	// the pool unavailable. It never refuses a request.
	MaxPerSubpartition int
	// Notify, if set, is called whenever a refused request or a false IsAvailable
	// may have a new answer, for owners that wait for other things as well. It
	// runs on any goroutine, even inside the owner's own calls, with no lock of
	// the pool held, and must not block.
	Notify func()
}

// DefaultLocalConfig returns a pool of the given share, with an overdraft of 5
// and a cap of 10 buffers per subpartition.
func DefaultLocalConfig(share Share) LocalConfig {
	return LocalConfig{Share: share, Overdraft: overdraft.DefaultLimit, MaxPerSubpartition: 10}
}

// Validate reports every setting that is out of range.
func (c LocalConfig) Validate() error {
	return errors.Join(
		c.validate(),
		invalid.Unless(c.Ceiling >= 0, "pool.LocalConfig.Ceiling", c.Ceiling, "0 or more"),
		invalid.Unless(c.Overdraft >= 0, "pool.LocalConfig.Overdraft", c.Overdraft, "0 or more"),
		invalid.Unless(c.Subpartitions >= 0 && c.Subpartitions <= maxChannels,
			"pool.LocalConfig.Subpartitions", c.Subpartitions, "0 to 16777216"),
		invalid.Unless(c.Subpartitions <= 0 || c.MaxPerSubpartition >= 1,
			"pool.LocalConfig.MaxPerSubpartition", c.MaxPerSubpartition, "1 or more"),
	)
}
