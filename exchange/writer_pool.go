package exchange

import (
	"sync"

	"github.com/headrace/headrace/internal/admit"
	"github.com/headrace/headrace/internal/channel"
	"github.com/headrace/headrace/pool"
)

// A writerPool is a writer's pool, fitted to what its channels can use: less than
// its share under the windows of debloating readers, and more for long links.
type writerPool struct {
	*pool.Local
	share       pool.Share
	segmentSize int
	overdraft   int64 // bytes

	usable []int // segments that each target's window can use; nil until one has a window
	total  int64

	mu    sync.Mutex // guards the growth, which connections report
	grown int64
}

func (p *writerPool) init(budget *pool.Global, targets int, config Config, notify func()) (err error) {
	if p.share, err = config.Buffers.Output(targets); err != nil {
		return err
	}
	p.segmentSize = budget.SegmentSize()
	p.overdraft = int64(min(config.Overdraft, pool.Unlimited)) * int64(p.segmentSize)
	p.Local, err = budget.NewLocal(pool.LocalConfig{Share: p.share, Overdraft: config.Overdraft, Notify: notify})
	return err
}

// grow may be called from any goroutine.
func (p *writerPool) grow(segments int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	ceiling := int64(0)
	if p.grown += segments; p.grown > 0 {
		ceiling = min(int64(p.share.Max)+p.grown, pool.Unlimited)
	}
	p.SetCeiling(int(ceiling))
}

func (p *writerPool) isUnfitted() bool {
	return p.usable == nil || p.total == int64(len(p.usable))*int64(p.share.Max)
}

// fit gives the budget back what the windows cannot use, with room for a write of size bytes.
func (p *writerPool) fit(target int, limit admit.Limit, size int, queues []*channel.Queue) {
	limit.Window = max(limit.Window, 2*int64(size)) // TryWrite needs a whole record's segments at once
	segments := limit.Segments(p.segmentSize, p.share.Max)
	if p.usable == nil && segments == p.share.Max || p.usable != nil && segments == p.usable[target] {
		return
	}
	before := p.fittedShare()
	if p.isUnfitted() { // some targets may never be written to
		p.usable, p.total = p.usable[:0], 0
		for _, q := range queues {
			p.usable = append(p.usable, q.Progress().Limit.Segments(p.segmentSize, p.share.Max))
			p.total += int64(p.usable[len(p.usable)-1])
		}
	}
	p.total += int64(segments - p.usable[target])
	p.usable[target] = segments
	if share := p.fittedShare(); share != before {
		_ = p.Resize(share) // fails only once closed: Required stays the same
	}
}

// fittedShare has one segment to spare, or full windows would look like a full pool.
func (p *writerPool) fittedShare() pool.Share {
	share := p.share
	if p.usable != nil {
		share.Max = int(min(max(p.total+1, int64(share.Required)), int64(share.Max)))
	}
	return share
}

// trim serves windows smaller than a segment. Each needs a second one only while
// it moves on to it, so the pool does not keep those.
func (p *writerPool) trim() {
	if held := p.Held(); held > p.share.Required && p.usable != nil && p.total <= 2*int64(len(p.usable)) && p.Stats().InUse < held {
		p.Trim()
	}
}

// mostAtOnce returns the segments of the largest record that the pool could hold.
func (p *writerPool) mostAtOnce() int {
	return int(min(int64(p.MostAtOnce()), int64(p.share.Max)+p.overdraft/int64(p.segmentSize)))
}
