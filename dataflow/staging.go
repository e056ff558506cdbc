package dataflow

import "math"

// staging is the output that a task has staged and not committed, oldest first. It has no
// lock or clock. Invariants:
//   - Each of the first len(barriers) entries has the first barrier whose state lists it,
//     and those do not decrease. The other entries are in no state yet.
//   - An entry is due only on an order that says that such a state is durable.
type staging struct {
	entries  []string
	barriers []uint64
	closed   bool
}

// atEnd stands for the barrier of a task's final state.
const atEnd = math.MaxUint64

// add reports false if no state is to follow.
func (s *staging) add(staged string) bool {
	s.entries = append(s.entries, staged)
	return !s.closed
}

// cut says that a state is being taken at a barrier.
func (s *staging) cut(barrier uint64) {
	for len(s.barriers) < len(s.entries) {
		s.barriers = append(s.barriers, barrier)
	}
	s.closed = barrier == atEnd
}

// due returns the oldest entry, if the state at that barrier, or the final one, covers it.
func (s *staging) due(barrier uint64, final bool) (staged string, ok bool) {
	if len(s.barriers) == 0 || !final && s.barriers[0] > barrier {
		return "", false
	}
	return s.entries[0], true
}

func (s *staging) pop() {
	s.entries[0] = ""
	s.entries, s.barriers = s.entries[1:], s.barriers[1:]
}
