package credit

// A receiver is the reader's end of one channel's credit. Each buffer that it was
// granted has since been recalled before its announcement, yielded by the sender,
// or spent; and each that was spent is filled until it is released.
type receiver struct {
	granted, recalled, announced, yielded, spent, released int64
	// Loose credit has no buffer behind it, and is spent first.
	loose, looseSpent int64

	arriving   int // spent, and not yet taken off the backlog
	open       bool
	backlog    Backlog
	peak       int // of the backlog's buffers, since the sender was idle
	window     int // buffers that a debloater's window can use
	flow       flow
	looseLimit int64 // how far loose may go

	assembling, pausing, waiting, closed bool
	told                                 Terms
}

func (r *receiver) unannounced() int { return int(r.granted - r.recalled + r.loose - r.announced) }
func (r *receiver) empty() int       { return int(r.granted - r.recalled - r.yielded - r.spent) }
func (r *receiver) filled() int      { return int(r.spent - r.released) }
func (r *receiver) held() int        { return r.empty() + r.filled() }
func (r *receiver) looseLeft() int   { return int(r.loose - r.looseSpent) }

// outstanding returns the credit that the sender has, or that is on its way there or back.
func (r *receiver) outstanding() int { return r.empty() + r.looseLeft() - r.unannounced() }

// uncovered returns how much of the backlog no credit covers.
func (r *receiver) uncovered() int { return r.backlog.Buffers - r.empty() - r.looseLeft() - r.arriving }

func (r *receiver) isShortOfFlow() bool { return r.held() < r.flow.credit() }

// ranDry reports whether the reader has emptied every buffer while the sender has
// more. Credit that waited for company now would lose a whole round trip.
func (r *receiver) ranDry() bool {
	return r.backlog.Buffers > 0 && (r.filled() == 0 || r.filled() == 1 && r.open)
}
