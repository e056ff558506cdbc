package config

import (
	"fmt"
	"math"
	"runtime/debug"
	"slices"
	"strconv"
	"time"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/pool"
	"github.com/headrace/headrace/restart"
)

// Flink's bounds, where no package of ours has the same.
const (
	minCheckpointInterval = 10 * time.Millisecond
	minSegmentSize        = 4 << 10
)

var planners = map[string]failover.Planner{region: failover.Regional{}, full: failover.Full{}}

// resolve applies the rules that join several keys, and checks the ranges.
func (l *loader) resolve() Settings {
	s := Settings{Planner: planners[l.planner], Batch: l.mode == batch || l.mode == automatic && l.bounded}

	if l.isGiven(keyCheckpoints) && l.checkpoints != checkpointsOff {
		if l.checkpoints < minCheckpointInterval {
			l.refuse(formatDuration(minCheckpointInterval)+" or more", keyCheckpoints)
		}
		s.CheckpointInterval = l.checkpoints
	}
	if s.Batch {
		s.CheckpointInterval = 0
		l.ignore(keyCheckpoints)
		if !l.isGiven(keyRequiredMax) {
			l.exchange.Buffers.RequiredMax = pool.BatchSizing().RequiredMax
		}
	}
	if s.Batch || !l.timedFlush {
		l.exchange.FlushTimeout = exchange.NeverFlush
		l.ignore(keyFlushTimeout)
	}
	s.Restart = l.resolveStrategy(s.CheckpointInterval > 0)

	l.checkSegmentSize()
	l.resolveBudget()
	l.checkExchange()
	s.Pool, s.Exchange = l.pool, l.exchange
	return s
}

func (l *loader) resolveStrategy(checkpointing bool) restart.Strategy {
	name := l.strategy
	if name == fallback {
		name, _ = new(values).setStrategy(restart.Choose(nil, nil, checkpointing))
	}
	// After a mistake, the strategy that was meant is not known.
	doubtful := l.refused[keyStrategy] || l.strategy == fallback && (l.refused[keyCheckpoints] || l.misread())
	for _, o := range l.table {
		owner, ok := strategyOf(o.key)
		if !ok || owner == name || !l.isGiven(o.key) {
			continue
		}
		l.ignore(o.key)
		if l.strategy == fallback && !doubtful {
			l.given[o.key].fail(fmt.Errorf("has no effect, because the strategy is %s by default; set %s to %s", name, keyStrategy, owner))
		}
	}
	strategy := map[string]restart.Strategy{
		none: restart.None{}, fixedDelay: l.fixed, failureRate: l.rate, exponentialDelay: l.exponential,
	}[name]
	l.report(strategy.Validate())
	return strategy
}

// misread reports whether some key that was meant for us did not reach us.
func (l *loader) misread() bool {
	return slices.ContainsFunc(l.sources, func(s Source) bool {
		return slices.ContainsFunc(s.errs, func(e *Error) bool { return !isKnown(e.Key) })
	})
}

// resolveBudget takes the network's fraction of the total memory, within its bounds.
func (l *loader) resolveBudget() {
	if l.fraction < 0 || l.fraction >= 1 {
		l.refuse("0 or more, and less than 1", keyFraction)
	}
	if l.minMemory > l.maxMemory {
		l.refuse(fmt.Sprintf("at least %s, which is %v", keyMinMemory, Size(l.minMemory)), keyMaxMemory, keyMinMemory)
	}
	if slices.ContainsFunc([]string{keyTotal, keyFraction, keyMinMemory, keyMaxMemory}, func(key string) bool { return l.refused[key] }) {
		return
	}

	total := l.total
	if !l.isGiven(keyTotal) {
		if total = debug.SetMemoryLimit(-1); total == math.MaxInt64 {
			total = 0
			l.ignore(keyFraction)
		}
	}
	// Flink multiplies by the fraction's decimal digits, not by its exact value.
	share := scaled(strconv.FormatFloat(l.fraction, 'f', -1, 64), total).Int64()
	l.pool.Memory = min(max(share, l.minMemory), l.maxMemory)

	if share > l.minMemory {
		l.checkBudget(keyMaxMemory, keyTotal, keyFraction, keySegment, keyMinMemory)
	} else {
		l.checkBudget(keyMinMemory, keySegment)
	}
}
