package config

import (
	"fmt"
	"slices"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/pool"
	"github.com/headrace/headrace/restart"
)

var planners = map[string]failover.Planner{region: failover.Regional{}, full: failover.Full{}}

// resolve applies the rules that join several keys, and checks the ranges.
func (l *loader) resolve() Settings {
	s := Settings{Planner: planners[l.planner], Batch: l.mode == batch || l.mode == automatic && l.bounded}

	l.resolveCheckpoints(&s)
	if s.Batch && !l.isGiven(keyRequiredMax) {
		l.exchange.Buffers.RequiredMax = pool.BatchSizing().RequiredMax
	}
	if s.Batch || !l.timedFlush {
		l.exchange.FlushTimeout = exchange.NeverFlush
		l.ignore(keyFlushTimeout)
	}
	if !l.isGiven(keyGrow) && slices.ContainsFunc([]string{keyPerChannel, keyFloating, keyMaxPerChannel}, l.isGiven) {
		l.exchange.GrowBuffers = false // whoever counted the buffers means that count
	}
	s.Restart = l.resolveStrategy(s.CheckpointInterval > 0)

	l.resolvePool()
	l.checkExchange()
	s.Pool, s.Exchange, s.Spill = l.pool, l.exchange, l.spill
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
