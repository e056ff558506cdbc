package remote

import "github.com/headrace/headrace/internal/fifo"

// lanes orders the channels that have data and credit. A quiet one, which sends
// no more than a segment in one round of the busy ones, goes ahead of those.
type lanes struct {
	segmentSize int64
	quiet, busy fifo.Ring[*outgoing]
	round       uint64
	left        int // busy turns in this round
}

// laneState is what the lanes know of one channel.
type laneState struct {
	joined bool
	round  uint64
	sent   int64 // in that round
}

func (s *laneState) count(round uint64, bytes int) {
	if s.round != round {
		s.round, s.sent = round, 0
	}
	s.sent += int64(bytes)
}

func (l *lanes) join(out *outgoing, queued int64) {
	s := &out.lane
	switch s.count(l.round, 0); {
	case s.joined:
	case s.sent+queued <= l.segmentSize:
		l.quiet.Push(out)
	default:
		l.busy.Push(out)
	}
	s.joined = true
}

func (l *lanes) isEmpty() bool { return l.quiet.Len()+l.busy.Len() == 0 }

// next returns a channel that has joined, and how many pieces it may send.
func (l *lanes) next() (out *outgoing, pieces int) {
	if l.left == 0 {
		l.round, l.left = l.round+1, l.busy.Len()
	}
	if l.quiet.Len() > 0 {
		out, pieces = l.quiet.Pop(), 2 // the end of one segment, and the start of the next
	} else {
		out, pieces = l.busy.Pop(), piecesPerTurn
		l.left--
	}
	out.lane.joined = false
	return out, pieces
}
