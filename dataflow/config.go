package dataflow

import (
	"errors"

	"github.com/headrace/headrace/checkpoint"
	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/exchange/spill"
	"github.com/headrace/headrace/failover/supervisor"
	"github.com/headrace/headrace/internal/apportion"
	"github.com/headrace/headrace/pool"
)

// Config sets up a [Job]. Start from [DefaultConfig].
type Config struct {
	// Pool is the budget for the records in flight on all edges. State comes on top.
	Pool pool.Config
	// Exchange applies to every edge.
	Exchange exchange.Config
	// Checkpoint says how often checkpoints are taken, and how.
	Checkpoint checkpoint.Config
	// Supervisor says what restarts after a failure, and when. Attempts are numbered
	// after those in the store, if that is later than its PriorAttempts.
	Supervisor supervisor.Config
	// Spill says where blocking edges keep their files.
	Spill spill.Config
	// Batch makes every edge blocking. Each task then restarts by itself and from the
	// start of its input, and output is committed when the job ends.
	Batch bool
}

// DefaultConfig has the defaults of each package: a budget of 64 MiB, an aligned
// checkpoint every second, and restarts of regions with an exponential back-off.
func DefaultConfig() Config {
	return Config{
		Pool: pool.DefaultConfig(), Exchange: exchange.DefaultConfig(), Checkpoint: checkpoint.DefaultConfig(),
		Supervisor: supervisor.DefaultConfig(), Spill: spill.DefaultConfig(),
	}
}

// Validate reports every setting that is out of range.
func (c Config) Validate() error {
	err := errors.Join(c.Pool.Validate(), c.Exchange.Validate(), c.Checkpoint.Validate(), c.Supervisor.Validate(), c.Spill.Validate())
	if err == nil && c.Exchange.Debloat.Enabled { // its sizes must fit a segment
		_, err = apportion.New(c.Exchange.Debloat, c.Pool.SegmentSize, 1)
	}
	return err
}
