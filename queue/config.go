package queue

import (
	"errors"
	"math"

	"github.com/headrace/headrace/debloat"
	"github.com/headrace/headrace/internal/invalid"
	"github.com/headrace/headrace/pool"
)

const (
	// Unlimited as a Config.Max leaves the budget as the only limit.
	Unlimited = math.MaxInt64
	// FitHeadroom as a Config.MaxRecordSize allows the largest record that fits the
	// budget's headroom, or the queue's required share if that is larger.
	FitHeadroom = -1

	largestRecord = 1 << 30
)

// Config sets up a queue. Start from [DefaultConfig].
type Config struct {
	// Required is the memory that the queue is guaranteed, in bytes. It is rounded up
	// to whole segments, and is at least one.
	Required int64
	// Max is the memory that the queue may reach by borrowing what is idle, in bytes.
	// It is rounded down to whole segments, but never below what one record needs.
	Max int64
	// MaxRecordSize is the size of the largest record, up to 1 GiB. If such a record
	// does not fit the budget's headroom, the required share is raised to hold it.
	MaxRecordSize int
	// Debloat limits the queue to what its consumers take in a target time.
	Debloat debloat.Config
}

// DefaultConfig returns a queue that requires one segment and may borrow the rest
// of the budget, with records that fit the headroom and no debloating.
func DefaultConfig() Config {
	return Config{Max: Unlimited, MaxRecordSize: FitHeadroom, Debloat: debloat.DefaultConfig()}
}

// Validate reports every setting that is out of range.
func (c Config) Validate() error {
	var debloating error
	if c.Debloat.Enabled {
		debloating = c.Debloat.Validate()
	}
	return errors.Join(
		invalid.Unless(c.Required >= 0, "queue.Config.Required", c.Required, "0 or more"),
		invalid.Unless(c.Max >= max(1, c.Required, int64(c.MaxRecordSize)),
			"queue.Config.Max", c.Max, "at least 1, Required and MaxRecordSize"),
		invalid.Unless(c.MaxRecordSize >= 0 && c.MaxRecordSize <= largestRecord || c.MaxRecordSize == FitHeadroom,
			"queue.Config.MaxRecordSize", c.MaxRecordSize, "0 to 1 GiB, or FitHeadroom"),
		debloating,
	)
}

// limits is what a config comes to on one budget.
type limits struct {
	segment  int // its size in bytes
	overhead int // the bytes that a record costs on top of its size
	maxSize  int

	required, ceiling int // segments
}

func (c Config) limitsOn(budget pool.GlobalStats, overhead int) limits {
	l := limits{segment: budget.SegmentSize, overhead: overhead, maxSize: c.MaxRecordSize}
	l.required = max(1, l.segments(c.Required))
	l.ceiling = int(min(c.Max/int64(l.segment), int64(budget.Total)))
	if l.maxSize == FitHeadroom {
		fits := l.bytes(max(l.required, min(budget.Headroom, l.ceiling)))
		l.maxSize = int(min(max(fits-int64(overhead), 0), c.Max, largestRecord))
	}
	largest := l.segments(l.cost(l.maxSize))
	if largest > budget.Headroom {
		l.required = max(l.required, largest)
	}
	l.ceiling = max(l.ceiling, l.required, largest)
	return l
}

func (l *limits) cost(size int) int64 { return int64(size) + int64(l.overhead) }

func (l *limits) bytes(segments int) int64 { return int64(segments) * int64(l.segment) }

// segments returns how many it takes to hold so many bytes.
func (l *limits) segments(bytes int64) int {
	if bytes <= 0 {
		return 0
	}
	return int(min((bytes-1)/int64(l.segment)+1, pool.Unlimited))
}
