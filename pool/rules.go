package pool

// This file decides whether a pool may have more segments. It has no lock and no
// clock. All counts are segments.

// A rank says how strong a pool's case for more segments is.
type rank uint8

const (
	// rankRequired lies within the required share.
	rankRequired rank = iota
	// rankSole is all that the pool would have, so its task can do nothing without it.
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
	promised  int // kept for its next petition
}

// claim returns the required segments that the pool does not own yet.
func (p *position) claim() int { return max(0, p.Required-p.owned) }

// most returns the largest request that the pool's settings allow.
func (p *position) most() int64 { return int64(max(p.Max, p.limit)) + int64(p.overdraft) }

// A petition asks for segments on top of what a pool owns.
type petition struct {
	segments int
	rank     rank
	// loan is how far the pool would then be past its size. It is 0 for the first three ranks.
	loan int
	kept int // for this very pool: its claim, and what it was promised
}

func (p *position) petition(segments int) petition {
	after := int64(p.owned) + int64(segments)
	ask := petition{segments: segments, kept: p.claim() + p.promised}
	switch {
	case after <= int64(p.Required):
		ask.rank = rankRequired
	case p.owned == 0:
		ask.rank = rankSole
	case after <= int64(p.size):
		ask.rank = rankFair
	case after <= int64(p.limit):
		ask.rank, ask.loan = rankLoan, int(after)-p.size
	case after <= int64(p.limit)+int64(p.overdraft):
		ask.rank, ask.loan = rankOverdraft, int(min(after-int64(p.size), Unlimited))
	default:
		ask.rank = rankNone
	}
	return ask
}

// A stock is what the budget has to give. Whatever it grants, these stay true:
//   - The pools own no more than the total.
//   - What a pool requires and does not own goes only to pools that were admitted before it.
//   - Only a required or a sole petition takes the headroom, or memory that a charge stands for.
//   - While a petition waits, no pool borrows more than the waiting one would have.
type stock struct {
	free     int // owned by no pool
	claims   int // of all pools
	headroom int
	charged  int
	promised int // to pools that were refused, and have been told to try again
	// level is the smallest loan that a waiting petition asks for, or Unlimited.
	level int
	// saving is set while segments are saved up for a blocked call within its pool's size.
	saving bool
}

// grants needs seniorClaims, those of the pools admitted earlier, only if isShort.
func (s *stock) grants(ask petition, seniorClaims int) bool {
	unclaimed := s.free - s.claims - s.promised + ask.kept
	switch ask.rank {
	case rankRequired:
		return ask.segments <= s.free-seniorClaims
	case rankSole:
		return ask.segments <= unclaimed
	case rankNone:
		return false
	}
	return !s.saving && ask.loan <= s.level && ask.segments <= unclaimed-s.headroom-s.charged
}

// isShort reports whether pools hold optional segments that others require.
func (s *stock) isShort() bool { return s.free < s.claims }

// lends reports whether any overdraft could be granted.
func (s *stock) lends() bool { return s.grants(petition{segments: 1, rank: rankOverdraft, loan: 1}, 0) }
