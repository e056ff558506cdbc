package pool

import (
	"iter"
	"slices"
)

// A roll lists pools, oldest first. It is a slice with gaps, because walking a chain
// of many pools would wait for memory at each one.
type roll struct {
	pools []*Local
	gaps  int
}

func (r *roll) add(p *Local) {
	if r.gaps > len(r.pools)/2 {
		r.pools, r.gaps = slices.DeleteFunc(r.pools, func(p *Local) bool { return p == nil }), 0
		for i, p := range r.pools {
			p.onRoll = i + 1
		}
	}
	r.pools = append(r.pools, p)
	p.onRoll = len(r.pools)
}

func (r *roll) remove(p *Local) {
	if p.onRoll > 0 {
		r.pools[p.onRoll-1], p.onRoll = nil, 0
		r.gaps++
	}
}

// all lets the loop remove pools.
func (r *roll) all() iter.Seq[*Local] {
	return func(yield func(*Local) bool) {
		for _, p := range r.pools {
			if p != nil && !yield(p) {
				return
			}
		}
	}
}

// members returns a copy, for use without the lock.
func (r *roll) members() []*Local {
	return slices.AppendSeq(make([]*Local, 0, len(r.pools)-r.gaps), r.all())
}
