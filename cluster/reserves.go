package cluster

import (
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/pool"
)

// reserves keeps each region's required memory on a worker between its attempts, where a
// stalled neighbour would otherwise take it. It is guarded by stint.mu.
type reserves map[failover.Region]reserve

type reserve struct {
	budget   *pool.Global
	segments int
}

// take returns the budget for a part. The leader counts only running parts, so the
// reserves of others give way if there is no room beside them.
func (r reserves) take(budget *pool.Global, region failover.Region, segments int, running map[failover.Region]*share) *pool.Global {
	if kept, ok := r[region]; ok && kept.segments == segments {
		return kept.budget
	}
	r.drop(region)
	if stats := budget.Stats(); stats.Required+segments > stats.Total {
		for other := range r {
			if running[other] == nil {
				r.drop(other)
			}
		}
	}
	guarantee, err := budget.Guarantee(segments)
	if err != nil {
		return budget // the set-up reports the shortage, if there is one
	}
	r[region] = reserve{guarantee, segments}
	return guarantee
}

func (r reserves) drop(region failover.Region) {
	if kept, ok := r[region]; ok {
		_ = kept.budget.Close() // the worker's own budget reports leaks
		delete(r, region)
	}
}
