package checkpoint

import (
	"errors"
	"fmt"
	"time"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/internal/invalid"
)

// Config says when checkpoints are taken, and how. Start from [DefaultConfig].
type Config struct {
	// Interval is the time from the start of one checkpoint to that of the next. With
	// 0, one is taken only on request and when a region has finished.
	Interval time.Duration
	// Pause is the least time from the end of one to the periodic start of the next.
	Pause time.Duration
	// Timeout is how long a region's tasks may take to report. It must be positive.
	Timeout time.Duration
	// Tolerated is how many checkpoints in a row may fail. One more fails the region
	// that was to blame or, if they could not be stored, the coordinator.
	Tolerated int
	// Mode is that of the periodic barriers. Requested ones are always aligned.
	Mode exchange.Mode
	// OvertakeAfter, if positive, is when a periodic aligned barrier turns unaligned.
	OvertakeAfter time.Duration
	// Keep is how many checkpoints stay in the store: 1 to 100.
	Keep int
}

// MaxKeep is the most that Config.Keep can be.
const MaxKeep = 100

// DefaultConfig takes an aligned checkpoint every second, gives it ten minutes,
// tolerates three failures in a row, and keeps three checkpoints.
func DefaultConfig() Config {
	return Config{Interval: time.Second, Timeout: 10 * time.Minute, Tolerated: 3, Mode: exchange.Aligned, Keep: 3}
}

// Validate reports every setting that is out of range.
func (c Config) Validate() error {
	const field = "checkpoint.Config."
	return errors.Join(
		invalid.Unless(c.Interval >= 0, field+"Interval", c.Interval, "0 or more"),
		invalid.Unless(c.Pause >= 0, field+"Pause", c.Pause, "0 or more"),
		invalid.Unless(c.Timeout > 0, field+"Timeout", c.Timeout, "more than 0"),
		invalid.Unless(c.Tolerated >= 0, field+"Tolerated", c.Tolerated, "0 or more"),
		invalid.Unless(c.Mode <= exchange.Unaligned, field+"Mode", c.Mode, "Aligned, Counted or Unaligned"),
		invalid.Unless(c.OvertakeAfter == 0 || c.OvertakeAfter > 0 && c.Mode == exchange.Aligned,
			field+"OvertakeAfter", c.OvertakeAfter, "0, or more if the mode is Aligned"),
		invalid.Unless(c.Keep >= 1 && c.Keep <= MaxKeep, field+"Keep", c.Keep, fmt.Sprint("1 to ", MaxKeep)),
	)
}
