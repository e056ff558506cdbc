package config

import (
	"time"

	"github.com/headrace/headrace/checkpoint"
	"github.com/headrace/headrace/exchange"
)

const (
	checkpointPrefix = "execution.checkpointing."

	keyCheckpoints       = checkpointPrefix + "interval"
	keyCheckpointFolder  = checkpointPrefix + "dir"
	keyCheckpointTimeout = checkpointPrefix + "timeout"
	keyCheckpointMode    = checkpointPrefix + "mode"
	keyUnaligned         = checkpointPrefix + "unaligned.enabled"
	keyAlignedTimeout    = checkpointPrefix + "aligned-checkpoint-timeout"

	exactlyOnce, atLeastOnce = "EXACTLY_ONCE", "AT_LEAST_ONCE"

	minCheckpointTime = 10 * time.Millisecond // as in Flink
)

// checkpointing is a checkpoint.Config as Flink's keys put it. Three of them make its Mode.
type checkpointing struct {
	checkpoint.Config
	folder    string
	guarantee string
	unaligned bool
}

func checkpointingOf(config checkpoint.Config, folder string) checkpointing {
	c := checkpointing{Config: config, folder: folder, guarantee: exactlyOnce}
	if c.unaligned = config.Mode == exchange.Unaligned || config.OvertakeAfter > 0; config.Mode == exchange.Counted {
		c.guarantee = atLeastOnce
	}
	return c
}

func defaultCheckpointing() checkpointing { return checkpointingOf(Settings{}.Checkpoint(), "") }

func (c *checkpointing) options() []option {
	return []option{
		{key: keyCheckpoints, value: checkpointInterval(&c.Interval), optional: true},
		{
			key: keyCheckpointFolder, value: folder(&c.folder), optional: true,
			deprecated: []string{"state.checkpoints.dir", "state.backend.fs.checkpointdir"},
		},
		{key: checkpointPrefix + "num-retained", value: integer(&c.Keep), deprecated: []string{"state.checkpoints.num-retained"}},
		{key: checkpointPrefix + "min-pause", value: millis(&c.Pause)},
		{key: keyCheckpointTimeout, value: millis(&c.Timeout), field: "checkpoint.Config.Timeout"},
		{key: checkpointPrefix + "tolerable-failed-checkpoints", value: integer(&c.Tolerated), field: "checkpoint.Config.Tolerated"},
		{key: keyCheckpointMode, value: choice(&c.guarantee, nil, exactlyOnce, atLeastOnce)},
		{key: keyUnaligned, value: boolean(&c.unaligned), deprecated: []string{checkpointPrefix + "unaligned"}},
		{key: keyAlignedTimeout, value: millis(&c.OvertakeAfter), deprecated: []string{checkpointPrefix + "alignment-timeout"}},
	}
}

func (l *loader) resolveCheckpoints(s *Settings) {
	c := &l.checkpoints
	if l.isGiven(keyCheckpoints) && c.Interval != checkpointsOff {
		if c.Interval < minCheckpointTime {
			l.refuse(formatDuration(minCheckpointTime)+" or more", keyCheckpoints)
		}
		s.CheckpointInterval = c.Interval
	}
	if s.Batch {
		s.CheckpointInterval = 0
		l.ignore(keyCheckpoints)
	}
	if c.Timeout < minCheckpointTime {
		l.refuse(formatDuration(minCheckpointTime)+" or more", keyCheckpointTimeout)
	}
	switch {
	case c.guarantee == atLeastOnce:
		c.Mode, c.unaligned = exchange.Counted, false
		l.ignore(keyUnaligned)
	case c.unaligned && c.OvertakeAfter == 0:
		c.Mode = exchange.Unaligned
	}
	if !c.unaligned {
		c.OvertakeAfter = 0
		l.ignore(keyAlignedTimeout)
	}
	c.Interval, c.Keep = 0, min(max(c.Keep, 1), checkpoint.MaxKeep) // Flink runs with any number
	l.report(c.Validate())
	s.checkpoint, s.CheckpointFolder = c.Config, c.folder
}
