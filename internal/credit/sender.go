package credit

import (
	"math"

	"github.com/headrace/headrace/internal/invariants"
)

// A Sender is the writer's end of one channel's credit. Invariants:
//   - spent + yielded <= granted.
//   - It has a segment open at the reader only if that has exclusive buffers.
//   - When it waits for credit, the reader knows of a backlog.
type Sender struct {
	granted, spent, yielded int64

	terms  Terms
	open   bool    // the reader has a segment open, and the rest of it is paid for
	stated Backlog // as the reader knows it
	peak   int     // of its buffers, since the last rest
	rested int64   // what had been spent at the last call of Rest
}

func (s *Sender) credit() int64 { return s.granted - s.spent - s.yielded }

// Grant takes new credit, with the reader's latest terms.
func (s *Sender) Grant(credits int64, terms Terms) error {
	if s.credit()+credits > math.MaxInt32 || terms.Exclusive < s.terms.Exclusive {
		return ErrOverrun
	}
	s.granted += credits
	s.terms = terms
	return nil
}

// Granted returns the segments that have been sent or may be.
func (s *Sender) Granted() int64 { return s.granted - s.yielded }

// CanSend reports whether data may be sent.
func (s *Sender) CanSend() bool { return s.open || s.credit() > 0 }

// IsOpen reports whether the reader has a segment open.
func (s *Sender) IsOpen() bool { return s.open }

// Send accounts for a piece of one of the writer's segments, and for the backlog
// that its frame states. It reports whether that frame closes the reader's segment.
func (s *Sender) Send(endsSegment bool, backlog Backlog) (closes bool) {
	if !s.open {
		s.spent++
	}
	s.open = !endsSegment && s.terms.Exclusive > 0
	s.state(backlog)
	if invariants.Enabled {
		invariants.Assert(s.credit() >= 0, "nothing is sent without credit")
	}
	return !s.open
}

func (s *Sender) state(backlog Backlog) { s.stated, s.peak = backlog, max(s.peak, backlog.Buffers) }

// ShouldState reports whether a backlog that cannot be sent now is worth a frame
// of its own, and counts it as stated if so. A debloating reader wants to hear of
// each grain of bytes.
func (s *Sender) ShouldState(backlog Backlog, grain int64) bool {
	// With exclusive buffers, data frames keep the reader up to date, and it grants for the peak.
	should := backlog.Buffers > s.peak ||
		s.terms.Exclusive == 0 && backlog.Buffers > s.stated.Buffers ||
		backlog.Buffers > 0 && (s.stated.Buffers == 0 && !s.CanSend() || backlog.Bytes-s.stated.Bytes > grain) ||
		backlog.Final && backlog.Buffers > 0 && (!s.stated.Final || backlog.Buffers > s.stated.Buffers)
	if should {
		s.state(backlog)
	}
	return should
}

// A Yield gives credit back, and says that there is no backlog.
type Yield struct {
	Credits int
	// Closes says that the reader's open segment is to be closed first.
	Closes bool
	// Idle says that the reader should forget how busy the channel was.
	Idle bool
}

// Drained is called when there is nothing to send. It gives back what the terms do not let it keep.
func (s *Sender) Drained() (y Yield, ok bool) {
	if s.credit() <= int64(s.terms.Keep) && s.stated.Buffers == 0 {
		return y, false
	}
	return s.yield(s.terms.Keep), true
}

func (s *Sender) yield(keep int) Yield {
	credits := max(0, s.credit()-int64(keep))
	s.yielded += credits
	s.stated = Backlog{}
	return Yield{Credits: int(credits)}
}

// MayHoldFloating reports whether Rest could free buffers that others may need.
func (s *Sender) MayHoldFloating() bool {
	held := s.credit()
	if s.open {
		held++
	}
	return s.terms.Exclusive > 0 && (s.peak > 0 || held > int64(s.terms.Exclusive) || s.terms.InFlight > 0)
}

// BeginRest marks the start of a span of time without a backlog.
func (s *Sender) BeginRest() { s.rested = s.spent }

// Rest is called at its end. A sender that has spent nothing meanwhile gives up
// all but its exclusive credit.
func (s *Sender) Rest() (y Yield, ok bool) {
	if s.spent != s.rested || !s.MayHoldFloating() {
		return y, false
	}
	y = s.yield(s.terms.Exclusive)
	y.Closes, y.Idle = s.open, true
	s.open, s.peak, s.terms.InFlight = false, 0, 0
	return y, true
}
