package config

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/headrace/headrace/checkpoint"
	"github.com/headrace/headrace/dataflow"
	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/exchange/spill"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/failover/supervisor"
	"github.com/headrace/headrace/pool"
	"github.com/headrace/headrace/restart"
)

// Settings is the result of [Load]: checked, and ready to use.
type Settings struct {
	// Pool is for [pool.NewGlobal].
	Pool pool.Config
	// Exchange is for [exchange.Connect], and includes the debloating settings.
	Exchange exchange.Config
	// Spill is for [spill.Open].
	Spill spill.Config
	// Restart is for [restart.Run].
	Restart restart.Strategy
	// Planner and Restart are for a supervisor: see [Settings.Supervisor].
	Planner failover.Planner
	// CheckpointInterval is how often to start a checkpoint, or 0 for never. See [Settings.Checkpoint] for the rest.
	CheckpointInterval time.Duration
	// CheckpointFolder is for [checkpoint.OpenFolder], or is empty. An address
	// such as s3://bucket/job is kept as it is, for a store that can open it.
	CheckpointFolder string
	// Batch is true in batch mode, which the other fields allow for already.
	Batch bool

	// Skipped lists the keys that are not ours, in order of name.
	Skipped []string
	// Unused lists the keys of ours that other keys leave without effect, such
	// as the parameters of a strategy that was not chosen.
	Unused []string

	checkpoint checkpoint.Config // without its interval
}

// Dataflow returns all the settings as the config of a job. In batch mode its edges are blocking.
// As in Flink, a job without a checkpoint interval takes none while it runs, and by default does not restart.
func (s Settings) Dataflow() dataflow.Config {
	config := dataflow.DefaultConfig()
	config.Pool, config.Exchange, config.Spill, config.Batch = s.Pool, s.Exchange, s.Spill, s.Batch
	config.Checkpoint, config.Supervisor = s.Checkpoint(), s.Supervisor()
	return config
}

// Checkpoint returns the settings of a checkpoint coordinator, with CheckpointInterval in place.
func (s Settings) Checkpoint() checkpoint.Config {
	config := cmp.Or(s.checkpoint, checkpoint.DefaultConfig())
	config.Interval = s.CheckpointInterval
	return config
}

// Supervisor returns the default settings of a supervisor, with Restart and Planner in place.
func (s Settings) Supervisor() supervisor.Config {
	config := supervisor.DefaultConfig()
	config.Strategy, config.Planner = s.Restart, s.Planner
	return config
}

// WriteYAML writes the settings as flat YAML that loads back to the same values
// on any machine: the budget is pinned as both its minimum and its maximum.
// Fields that have no key, such as Exchange.MaxRecordSize, are left out. A
// strategy or a planner of your own is an error.
func (s Settings) WriteYAML(w io.Writer) error {
	v, err := s.values()
	if err != nil {
		return err
	}
	omitted := map[string]bool{
		keyCheckpoints: s.CheckpointInterval == 0, keyCheckpointFolder: s.CheckpointFolder == "", keyFlushTimeout: !v.timedFlush,
		keyUnaligned: v.checkpoints.Mode == exchange.Counted, keyAlignedTimeout: !v.checkpoints.unaligned, keySpillFolders: len(s.Spill.Folders) == 0,
	}
	for _, o := range v.memory.options() {
		omitted[o.key] = o.key != keyMinMemory && o.key != keyMaxMemory
	}
	var text strings.Builder
	for _, o := range v.options() {
		if owner, ok := strategyOf(o.key); !omitted[o.key] && (!ok || owner == v.strategy) {
			fmt.Fprintf(&text, "%s: %s\n", o.key, o.get())
		}
	}
	_, err = io.WriteString(w, text.String())
	return err
}

func (s Settings) values() (*values, error) {
	v := &values{
		pool: s.Pool, memory: layout{network: portion{min: s.Pool.Memory, max: s.Pool.Memory}},
		exchange: s.Exchange, timedFlush: s.Exchange.FlushTimeout != exchange.NeverFlush,
		checkpoints: checkpointingOf(s.Checkpoint(), s.CheckpointFolder), mode: streaming, spill: s.Spill,
	}
	for _, folder := range s.Spill.Folders {
		if len(parseFolders(folder)) != 1 {
			return nil, fmt.Errorf("%s cannot describe the folder %q", keySpillFolders, folder)
		}
	}
	if s.Batch {
		v.mode = batch
	}
	switch s.Planner.(type) {
	case failover.Regional:
		v.planner = region
	case failover.Full:
		v.planner = full
	default:
		return nil, fmt.Errorf("no key describes a planner of type %T", s.Planner)
	}
	if _, ok := v.setStrategy(s.Restart); !ok {
		return nil, fmt.Errorf("no keys describe a restart strategy of type %T", s.Restart)
	}
	return v, nil
}

// setStrategy stores a strategy that keys can describe, and returns its name.
func (v *values) setStrategy(strategy restart.Strategy) (name string, ok bool) {
	switch s := strategy.(type) {
	case restart.None:
		v.strategy = none
	case restart.FixedDelay:
		v.strategy, v.fixed = fixedDelay, s
	case restart.FailureRate:
		v.strategy, v.rate = failureRate, s
	case restart.Exponential:
		v.strategy, v.exponential = exponentialDelay, s
	default:
		return "", false
	}
	return v.strategy, true
}
