package exchange

import "weak"

// scratch is memory outside the budget for a record that no segment holds. It is
// kept only weakly: a run of large records reuses it, and one large record pins
// nothing.
type scratch struct{ kept weak.Pointer[[]byte] }

// borrow returns an empty slice with room for n bytes.
func (s *scratch) borrow(n int) *[]byte {
	data := s.kept.Value()
	if data == nil {
		data = new([]byte)
		s.kept = weak.Make(data)
	}
	if cap(*data) < n {
		*data = make([]byte, 0, n)
	}
	*data = (*data)[:0]
	return data
}

// used forgets memory that proved far larger than its use, which a steady stream
// of smaller records would otherwise keep alive.
func (s *scratch) used(data *[]byte, n int) {
	const alwaysKeep = 256 << 10
	if cap(*data) > alwaysKeep && cap(*data)/8 > n {
		*s = scratch{}
	}
}
