package pool

// This file decides whether a pool may have more segments. It has no lock and no
// clock. All counts are segments.

// A rank says how strong a pool's case for more segments is.
type rank uint8

const (
	// rankRequired lies within the required share.
	rankRequired rank = iota
	// rankSole is all that the pool would have in use, but for its caches, so its task can do nothing without it.
	rankSole
	// rankFair lies within the pool's size.
	rankFair
	// rankLoan lies within its ceiling.
	rankLoan
	// rankOverdraft is never waited for.
	rankOverdraft
	// rankNone has to wait for the pool's own buffers.
	rankNone
)

// A position is where one pool stands.
type position struct {
	Share
	size      int
	limit     int // the greater of size and ceiling
	overdraft int
	owned     int
	cached    int // the sizes of its caches, which add up to less than Required
	backed    int // free, and set aside for its claim
	promised  int // free, and kept for its next petition
	skipped   int // of owned, got ahead of the queue
}

// claim returns the required segments that the pool does not own yet.
func (p *position) claim() int { return max(0, p.Required-p.owned) }

// lack returns the required segments that other pools still hold.
func (p *position) lack() int { return p.claim() - p.backed }

// most returns the largest request that the pool's settings allow.
func (p *position) most() int64 { return int64(max(p.Max, p.limit)-p.cached) + int64(p.overdraft) }

// A petition asks for segments on top of what a pool owns.
type petition struct {
	segments int
	need     int // those that are neither backed nor promised
	// loan is how far the pool would then be past its size. It is 0 for a petition
	// that every borrower has to make way for.
	loan int
	rank rank
}

// petition is for a request of so many segments, of which the pool has some idle.
func (p *position) petition(segments, idle int, blocked bool) petition {
	segments -= idle
	after := int64(p.owned) + int64(segments)
	ask := petition{segments: segments, need: segments - p.backed - p.promised}
	switch {
	case after <= int64(p.Required) || segments == 0:
		ask.rank = rankRequired
	case p.owned-idle <= p.cached:
		ask.rank = rankSole
	case after <= int64(p.size):
		ask.rank = rankFair
	case after <= int64(p.limit):
		ask.rank = rankLoan
	case after <= int64(p.limit)+int64(p.overdraft):
		ask.rank = rankOverdraft
	default:
		ask.rank = rankNone
	}
	// A refused request may have been given up, so it ranks no higher than its loan.
	if p.lack() == 0 && (ask.rank != rankSole || !blocked) {
		ask.loan = int(min(max(0, after-int64(p.size)), Unlimited))
	}
	return ask
}

// releasesInVain returns how many releases of its own the pool can have before the
// refused petition, for a request of so many segments, could fare any better.
func (p *position) releasesInVain(ask petition, segments int) int {
	if ask.rank != rankNone {
		return 0
	}
	tooMany := int64(p.owned) + int64(ask.segments) - int64(p.limit) - int64(p.overdraft)
	inUse := p.owned - (segments - ask.segments) - p.cached
	return int(min(tooMany, int64(min(inUse, ask.segments)))) - 1
}

// level returns the loan that borrowers may keep while the petition waits.
func (ask petition) level() int {
	if ask.rank >= rankOverdraft && ask.loan > 0 {
		return Unlimited
	}
	return ask.loan
}

// A stock is what the budget has to give. Whatever it grants, these stay true:
//   - The pools own no more than the total.
//   - What is backed or promised for a pool goes to no other.
//   - Only a required or a sole petition takes the headroom, or memory that a charge stands for.
//   - Only they pass the queue, and sole ones with no more than those two together.
//   - While a petition waits, no pool borrows more than the waiting one would have.
type stock struct {
	free     int // owned by no pool
	headroom int
	charged  int
	// These are sums over all positions.
	backed, promised, skipped int
	// level is the least of those of the waiting petitions, or Unlimited.
	level int
}

// surplus is 0 while any pool has a lack.
func (s *stock) surplus() int { return s.free - s.backed - s.promised }

// isOvercharged reports whether charges stand for memory that pools own.
func (s *stock) isOvercharged() bool { return s.charged > s.surplus() }

// lends reports whether any overdraft could be granted.
func (s *stock) lends() bool { return s.level > 0 && s.surplus()-s.charged > s.headroom }

// grants is told whether another pool is ahead in the queue.
func (s *stock) grants(ask petition, behind bool) bool {
	switch {
	case ask.rank == rankNone:
		return false
	case ask.need <= 0:
		return true
	case ask.need > s.surplus():
		return false
	case ask.rank <= rankSole:
		return !behind || s.skipped+s.promised+ask.need-s.charged <= s.headroom
	}
	return !behind && ask.loan <= s.level && s.surplus()-ask.need-s.charged >= s.headroom
}
